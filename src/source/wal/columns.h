/*
 * Finding the columns of a logged change in the table as it is now.
 */
#ifndef INCSYNC_SOURCE_WAL_COLUMNS_H
#define INCSYNC_SOURCE_WAL_COLUMNS_H

#include "source/wal/pgoutput.h"
#include "source/wal/setup.h"

extern List *column_names_by_number(const SourceTable *table, const LogSetup *setup);
extern List *logged_columns_as_now(const List *logged, const List *former_names,
								   const List *columns);

#endif
