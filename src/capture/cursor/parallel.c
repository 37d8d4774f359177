/*
 * Running the ranges of a pass in several workers.
 *
 * Whoever gets a range's lock reads it. Helpers are only ever a help: one that does not start, or
 * fails, leaves its range to the leader, which then meets the same error and deals with it.
 */
#include "postgres.h"

#include <unistd.h>

#include "miscadmin.h"
#include "storage/lock.h"
#include "storage/proc.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "capture/cursor/parallel.h"
#include "capture/cursor/pass.h"
#include "capture/cursor/split.h"
#include "catalog/locks.h"
#include "common/document.h"
#include "common/settings.h"
#include "dest/files/run.h"
#include "run/failure.h"
#include "source/state.h"

#define LARGE_PASS_ROWS 100000

/* Of max_worker_processes, for the helpers of all runs with parallel auto. */
#define AUTOMATIC_HELPERS_DIVISOR 4

static bool
is_automatic(const Stream *stream)
{
	return option_is(&stream->options, OPT_PARALLEL, "auto");
}

/* With the leader. Only a run that commits its chunks and has no limit on them can have helpers. */
int
parallel_workers(const Run *run)
{
	if (run->host == NULL || run->request->mode.is_backfill ||
		stream_option(run->stream, OPT_MAX_RUN_ROWS) != NULL)
		return 1;
	if (!is_automatic(run->stream))
		return (int) option_int(&run->stream->options, OPT_PARALLEL);
	return (int) Max(Min(sysconf(_SC_NPROCESSORS_ONLN), 1 + max_parallel_maintenance_workers), 1);
}

/* That are worth more than one worker. */
int64
parallel_fewest_rows(const Stream *stream)
{
	return is_automatic(stream)
			   ? LARGE_PASS_ROWS
			   : Min(LARGE_PASS_ROWS, 2 * option_int(&stream->options, OPT_CHUNK_ROWS));
}

/* Of a range. The totals that come back have the rows of the other workers too. */
void
parallel_end_chunk(Run *run)
{
	Pass *pass = run->checkpoint->pass;
	int64 read_before = run->record->counts.read;

	run->pass_is_over = false;
	pass->rows += run->step_counts.read;
	run_save_step(run, false);
	pass->rows += run->record->counts.read - read_before - run->step_counts.read;
	run->faults = run->tries_to_make_room = 0;
	run->progress.rows_read = pass->rows;
	if (!run->is_helper)
		run_report_chunk(run);
}

/* Waiting is on the lock, so that the deadlock detector sees it. */
static bool
lock_range(const LOCKTAG *tag, bool waits)
{
	int level = settings_push();
	bool is_locked;

	settings_set("lock_timeout", "0");
	is_locked = LockAcquire(tag, ExclusiveLock, true, !waits) != LOCKACQUIRE_NOT_AVAIL;
	settings_pop(level);
	return is_locked;
}

static ErrorData *
run_free_ranges(Run *run, int ranges, bool waits)
{
	ErrorData *error = NULL;

	for (int number = 0; error == NULL && number < ranges; number++)
	{
		LOCKTAG tag = lock_tag(LOCK_RANGE, number, run->stream->id);

		if (!lock_range(&tag, waits))
			continue;
		error = stream_writes_files(run->stream) ? export_run_range(run, number)
												 : split_run_range(run, number);
		(void) LockRelease(&tag, ExclusiveLock, true);
	}
	return error;
}

/* One address may lead to several servers, of which a standby may lag. */
static char *
describe_server(const StreamPlan *plan)
{
	const SourceState *state = source_state_observe(plan->reader, plan->table);

	return psprintf("%s %s", state->identity, state->started_at);
}

/* JSON with all that a helper cannot load. */
static char *
describe_work(const Run *run, int ranges)
{
	Reader *reader = run->plan->reader;
	const Provenance *provenance = &run->plan->provenance;
	char *snapshot =
		reader->holds_snapshot
			? rows_required(reader_query(reader, QUERY_CATALOG, "SELECT pg_export_snapshot()"), 0,
							0)
			: NULL;

	return document_object(list_concat(
		list_make5(document_text_member("run_id", int_to_text(run->record->id)),
				   document_text_member("options", run->request->options),
				   document_text_member("pass", run->checkpoint->pass->started_at),
				   document_text_member("ranges", int_to_text(ranges)),
				   document_texts_member("bounds", run->bounds)),
		list_make5(document_text_member("snapshot", snapshot),
				   document_text_member("server", describe_server(run->plan)),
				   document_text_member("lock_timeout", int_to_text(LockTimeout)),
				   document_text_member("valid_from", provenance->valid_from),
				   document_text_member("is_first_copy", int_to_text(provenance->is_first_copy)))));
}

/* As the leader. No helper is left when it returns. */
ErrorData *
parallel_run(Run *run, int ranges)
{
	int helpers = Min(run->workers, ranges) - 1;
	ErrorData *error;

	run->step_counts = (RunCounts){0};
	run_save_step(run, false);
	if (helpers > 0)
	{
		run->host->start_helpers(helpers, describe_work(run, ranges));
		ereport(NOTICE, (errmsg("stream \"%s\": reading %d ranges with up to %d workers",
								stream_name(run->stream), ranges, helpers + 1)));
	}
	error = run_free_ranges(run, ranges, false);
	if (error == NULL)
		error = run_free_ranges(run, ranges, true);
	if (helpers > 0)
		run->host->stop_helpers(error == NULL);
	run->pass_is_over = false;
	return error;
}

/* So that such helpers leave workers for the runs of other streams, in all databases. */
static bool
find_place_for_helper(void)
{
	for (int place = 0; place < max_worker_processes / AUTOMATIC_HELPERS_DIVISOR; place++)
	{
		LOCKTAG tag;

		SET_LOCKTAG_ADVISORY(tag, InvalidOid, 0, place, LOCK_HELPER);
		if (lock_range(&tag, false))
			return true;
	}
	return false;
}

/*
 * The leader keeps its lock of the table as long as its snapshot. Behind DDL that waits for that,
 * a helper would wait for the leader, and the leader for its range.
 */
static void
share_snapshot(const StreamPlan *plan, const char *snapshot)
{
	remote_reader_adopt_snapshot(plan->reader, snapshot);
	(void) reader_query(
		plan->reader, QUERY_DATA,
		psprintf("SET LOCAL lock_timeout = 1; SELECT FROM %s LIMIT 0", plan->table->sql_name));
}

/* As a run would that resumes it. Returns false if that finds something changed. */
static bool
join_pass(Run *run, Document *work)
{
	RoleSwitch caller = stream_act_as_owner(run->stream);
	bool is_same;

	run->plan = plan_open_for_pass(run->stream);
	run->checkpoint = pass_prepare(run->plan, &(PassRequest){0});
	run->plan->provenance = pass_provenance(run->stream, run->checkpoint, run->record->id);
	run->plan->provenance.valid_from = document_text(work, "valid_from");
	run->plan->provenance.is_first_copy = document_number(work, "is_first_copy") != 0;
	run->bounds = document_texts(work, "bounds");
	is_same = same_text(run->checkpoint->pass->started_at, document_text(work, "pass")) &&
			  same_text(describe_server(run->plan), document_text(work, "server"));
	if (is_same && document_text(work, "snapshot") != NULL)
		share_snapshot(run->plan, document_text(work, "snapshot"));
	role_leave(caller);
	return is_same;
}

/* For a helper, while its leader holds the stream's lock. */
void
run_help(const Stream *stream, const RunHost *host, const char *assignment)
{
	Document *work = document_parse(assignment);
	RunRequest request = {.options = document_text(work, "options"), .host = host};
	RunRecord record = {(int64) document_number(work, "run_id")};
	Run run = {.request = &request,
			   .host = host,
			   .record = &record,
			   .is_helper = true,
			   .memory = CurrentMemoryContext,
			   .try_memory = CurrentMemoryContext};
	ErrorContextCallback callback;
	ErrorData *error = NULL;

	SetConfigOption("lock_timeout", document_text(work, "lock_timeout"), PGC_USERSET,
					PGC_S_SESSION);
	run_use_stream(&run, stream);
	run.step_memory = AllocSetContextCreate(run.memory, "incsync step", ALLOCSET_DEFAULT_SIZES);
	stream_context_push(&callback, stream_name(stream));
	if ((!is_automatic(run.stream) || find_place_for_helper()) && join_pass(&run, work))
		error = run_free_ranges(&run, (int) document_number(work, "ranges"), false);
	if (error != NULL)
		ReThrowError(error);
	stream_context_pop(&callback);
}
