/*
 * The background worker that does one run, connected as the stream's owner.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "tcop/tcopprot.h"
#include "utils/memutils.h"

#include "catalog/locks.h"
#include "catalog/schedules.h"
#include "common/error.h"
#include "common/query.h"
#include "common/snapshot.h"
#include "run/driver.h"
#include "stream/rediscover.h"
#include "worker/channel.h"
#include "worker/helpers.h"
#include "worker/job.h"
#include "worker/run_all.h"

static Job job;
static Call *call; /* NULL unless a caller waits */
static RunRecord record;
static bool record_is_committed;
static bool outcome_is_recorded;
static emit_log_hook_type next_log_hook;

/* The caller also sends a signal, but cannot before this process has started. */
static void
exchange_with_caller(void)
{
	if (call == NULL)
		return;

	channel_flush();
	if (pg_atomic_read_u32(&call->cancelled))
		ereport(ERROR, (errcode(ERRCODE_QUERY_CANCELED),
						errmsg("canceling statement due to user request")));
}

/* Without its locks, this worker may not be the only one that writes these rows. */
static void
commit_step(void)
{
	if (!stream_lock_is_mine(MyProcPid, LOCK_WORKER))
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("a trigger or function has released the locks of the run"),
				 errhint("Have it call pg_advisory_unlock in place of pg_advisory_unlock_all.")));
	process_commit_transaction();
	record_is_committed = true;
	pgstat_report_stat(false);
	process_begin_transaction();
}

static void
start_helpers(int count, const char *assignment)
{
	helpers_start(&job, count, assignment);
}

static const RunHost host = {commit_step, exchange_with_caller, start_helpers, helpers_stop};

/* The job may have waited in a queue, while the stream was run, paused or dropped. */
static bool
scheduled_job_still_stands(void)
{
	const StreamHealth *health =
		stream_try_lock_for_session(job.stream_id) ? stream_health(job.stream_id) : NULL;

	return health != NULL && health->owner == job.owner &&
		   health->last_started_at == job.last_started_at && !health->is_paused &&
		   (health->schedule != NULL || job.mode.until_done);
}

static bool
job_still_stands(void)
{
	if (job.kind == JOB_SCHEDULED)
		return scheduled_job_still_stands();
	if (!TransactionIdIsValid(job.after_commit_of))
		return true;

	snapshot_let_go();
	XactLockTableWait(job.after_commit_of, NULL, NULL, XLTW_None);
	snapshot_take_again();
	return TransactionIdDidCommit(job.after_commit_of);
}

static void
announce_stream(const Stream *stream)
{
	if (stream->owner != job.owner)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_IN_USE),
						errmsg("stream \"%s\" got a new owner while its run was starting",
							   stream_name(stream)),
						errhint("Run it again.")));

	stream_lock(MyProcPid, LOCK_WORKER, true);

	/* For deferred triggers that fire at a commit, outside the steps of the run. */
	process_set("search_path", stream_option(stream, OPT_SEARCH_PATH));
	pgstat_report_activity(STATE_RUNNING, psprintf("incsync stream \"%s\"", stream_name(stream)));
}

static void
do_job(void)
{
	RunRequest request = {NameStr(job.started_by),	 job.mode, call ? call->options : "{}",
						  update_definition_for_run, &host,	   call ? call->caller_pid : 0};
	Stream *stream;

	exchange_with_caller();
	if (!job_still_stands())
		return;

	stream_lock(job.stream_id, LOCK_STREAM, true);
	stream = stream_reload(job.stream_id);
	announce_stream(stream);

	if (stream->is_group && job.kind == JOB_STARTED)
	{
		stream_unlock(job.stream_id, LOCK_STREAM, true);
		(void) run_group(stream, job.mode.overwrite, "{}");
		return;
	}

	run_streams(list_make1(stream), &request, &record);
	if (call != NULL)
		channel_send_result(record.result);
}

static void
record_failure(const char *status, int sqlstate, const char *message)
{
	if (outcome_is_recorded || !record_is_committed)
		return;
	outcome_is_recorded = true;

	HOLD_INTERRUPTS();
	AbortOutOfAnyTransaction();
	process_begin_transaction();
	run_record_fail(&record, status, sqlstate, message);
	process_commit_transaction();
	RESUME_INTERRUPTS();
}

static void
record_termination(int code, Datum argument)
{
	record_failure("interrupted", ERRCODE_ADMIN_SHUTDOWN, "the run's worker was terminated");
}

static void
handle_error(void)
{
	ErrorData *error;

	MemoryContextSwitchTo(TopMemoryContext);
	HOLD_INTERRUPTS();
	error = CopyErrorData();
	EmitErrorReport();
	AbortOutOfAnyTransaction();
	FlushErrorState();
	helpers_stop(false);
	MemoryContextSwitchTo(TopMemoryContext);

	record_failure(error_is_cancel(error) ? "cancelled" : "failed", error->sqlerrcode,
				   error_summary(error));
}

/* Otherwise the stream would stay due, and nobody would learn why it does not run. */
static void
post_early_failure(ErrorData *report)
{
	if (report->elevel >= ERROR && !record_is_committed && report->message != NULL)
	{
		emit_log_hook = next_log_hook;
		shmem_post_failure(&job, report->sqlerrcode, report->message);
	}
	if (next_log_hook != NULL)
		next_log_hook(report);
}

/* Runs once the stream's lock is free, which is after the run's last commit. */
static void
post_end_of_job(int code, Datum argument)
{
	launcher_wakeup();
}

/* Returns false if the caller has given up. */
static bool
attach_to_caller(dsm_handle handle)
{
	dsm_segment *segment = dsm_attach(handle);

	if (segment == NULL)
		return false;

	call = call_of_segment(segment);
	shm_mq_set_sender(dsm_segment_address(segment), MyProc);
	channel_attach(shm_mq_attach(dsm_segment_address(segment), segment, NULL));
	process_set("lock_timeout", int_to_text(call->lock_timeout));
	return true;
}

/* An error ends the process, and so leaves its range to the leader. */
static void
help(dsm_handle handle)
{
	dsm_segment *segment = dsm_attach(handle);
	const Stream *stream;

	if (segment == NULL)
		return;
	process_connect(job.database, job.owner);
	stream = stream_reload(job.stream_id);
	announce_stream(stream);
	run_help(stream, &host, dsm_segment_address(segment));
	process_commit_transaction();
}

void
incsync_worker_main(Datum argument)
{
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	memcpy(&job, MyBgworkerEntry->bgw_extra, sizeof(job));

	if (job.kind == JOB_HELPING)
	{
		help(DatumGetUInt32(argument));
		return;
	}
	if (job.kind == JOB_CALLED && !attach_to_caller(DatumGetUInt32(argument)))
		return;
	if (job.kind == JOB_SCHEDULED)
	{
		next_log_hook = emit_log_hook;
		emit_log_hook = post_early_failure;
	}

	before_shmem_exit(post_end_of_job, 0);
	process_connect(job.database, job.owner);
	before_shmem_exit(record_termination, 0);

	PG_TRY();
	{
		do_job();
		outcome_is_recorded = true;
		process_commit_transaction();
	}
	PG_CATCH();
	{
		handle_error();
	}
	PG_END_TRY();

	if (call != NULL && record_is_committed)
		pg_atomic_write_u64(&call->run_id, record.id);
}
