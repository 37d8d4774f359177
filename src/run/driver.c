/*
 * A run from its start to its end, and what it does when a step fails: it forgets what it
 * has not saved, and tries again from the catalog if there is a reason to hope.
 */
#include "postgres.h"

#include "common/pg_prng.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "capture/log/protect.h"
#include "capture/log/run.h"
#include "catalog/dependencies.h"
#include "catalog/locks.h"
#include "catalog/schedules.h"
#include "common/pause.h"
#include "run/deletes.h"
#include "run/failure.h"
#include "run/steps.h"
#include "source/describe.h"

#define FIRST_BACKOFF_MS 1000
#define LONGEST_BACKOFF_MS 60000

/* Returns whether another way to write the chunk is left. */
static bool
work_around_conflict(Run *run)
{
	const Checkpoint *checkpoint = run->checkpoint;

	if (checkpoint == NULL || checkpoint->pass == NULL || run->must_make_room)
		return false;

	/* The load met a key twice, or one that someone else wrote. */
	if (checkpoint->pass->into_empty)
	{
		run->must_merge = true;
		return true;
	}

	/* A row that the source has deleted may still hold the value. */
	run->must_make_room = (checkpoint->overwriting || stream_removes_rows(run->stream)) &&
						  stream_finds_by_key(run->stream) &&
						  run->tries_to_make_room < MAX_TRIES_TO_MAKE_ROOM;
	return run->must_make_room;
}

static bool
stop_for_missing_table(Run *run)
{
	char *message;

	if (!stream_waits_for_table(run->stream) || run->request->mode.is_backfill)
		return false;

	message = psprintf("source table %s does not exist, so the stream waits for it",
					   stream_option(run->stream, OPT_SOURCE_TABLE));
	run_warn(run, stream_health(run->stream->id)->table_missing ? make_routine_warning(message)
																: make_warning(message, NULL));
	checkpoint_save_source_facts(run->stream, &(SourceFacts){.table_missing = true});
	log_let_go_of_wal(run->stream);
	schedule_next_rediscovery(run->stream);
	run_save_step(run, true);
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

	run_warn(
		run,
		make_routine_warning(
			"some rows need newer rows of a referenced table, and come once its stream has run again"));
	pass->awaits_parents = true;
	pass->order = run_keep_text(run, pass->order);
	run->step_counts = (RunCounts){0};
	run_save_step(run, true);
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
	run_warn(run, make_warning(warning, NULL));
	ereport(NOTICE,
			(errmsg("stream \"%s\": retry %d of %s in %.1f s", stream_name(run->stream),
					run->faults, stream_option(run->stream, OPT_RETRIES), (double) delay / 1000),
			 error->detail ? errdetail_internal("%s", error->detail) : 0));

	MemoryContextReset(run->try_memory);
	run_commit(run);
	progress_publish(&run->progress, run->stream->destination);
	if (run->host != NULL)
		run->host->between_batches();
	pause_for(delay);
}

/* Returns whether the run has either ended, or found another way to go on. */
static bool
work_around(Run *run, const ErrorData *error)
{
	if (run->log != NULL && run->checkpoint->pass == NULL)
		return log_work_around(run, error);
	if (error->sqlerrcode == ERRCODE_UNIQUE_VIOLATION ||
		error->sqlerrcode == ERRCODE_EXCLUSION_VIOLATION)
		return work_around_conflict(run);
	if (error->sqlerrcode == ERRCODE_FOREIGN_KEY_VIOLATION)
		return stop_for_parents(run);
	return error_is(error, ERROR_MISSING_TABLE) && stop_for_missing_table(run);
}

static bool
may_retry(const Run *run, const ErrorData *error)
{
	return failure_is_transient(error) &&
		   run->faults < option_int(&run->stream->options, OPT_RETRIES) &&
		   !(run->request->mode.is_second_try && run->record->counts.chunks == 0);
}

static void
run_until_finished(void *argument)
{
	Run *run = argument;

	while (run->result == NULL)
	{
		ErrorData *error = run_try_to_finish(run);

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
				(long long) counts->updated, (long long) run->record->unchanged,
				counts->deleted > 0 ? psprintf(", " INT64_FORMAT " deleted", counts->deleted) : ""),
		 run_rows_left(run) > 0 || run->pass_is_over
			 ? 0
			 : errdetail("The run stopped at max_run_rows. The next one goes on from there.")));
}

static void
start_run(Run *run)
{
	run->record->id = run_record_start(run->stream, run->request->started_by, &run->request->mode);

	/* A restart has cut off the first copy of the whole group. */
	if (run->request->mode.until_done && run->stream->group_id != 0)
		schedule_request_siblings(run->stream);

	run->progress = (Progress){
		.stream_id = run->stream->id,
		.owner = run->stream->owner,
		.run_id = run->record->id,
		.pid = MyProcPid,
		.started_at = GetCurrentTimestamp(),
	};
	progress_publish(&run->progress, run->stream->destination);
	run_commit(run);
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

	run_use_stream(&run, stream);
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
