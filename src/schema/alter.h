/*
 * Changing the columns of a destination table, which must not be open.
 */
#ifndef INCSYNC_SCHEMA_ALTER_H
#define INCSYNC_SCHEMA_ALTER_H

#include "schema/create.h"

extern void destination_add_column(Oid table, const NewColumn *column);
extern void destination_widen_column(Oid table, const NewColumn *column, const char *time_zone);
extern void destination_drop_default(Oid table, const char *column);
extern void destination_allow_nulls(Oid table, const char *column);
extern void destination_make_identity(Oid table, const char *column);
extern void destination_add_index(Oid table, const List *columns);
extern void run_as_table_owner(Oid table, const char *command);

#endif
