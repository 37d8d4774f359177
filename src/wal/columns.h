/*
 * Finding the columns of a logged change in the table as it is now.
 */
#ifndef INCSYNC_WAL_COLUMNS_H
#define INCSYNC_WAL_COLUMNS_H

#include "wal/pgoutput.h"
#include "wal/setup.h"

extern List *column_names_by_number(const SourceTable *table, const LogSetup *setup);
extern List *logged_columns_as_now(const List *logged, const List *former_names,
								   const List *columns);

#endif
