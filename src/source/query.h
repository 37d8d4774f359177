/*
 * Describing a user's query as a source table.
 */
#ifndef INCSYNC_SOURCE_QUERY_H
#define INCSYNC_SOURCE_QUERY_H

#include "source/table.h"

#define RANGE_VARIABLE "incremental_where_cond"
#define VALUE_VARIABLE "incremental_value"

typedef struct QueryRequest
{
	const char *sql;
	const char *table;				/* for {stream_schema} and {stream_table}; may be NULL */
	const char *cursor;				/* as typed; NULL if the stream has no cursor column */
	const char *likely_cursor_type; /* may be NULL */
} QueryRequest;

extern SourceTable *source_query_describe(Reader *reader, const QueryRequest *request);
extern bool query_has_variable(const char *sql, const char *variable);
extern Node *source_parse_user_sql(Reader *reader, const char *what, const char *sql);

#endif
