/*
 * The expressions of a query that is to be refreshed incrementally.
 */
#ifndef INCSYNC_DYNAMIC_EXPRESSIONS_H
#define INCSYNC_DYNAMIC_EXPRESSIONS_H

#include "nodes/primnodes.h"

extern void refuse_construct(const char *construct) __attribute__((noreturn));
extern void require_repeatable(Node *expression);
extern char *expression_sql(Node *expression, List *column_names);
extern char *operator_sql(Oid operator);

#endif
