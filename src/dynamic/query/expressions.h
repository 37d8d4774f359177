/*
 * Expressions over the columns of operations, and their SQL.
 */
#ifndef INCSYNC_DYNAMIC_QUERY_EXPRESSIONS_H
#define INCSYNC_DYNAMIC_QUERY_EXPRESSIONS_H

#include "nodes/parsenodes.h"

/* Returns what is to stand for the node, or NULL to look inside it. */
typedef Node *(*Replacer)(Node *node, void *context);

extern Node *sql_template(const char *format, ...);
extern Node *replace_in(Node *expression, Replacer replace, void *context);
extern void visit_vars(Node *expression, void (*visit)(const Var *, int levels_up, void *),
					   void *context);
extern Bitmapset *columns_read(Node *expression);
extern bool has_subquery(Node *expression);
extern bool reads_tables(Query *query);
extern List *conjuncts_of(Node *expression);
extern bool is_comparison(const Node *expression);
extern bool split_sides(const Node *comparison, const Bitmapset *columns, Node **inside,
						Node **outside);

extern List *deparse_context_of(List *column_names);
extern char *expression_sql(Node *expression, List *context);
extern char *rows_sql(Node *link, List *context, const char *alias);
extern char *operator_sql(Oid operator);
extern char *equality_sql(Oid type);

#endif
