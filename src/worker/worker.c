/*
 * The background worker that does one run, connected as the stream's owner.
 */
#include "postgres.h"

#include "access/xact.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "catalog/locks.h"
#include "common/attempt.h"
#include "common/compat.h"
#include "common/query.h"
#include "engine/failure.h"
#include "engine/run.h"
#include "worker/channel.h"
#include "worker/job.h"

static Job *job;
static RunRecord record;
static bool outcome_is_recorded;

static void
begin_transaction(void)
{
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	PushActiveSnapshot(GetTransactionSnapshot());
	MemoryContextSwitchTo(TopMemoryContext);
}

static void
commit_transaction(void)
{
	PopActiveSnapshot();
	CommitTransactionCommand();
}

/* The caller also sends a signal, but cannot before this process has started. */
static void
exchange_with_caller(void)
{
	channel_flush();
	if (pg_atomic_read_u32(&job->cancelled))
		ereport(ERROR, (errcode(ERRCODE_QUERY_CANCELED),
						errmsg("canceling statement due to user request")));
}

static void
commit_chunk(void)
{
	commit_transaction();
	pgstat_report_stat(false);
	begin_transaction();
}

static const RunHost host = {.commit = commit_chunk, .between_batches = exchange_with_caller};

static void
force_setting(const char *name, const char *value)
{
	SetConfigOption(name, value, PGC_USERSET, PGC_S_SESSION);
}

static void
connect_as_owner(void)
{
	BackgroundWorkerInitializeConnectionByOid(job->database, job->owner, WORKER_CONNECTION_FLAGS);

	force_setting("default_transaction_isolation", "read committed");
	force_setting("default_transaction_read_only", "off");
	force_setting("lock_timeout", int_to_text(job->lock_timeout));
	force_setting("application_name", "incsync");

	begin_transaction();
	force_setting("role", "none");
	force_setting("client_encoding", GetDatabaseEncodingName());
}

static Stream *
claim_stream(void)
{
	Stream *stream;

	exchange_with_caller();
	stream_lock(job->stream_id, LOCK_STREAM, true);
	stream = stream_reload(job->stream_id);
	if (stream->owner != job->owner)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_IN_USE),
						errmsg("stream \"%s\" got a new owner while its run was starting",
							   stream_name(stream)),
						errhint("Run it again.")));

	options_apply(&stream->options, job->options, SCOPE_ONE_RUN);

	/* For deferred triggers, which fire outside the steps of the run. */
	force_setting("search_path", stream_option(stream, OPT_SEARCH_PATH));
	pgstat_report_activity(STATE_RUNNING, psprintf("incsync stream \"%s\"", stream_name(stream)));
	return stream;
}

static void
record_failure(const char *status, int sqlstate, const char *message)
{
	if (outcome_is_recorded || record.id == 0)
		return;
	outcome_is_recorded = true;

	HOLD_INTERRUPTS();
	AbortOutOfAnyTransaction();
	begin_transaction();
	run_record_fail(&record, status, sqlstate, message);
	commit_transaction();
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
	MemoryContextSwitchTo(TopMemoryContext);

	record_failure(failure_is_cancel(error) ? "cancelled" : "failed", error->sqlerrcode,
				   error_summary(error));
}

void
incsync_worker_main(Datum argument)
{
	dsm_segment *segment;

	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();

	/* Gone only if the caller has given up. */
	segment = dsm_attach(DatumGetUInt32(argument));
	if (segment == NULL)
		return;

	job = job_of_segment(segment);
	shm_mq_set_sender(dsm_segment_address(segment), MyProc);
	channel_attach(shm_mq_attach(dsm_segment_address(segment), segment, NULL));
	connect_as_owner();
	before_shmem_exit(record_termination, 0);

	PG_TRY();
	{
		RunRequest request = {NameStr(job->started_by), job->overwrite, &host, job->caller_pid};

		channel_send_result(run_stream(claim_stream(), &request, &record));
		outcome_is_recorded = true;
		commit_transaction();
	}
	PG_CATCH();
	{
		handle_error();
	}
	PG_END_TRY();
}
