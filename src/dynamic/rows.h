/*
 * SQL for the rows of an operation.
 *
 * Rows have a weight, w: how many copies a change adds or, if it is negative, removes.
 */
#ifndef INCSYNC_DYNAMIC_ROWS_H
#define INCSYNC_DYNAMIC_ROWS_H

#include "dynamic/algebra.h"

extern Column *plain_column(const char *name, Oid type);
extern List *output_columns(const Operation *operation);
extern List *column_names(const List *columns);
extern List *prefixed(const char *prefix, const List *names);
extern char *select_list(const List *items, const char *last);
extern char *row_of(const List *names);
extern char *projected_sql(const Operation *operation, const char *weight, const List *from_items);
extern char *union_branch_sql(const Operation *operation, int input, const char *from_item);
extern char *current_rows(const Operation *operation);
extern char *net_changes_sql(const List *names, const char *sql);

#endif
