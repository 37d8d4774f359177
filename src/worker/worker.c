/*
 * The background worker that does a round, connected as the owner of its streams, and then any
 * others that come soon.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "tcop/tcopprot.h"
#include "utils/memutils.h"
#include "worker/proof.h"

#include "catalog/locks.h"
#include "catalog/schedules.h"
#include "common/error.h"
#include "common/query.h"
#include "common/snapshot.h"
#include "io/libpq/kept.h"
#include "run/driver.h"
#include "run/round.h"
#include "source/reader.h"
#include "stream/rediscover.h"
#include "worker/channel.h"
#include "worker/dispatch.h"
#include "worker/helpers.h"
#include "worker/idle.h"
#include "worker/job.h"
#include "worker/logs.h"
#include "worker/run_all.h"

/* So that whatever a job leaks, or a cache has grown to, goes at some time. */
#define MOST_JOBS 1000

static Job job;
static Call *call; /* NULL unless a caller waits */
static dsm_segment *call_segment;
static MemoryContext job_memory;
static RunRequest request;
static Round *current_round;
static bool job_is_open; /* the launcher has yet to hear of its end */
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
	if (pg_atomic_read_u32(&call->state) == CALL_CANCELLED)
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
recover(void)
{
	HOLD_INTERRUPTS();
	AbortOutOfAnyTransaction();
	helpers_stop(false);
	RESUME_INTERRUPTS();
	process_begin_transaction();
}

static void
announce_stream(const Stream *stream)
{
	if (stream->owner != job.owner)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_IN_USE),
						errmsg("stream \"%s\" got a new owner while its run was starting",
							   stream_name(stream)),
						errhint("Run it again.")));

	/* For deferred triggers that fire at a commit, outside the steps of the run. */
	process_set("search_path", stream_option(stream, OPT_SEARCH_PATH));
	pgstat_report_activity(STATE_RUNNING, psprintf("incsync stream \"%s\"", stream_name(stream)));
	exchange_with_caller();
}

/* A job keeps the settings and the login that it began with. */
static bool
must_yield(void)
{
	MemoryContext context = MemoryContextSwitchTo(CurTransactionContext);
	bool has_login = idle_login_still_holds();

	MemoryContextSwitchTo(context);
	return !has_login || shmem_must_yield(job.ticket);
}

static const RunHost host = {commit_step, recover,		 announce_stream, exchange_with_caller,
							 must_yield,  helpers_start, helpers_stop};

/* The job may have waited in a queue, while the stream was run, paused or dropped. */
static bool
scheduled_job_still_stands(void)
{
	const StreamHealth *health =
		stream_try_lock_for_session(job.stream_id) ? stream_health_find(job.stream_id) : NULL;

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
describe_request(void)
{
	request =
		(RunRequest){NameStr(job.started_by), job.mode, "{}", update_definition_for_run, &host};
	if (call == NULL)
		return;
	request.options = call_options(call);
	request.waiting_pid = call->caller_pid;
	request.names_members = call->names_members;
	request.only_lasting = call->only_lasting;
	for (int i = 0; i < call->nmembers; i++)
		request.member_ids = lappend_int(request.member_ids, call->member_ids[i]);
}

static void
do_job(void)
{
	const Stream *stream;

	MemoryContextSwitchTo(job_memory);
	exchange_with_caller();
	if (job.is_verification)
		verify_on_schedule(&job);
	if (job.log_task != LOGS_NONE)
		tend_logs(job.log_task, call_options(call));
	if (job.is_verification || job.log_task != LOGS_NONE || !job_still_stands())
		return;

	stream_lock(job.stream_id, LOCK_STREAM, true);
	stream_lock(MyProcPid, LOCK_WORKER, true);
	stream = stream_reload(job.stream_id);
	announce_stream(stream);

	if (job.kind == JOB_STARTED && (stream->is_group || runs_with_its_group(stream, &job.mode)))
	{
		stream_unlock(job.stream_id, LOCK_STREAM, true);
		(void) run_group(stream->is_group ? stream : stream_reload(stream->group_id),
						 job.mode.overwrite, "{}");
		return;
	}

	describe_request();
	current_round = round_create(stream, &request);
	round_run(current_round);
	if (call == NULL)
		return;
	foreach_ptr (const RunReport, report, current_round->reports)
		channel_send_report(report);
	channel_send_result(current_round->result ? current_round->result : "");
}

static void
record_failure(const char *status, int sqlstate, const char *message)
{
	if (outcome_is_recorded || !record_is_committed || current_round == NULL)
		return;
	outcome_is_recorded = true;

	HOLD_INTERRUPTS();
	AbortOutOfAnyTransaction();
	process_begin_transaction();
	round_record_failure(current_round, status, sqlstate, message);
	process_commit_transaction();
	if (call != NULL)
		pg_atomic_write_u64(&call->run_id, current_round->head->record->id);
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
	if (report->elevel >= ERROR && job.kind == JOB_SCHEDULED && job_is_open &&
		!record_is_committed && !outcome_is_recorded && report->message != NULL)
	{
		outcome_is_recorded = true;
		shmem_post_failure(&job, report->sqlerrcode, report->message);
	}
	if (next_log_hook != NULL)
		next_log_hook(report);
}

/* Call once the stream's lock is free, which is after the run's last commit. */
static void
post_end_of_job(void)
{
	if (job_is_open && job.kind == JOB_SCHEDULED)
		shmem_post_job_end(job.ticket);
	else if (job_is_open)
		launcher_wakeup();
	job_is_open = false;
}

static void
give_up_jobs(int code, Datum argument)
{
	dsm_handle handle;

	post_end_of_job();
	job_is_open = idle_leave_seat(&job, &handle);
	post_end_of_job();
}

/* Returns false if the caller has given up. */
static bool
attach_to_caller(dsm_handle handle)
{
	MemoryContext context = MemoryContextSwitchTo(job_memory);

	call_segment = dsm_attach(handle);
	if (call_segment != NULL)
	{
		dsm_pin_mapping(call_segment);
		call = call_of_segment(call_segment);
		shm_mq_set_sender(dsm_segment_address(call_segment), MyProc);
		channel_attach(shm_mq_attach(dsm_segment_address(call_segment), call_segment, NULL));
		process_set("lock_timeout", int_to_text(call->lock_timeout));
	}
	MemoryContextSwitchTo(context);
	return call != NULL;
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
	stream_lock(MyProcPid, LOCK_WORKER, true);
	stream = stream_reload(job.stream_id);
	connections_begin_turn();
	run_help(stream, &host, dsm_segment_address(segment));
	process_commit_transaction();
	connections_end_turn();
}

/* Begins in a transaction, and ends in none.  Returns whether there was no error. */
static bool
try_job(void)
{
	volatile bool has_succeeded = false;

	connections_begin_turn();
	PG_TRY();
	{
		do_job();
		outcome_is_recorded = true;
		process_commit_transaction();
		has_succeeded = true;
	}
	PG_CATCH();
	{
		handle_error();
	}
	PG_END_TRY();
	return has_succeeded;
}

/* The seat comes first, so that the next job of the same caller finds it. */
static void
end_job_and_stay(void)
{
	LockReleaseAll(USER_LOCKMETHOD, true);
	idle_take_seat(&job);
	channel_detach();
	post_end_of_job();

	if (call != NULL)
		dsm_detach(call_segment);
	call = NULL;
	current_round = NULL;
	MemoryContextSwitchTo(TopMemoryContext);
	MemoryContextReset(job_memory);
	connections_end_turn();
	remote_lock_timeout = NULL;
	process_reset_session();
	pgstat_report_stat(true);
	pgstat_report_activity(STATE_IDLE, NULL);
}

/* If so, it leaves a transaction open. */
static bool
take_next_job(void)
{
	dsm_handle handle;

	job_is_open = idle_wait_for_job(&job, &handle);
	if (!job_is_open || ProcDiePending || QueryCancelPending)
		return false;
	process_begin_transaction();
	if (!idle_login_still_holds())
		return false;
	record_is_committed = outcome_is_recorded = false;
	return job.kind != JOB_CALLED || attach_to_caller(handle);
}

void
incsync_worker_main(Datum argument)
{
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	memcpy(&job, MyBgworkerEntry->bgw_extra, sizeof(job));

	if (job.kind == JOB_HELPING)
	{
		help(DatumGetUInt32(argument));
		return;
	}
	job_memory = AllocSetContextCreate(TopMemoryContext, "incsync job", ALLOCSET_DEFAULT_SIZES);
	channel_install();
	if (job.kind == JOB_CALLED && !attach_to_caller(DatumGetUInt32(argument)))
		return;
	next_log_hook = emit_log_hook;
	emit_log_hook = post_early_failure;
	job_is_open = true;

	before_shmem_exit(give_up_jobs, 0);

	process_connect(job.database, job.owner);
	idle_note_login();
	before_shmem_exit(record_termination, 0);
	connections_outlast_turns();

	for (int jobs = 1; try_job() && jobs < MOST_JOBS && (call == NULL || call_end(call, CALL_DONE));
		 jobs++)
	{
		end_job_and_stay();
		if (!take_next_job())
			break;
	}
}
