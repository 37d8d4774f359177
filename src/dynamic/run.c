/*
 * The run of a dynamic table: mending its change capture, and choosing how to refresh.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "catalog/dependencies.h"
#include "common/error.h"
#include "common/settings.h"
#include "dynamic/backlog.h"
#include "dynamic/capture.h"
#include "dynamic/fingerprint.h"
#include "dynamic/log.h"
#include "dynamic/log_rows.h"
#include "dynamic/objects.h"
#include "dynamic/query/tables.h"
#include "dynamic/refresh.h"
#include "dynamic/run.h"

#define RUN_INCREMENTAL "incremental"
#define RUN_REBUILD "rebuild"
#define RUN_FULL "full"

/* Microseconds for each row of the sources, until a rebuild has been timed. */
#define USUAL_REBUILD_PACE 5.0

typedef struct DynamicRun
{
	bool has_mended_capture; /* in a commit of its own */
} DynamicRun;

typedef struct Refresh
{
	Run *run;
	Chunk *chunk;
	Checkpoint *checkpoint;
	DynamicRecord *record;
	RefreshPlan *plan;
	char *source_storage;
	bool storage_is_telling;
	bool is_newly_bound;
	bool blocks_writers;
	List *tables_to_tidy;
	Snapshot snapshot;
	double source_rows;
	bool has_computed_all;
} Refresh;

/* The first reason stands. */
static void
call_for_rebuild(const Refresh *refresh, const char *reason)
{
	if (refresh->record->why_rebuild == NULL)
		refresh->record->why_rebuild = pstrdup(reason);
}

static void
bind_if_asked(Refresh *refresh)
{
	const Stream *stream = refresh->run->stream;
	DynamicRecord *record = refresh->record;
	int level;

	require_result_table(stream);
	if (OidIsValid(object_find(stream->id, NULL, 0)) ||
		!(record->binds_itself || refresh->run->request->mode.overwrite) ||
		record->definition == NULL)
		return;
	level = settings_push_lock_timeout(MENDING_LOCK_TIMEOUT);
	binding_create(stream, binding_parse(record->definition), false);
	settings_pop(level);
	call_for_rebuild(refresh, "its query was bound to its tables again");
	refresh->is_newly_bound = true;
}

static bool
feeds(const List *dependencies, int32 feeder, int32 fed, List **visited)
{
	check_stack_depth();
	if (list_member_int(*visited, feeder))
		return false;
	*visited = lappend_int(*visited, feeder);
	foreach_ptr (const Dependency, dependency, dependencies)
		if (!dependency->by_foreign_key && dependency->parent == feeder &&
			(dependency->child == fed || feeds(dependencies, dependency->child, fed, visited)))
			return true;
	return false;
}

static void
require_no_cycle(const RefreshPlan *plan)
{
	List *visited = NIL;
	bool reads_itself = false;

	foreach_oid (relid, plan->tables)
		reads_itself |= relid == plan->stream->destination ||
						list_member_oid(leaves_of(plan->stream->destination), relid) ||
						list_member_oid(leaves_of(relid), plan->stream->destination);
	if (reads_itself || feeds(dependencies_of_all(), plan->stream->id, plan->stream->id, &visited))
		ereport(ERROR, (errcode(ERRCODE_INVALID_RECURSION),
						errmsg("dynamic table %s would read its own rows", plan->result.name),
						errdetail("Its query reads it, or a table that is made from it."),
						errhint("Take that table out of the query.")));
}

static void
note_sources(const Refresh *refresh)
{
	const RefreshPlan *plan = refresh->plan;
	DynamicRecord *record = refresh->record;
	SourceFacts facts = {.gapless = "true", .local_tables = plan->tables};

	if (!checkpoint_has_source_facts(refresh->checkpoint, &facts) || record->why_rebuild != NULL)
	{
		checkpoint_save_source_facts(plan->stream, &facts);
		require_no_cycle(plan);
	}
	if (plan->why_full != NULL && !same_text(plan->why_full, record->why_full) &&
		option_is(&plan->stream->options, OPT_REFRESH_MODE, "auto"))
		run_note(refresh->run, psprintf("every refresh is a full one: %s", plan->why_full));
	record->why_full = plan->why_full;
	record->definition = binding_definition(plan->view);
	record->binds_itself = false;
	record->sources = NIL;
	foreach_oid (relid, plan->tables)
		record->sources = lappend(record->sources, relation_sql_name(relid));
}

static void
mend_capture(Refresh *refresh)
{
	const RefreshPlan *plan = refresh->plan;
	char *layout = capture_layout(plan->stream, plan->algebra);
	bool has_layout = same_text(layout, refresh->record->layout) &&
					  (plan->algebra == NULL || capture_has_columns(plan->stream, plan->algebra));
	int level;

	if (has_layout && (plan->algebra == NULL || capture_is_intact(plan->stream, plan->algebra)))
		return;
	call_for_rebuild(
		refresh,
		has_layout
			? "a trigger on a source was disabled or dropped"
			: "a view or a whole row that it reads has changed, or the database was restored");
	level = settings_push_lock_timeout(MENDING_LOCK_TIMEOUT);
	refresh->tables_to_tidy = capture_drop(plan->stream);
	if (plan->algebra != NULL)
		capture_create(plan->stream, plan->algebra);
	settings_pop(level);
	foreach_oid (table, plan->tables)
		if (OidIsValid(log_find(table)))
			refresh->tables_to_tidy = list_append_unique_oid(refresh->tables_to_tidy, table);
	object_belongs_to(&(ObjectAddress){RelationRelationId, plan->view}, plan->stream);
	refresh->record->layout = layout;
	refresh->record->source_storage = NULL;
	refresh->blocks_writers = true;
}

/* Their rows are in the table, but not yet in the log. */
static void
require_no_pending_triggers(const Algebra *algebra)
{
	foreach_ptr (const Source, source, algebra->sources)
		foreach_oid (leaf_id, leaves_of(source->table))
			if (AfterTriggerPendingOnRel(leaf_id))
				ereport(
					ERROR,
					(errcode(ERRCODE_OBJECT_IN_USE),
					 errmsg("cannot refresh while %s has pending trigger events",
							relation_sql_name(leaf_id)),
					 errhint(
						 "Refresh in a statement of its own, after SET CONSTRAINTS ALL IMMEDIATE or a commit.")));
}

static void
look_for_reload(Refresh *refresh)
{
	const Stream *stream = refresh->run->stream;
	const char *saved = refresh->record->source_storage;
	const char *reload = "a source was truncated or rewritten, or its partitions have changed";

	refresh->source_storage =
		capture_source_storage(refresh->plan->algebra->sources, NULL, &refresh->storage_is_telling);
	if (saved == NULL)
		call_for_rebuild(refresh, "a source was new at the last refresh");
	else if (strcmp(saved, refresh->source_storage) != 0)
	{
		if (!option_bool(&stream->options, OPT_AUTO_OVERWRITE) &&
			!refresh->run->request->mode.overwrite)
			ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
							errmsg("%s, and auto_overwrite is false", reload),
							errhint("Run: SELECT incsync_run(%s, overwrite => true);",
									quote_literal_cstr(stream_name(stream)))));
		call_for_rebuild(refresh, reload);
	}
	if (!same_text(refresh->record->own_storage, capture_own_storage(stream)))
		call_for_rebuild(refresh,
						 "the table was truncated or rewritten, or its partitions have changed");
}

static bool
may_commit_first(const Refresh *refresh)
{
	return refresh->run->request->host != NULL &&
		   !((DynamicRun *) refresh->run->state)->has_mended_capture && !refresh->is_newly_bound;
}

static void
decide_on_rebuild(Refresh *refresh)
{
	const RefreshPlan *plan = refresh->plan;
	const List *readers = readers_of_stream(plan->stream->id);

	require_no_pending_triggers(plan->algebra);
	if (refresh->run->request->mode.overwrite || refresh->checkpoint->value == NULL)
		call_for_rebuild(refresh, "that was asked for");
	look_for_reload(refresh);
	foreach_ptr (const LogReader, reader, readers)
	{
		refresh->source_rows += estimate_rows(reader->source);
		if (reader->position != NULL)
			continue;
		call_for_rebuild(refresh, "its changes were dropped");
		log_expect_reader(reader->source);
	}
	if (!backlog_is_large(readers))
		return;
	call_for_rebuild(refresh, "so many rows have changed that this is quicker");
	if (may_commit_first(refresh))
	{
		backlog_discard(plan->stream);
		refresh->blocks_writers = true;
	}
}

static double
likely_rebuild_ms(const Refresh *refresh)
{
	double pace = refresh->record->rebuild_pace;

	return refresh->source_rows < FEW_ROWS
			   ? 0
			   : refresh->source_rows * (pace > 0 ? pace : USUAL_REBUILD_PACE) / 1000;
}

static void
run_statements(Refresh *refresh, void (*statements)(Workspace *, const RefreshPlan *, RunCounts *))
{
	Workspace workspace = workspace_open(refresh->snapshot);
	double recomputed = 0;

	workspace.rebuild_ms = likely_rebuild_ms(refresh);
	refresh->chunk->counts = (RunCounts){.chunks = 1};
	statements(&workspace, refresh->plan, &refresh->chunk->counts);
	foreach_oid (table, workspace.recomputed)
		recomputed += estimate_rows(table);
	refresh->has_computed_all = recomputed >= Max(refresh->source_rows / 2, FEW_ROWS);
	workspace_close(&workspace);
}

static void
apply_changes(void *argument)
{
	run_statements(argument, refresh_incrementally);
}

/*
 * The formulas evaluate rows that never were in the result, such as an old one with a new
 * partner.
 */
static bool
rebuild_may_succeed(const ErrorData *error)
{
	int category = ERRCODE_TO_CATEGORY(error->sqlerrcode);

	return category == ERRCODE_DATA_EXCEPTION || category == ERRCODE_PLPGSQL_ERROR ||
		   category == ERRCODE_PROGRAM_LIMIT_EXCEEDED ||
		   category == ERRCODE_CARDINALITY_VIOLATION ||
		   error->sqlerrcode == ERRCODE_CHECK_VIOLATION ||
		   error->sqlerrcode == ERRCODE_NOT_NULL_VIOLATION;
}

static void
rebuild(void *argument)
{
	Refresh *refresh = argument;
	TimestampTz began_at = GetCurrentTimestamp();

	run_statements(refresh, refresh_all_rows);
	if (refresh->source_rows >= FEW_ROWS)
		refresh->record->rebuild_pace =
			(double) (GetCurrentTimestamp() - began_at) / refresh->source_rows;
}

/* If that fails, it calls for a rebuild. */
static bool
try_changes(Refresh *refresh)
{
	const RefreshPlan *plan = refresh->plan;
	ErrorData *error;

	binding_index_result(plan->stream, &plan->result);
	foreach_ptr (const Operation, stored, plan->algebra->stored)
		capture_index_state(plan->algebra, stored);
	error = catch_error(apply_changes, refresh);
	if (error == NULL)
		return true;
	if (!rebuild_may_succeed(error))
		ReThrowError(error);
	call_for_rebuild(refresh,
					 error_is(error, ERROR_REBUILD_IS_QUICKER)
						 ? error->message
						 : psprintf("the changes could not be applied: %s", error->message));
	return false;
}

/* Returns how it was done. */
static const char *
bring_up_to_date(Refresh *refresh)
{
	const RefreshPlan *plan = refresh->plan;
	ErrorData *error;

	if (refresh->record->why_rebuild == NULL && try_changes(refresh))
	{
		if (!refresh->has_computed_all)
			return RUN_INCREMENTAL;
		run_note(refresh->run, "computed all rows, because the changes reach all of them");
		return RUN_REBUILD;
	}

	/* All groups are stored, also one that the query would leave out before computing it. */
	error = catch_error(rebuild, refresh);
	if (error != NULL && !rebuild_may_succeed(error))
		ReThrowError(error);
	if (error != NULL)
	{
		run_statements(refresh, refresh_from_query);
		run_note(refresh->run,
				 psprintf("ran the whole query, because its groups could not be stored: %s",
						  error->message));
		refresh->record->why_rebuild = "the last refresh could not store its groups";
		return RUN_FULL;
	}
	binding_index_result(plan->stream, &plan->result);
	if (refresh->checkpoint->value != NULL && !refresh->run->request->mode.overwrite)
		run_note(refresh->run,
				 psprintf("computed all rows, because %s", refresh->record->why_rebuild));
	refresh->record->why_rebuild = NULL;
	return RUN_REBUILD;
}

/* Attaching a partition does not wait for readers. */
static void
require_same_partitions(const Refresh *refresh)
{
	bool is_telling;

	AcceptInvalidationMessages();
	if (!same_text(refresh->source_storage,
				   capture_source_storage(refresh->plan->algebra->sources, NULL, &is_telling)))
		ereport_domain(ERROR, ERROR_TRANSIENT,
					   (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
						errmsg("the partitions of a source changed during the refresh"),
						errhint("Run it again.")));
}

/* The record's fields for storage then hold fingerprints. */
static void
refresh_fully(Refresh *refresh)
{
	DynamicRecord *record = refresh->record;
	char *sources = fingerprint_of_sources(refresh->plan, refresh->snapshot);

	if (sources == NULL || !same_text(sources, record->source_storage) ||
		record->own_storage == NULL || refresh->run->request->mode.overwrite ||
		!same_text(fingerprint_of_result(refresh->plan, refresh->snapshot), record->own_storage))
	{
		run_statements(refresh, refresh_from_query);
		record->own_storage =
			sources ? fingerprint_of_result(refresh->plan, refresh->snapshot) : NULL;
	}
	record->source_storage = sources;
	record->why_rebuild = NULL;
	refresh->run->record->refresh = RUN_FULL;
}

static void
refresh_by_algebra(Refresh *refresh)
{
	const Stream *stream = refresh->run->stream;

	refresh->run->record->refresh = bring_up_to_date(refresh);
	require_same_partitions(refresh);
	readers_save_position(stream->id, position_of(refresh->snapshot));
	capture_drop_private_logs(stream);
	foreach_ptr (const Source, source, refresh->plan->algebra->sources)
		log_trim(source->table);
	refresh->record->source_storage = refresh->storage_is_telling ? refresh->source_storage : NULL;
	refresh->record->own_storage = capture_own_storage(stream);
}

/* Rows that are being replaced cannot wait, since their columns may have changed already. */
static bool
waits_for_group(const Refresh *refresh)
{
	const char *group = inconsistent_group_among(refresh->plan->tables, refresh->snapshot);

	if (group == NULL)
		return false;
	if (refresh->checkpoint->value != NULL &&
		(refresh->run->request->mode.overwrite || refresh->is_newly_bound))
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("cannot fill %s while the tables of group \"%s\" are not consistent",
						refresh->plan->result.name, group),
				 errhint("See the group's reason in incsync.status, run it, and try again.")));
	run_report(
		refresh->run,
		make_warning(
			psprintf("%s stays as it is, since the tables of group \"%s\" are not consistent",
					 refresh->plan->result.name, group),
			"See the group's reason in incsync.status, and run it."));
	return true;
}

static void
finish_refresh(Refresh *refresh)
{
	char *started_at = now_as_fixed_text();

	CommandCounterIncrement();
	refresh->snapshot = RegisterSnapshot(GetLatestSnapshot());
	if (!waits_for_group(refresh))
	{
		(refresh->plan->algebra ? refresh_by_algebra : refresh_fully)(refresh);
		refresh->checkpoint->value = refresh->checkpoint->fresh_as_of = started_at;
	}
	UnregisterSnapshot(refresh->snapshot);
	refresh->chunk->next = NEXT_NOTHING;
}

/* Last, since it may lock out the readers of a former source.  If one is busy, the scheduler tries.
 */
static void
tidy_logs(const Refresh *refresh)
{
	foreach_oid (table, refresh->tables_to_tidy)
		log_tidy(table, false);
}

static void
refresh_table(Chunk *chunk)
{
	Run *run = chunk->attempt->run;
	Refresh refresh = {run, chunk, chunk->attempt->checkpoint, dynamic_record_load(run->stream)};
	RoleSwitch caller = dynamic_act_as_owner(run->stream);

	bind_if_asked(&refresh);
	refresh.plan = refresh_plan_open(run->stream);
	note_sources(&refresh);
	mend_capture(&refresh);
	if (refresh.plan->algebra != NULL)
		decide_on_rebuild(&refresh);

	/* A worker lets them go on, and comes back for the rows. */
	if (refresh.blocks_writers && may_commit_first(&refresh))
	{
		((DynamicRun *) run->state)->has_mended_capture = true;
		chunk->next = NEXT_ATTEMPT;
	}
	else
		finish_refresh(&refresh);
	tidy_logs(&refresh);
	dynamic_record_save(run->stream, refresh.record);
	role_leave(caller);
}

static Next
load_checkpoint(Attempt *attempt)
{
	attempt->checkpoint = checkpoint_load(attempt->stream);
	return NEXT_CHUNK;
}

const CaptureMethods dynamic_capture = {
	.computes_rows = true,
	.run_state_size = sizeof(DynamicRun),
	.open = load_checkpoint,
	.next_chunk = refresh_table,
};
