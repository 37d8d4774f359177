/*
 * The beginning and the end of a run: its stream, its record and its progress.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "catalog/locks.h"
#include "catalog/schedules.h"
#include "run/lifetime.h"
#include "run/quarantine.h"

static void
use_stream(Run *run, const Stream *stored)
{
	MemoryContext context = MemoryContextSwitchTo(run->lasting_memory);
	Stream *stream = palloc(sizeof(Stream));

	*stream = *stored;
	stream->is_one_of_many = run->request->is_one_of_many;
	if (!run->request->mode.is_backfill && strcmp(run->request->options, "{}") != 0)
		options_apply(&stream->options, run->request->options, SCOPE_ONE_RUN);
	run->stream = stream;
	MemoryContextSwitchTo(context);
}

/* What outlasts a record goes in the current memory context. */
void
run_prepare(Run *run, const Stream *stream, const RunRequest *request, RunRecord *record)
{
	*run = (Run){.request = request,
				 .record = record,
				 .must_overwrite = request->mode.overwrite,
				 .lasting_memory = CurrentMemoryContext};
	use_stream(run, stream);
}

void
run_reload_stream(Run *run)
{
	MemoryContext context = MemoryContextSwitchTo(run->lasting_memory);

	use_stream(run, stream_reload(run->stream->id));
	MemoryContextSwitchTo(context);
}

void
run_begin(Run *run)
{
	Assert(stream_lock_is_mine(run->stream->id, LOCK_STREAM));
	stream_lock(run->stream->id, LOCK_RUNNING, run->request->host != NULL);
	run->memory = AllocSetContextCreate(run->lasting_memory, "incsync run", ALLOCSET_SMALL_SIZES);
	run->began_at = GetCurrentTimestamp();
	*run->record = (RunRecord){0};
	run->record->id = run_record_start(run->stream, run->request->started_by, &run->request->mode);

	/* A restart has cut off the first copy of the whole group. */
	if (run->request->mode.until_done && run->stream->group_id != 0)
		schedule_request_siblings(run->stream);
	run->progress = (Progress){
		.stream_id = run->stream->id,
		.owner = run->stream->owner,
		.run_id = run->record->id,
		.pid = MyProcPid,
		.started_at = run->began_at,
	};
	progress_publish(&run->progress, run->stream->destination);
}

void
run_succeed(Run *run)
{
	if (run->record->result != NULL)
		return;
	quarantine_report(run);
	run->record->result = run_keep_text(run, run_record_succeed(run->record, run->has_read));
}

void
report_summary(const Stream *stream, const RunRecord *record, bool is_at_limit)
{
	const RunCounts *counts = &record->counts;

	ereport(
		stream_notice_level(stream),
		(errmsg("stream \"%s\": %lld read, %lld inserted, %lld updated, %lld unchanged%s%s",
				stream_name(stream), (long long) counts->read, (long long) counts->inserted,
				(long long) counts->updated, (long long) record->unchanged,
				counts->deleted > 0 ? psprintf(", " INT64_FORMAT " deleted", counts->deleted) : "",
				counts->rejected > 0 ? psprintf(", " INT64_FORMAT " rejected", counts->rejected)
									 : ""),
		 is_at_limit
			 ? errdetail("The run stopped at max_run_rows. The next one goes on from there.")
			 : 0));
}

void
run_forget_state(Run *run)
{
	if (run->state != NULL)
		MemoryContextDelete(GetMemoryChunkContext(run->state));
	run->state = NULL;
	run->has_disturbed_itself = run->has_looked_again = false;
	run->conflict_hint = NULL;
}

/* A rollback may have released the lock of a transaction. */
void
run_end(Run *run)
{
	progress_withdraw();
	if (stream_lock_is_mine(run->stream->id, LOCK_RUNNING))
		stream_unlock(run->stream->id, LOCK_RUNNING, run->request->host != NULL);
	run_forget_state(run);
	MemoryContextDelete(run->memory);
	run->memory = NULL;
	run->faults = 0;
	run->has_mended = false;
	*run->record = (RunRecord){0};
}
