/*
 * What the catalog says of the tables and views that a query reads.
 */
#ifndef INCSYNC_DYNAMIC_TABLES_H
#define INCSYNC_DYNAMIC_TABLES_H

#include "nodes/parsenodes.h"

extern Query *view_query(Oid view);
extern List *lock_tables_read_by(Oid view);
extern List *leaves_of(Oid table);
extern void require_capturable(const RangeTblEntry *entry);

#endif
