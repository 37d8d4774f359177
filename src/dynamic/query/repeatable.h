/*
 * Whether an expression gives the same value whenever it is computed.
 */
#ifndef INCSYNC_DYNAMIC_QUERY_REPEATABLE_H
#define INCSYNC_DYNAMIC_QUERY_REPEATABLE_H

#include "nodes/parsenodes.h"

extern char *describe_obstacles(const List *obstacles);
extern void refuse_constructs(const List *obstacles, const List *indexes) __attribute__((noreturn));
extern List *obstacles_in(Node *expression);
extern bool depends_only_on_tables(Query *query);
extern bool depends_on_order(Oid aggregate);
extern bool reads_clock(const Node *node);
extern bool is_clock_value(Node *node);
extern Node *guard_casts(Node *expression);

#endif
