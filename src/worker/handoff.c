/*
 * Having a background worker do a run, and waiting for it.
 */
#include "postgres.h"

#include <signal.h>

#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "storage/proc.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "catalog/locks.h"
#include "common/compat.h"
#include "worker/channel.h"
#include "worker/handoff.h"
#include "worker/job.h"

#define SLOT_WAIT_MS 10000
#define CANCEL_WAIT_MS 3000
#define POLL_MS 50

typedef struct Handoff
{
	dsm_segment *segment;
	shm_mq_handle *queue;
	BackgroundWorkerHandle *worker;
} Handoff;

static void
nap(void)
{
	(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, POLL_MS,
					 PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
}

static dsm_segment *
create_job(const Stream *stream, bool overwrite, const char *options)
{
	size_t options_bytes = strlen(options) + 1;
	dsm_segment *segment = dsm_create(JOB_QUEUE_BYTES + offsetof(Job, options) + options_bytes, 0);
	Job *job = job_of_segment(segment);

	job->database = MyDatabaseId;
	job->owner = stream->owner;
	job->stream_id = stream->id;
	namestrcpy(&job->started_by, GetUserNameFromId(GetUserId(), false));
	job->overwrite = overwrite;
	job->caller_pid = MyProcPid;
	job->lock_timeout = LockTimeout;
	pg_atomic_init_u32(&job->cancelled, false);
	memcpy(job->options, options, options_bytes);

	shm_mq_set_receiver(shm_mq_create(dsm_segment_address(segment), JOB_QUEUE_BYTES), MyProc);
	return segment;
}

static BackgroundWorkerHandle *
launch_worker(const Stream *stream, dsm_segment *segment)
{
	TimestampTz deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), SLOT_WAIT_MS);
	BackgroundWorkerHandle *handle;
	BackgroundWorker worker = {
		.bgw_name = "incsync worker",
		.bgw_type = "incsync worker",
		.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_start_time = BgWorkerStart_RecoveryFinished,
		.bgw_restart_time = BGW_NEVER_RESTART,
		.bgw_library_name = "incsync",
		.bgw_function_name = "incsync_worker_main",
		.bgw_main_arg = UInt32GetDatum(dsm_segment_handle(segment)),
		.bgw_notify_pid = MyProcPid,
	};

	while (!RegisterDynamicBackgroundWorker(&worker, &handle))
	{
		if (GetCurrentTimestamp() >= deadline)
			ereport(
				ERROR,
				(errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				 errmsg("no background worker is free to run stream \"%s\"", stream_name(stream)),
				 errdetail("None became free within %d seconds.", SLOT_WAIT_MS / 1000),
				 errhint("Raise max_worker_processes, or call incsync_run inside a transaction "
						 "block, which needs no worker.")));
		nap();
		CHECK_FOR_INTERRUPTS();
	}
	return handle;
}

/*
 * The caller is leaving, so end its run, and wait briefly so that the record says so.
 * The signal is repeated because the worker ignores one that comes as it starts.
 */
static void
cancel_worker(int code, Datum argument)
{
	Handoff *handoff = (Handoff *) DatumGetPointer(argument);
	TimestampTz deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), CANCEL_WAIT_MS);
	BgwHandleStatus status;
	pid_t pid;

	pg_atomic_write_u32(&job_of_segment(handoff->segment)->cancelled, true);
	shm_mq_detach(handoff->queue);

	while ((status = GetBackgroundWorkerPid(handoff->worker, &pid)) != BGWH_STOPPED &&
		   GetCurrentTimestamp() < deadline)
	{
		if (status == BGWH_STARTED)
			(void) kill(pid, SIGINT);
		nap();
	}
	TerminateBackgroundWorker(handoff->worker);
}

static void
wait_for_outcome(Handoff *handoff, Outcome *outcome)
{
	PG_ENSURE_ERROR_CLEANUP(cancel_worker, PointerGetDatum(handoff));
	{
		*outcome = channel_relay(handoff->queue);
	}
	PG_END_ENSURE_ERROR_CLEANUP(cancel_worker, PointerGetDatum(handoff));

	/* Only then is its slot free, and the database free to be dropped. */
	(void) WaitForBackgroundWorkerShutdown(handoff->worker);
}

/* Returns the text form of an incsync.run_result, or raises the run's error. */
char *
run_in_worker(const Stream *stream, bool overwrite, const char *options)
{
	Handoff handoff;
	Outcome outcome;

	if (WORKER_NEEDS_LOGIN && !role_can_login(stream->owner))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("the owner of stream \"%s\" cannot log in", stream_name(stream)),
						errdetail("Before PostgreSQL 17, a background worker needs that."),
						errhint("Run: ALTER ROLE %s LOGIN; or call incsync_run inside a "
								"transaction block.",
								role_sql_name(stream->owner))));

	/* Do the waiting here, where it takes no worker slot. */
	stream_lock(stream->id, LOCK_CALLER_QUEUE, false);
	stream_lock(stream->id, LOCK_STREAM, false);
	stream_unlock(stream->id, LOCK_STREAM, false);

	handoff.segment = create_job(stream, overwrite, options);
	handoff.queue = shm_mq_attach(dsm_segment_address(handoff.segment), handoff.segment, NULL);
	handoff.worker = launch_worker(stream, handoff.segment);
	shm_mq_set_handle(handoff.queue, handoff.worker);
	wait_for_outcome(&handoff, &outcome);
	dsm_detach(handoff.segment);
	stream_unlock(stream->id, LOCK_CALLER_QUEUE, false);

	if (outcome.result == NULL && outcome.error != NULL)
		ThrowErrorData(outcome.error);
	if (outcome.result == NULL)
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("the worker of stream \"%s\" exited without a result", stream_name(stream)),
				 errhint("See the server log, then run the stream again.")));
	return outcome.result;
}
