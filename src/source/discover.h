/*
 * Listing the tables of a source, each with a likely cursor.
 */
#ifndef INCSYNC_DISCOVER_H
#define INCSYNC_DISCOVER_H

#include "source/table.h"

/* The columns are those of incsync_discover. */
extern List *discover_tables(Reader *reader, const char *pattern);
extern char *suggest_cursor(Reader *reader, const SourceTable *table);

#define DISCOVER_COLUMNS 6

#endif
