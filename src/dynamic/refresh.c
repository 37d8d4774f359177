/*
 * The statements that bring a dynamic table up to date.
 *
 * The invariant lives here: one snapshot reads the sources and deletes the log rows that it sees.
 * A change that commits later is in neither, so it needs no position.
 */
#include "postgres.h"

#include "optimizer/optimizer.h"

#include "common/settings.h"
#include "dynamic/changes.h"
#include "dynamic/groups.h"
#include "dynamic/refresh.h"
#include "dynamic/rows.h"

static int64
empty_logs(Workspace *workspace, const Algebra *algebra)
{
	int64 count = 0;
	ListCell *cell;

	foreach (cell, algebra->sources)
		count +=
			workspace_write(workspace, psprintf("DELETE FROM %s", ((Source *) lfirst(cell))->log));
	return count;
}

static void
require_whole_logs(Workspace *workspace, const Algebra *algebra)
{
	List *gaps = NIL;
	ListCell *cell;

	foreach (cell, algebra->sources)
		gaps =
			lappend(gaps, psprintf("SELECT 1 FROM %s WHERE w = 0", ((Source *) lfirst(cell))->log));
	if (gaps != NIL &&
		workspace_number(workspace, psprintf("%s LIMIT 1", join_strings(gaps, " UNION ALL "))) > 0)
		ereport(ERROR, (errcode(ERRCODE_NO_DATA_FOUND),
						errmsg("a source changed while the owner could not read it")));
}

/* A trigger of the table may write to a source, so the logs are emptied before that. */
void
refresh_incrementally(Workspace *workspace, const RefreshPlan *plan, RunCounts *counts)
{
	int level = settings_push();
	const char *changes;

	require_whole_logs(workspace, plan->algebra);

	/* Or the planner reads all of a table to join it with a few thousand changes. */
	settings_set("random_page_cost", psprintf("%g", Min(random_page_cost, seq_page_cost)));
	changes = stage_changes(workspace, plan->algebra);
	settings_pop(level);

	counts->read = empty_logs(workspace, plan->algebra);
	if (changes != NULL)
		result_apply(workspace, &plan->result, changes, counts);
}

void
refresh_all_rows(Workspace *workspace, const RefreshPlan *plan, RunCounts *counts)
{
	ListCell *cell;

	(void) empty_logs(workspace, plan->algebra);
	foreach (cell, plan->algebra->groups)
		group_rebuild(workspace, lfirst(cell));
	result_overwrite(workspace, &plan->result, current_rows(plan->algebra->root), counts);
}

/* It leaves any stored groups behind. */
void
refresh_from_query(Workspace *workspace, const RefreshPlan *plan, RunCounts *counts)
{
	if (plan->algebra != NULL)
		(void) empty_logs(workspace, plan->algebra);
	result_overwrite(workspace, &plan->result, plan->query_rows, counts);
}
