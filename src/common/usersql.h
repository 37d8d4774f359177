/*
 * SQL that users write, which becomes part of a larger statement.
 */
#ifndef INCSYNC_COMMON_USERSQL_H
#define INCSYNC_COMMON_USERSQL_H

#include "nodes/parsenodes.h"

/* Text, and the {variable} after it.  The last piece has none. */
typedef struct SqlPiece
{
	char *text;
	char *variable; /* in lower case, without its braces */
} SqlPiece;

/* what names the SQL in errors. */
extern List *user_sql_split(const char *what, const char *sql);
extern char *user_sql_without_variables(const char *what, const char *sql);
extern RawStmt *user_sql_parse(const char *what, const char *sql);
extern void user_sql_blank_qualifiers(char *sql, int location, int count);
extern int user_sql_last_from_before(const char *sql, int location);

extern void user_sql_context_push(ErrorContextCallback *callback, const char *sql);

/* For raw parse trees. */
extern List *user_sql_find(Node *tree, NodeTag tag);
extern const char *user_sql_volatile_call(Node *tree);
extern const char *user_sql_volatile_output(Node *tree);
extern void require_output_name(const char *what, const List *earlier_names, const char *name);
extern void report_temporary_input(const char *what, const char *table);

#endif
