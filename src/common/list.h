/*
 * PostgreSQL's lists, with the typed loops that it has had since version 17.
 */
#ifndef INCSYNC_COMMON_LIST_H
#define INCSYNC_COMMON_LIST_H

#include "nodes/pg_list.h"

#if PG_VERSION_NUM < 170000
/* The outer loop runs once, to declare the state that foreach_current_index reads. */
#define foreach_element(declaration, var, list, element) \
	for (ForEachState var##__state = {(list), 0}; var##__state.i >= 0; var##__state.i = -1) \
		for (declaration; \
			 var##__state.i < list_length(var##__state.l) && ((var) = (element), true); \
			 var##__state.i++)
#define foreach_cell(var) list_nth_cell(var##__state.l, var##__state.i)

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define foreach_ptr(type, var, list) \
	foreach_element(type *var, var, list, lfirst(foreach_cell(var)))
#define foreach_node(type, var, list) \
	foreach_element(type *var, var, list, lfirst_node(type, foreach_cell(var)))
#define foreach_int(var, list) foreach_element(int var, var, list, lfirst_int(foreach_cell(var)))
#define foreach_oid(var, list) foreach_element(Oid var, var, list, lfirst_oid(foreach_cell(var)))
/* NOLINTEND(bugprone-macro-parentheses) */

#undef foreach_delete_current
#define foreach_delete_current(list, var) \
	((List *) (var##__state.l = list_delete_nth_cell(list, var##__state.i--)))
#endif

#endif
