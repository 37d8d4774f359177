/*
 * SQL for the rows of an operation.
 *
 * Rows have an operation's outputs, and then a weight, w: how many copies a change adds or, if it
 * is negative, removes.
 */
#ifndef INCSYNC_DYNAMIC_ROWS_H
#define INCSYNC_DYNAMIC_ROWS_H

#include "dynamic/query/algebra.h"

extern Column *plain_column(const char *name, Oid type);
extern List *column_names(const List *columns);
extern List *column_items(const List *columns);
extern List *prefixed(const char *prefix, const List *names);
extern char *select_list(const List *items, const char *last);
extern char *row_of(const List *names);
extern char *hash_sql(const List *keys);
extern char *outputs_sql(const Operation *operation, const char *weight, const char *from_item);
extern char *input_item(const Operation *operation, int input, const char *rows);
extern char *projected_sql(const Operation *operation, const char *weight, const List *from_items,
						   const List *more_conditions);
extern char *union_branch_sql(const Operation *operation, int input, const char *from_item);
extern char *current_rows(const Operation *operation);

#endif
