/*
 * A run: the chunks of one pass, each saved with its position, and then the deletes.
 *
 * The invariant lives here: a step's rows and the checkpoint that covers them are
 * written between the same two commits.  After a fault, a run forgets what it has
 * not saved, and tries again from the catalog.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "common/pg_prng.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "catalog/dependencies.h"
#include "catalog/locks.h"
#include "catalog/schedules.h"
#include "common/attempt.h"
#include "common/pause.h"
#include "engine/deletes.h"
#include "engine/evolve.h"
#include "engine/failure.h"
#include "engine/pass.h"
#include "engine/progress.h"
#include "engine/rediscover.h"
#include "engine/resolve.h"
#include "engine/run.h"
#include "sink/sequences.h"

#define FIRST_BACKOFF_MS 1000
#define LONGEST_BACKOFF_MS 60000

typedef struct Run
{
	const Stream *stream; /* with the options of this run */
	const RunRequest *request;
	const RunHost *host;
	RunRecord *record;
	Progress progress;
	char *result; /* set when the run has succeeded */

	/* What the next try must do. */
	bool must_overwrite;
	bool must_merge;
	bool must_make_room;
	bool made_no_room;
	int faults; /* since the last step that was saved */

	MemoryContext memory;
	MemoryContext try_memory;
	MemoryContext step_memory;
	MemoryContext position_memory;

	/* Of this try. */
	StreamPlan *plan;
	Checkpoint *checkpoint;
	bool loaded_whole_pass; /* into an empty table, so that it has nothing to delete */
	RowFocus focus;
	RunCounts step_counts;
	bool pass_is_over;
	bool stream_has_changed;
} Run;

static void
commit_if_hosted(const Run *run)
{
	MemoryContext context = CurrentMemoryContext;

	if (run->host != NULL)
		run->host->commit();
	MemoryContextSwitchTo(context);
}

/* Once, however many tries come upon it. */
static void
raise_warning(Run *run, const Warning *warning)
{
	MemoryContext context;

	if (names_contain(run->record->warnings, warning->message))
		return;

	context = MemoryContextSwitchTo(run->memory);
	run->record->warnings = lappend(run->record->warnings, pstrdup(warning->message));
	MemoryContextSwitchTo(context);
	ereport(warning->is_routine ? NOTICE : WARNING,
			(errmsg("stream \"%s\": %s", stream_name(run->stream), warning->message),
			 warning->hint ? errhint("%s", warning->hint) : 0));
}

static void
raise_warnings(Run *run, const List *warnings)
{
	ListCell *cell;

	foreach (cell, warnings)
		raise_warning(run, lfirst(cell));
}

static void
use_stream(Run *run, const Stream *stored)
{
	Stream *stream = palloc(sizeof(Stream));

	*stream = *stored;
	options_apply(&stream->options, run->request->options, SCOPE_ONE_RUN);
	run->stream = stream;
}

static char *
keep_for_record(const Run *run, const char *text)
{
	return text ? MemoryContextStrdup(run->memory, text) : NULL;
}

static void
announce_pass(Run *run, const Pass *pass)
{
	run->record->cursor_from = keep_for_record(run, pass->from);
	run->record->cursor_to = keep_for_record(run, pass->to);
	run->progress.rows_read = pass->rows;
	run->progress.rows_resumed = pass->rows - run->record->counts.read;

	/* Most later passes are small, and not worth a count. */
	if (pass->from == NULL || pass->position != NIL)
		run->progress.rows_estimated = pass_estimate_rows(run->plan, pass);
	progress_publish(&run->progress, run->stream->destination);

	if (pass->position != NIL && run->record->counts.chunks == 0)
		ereport(NOTICE,
				(errmsg("stream \"%s\": resuming after %lld rows%s%s", stream_name(run->stream),
						(long long) pass->rows, pass->reads_all ? "" : ", up to cursor value ",
						pass->reads_all ? "" : pass->to)));
}

/* All that a group's own run does. */
static void
rediscover_if_due(void *argument)
{
	Run *run = argument;
	ListCell *cell;

	if (standing_of(run->stream->id)->rediscover_at <= GetCurrentTimestamp())
		foreach (cell, rediscover(stream_reload(run->stream->id)))
			raise_warning(run, discovery_warning(lfirst(cell)));
}

/* This may change the stream and its destination, which must then commit before any row is read. */
static void
open_plan(void *argument)
{
	Run *run = argument;
	RoleSwitch caller = stream_act_as_owner(run->stream);
	List *warnings = NIL;

	run->stream_has_changed = stream_is_unresolved(run->stream);
	if (run->stream_has_changed)
		resolve_waiting_stream(run->stream);
	else
	{
		run->plan = plan_open(run->stream);
		run->stream_has_changed = schema_evolve(run->plan, &warnings);
	}
	raise_warnings(run, warnings);
	role_leave(caller);
}

static void
prepare_pass(void *argument)
{
	Run *run = argument;
	RoleSwitch caller = stream_act_as_owner(run->stream);
	PassRequest request = {run->must_overwrite, true, run->request->waiting_pid, &run->focus};
	Pass *pass;

	run->checkpoint = pass_prepare(run->plan, &request);
	raise_warnings(run, request.warnings);
	if (run->checkpoint->overwriting && !run->request->mode.overwrite)
		raise_warning(run,
					  make_routine_warning(
						  "finishing an earlier overwrite, which incsync_reset would abandon"));

	pass = run->checkpoint->pass;
	pass->into_empty &= !run->must_merge;
	run->loaded_whole_pass = pass->into_empty && pass->position == NIL;
	run->pass_is_over = false;
	announce_pass(run, pass);
	role_leave(caller);
}

static void
transfer_rows(Run *run, const Target *target, Scan *scan, Sink *sink)
{
	Batch *batch = batch_create(&target->shape, &run->focus);
	RunCounts *counts = &run->step_counts;

	while (scan_next_batch(scan, batch))
	{
		CHECK_FOR_INTERRUPTS();
		sink->write(sink, batch);
		counts->read += batch->nrows;

		/* Wake the WAL writer, or this process would stop to write and sync its own WAL. */
		XLogSetAsyncXactLSN(XactLastRecEnd);

		run->progress.rows_read = run->checkpoint->pass->rows + counts->read;
		progress_publish(&run->progress, run->stream->destination);
		if (run->host != NULL)
			run->host->between_batches();
	}
	sink->finish(sink);

	counts->inserted = sink->inserted;
	counts->updated = sink->updated;
	counts->chunks = counts->read > 0;
}

/* It must outlive the chunk's memory, but not the next chunk. */
static void
keep_position(Run *run, Pass *pass, const List *position)
{
	MemoryContext previous = run->position_memory;
	MemoryContext context;
	ListCell *cell;

	run->position_memory =
		AllocSetContextCreate(run->try_memory, "incsync position", ALLOCSET_SMALL_SIZES);
	context = MemoryContextSwitchTo(run->position_memory);
	pass->order = copy_text(pass->order);
	pass->position = list_copy(position);
	foreach (cell, pass->position)
		lfirst(cell) = copy_text(lfirst(cell));
	MemoryContextSwitchTo(context);
	if (previous != NULL)
		MemoryContextDelete(previous);
}

static int64
rows_left_in_run(const Run *run)
{
	int64 limit = option_int(&run->stream->options, OPT_MAX_RUN_ROWS);

	return limit > 0 ? limit - run->record->counts.read : PG_INT64_MAX;
}

/* At a worker's commit, their errors could be neither explained nor retried. */
static void
check_deferred_constraints(const Run *run)
{
	if (run->host != NULL)
		spi_query("SET CONSTRAINTS ALL IMMEDIATE", 0, NULL);
}

/* The destination is opened anew, since it may change whenever no transaction locks it. */
static void
write_chunk(void *argument)
{
	Run *run = argument;
	RoleSwitch caller = stream_act_as_owner(run->stream);
	Checkpoint *checkpoint = run->checkpoint;
	Pass *pass = checkpoint->pass;
	Target *target = plan_open_target(run->plan, RowExclusiveLock);
	ScanRequest request =
		plan_scan(run->plan, target, pass,
				  Min(option_int(&run->stream->options, OPT_CHUNK_ROWS), rows_left_in_run(run)));
	Scan *scan = scan_create(run->plan->reader, &request);

	transfer_rows(run, target, scan,
				  table_sink_open(target, plan_write_method(run->plan, target, pass), &run->focus));
	check_deferred_constraints(run);
	keep_position(run, pass, scan_position(scan));
	pass->rows += run->step_counts.read;
	if (!checkpoint->destination_has_rows)
		checkpoint->destination_has_rows = !target_is_empty(target);

	run->pass_is_over = scan_reached_end(scan);
	if (!run->pass_is_over && run->progress.rows_estimated == 0)
		run->progress.rows_estimated = pass_estimate_rows(run->plan, pass);
	if (run->pass_is_over && option_bool(&run->stream->options, OPT_SYNC_SEQUENCES))
		sequences_advance(target);

	target_close(target);
	role_leave(caller);
}

static void
apply_deletes(void *argument)
{
	Run *run = argument;
	RoleSwitch caller = stream_act_as_owner(run->stream);
	Checkpoint *checkpoint = run->checkpoint;

	run->step_counts.deleted =
		deletes_apply(run->plan, checkpoint, run->request->mode.has_peers, &run->focus);
	check_deferred_constraints(run);
	checkpoint->deletes_checked_at =
		MemoryContextStrdup(run->try_memory, checkpoint->deletes_checked_at);
	if (checkpoint->deletes_pending && !run->request->mode.has_peers)
		raise_warning(
			run,
			make_warning(
				"some deleted rows stay, because rows of another stream's destination refer to them",
				"Turn on deletes for that stream too, and run both with incsync_run_all."));
	role_leave(caller);
}

static ErrorData *
try_step(Run *run, void (*step)(void *), MemoryContext memory)
{
	MemoryContext context;
	ErrorData *error;

	MemoryContextReset(run->step_memory);
	run->focus = (RowFocus){0};
	run->step_counts = (RunCounts){0};

	context = MemoryContextSwitchTo(memory);
	error = attempt(step, run);
	if (error != NULL)
		failure_explain(error, run->stream, &run->focus);
	MemoryContextSwitchTo(context);
	return error;
}

static void
save_step(Run *run, bool is_last)
{
	MemoryContext context = MemoryContextSwitchTo(run->step_memory);
	RunCounts *totals = &run->record->counts;

	totals->read += run->step_counts.read;
	totals->inserted += run->step_counts.inserted;
	totals->updated += run->step_counts.updated;
	totals->deleted += run->step_counts.deleted;
	totals->chunks += run->step_counts.chunks;
	if (run->checkpoint != NULL)
	{
		SourceFacts facts = source_facts(run->plan);

		checkpoint_save(run->stream, run->checkpoint);
		if (!checkpoint_has_source_facts(run->checkpoint, &facts))
			checkpoint_save_source_facts(run->stream, &facts);
		run->must_overwrite = false;
	}
	run_record_save(run->record);
	if (is_last)
		run->result =
			keep_for_record(run, run_record_succeed(run->record, run->checkpoint != NULL));
	MemoryContextSwitchTo(context);
	commit_if_hosted(run);
}

static void
report_chunk(Run *run)
{
	run->progress.chunks = run->record->counts.chunks;
	progress_publish(&run->progress, run->stream->destination);
	if (run->step_counts.chunks > 0 && (run->progress.chunks > 1 || !run->pass_is_over))
		progress_report_chunk(&run->progress, stream_name(run->stream), run->pass_is_over);
}

static ErrorData *
run_chunk(Run *run)
{
	ErrorData *error = try_step(run, write_chunk, run->step_memory);
	Checkpoint *checkpoint = run->checkpoint;
	bool is_last;

	if (error != NULL)
		return error;

	if (run->pass_is_over)
	{
		checkpoint_end_pass(checkpoint);
		checkpoint->deletes_pending &= checkpoint->overwriting || stream_removes_rows(run->stream);
		is_last = !deletes_are_due(run->stream, checkpoint, run->request->mode.is_scheduled) ||
				  (run->loaded_whole_pass && !checkpoint->overwriting);
	}
	else
		is_last = rows_left_in_run(run) <= run->step_counts.read;

	save_step(run, is_last);
	report_chunk(run);

	/* A fault in the deletes brings the run back here, and must not go on for ever. */
	if (!run->pass_is_over)
		run->faults = 0;
	run->made_no_room = false;
	return NULL;
}

/* At the end of a pass, or before one of its chunks to make room for it. */
static ErrorData *
run_deletes(Run *run)
{
	ErrorData *error = try_step(run, apply_deletes, run->step_memory);

	if (error != NULL)
		return error;

	run->checkpoint->overwriting &= !run->pass_is_over || run->checkpoint->deletes_pending;
	save_step(run, run->pass_is_over);
	run->must_make_room = false;
	run->made_no_room = run->step_counts.deleted == 0;
	return NULL;
}

/*
 * Without an error or a result, it is to be called again.  Also drops the last try's
 * connection, which may be in the middle of a result.
 */
static ErrorData *
try_to_finish(Run *run)
{
	ErrorData *error;

	MemoryContextReset(run->try_memory);
	run->position_memory = NULL;
	run->checkpoint = NULL;

	error = try_step(run, run->stream->is_group ? rediscover_if_due : open_plan, run->try_memory);
	if (error == NULL && (run->stream->is_group || run->stream_has_changed))
	{
		save_step(run, run->stream->is_group);
		use_stream(run, stream_reload(run->stream->id));
		return NULL;
	}

	if (error == NULL)
		error = try_step(run, prepare_pass, run->try_memory);
	if (error == NULL && run->must_make_room)
		error = run_deletes(run);
	while (error == NULL && run->result == NULL)
		error = run->pass_is_over ? run_deletes(run) : run_chunk(run);
	return error;
}

/* Returns whether another way to write the chunk is left. */
static bool
work_around_conflict(Run *run)
{
	const Checkpoint *checkpoint = run->checkpoint;

	if (checkpoint == NULL || checkpoint->pass == NULL || run->must_make_room)
		return false;

	/* The load met a key twice, or one that someone else wrote. */
	if (checkpoint->pass->into_empty)
		return run->must_merge = true;

	/* A row that the source has deleted may still hold the value. */
	return run->must_make_room =
			   (checkpoint->overwriting || stream_removes_rows(run->stream)) && !run->made_no_room;
}

static bool
stop_for_missing_table(Run *run)
{
	char *message = psprintf("source table %s does not exist, so the stream waits for it",
							 stream_option(run->stream, OPT_SOURCE_TABLE));

	if (!stream_waits_for_table(run->stream))
		return false;

	raise_warning(run, standing_of(run->stream->id)->table_missing ? make_routine_warning(message)
																   : make_warning(message, NULL));
	checkpoint_save_source_facts(run->stream, &(SourceFacts){.table_missing = true});
	schedule_next_rediscovery(run->stream);
	save_step(run, true);
	return true;
}

/* On a busy source, a child's newest rows refer to rows that its parent has yet to read. */
static bool
stop_for_parents(Run *run)
{
	Pass *pass = run->checkpoint ? run->checkpoint->pass : NULL;

	if (pass == NULL || pass->awaits_parents || run->must_make_room ||
		!run->request->mode.has_peers || !stream_has_parent(run->stream, true))
		return false;

	raise_warning(
		run,
		make_routine_warning(
			"some rows need newer rows of a referenced table, and come once its stream has run again"));
	pass->awaits_parents = true;
	pass->order = keep_for_record(run, pass->order);
	run->step_counts = (RunCounts){0};
	save_step(run, true);
	return true;
}

/* The jitter keeps streams that failed together from coming back together. */
static void
back_off(Run *run, const ErrorData *error)
{
	int64 longest = Min((int64) FIRST_BACKOFF_MS << Min(run->faults, 10), LONGEST_BACKOFF_MS);
	int64 delay = (int64) pg_prng_uint64_range(&pg_global_prng_state, longest / 2, longest);
	char *warning = psprintf("retrying after: %s", error->message);

	run->faults++;
	raise_warning(run, make_warning(warning, NULL));
	ereport(NOTICE,
			(errmsg("stream \"%s\": retry %d of %s in %.1f s", stream_name(run->stream),
					run->faults, stream_option(run->stream, OPT_RETRIES), (double) delay / 1000),
			 error->detail ? errdetail_internal("%s", error->detail) : 0));

	MemoryContextReset(run->try_memory);
	commit_if_hosted(run);
	progress_publish(&run->progress, run->stream->destination);
	if (run->host != NULL)
		run->host->between_batches();
	pause_for(delay);
}

/* Returns whether the run has either ended, or found another way to go on. */
static bool
work_around(Run *run, const ErrorData *error)
{
	if (error->sqlerrcode == ERRCODE_UNIQUE_VIOLATION ||
		error->sqlerrcode == ERRCODE_EXCLUSION_VIOLATION)
		return work_around_conflict(run);
	if (error->sqlerrcode == ERRCODE_FOREIGN_KEY_VIOLATION)
		return stop_for_parents(run);
	return error_is_missing_table(error) && stop_for_missing_table(run);
}

static bool
may_retry(const Run *run, const ErrorData *error)
{
	return failure_is_passing(error) &&
		   run->faults < option_int(&run->stream->options, OPT_RETRIES) &&
		   !(run->request->mode.is_second_try && run->record->counts.chunks == 0);
}

static void
run_until_finished(void *argument)
{
	Run *run = argument;

	while (run->result == NULL)
	{
		ErrorData *error = try_to_finish(run);

		if (error == NULL || work_around(run, error))
			continue;
		if (!may_retry(run, error))
			ReThrowError(error);
		back_off(run, error);
	}
}

static void
report_summary(const Run *run)
{
	const RunCounts *counts = &run->record->counts;

	ereport(
		NOTICE,
		(errmsg("stream \"%s\": %lld read, %lld inserted, %lld updated, %lld unchanged%s",
				stream_name(run->stream), (long long) counts->read, (long long) counts->inserted,
				(long long) counts->updated, (long long) unchanged_rows(counts),
				counts->deleted > 0 ? psprintf(", " INT64_FORMAT " deleted", counts->deleted) : ""),
		 rows_left_in_run(run) > 0 || run->pass_is_over
			 ? 0
			 : errdetail("The run stopped at max_run_rows. The next one goes on from there.")));
}

static void
start_run(Run *run)
{
	run->record->id = run_record_start(run->stream, run->request->started_by, &run->request->mode);
	run->progress = (Progress){
		.stream_id = run->stream->id,
		.owner = run->stream->owner,
		.run_id = run->record->id,
		.pid = MyProcPid,
		.started_at = GetCurrentTimestamp(),
	};
	progress_publish(&run->progress, run->stream->destination);
	commit_if_hosted(run);
}

/*
 * Run a stream whose LOCK_STREAM the caller holds, and return the text form of an
 * incsync.run_result.  After an error, record has what a failure record needs, for
 * as long as the current memory context lasts.
 */
char *
run_stream(const Stream *stream, const RunRequest *request, RunRecord *record)
{
	Run run = {.request = request,
			   .host = request->host,
			   .record = record,
			   .must_overwrite = request->mode.overwrite,
			   .memory = CurrentMemoryContext};
	ErrorContextCallback callback;

	use_stream(&run, stream);
	run.try_memory = AllocSetContextCreate(run.memory, "incsync try", ALLOCSET_DEFAULT_SIZES);
	run.step_memory = AllocSetContextCreate(run.memory, "incsync step", ALLOCSET_DEFAULT_SIZES);
	stream_context_push(&callback, stream_name(stream));
	stream_lock(stream->id, LOCK_RUNNING, run.host != NULL);

	start_run(&run);
	if (!finish_within(option_milliseconds(&run.stream->options, OPT_TIMEOUT), run_until_finished,
					   &run))
		report_timeout(run.stream);
	if (run.checkpoint != NULL)
		report_summary(&run);

	MemoryContextDelete(run.step_memory);
	MemoryContextDelete(run.try_memory);
	progress_withdraw();
	stream_unlock(stream->id, LOCK_RUNNING, run.host != NULL);
	stream_context_pop(&callback);
	return run.result;
}
