/*
 * What the catalog says of the tables and views that a query reads.
 */
#ifndef INCSYNC_DYNAMIC_QUERY_TABLES_H
#define INCSYNC_DYNAMIC_QUERY_TABLES_H

#include "nodes/parsenodes.h"

extern Query *view_query(Oid view);
extern List *lock_tables_read_by(Oid view, List **views);
extern List *leaves_of(Oid table);
extern Oid file_of(Oid table, bool *is_telling);
extern List *obstacles_to_capture(const RangeTblEntry *entry);
extern List *field_names(Oid type);
extern List *obstacles_to_naming(Oid view);
extern double estimate_rows(Oid table);

#endif
