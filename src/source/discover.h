/*
 * Listing the tables of a source, each with a likely cursor.
 */
#ifndef INCSYNC_SOURCE_DISCOVER_H
#define INCSYNC_SOURCE_DISCOVER_H

#include "source/table.h"

typedef struct BaseTable
{
	TableName name;
	Oid oid;
	List *columns; /* names */
} BaseTable;

/* The columns are those of incsync_discover. */
extern List *discover_tables(Reader *reader, const char *pattern);
extern List *discover_base_tables(Reader *reader, bool *is_this_database);
extern char *discover_current_schema(Reader *reader);
extern char *suggest_cursor(Reader *reader, const SourceTable *table);

#define DISCOVER_COLUMNS 6

#endif
