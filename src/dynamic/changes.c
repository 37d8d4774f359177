/*
 * Working out the changes of a query's result from those of its tables.
 *
 * A change is a row with a weight: 1 for an insert, -1 for a delete, and one of each for an update.
 * A table is the sum of its rows with weight 1, so that the table after a change is the table
 * before plus its changes.  query/ has made the query a graph of a few operations, and each has a
 * rule that gives its own changes from those of its inputs:
 *
 * - A filter, a projection and UNION ALL treat each row by itself, so they apply to the changes as
 *   they do to rows.
 * - For joins, see joins.c.
 * - Groups, windows, limits and the clock store rows.  A stored row that a change reaches gives its
 *   old version with weight -1, and its new one with 1: see states.h.
 *
 * Each rule is exact, so by induction the root's changes turn the old result into the new.  They
 * are added up by row at each step, so that what cancels goes no further.  No rule needs a table as
 * it was, which no snapshot could show.  All that they need is that the tables and the changes are
 * of one moment, and refresh.c sees to that by reading both under one snapshot.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "common/names.h"
#include "dynamic/changes.h"
#include "dynamic/joins.h"
#include "dynamic/rows.h"
#include "dynamic/states.h"

static const char *changes_of(Workspace *workspace, Operation *operation);

static bool
treats_rows_singly(const Operation *operation)
{
	return operation->kind == OP_TABLE || operation->kind == OP_UNION_ALL ||
		   (operation->kind == OP_SELECT && list_length(operation->inputs) == 1);
}

static char *unstaged_changes(Workspace *workspace, const Operation *operation);

/* A chain of such operations takes one statement. */
static const char *
changes_item(Workspace *workspace, Operation *input)
{
	char *sql;

	if (!treats_rows_singly(input) || input->has_staged_changes)
		return changes_of(workspace, input);
	sql = unstaged_changes(workspace, input);
	return sql ? psprintf("(%s)", sql) : NULL;
}

/* Returns a query, or NULL for no changes. */
static char *
unstaged_changes(Workspace *workspace, const Operation *operation)
{
	List *terms = NIL;

	check_stack_depth();
	if (operation->kind == OP_TABLE && operation->source->changes != NULL)
		return projected_sql(operation, "w", list_make1(pstrdup(operation->source->changes)), NIL);
	foreach_ptr (Operation, input, operation->inputs)
	{
		const char *rows = changes_item(workspace, input);

		if (rows != NULL)
			terms = lappend(terms,
							operation->kind == OP_UNION_ALL
								? union_branch_sql(operation, foreach_current_index(input), rows)
								: projected_sql(operation, "w",
												list_make1(input_item(operation, 0, rows)), NIL));
	}
	return terms ? join_strings(terms, " UNION ALL ") : NULL;
}

static const char *
stage_own_changes(Workspace *workspace, const Operation *operation)
{
	bool has_changed = operation->kind == OP_CLOCK;
	List *changes = NIL;

	if (treats_rows_singly(operation))
	{
		char *sql = unstaged_changes(workspace, operation);

		return sql ? workspace_stage_changes(workspace, sql) : NULL;
	}
	foreach_ptr (Operation, input, operation->inputs)
	{
		changes = lappend(changes, copy_text(changes_of(workspace, input)));
		has_changed |= llast(changes) != NULL;
	}
	if (!has_changed)
		return NULL;
	if (operation_is_stored(operation))
		return state_methods_of(operation)->apply(workspace, operation,
												  changes ? linitial(changes) : NULL);
	return stage_join_changes(workspace, operation, changes);
}

/* Returns the name of staged rows, or NULL for no changes. */
static const char *
changes_of(Workspace *workspace, Operation *operation)
{
	check_stack_depth();
	if (!operation->has_staged_changes)
		operation->changes = stage_own_changes(workspace, operation);
	operation->has_staged_changes = true;
	return operation->changes;
}

/*
 * From those of the sources, once for an algebra.  Brings the stored rows up to date, and returns
 * the net changes.
 */
const char *
stage_changes(Workspace *workspace, const Algebra *algebra)
{
	return changes_of(workspace, algebra->root);
}
