/*
 * Having a background worker do a run, with or without waiting for it.
 */
#include "postgres.h"

#include <signal.h>

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "catalog/locks.h"
#include "common/pause.h"
#include "common/snapshot.h"
#include "run/methods.h"
#include "worker/handoff.h"
#include "worker/idle.h"
#include "worker/job.h"

#define SLOT_WAIT_MS 10000
#define ASK_FOR_SLOT_AFTER_MS 1000
#define CANCEL_WAIT_MS 3000
#define SHUTDOWN_WAIT_MS 200
#define POLL_MS 50
#define SHORT_POLL_MS 5

typedef struct Handoff
{
	dsm_segment *segment;
	shm_mq_handle *queue;
	BackgroundWorkerHandle *worker; /* NULL for one that was idle */
	int pid;						/* of that */
} Handoff;

static dsm_segment *
create_call(const RunRequest *request)
{
	size_t options_bytes = strlen(request->options) + 1;
	dsm_segment *segment =
		dsm_create(CALL_QUEUE_BYTES + offsetof(Call, member_ids) +
					   list_length(request->member_ids) * sizeof(int32) + options_bytes,
				   0);
	Call *call = call_of_segment(segment);

	call->caller_pid = MyProcPid;
	call->lock_timeout = LockTimeout;
	pg_atomic_init_u32(&call->state, CALL_RUNNING);
	pg_atomic_init_u64(&call->run_id, 0);
	call->names_members = request->names_members;
	call->only_lasting = request->only_lasting;
	call->nmembers = 0;
	foreach_int (id, request->member_ids)
		call->member_ids[call->nmembers++] = id;
	memcpy(call_options(call), request->options, options_bytes);

	shm_mq_set_receiver(shm_mq_create(dsm_segment_address(segment), CALL_QUEUE_BYTES), MyProc);
	return segment;
}

static Job
describe_job(JobKind kind, const Stream *stream, const RunMode *mode)
{
	Job job = {kind, MyDatabaseId, stream->owner, stream->id, *mode};

	namestrcpy(&job.started_by, GetUserNameFromId(GetUserId(), false));
	return job;
}

static BackgroundWorkerHandle *
launch_worker(const Stream *stream, const Job *job, dsm_handle call)
{
	TimestampTz deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), SLOT_WAIT_MS);
	BackgroundWorkerHandle *handle;

	snapshot_let_go();
	while ((handle = try_start_job(job, call)) == NULL)
	{
		if (GetCurrentTimestamp() >= deadline)
			ereport(
				ERROR,
				(errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				 errmsg("no background worker is free to run stream \"%s\"", stream_name(stream)),
				 errdetail("None became free within %d seconds.", SLOT_WAIT_MS / 1000),
				 errhint("Raise max_worker_processes, or call incsync_run inside a transaction "
						 "block, which needs no worker.")));
		if (TimestampDifferenceMilliseconds(GetCurrentTimestamp(), deadline) <
			SLOT_WAIT_MS - ASK_FOR_SLOT_AFTER_MS)
			shmem_want_worker();
		nap(POLL_MS, WAIT_WORKER);
		CHECK_FOR_INTERRUPTS();
	}
	snapshot_take_again();
	return handle;
}

/* 0 if it has yet to start, and -1 if it is gone. */
static int
worker_pid(const Handoff *handoff)
{
	BgwHandleStatus status;
	pid_t pid;

	if (handoff->worker == NULL)
		return handoff->pid != 0 && BackendPidGetProc(handoff->pid) != NULL ? handoff->pid : -1;
	status = GetBackgroundWorkerPid(handoff->worker, &pid);
	return status == BGWH_STARTED ? pid : status == BGWH_NOT_YET_STARTED ? 0 : -1;
}

/*
 * The caller is leaving, so end its run, and wait briefly so that the record says so.
 * The signal is repeated because the worker ignores one that comes as it starts.
 */
static void
cancel_worker(int code, Datum argument)
{
	Handoff *handoff = (Handoff *) DatumGetPointer(argument);
	TimestampTz began_at = GetCurrentTimestamp();
	bool is_cancelled;
	int pid;

	/*
	 * In a shutdown, the worker's own signal should come first: the run is interrupted,
	 * not cancelled.
	 */
	while (proc_exit_inprogress && worker_pid(handoff) > 0 &&
		   !TimestampDifferenceExceeds(began_at, GetCurrentTimestamp(), SHUTDOWN_WAIT_MS))
		nap(SHORT_POLL_MS, WAIT_WORKER);

	is_cancelled = call_end(call_of_segment(handoff->segment), CALL_CANCELLED);
	shm_mq_detach(handoff->queue);

	while (is_cancelled && (pid = worker_pid(handoff)) >= 0)
	{
		bool is_late = TimestampDifferenceExceeds(began_at, GetCurrentTimestamp(), CANCEL_WAIT_MS);

		if (is_late && handoff->worker != NULL)
			TerminateBackgroundWorker(handoff->worker);
		else if (pid > 0)
			(void) kill(pid, is_late ? SIGTERM : SIGINT);
		if (is_late)
			break;
		nap(POLL_MS, WAIT_WORKER);
	}
}

static bool
idle_worker_takes(Handoff *handoff, const Job *job)
{
	shm_mq *queue = shm_mq_get_queue(handoff->queue);

	handoff->pid = idle_offer_job(job, dsm_segment_handle(handoff->segment));
	while (shm_mq_get_sender(queue) == NULL && worker_pid(handoff) > 0)
	{
		nap(SHORT_POLL_MS, WAIT_WORKER);
		CHECK_FOR_INTERRUPTS();
	}
	if (shm_mq_get_sender(queue) == NULL)
		handoff->pid = 0;
	return handoff->pid != 0;
}

static void
wait_for_outcome(Handoff *handoff, const Stream *stream, const Job *job, Outcome *outcome)
{
	PG_ENSURE_ERROR_CLEANUP(cancel_worker, PointerGetDatum(handoff));
	{
		if (!idle_worker_takes(handoff, job))
		{
			dsm_handle call = dsm_segment_handle(handoff->segment);

			handoff->worker = job->log_task != LOGS_NONE ? try_start_job(job, call)
														 : launch_worker(stream, job, call);
			if (handoff->worker != NULL)
				shm_mq_set_handle(handoff->queue, handoff->worker);
		}
		if (handoff->worker != NULL || handoff->pid != 0)
			*outcome = channel_relay(handoff->queue);
	}
	PG_END_ENSURE_ERROR_CLEANUP(cancel_worker, PointerGetDatum(handoff));
}

/* For a stream that runs in a worker whatever the caller's transaction is like. */
static void
require_committed_definition(const Stream *stream, const char *effect)
{
	if (stream_is_uncommitted(stream))
		ereport(ERROR,
				(errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
				 errmsg("stream \"%s\" %s, and cannot run before its definition is committed",
						stream_name(stream), effect),
				 errdetail("That cannot be rolled back."),
				 errhint("Commit first, or call incsync_start, which waits for the commit.")));
}

/* Call it outside any subtransaction of our own, which would look like a transaction block. */
void
note_lasting_effect(const Stream *stream)
{
	if (IsTransactionBlock() && stream_lasting_effect(stream) != NULL)
		ereport(
			NOTICE,
			(errmsg(
				"stream \"%s\" %s, so it runs outside this transaction, and does not see its changes",
				stream_name(stream), stream_lasting_effect(stream))));
}

/* Takes the record and the error of the stream itself from the reports. */
void
outcome_complete(Outcome *outcome, const Stream *stream)
{
	outcome->error = NULL;
	foreach_ptr (const RunReport, report, outcome->reports)
	{
		if (report->stream_id != stream->id)
			continue;
		outcome->run_id = report->run_id;
		outcome->error = report->error;
	}
}

/* The outcome has either a result, or the run's error.  Of the request, only what a Call has
 * counts. */
Outcome
run_in_worker(const Stream *stream, const RunRequest *request)
{
	Job job = describe_job(JOB_CALLED, stream, &request->mode);
	Handoff handoff = {0};
	Outcome outcome = {0};

	stream_require_worker_owner(stream);
	if (stream_lasting_effect(stream) != NULL)
		require_committed_definition(stream, stream_lasting_effect(stream));

	/* Do the waiting here, where it takes no worker slot. */
	stream_lock(stream->id, LOCK_CALLER_QUEUE, false);
	stream_lock(stream->id, LOCK_STREAM, false);
	stream_unlock(stream->id, LOCK_STREAM, false);

	handoff.segment = create_call(request);
	handoff.queue = shm_mq_attach(dsm_segment_address(handoff.segment), handoff.segment, NULL);
	wait_for_outcome(&handoff, stream, &job, &outcome);
	outcome.run_id = (int64) pg_atomic_read_u64(&call_of_segment(handoff.segment)->run_id);
	shm_mq_detach(handoff.queue);
	dsm_detach(handoff.segment);
	stream_unlock(stream->id, LOCK_CALLER_QUEUE, false);

	if (outcome.result != NULL)
		outcome_complete(&outcome, stream);
	else if (outcome.error == NULL)
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("the worker of stream \"%s\" exited without a result", stream_name(stream)),
				 errhint("See the server log, then run the stream again.")));
	return outcome;
}

/* If a worker is free.  Its errors are only logged. */
void
tend_logs_in_worker(const Stream *stream, LogTask task, const char *logs)
{
	Job job = describe_job(JOB_CALLED, stream, &(RunMode){0});
	Handoff handoff = {create_call(&(RunRequest){.options = logs})};

	job.log_task = task;
	handoff.queue = shm_mq_attach(dsm_segment_address(handoff.segment), handoff.segment, NULL);
	wait_for_outcome(&handoff, stream, &job, &(Outcome){0});
	shm_mq_detach(handoff.queue);
	dsm_detach(handoff.segment);
}

/* If this transaction has written, the run begins once it commits, so that it sees the stream. */
void
start_in_worker(const Stream *stream, bool overwrite)
{
	Job job = describe_job(JOB_STARTED, stream, &(RunMode){.overwrite = overwrite});
	pid_t pid;

	stream_require_worker_owner(stream);
	if (TransactionIdIsValid(GetTopTransactionIdIfAny()))
		job.after_commit_of = GetCurrentTransactionId();
	(void) WaitForBackgroundWorkerStartup(launch_worker(stream, &job, DSM_HANDLE_INVALID), &pid);
}
