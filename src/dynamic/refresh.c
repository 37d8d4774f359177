/*
 * The statements that bring a dynamic table up to date.
 *
 * The invariant lives here: one snapshot reads the sources and the logs.  It then becomes the
 * dynamic table's position, in the transaction that writes the rows.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/pg_type.h"
#include "optimizer/optimizer.h"
#include "storage/lmgr.h"
#include "utils/rel.h"

#include "common/pause.h"
#include "common/query.h"
#include "common/settings.h"
#include "dynamic/capture.h"
#include "dynamic/changes.h"
#include "dynamic/joins.h"
#include "dynamic/log.h"
#include "dynamic/log_rows.h"
#include "dynamic/objects.h"
#include "dynamic/private_logs.h"
#include "dynamic/refresh.h"
#include "dynamic/rows.h"
#include "dynamic/states.h"

/* A refresh that is given up then takes at most this much longer than a rebuild would have. */
#define PATIENCE 0.3
#define LEAST_PATIENCE_MS 250

typedef struct Derivation
{
	Workspace *workspace;
	const Algebra *algebra;
	const char *changes;
} Derivation;

/* Those of its view, and a weight. */
static TupleDesc
columns_of_changes(const Source *source)
{
	Relation table = relation_open(source->table, AccessShareLock);
	TupleDesc columns = CreateTemplateTupleDesc(list_length(source->attributes) + 1);
	AttrNumber number = 1;

	foreach_int (attribute, source->attributes)
	{
		const FormData_pg_attribute *column = TupleDescAttr(RelationGetDescr(table), attribute - 1);

		TupleDescInitEntry(columns, number, psprintf("v%d", number), column->atttypid,
						   column->atttypmod, 0);
		TupleDescInitEntryCollation(columns, number++, column->attcollation);
	}
	TupleDescInitEntry(columns, number, "w", INT8OID, -1, 0);
	relation_close(table, NoLock);
	return columns;
}

/* Sets the source's changes, and returns how many were logged. */
static int64
take_changes(Workspace *workspace, const Stream *stream, const List *readers, Source *source)
{
	Oid private_log = object_find(stream->id, PRIVATE_LOG, source->number);
	TupleDesc columns = columns_of_changes(source);
	Netting *netting;
	int64 count = 0;

	source->changes = workspace_name_step(
		workspace, psprintf("the net changes in " OBJECT_SCHEMA ".%s", log_name(source->table)));
	if (workspace->snapshot == NULL)
		return 0;
	netting = netting_begin(columns);
	if (OidIsValid(private_log))
		count = private_log_read(private_log, workspace->snapshot, columns, netting);
	count += log_read(capture_reader_of(readers, source), workspace->snapshot, netting);
	source->changes = workspace_keep_changes(workspace, source->changes, netting);
	return count;
}

/* Or the planner has workers read all of a table, to join it with a few thousand changes. */
static void
derive_changes(void *argument)
{
	Derivation *derivation = argument;
	int level = settings_push();

	settings_set("random_page_cost", psprintf("%g", Min(random_page_cost, seq_page_cost)));
	settings_set("max_parallel_workers_per_gather", "0");
	derivation->changes = stage_changes(derivation->workspace, derivation->algebra);
	settings_pop(level);
}

void
refresh_incrementally(Workspace *workspace, const RefreshPlan *plan, RunCounts *counts)
{
	const List *readers = readers_of_stream(plan->stream->id);
	Derivation derivation = {workspace, plan->algebra};
	int64 patience_ms = workspace->rebuild_ms > 0
							? Max((int64) (PATIENCE * workspace->rebuild_ms), LEAST_PATIENCE_MS)
							: 0;

	foreach_ptr (Source, source, plan->algebra->sources)
		counts->read += take_changes(workspace, plan->stream, readers, source);
	if (!finish_within(patience_ms, derive_changes, &derivation))
		give_up_for_rebuild("the changes reach so many rows that this is quicker");
	if (derivation.changes != NULL)
		result_apply(workspace, &plan->result, derivation.changes, counts);
}

/* The next statement joins it, long before autovacuum comes by.  A small sample is enough for that.
 */
static void
analyze_state(const RefreshPlan *plan, int number)
{
	int level = settings_push();

	settings_set("default_statistics_target", "10");
	if (ConditionalLockRelationOid(object_find(plan->stream->id, STORED_ROWS, number),
								   ShareUpdateExclusiveLock))
		spi_query(psprintf("ANALYZE %s", object_sql_name(plan->stream->id, STORED_ROWS, number)), 0,
				  NULL);
	settings_pop(level);
}

void
refresh_all_rows(Workspace *workspace, const RefreshPlan *plan, RunCounts *counts)
{
	foreach_ptr (const Operation, stored, plan->algebra->stored)
	{
		state_rebuild(workspace, stored);
		capture_index_state(plan->algebra, stored);
		analyze_state(plan, foreach_current_index(stored) + 1);
	}
	result_overwrite(workspace, &plan->result, current_rows(plan->algebra->root), counts);
}

/* It leaves any stored rows behind. */
void
refresh_from_query(Workspace *workspace, const RefreshPlan *plan, RunCounts *counts)
{
	result_overwrite(workspace, &plan->result, plan->query_rows, counts);
}
