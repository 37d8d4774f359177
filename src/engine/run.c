/*
 * A run: the chunks of one pass, each saved with its position.
 *
 * The invariant lives here: a chunk's rows and the checkpoint that covers them are
 * written between the same two commits.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "catalog/locks.h"
#include "common/attempt.h"
#include "engine/failure.h"
#include "engine/pass.h"
#include "engine/progress.h"
#include "engine/run.h"

typedef struct Run
{
	const Stream *stream;
	const RunHost *host;
	RunRecord *record;
	Progress progress;
	MemoryContext memory;

	MemoryContext plan_memory;
	StreamPlan *plan;

	MemoryContext pass_memory;
	Checkpoint checkpoint;
	bool pass_is_over;
} Run;

/* The state of one try at a chunk.  It reaches the run only if the try succeeds. */
typedef struct Chunk
{
	Run *run;
	Pass pass;
	int64 max_rows;
	RunCounts counts;
	bool ends_pass;
	RowFocus focus;
	const RowShape *shape;
} Chunk;

static void
commit_if_hosted(const Run *run)
{
	MemoryContext context = CurrentMemoryContext;

	if (run->host != NULL)
		run->host->commit();
	MemoryContextSwitchTo(context);
}

/* Also drops the old connection, which a failed scan leaves in the middle of a result. */
static void
open_plan(Run *run)
{
	MemoryContext context;

	MemoryContextReset(run->plan_memory);
	context = MemoryContextSwitchTo(run->plan_memory);
	run->plan = plan_open(run->stream);
	MemoryContextSwitchTo(context);
}

static void
keep_pass(Run *run, const Pass *pass)
{
	MemoryContext previous = run->pass_memory;
	MemoryContext context;

	run->pass_memory = AllocSetContextCreate(run->memory, "incsync pass", ALLOCSET_SMALL_SIZES);
	context = MemoryContextSwitchTo(run->pass_memory);
	run->checkpoint.pass = pass_copy(pass);
	MemoryContextSwitchTo(context);
	if (previous != NULL)
		MemoryContextDelete(previous);
}

static void
raise_warning(Run *run, const Warning *warning)
{
	run->record->warnings = lappend(run->record->warnings, warning->message);
	ereport(WARNING, (errmsg("stream \"%s\": %s", stream_name(run->stream), warning->message),
					  warning->hint ? errhint("%s", warning->hint) : 0));
}

static void
prepare_pass(void *argument)
{
	Run *run = argument;
	RoleSwitch caller = stream_act_as_owner(run->stream);
	const Pass *pass;
	List *warnings;
	ListCell *cell;

	open_plan(run);
	run->checkpoint = *pass_prepare(run->plan, &warnings);
	foreach (cell, warnings)
		raise_warning(run, lfirst(cell));

	pass = run->checkpoint.pass;
	run->record->cursor_from = pass->from;
	run->record->cursor_to = pass->to;
	run->progress.rows_read = run->progress.rows_resumed = pass->rows;

	/* Most later passes are small, and not worth a count. */
	if (pass->to != NULL && (pass->from == NULL || pass->position != NIL))
		run->progress.rows_estimated = pass_estimate_rows(run->plan, pass);
	if (pass->position != NIL)
		ereport(NOTICE, (errmsg("stream \"%s\": resuming after %lld rows, up to cursor value %s",
								stream_name(run->stream), (long long) pass->rows, pass->to)));
	role_leave(caller);
}

static void
transfer_rows(Chunk *chunk, Scan *scan, Sink *sink)
{
	Run *run = chunk->run;
	Batch *batch = batch_create(chunk->shape, &chunk->focus);

	while (scan_next_batch(scan, batch))
	{
		CHECK_FOR_INTERRUPTS();
		sink->write(sink, batch);
		chunk->counts.read += batch->nrows;

		run->progress.rows_read = chunk->pass.rows + chunk->counts.read;
		progress_publish(&run->progress, run->stream->destination);
		if (run->host != NULL)
			run->host->between_batches();
	}
	sink->finish(sink);
}

/* The destination is opened anew, since it may change whenever no transaction locks it. */
static void
write_chunk(void *argument)
{
	Chunk *chunk = argument;
	Run *run = chunk->run;
	RoleSwitch caller = stream_act_as_owner(run->stream);
	Target *target;
	ScanRequest request;
	Scan *scan;
	Sink *sink;

	if (run->plan == NULL)
		open_plan(run);
	target = plan_open_target(run->plan, RowExclusiveLock);
	request = plan_scan(run->plan, target, &chunk->pass, chunk->max_rows);
	scan = scan_create(run->plan->reader, &request);
	sink =
		table_sink_open(target, plan_write_method(run->plan, target, &chunk->pass), &chunk->focus);
	chunk->shape = &target->shape;
	transfer_rows(chunk, scan, sink);

	chunk->counts.inserted = sink->inserted;
	chunk->counts.updated = sink->updated;
	chunk->ends_pass = scan_reached_end(scan);
	chunk->pass.position = scan_position(scan);
	chunk->pass.rows += chunk->counts.read;
	if (!chunk->ends_pass && run->progress.rows_estimated == 0)
		run->progress.rows_estimated = pass_estimate_rows(run->plan, &chunk->pass);

	target_close(target);
	role_leave(caller);
}

static int64
rows_left_in_run(const Run *run)
{
	int64 limit = option_int(&run->stream->options, OPT_MAX_RUN_ROWS);

	return limit > 0 ? limit - run->record->counts.read : PG_INT64_MAX;
}

static void
run_chunk(Run *run)
{
	RunCounts *totals = &run->record->counts;
	int64 max_rows = Min(option_int(&run->stream->options, OPT_CHUNK_ROWS), rows_left_in_run(run));
	Chunk chunk = {run, *run->checkpoint.pass, max_rows};
	ErrorData *error = attempt(write_chunk, &chunk);

	/* The load met a key twice, or one that someone else wrote: merge from here on. */
	if (error != NULL && error->sqlerrcode == ERRCODE_UNIQUE_VIOLATION && chunk.pass.into_empty)
	{
		run->plan = NULL;
		chunk = (Chunk){run, *run->checkpoint.pass, max_rows};
		chunk.pass.into_empty = false;
		error = attempt(write_chunk, &chunk);
	}

	if (error != NULL)
	{
		failure_explain(error, &chunk.focus, chunk.shape);
		ReThrowError(error);
	}

	keep_pass(run, &chunk.pass);
	run->pass_is_over = chunk.ends_pass;
	totals->read += chunk.counts.read;
	totals->inserted += chunk.counts.inserted;
	totals->updated += chunk.counts.updated;
	totals->chunks += chunk.counts.read > 0;
}

static void
save_state(const Run *run)
{
	if (run->pass_is_over)
		checkpoint_save_finished(run->stream, &run->checkpoint);
	else
		checkpoint_save_unfinished(run->stream, &run->checkpoint);
	run_record_save(run->record);
}

static void
report_chunk(Run *run)
{
	int64 chunks = run->record->counts.chunks;
	bool is_new = chunks > run->progress.chunks;

	run->progress.chunks = chunks;
	progress_publish(&run->progress, run->stream->destination);
	if (is_new && (chunks > 1 || !run->pass_is_over))
		progress_report_chunk(&run->progress, stream_name(run->stream), run->pass_is_over);
}

/* Returns the run's result. */
static char *
run_chunks(Run *run)
{
	MemoryContext memory =
		AllocSetContextCreate(run->memory, "incsync chunk", ALLOCSET_DEFAULT_SIZES);
	char *result = NULL;

	run->pass_is_over = run->checkpoint.pass->to == NULL;
	while (result == NULL)
	{
		MemoryContextSwitchTo(memory);
		if (!run->pass_is_over)
			run_chunk(run);
		save_state(run);

		MemoryContextSwitchTo(run->memory);
		MemoryContextReset(memory);
		if (run->pass_is_over || rows_left_in_run(run) <= 0)
			result = run_record_succeed(run->record);
		commit_if_hosted(run);
		report_chunk(run);
	}
	return result;
}

static void
report_summary(const Run *run)
{
	const RunCounts *counts = &run->record->counts;

	ereport(
		NOTICE,
		(errmsg("stream \"%s\": %lld read, %lld inserted, %lld updated, %lld unchanged",
				stream_name(run->stream), (long long) counts->read, (long long) counts->inserted,
				(long long) counts->updated, (long long) unchanged_rows(counts)),
		 run->pass_is_over
			 ? 0
			 : errdetail("The run stopped at max_run_rows. The next one goes on from there.")));
}

static void
start_run(Run *run, const char *started_by)
{
	RowFocus no_row = {0};
	ErrorData *error;

	run->record->id = run_record_start(run->stream, started_by);
	run->progress = (Progress){
		.stream_id = run->stream->id,
		.owner = run->stream->owner,
		.run_id = run->record->id,
		.pid = MyProcPid,
		.started_at = GetCurrentTimestamp(),
	};
	progress_publish(&run->progress, run->stream->destination);
	commit_if_hosted(run);

	error = attempt(prepare_pass, run);
	if (error != NULL)
	{
		failure_explain(error, &no_row, NULL);
		ReThrowError(error);
	}
	progress_publish(&run->progress, run->stream->destination);
}

/*
 * Run a stream whose LOCK_STREAM the caller holds, and return the text form of an
 * incsync.run_result.  After an error, record has what a failure record needs, for
 * as long as the current memory context lasts.
 */
char *
run_stream(const Stream *stream, const char *started_by, const RunHost *host, RunRecord *record)
{
	Run run = {.stream = stream, .host = host, .record = record, .memory = CurrentMemoryContext};
	ErrorContextCallback callback;
	char *result;

	run.plan_memory = AllocSetContextCreate(run.memory, "incsync plan", ALLOCSET_DEFAULT_SIZES);
	stream_context_push(&callback, stream_name(stream));
	stream_lock(stream->id, LOCK_RUNNING, host != NULL);

	start_run(&run, started_by);
	result = run_chunks(&run);
	report_summary(&run);

	MemoryContextDelete(run.plan_memory);
	progress_withdraw();
	stream_unlock(stream->id, LOCK_RUNNING, host != NULL);
	stream_context_pop(&callback);
	return result;
}
