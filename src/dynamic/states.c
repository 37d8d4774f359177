/*
 * What the operations that store rows have in common, and the simplest of them: the clock.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "common/names.h"
#include "dynamic/result.h"
#include "dynamic/rows.h"
#include "dynamic/states.h"

static List *
clock_columns(const Operation *clock)
{
	return clock->columns;
}

static const char *
compute_clock(Workspace *workspace, const Operation *clock)
{
	return workspace_stage(workspace,
						   psprintf("SELECT %s", join_strings(column_items(clock->columns), ", ")));
}

static const char *
apply_to_clock(Workspace *workspace, const Operation *clock, const char *no_changes)
{
	const char *differences =
		state_replace(workspace, clock, "true", compute_clock(workspace, clock));

	return differences
			   ? workspace_stage_changes(workspace, outputs_sql(clock, "w::bigint", differences))
			   : NULL;
}

static const StateMethods clock_methods = {clock_columns, compute_clock, apply_to_clock};

const StateMethods *
state_methods_of(const Operation *operation)
{
	Assert(operation_is_stored(operation));
	return operation->kind == OP_GROUP	  ? &group_methods
		   : operation->kind == OP_WINDOW ? &window_methods
		   : operation->kind == OP_LIMIT  ? &limit_methods
										  : &clock_methods;
}

/* The rows are staged first, since a query that writes cannot have parallel workers. */
void
state_rebuild(Workspace *workspace, const Operation *operation)
{
	const char *rows = state_methods_of(operation)->compute(workspace, operation);

	workspace_write(workspace, psprintf("DELETE FROM %s", operation->state));
	if (rows != NULL)
		workspace_write(workspace, psprintf("INSERT INTO %s TABLE %s", operation->state, rows));
}

/*
 * Replaces the stored rows that meet a condition by the staged ones, which may be NULL.  Returns
 * the rows that differ, each with a weight of 1 or -1.
 */
const char *
state_replace(Workspace *workspace, const Operation *operation, const char *stored,
			  const char *wanted)
{
	List *names = column_names(state_methods_of(operation)->columns(operation));
	ResultTable table = {operation->state, names, names, stored};
	const char *differences = result_stage_differences(
		workspace, &table,
		wanted ? wanted : psprintf("(SELECT * FROM %s WHERE false)", operation->state));

	if (differences != NULL)
		result_write_differences(workspace, &table, differences, &(RunCounts){0});
	return differences;
}

bool
state_has_more_rows(Workspace *workspace, const Operation *operation, int64 count)
{
	return workspace_number(workspace, psprintf("SELECT 1 FROM %s OFFSET " INT64_FORMAT " LIMIT 1",
												operation->state, count)) > 0;
}

/* Something was computed for all of its rows.  Those of a group or a limit stand for many more. */
void
note_recomputed(Workspace *workspace, const Operation *operation)
{
	check_stack_depth();
	if (operation->kind == OP_TABLE)
		workspace->recomputed =
			list_append_unique_oid(workspace->recomputed, operation->source->table);
	if (operation->kind != OP_GROUP && operation->kind != OP_LIMIT)
		foreach_ptr (const Operation, input, operation->inputs)
			note_recomputed(workspace, input);
}
