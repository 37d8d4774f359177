/*
 * Starting background workers, and what all of them do alike.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_authid.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "common/compat.h"
#include "common/snapshot.h"
#include "worker/job.h"

StaticAssertDecl(sizeof(Job) <= BGW_EXTRALEN, "a job must fit in bgw_extra");

BackgroundWorker
describe_process(const char *name, const char *function, Datum argument)
{
	BackgroundWorker worker = {
		.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_start_time = BgWorkerStart_RecoveryFinished,
		.bgw_restart_time = BGW_NEVER_RESTART,
		.bgw_library_name = "incsync",
		.bgw_main_arg = argument,
		.bgw_notify_pid = MyProcPid,
	};

	strlcpy(worker.bgw_name, name, sizeof(worker.bgw_name));
	strlcpy(worker.bgw_type, name, sizeof(worker.bgw_type));
	strlcpy(worker.bgw_function_name, function, sizeof(worker.bgw_function_name));
	return worker;
}

/* NULL if max_worker_processes has no room. */
BackgroundWorkerHandle *
try_start_job(const Job *job, dsm_handle call)
{
	BackgroundWorker worker =
		describe_process(job->kind == JOB_HELPING ? "incsync helper" : "incsync worker",
						 "incsync_worker_main", UInt32GetDatum(call));
	BackgroundWorkerHandle *handle;

	memcpy(worker.bgw_extra, job, sizeof(Job));
	return RegisterDynamicBackgroundWorker(&worker, &handle) ? handle : NULL;
}

/* For the rest of the process, also before it has connected and so has a user. */
void
process_set(const char *name, const char *value)
{
	(void) set_config_option_ext(name, value, PGC_USERSET, PGC_S_SESSION, BOOTSTRAP_SUPERUSERID,
								 GUC_ACTION_SET, true, 0, false);
}

void
process_begin_transaction(void)
{
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	snapshot_take();
	MemoryContextSwitchTo(TopMemoryContext);
}

void
process_commit_transaction(void)
{
	snapshot_keep();
	PopActiveSnapshot();
	CommitTransactionCommand();
}

/* Leaves a transaction open.  The settings of the role and the database cannot get in the way. */
void
process_connect(Oid database, Oid role)
{
	BackgroundWorkerInitializeConnectionByOid(database, role, WORKER_CONNECTION_FLAGS);

	process_set("default_transaction_isolation", "read committed");
	process_set("default_transaction_read_only", "off");
	process_set("application_name", "incsync");

	process_begin_transaction();
	process_set("role", "none");
	process_set("client_encoding", GetDatabaseEncodingName());
}
