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
#include "dynamic/netting.h"
#include "dynamic/refresh.h"
#include "dynamic/rows.h"

static void
empty_logs(Workspace *workspace, const Algebra *algebra)
{
	foreach_ptr (const Source, source, algebra->sources)
		(void) workspace_write(workspace, psprintf("DELETE FROM %s", source->log));
}

/* A trigger of the table may write to a source, so the logs are emptied before that. */
void
refresh_incrementally(Workspace *workspace, const RefreshPlan *plan, RunCounts *counts)
{
	int level = settings_push();
	const char *changes;

	foreach_ptr (Source, source, plan->algebra->sources)
		counts->read += take_net_changes(workspace, source);

	/* Or the planner reads all of a table to join it with a few thousand changes. */
	settings_set("random_page_cost", psprintf("%g", Min(random_page_cost, seq_page_cost)));
	changes = stage_changes(workspace, plan->algebra);
	settings_pop(level);

	if (changes != NULL)
		result_apply(workspace, &plan->result, changes, counts);
}

void
refresh_all_rows(Workspace *workspace, const RefreshPlan *plan, RunCounts *counts)
{
	empty_logs(workspace, plan->algebra);
	foreach_ptr (const Operation, group, plan->algebra->groups)
		group_rebuild(workspace, group);
	result_overwrite(workspace, &plan->result, current_rows(plan->algebra->root), counts);
}

/* It leaves any stored groups behind. */
void
refresh_from_query(Workspace *workspace, const RefreshPlan *plan, RunCounts *counts)
{
	if (plan->algebra != NULL)
		empty_logs(workspace, plan->algebra);
	result_overwrite(workspace, &plan->result, plan->query_rows, counts);
}
