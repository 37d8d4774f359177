/*
 * The one permanent process, which starts schedulers and scheduled runs.
 *
 * It connects to no database, so it keeps none from being dropped.  To learn what is due in
 * one, it starts a scheduler there, which answers with a queue of jobs and exits at once.
 * It alone starts the jobs, so the limit on workers holds over all databases.  A continuous job
 * never ends by itself, so it is asked to when another has waited for its place.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/htup_details.h"
#include "access/tableam.h"
#include "catalog/pg_database.h"
#include "miscadmin.h"
#include "postmaster/interrupt.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "common/config.h"
#include "common/pause.h"
#include "schedule/timetable.h"
#include "worker/idle.h"
#include "worker/job.h"
#include "worker/launcher.h"

#define RESTART_SECONDS 5
#define RETRY_SCHEDULER_AFTER (5 * USECS_PER_SEC)
#define RETRY_FULL_SLOTS_AFTER (USECS_PER_SEC / 10)
#define TIDY_EVERY (5 * USECS_PER_MINUTE)

/* A continuous job that has lasted this long is failing no more. */
#define RECOVERED_AFTER (30 * USECS_PER_SEC)

/* A caller that needs a slot says so more often than this. */
#define CALLER_GONE_AFTER (USECS_PER_SEC / 4)

/* How long a job waits for the place of a continuous one, which has had at least as long. */
#define YIELD_AFTER USECS_PER_SEC
#define YIELD_TO_CONTINUOUS_AFTER (5 * USECS_PER_SEC)

typedef struct Database
{
	Oid oid;
	TimestampTz plan_at;
	TimestampTz tidy_at;
	List *queue; /* of PlannedJob, oldest first */
} Database;

typedef struct RunningJob
{
	PlannedJob planned;
	BackgroundWorkerHandle *handle; /* NULL for a worker that was idle */
	TimestampTz turn_began_at;
} RunningJob;

static List *databases = NIL;
static List *running = NIL;
static BackgroundWorkerHandle *scheduler = NULL;
static Oid scheduler_database = InvalidOid;
static TimestampTz asked_to_yield_at = 0;
static TimestampTz caller_waits_until = 0;

void
launcher_register(void)
{
	BackgroundWorker worker = describe_process("incsync launcher", "incsync_launcher_main", 0);

	worker.bgw_restart_time = RESTART_SECONDS;
	worker.bgw_notify_pid = 0;
	RegisterBackgroundWorker(&worker);
}

/* A template is left alone, since it cannot be copied while anyone is connected. */
static List *
list_connectable_databases(void)
{
	List *oids = NIL;
	Relation relation;
	TableScanDesc scan;
	HeapTuple tuple;

	process_begin_transaction();
	MemoryContextSwitchTo(CurTransactionContext);
	relation = table_open(DatabaseRelationId, AccessShareLock);
	scan = table_beginscan_catalog(relation, 0, NULL);
	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		Form_pg_database form = (Form_pg_database) GETSTRUCT(tuple);

		if (form->datallowconn && !form->datistemplate && form->datconnlimit >= -1)
			oids = lappend_oid(oids, form->oid);
	}
	table_endscan(scan);
	table_close(relation, AccessShareLock);

	MemoryContextSwitchTo(TopMemoryContext);
	oids = list_copy(oids);
	process_commit_transaction();
	MemoryContextSwitchTo(TopMemoryContext);
	return oids;
}

static Database *
find_database(Oid oid)
{
	foreach_ptr (Database, database, databases)
		if (database->oid == oid)
			return database;
	return NULL;
}

static void
plan_again(Oid oid)
{
	Database *database = find_database(oid);
	TimestampTz now = GetCurrentTimestamp();

	if (database == NULL)
	{
		database = palloc(sizeof(Database));
		*database = (Database){oid, now, now};
		databases = lappend(databases, database);
	}
	database->plan_at = Min(database->plan_at, now);
}

/* Frees the list. */
static void
plan_each_again(List *oids)
{
	foreach_oid (oid, oids)
		plan_again(oid);
	list_free(oids);
}

static void
forget_database(Database *database)
{
	databases = list_delete_ptr(databases, database);
	list_free_deep(database->queue);
	pfree(database);
}

static bool
has_stopped(BackgroundWorkerHandle *handle)
{
	pid_t pid;

	return GetBackgroundWorkerPid(handle, &pid) == BGWH_STOPPED;
}

/* A process that fails to start posts nothing. */
static void
reap_jobs(void)
{
	List *tickets = shmem_take_job_ends();

	foreach_ptr (RunningJob, job, running)
	{
		if (!list_member_oid(tickets, job->planned.job.ticket) &&
			(job->handle == NULL || !has_stopped(job->handle)))
			continue;
		plan_again(job->planned.job.database);
		running = foreach_delete_current(running, job);
		if (job->handle != NULL)
			pfree(job->handle);
		pfree(job);
	}
	list_free(tickets);
}

static void
accept_plan(Database *database, const DatabasePlan *plan)
{
	list_free_deep(database->queue);
	database->queue = NIL;
	for (int i = 0; i < plan->njobs; i++)
		database->queue = lappend(database->queue, memcpy(palloc(sizeof(PlannedJob)),
														  &plan->jobs[i], sizeof(PlannedJob)));

	/* A change that came while the scheduler ran may have been the extension's first stream. */
	if (!plan->has_extension && database->plan_at == NEVER)
		forget_database(database);
	else
		database->plan_at = Min(database->plan_at, Min(plan->next_due, database->tidy_at));
}

static void
reap_scheduler(void)
{
	static DatabasePlan plan;
	Database *database = find_database(scheduler_database);
	List *connectable;

	if (scheduler == NULL || !has_stopped(scheduler))
		return;
	pfree(scheduler);
	scheduler = NULL;

	if (shmem_take_plan(database->oid, &plan))
	{
		accept_plan(database, &plan);
		return;
	}

	connectable = list_connectable_databases();
	if (list_member_oid(connectable, database->oid))
		database->plan_at = GetCurrentTimestamp() + RETRY_SCHEDULER_AFTER;
	else
		forget_database(database);
	list_free(connectable);
}

static int
count_verifications(void)
{
	int count = 0;

	foreach_ptr (const RunningJob, job, running)
		count += job->planned.job.is_verification;
	return count;
}

/* A verification has a place of its own, so that no run waits for it. */
static int
count_runs(void)
{
	return list_length(running) - count_verifications();
}

/*
 * Failing streams get half the workers at most, and one source not the last of them.  It supposes
 * that the job without has ended, unless that is NULL.
 */
static bool
may_start(const PlannedJob *candidate, const RunningJob *without)
{
	int failing = 0;
	int of_same_source = 0;

	if (candidate->job.is_verification)
		return without == NULL && count_verifications() == 0 &&
			   caller_waits_until <= GetCurrentTimestamp();
	if (count_runs() - (without != NULL) >= config_max_workers ||
		(candidate->job.mode.is_continuous && caller_waits_until > GetCurrentTimestamp()))
		return false;
	foreach_ptr (RunningJob, job, running)
	{
		const PlannedJob *other = &job->planned;
		bool same_database = other->job.database == candidate->job.database;

		if (other->job.is_verification)
			continue;
		if (same_database && other->job.stream_id == candidate->job.stream_id)
			return false;
		if (job == without)
			continue;
		failing += other->job.mode.is_second_try &&
				   !(other->job.mode.is_continuous &&
					 GetCurrentTimestamp() > job->turn_began_at + RECOVERED_AFTER);
		of_same_source += same_database && other->source == candidate->source;
	}

	if (candidate->job.mode.is_second_try && failing >= Max(config_max_workers / 2, 1))
		return false;
	return !(candidate->shares_workers || list_length(databases) > 1) ||
		   of_same_source < Max(config_max_workers - 1, 1);
}

/* The continuous job that has had the longest turn, of those whose end would let the other start.
 */
static RunningJob *
job_to_yield(const PlannedJob *waiting)
{
	RunningJob *chosen = NULL;

	foreach_ptr (RunningJob, job, running)
		if (job->planned.job.mode.is_continuous && (waiting == NULL || may_start(waiting, job)) &&
			(chosen == NULL || job->turn_began_at < chosen->turn_began_at))
			chosen = job;
	return chosen;
}

/* waiting is NULL for a scheduler or a caller.  Returns when to call again. */
static TimestampTz
ask_to_yield(const PlannedJob *waiting, TimestampTz since, TimestampTz now)
{
	RunningJob *job = job_to_yield(waiting);
	TimestampTz time;

	if (job == NULL)
		return NEVER;
	time = Max(job->turn_began_at, since) + (waiting == NULL || waiting->job.mode.is_continuous
												 ? YIELD_TO_CONTINUOUS_AFTER
												 : YIELD_AFTER);
	time = Max(time, asked_to_yield_at + YIELD_AFTER);
	if (time > now)
		return time;

	/* It may be in a long copy, so another is asked next. */
	shmem_ask_to_yield(job->planned.job.ticket);
	job->turn_began_at = asked_to_yield_at = now;
	return now + YIELD_AFTER;
}

/* Returns when to call again. */
static TimestampTz
make_room(TimestampTz now)
{
	TimestampTz next = NEVER;

	if (caller_waits_until > now)
	{
		(void) ask_to_yield(NULL, now - YIELD_TO_CONTINUOUS_AFTER, now);
		return caller_waits_until;
	}
	foreach_ptr (const Database, database, config_scheduler ? databases : NIL)
		foreach_ptr (const PlannedJob, waiting, database->queue)
		{
			TimestampTz time = ask_to_yield(waiting, waiting->due, now);

			next = Min(next, time);
		}
	return next;
}

static PlannedJob *
first_startable_job(const Database *database)
{
	foreach_ptr (PlannedJob, candidate, database->queue)
		if (may_start(candidate, NULL))
			return candidate;
	return NULL;
}

static TimestampTz
planning_time(const Database *database)
{
	return scheduler != NULL || first_startable_job(database) != NULL ? NEVER : database->plan_at;
}

static bool
start_job(Database *database, PlannedJob *planned, TimestampTz now)
{
	BackgroundWorkerHandle *handle = NULL;
	RunningJob *job;

	planned->job.ticket = shmem_new_ticket();
	if (idle_offer_job(&planned->job, DSM_HANDLE_INVALID) == 0 &&
		(handle = try_start_job(&planned->job, DSM_HANDLE_INVALID)) == NULL)
		return false;

	job = palloc(sizeof(RunningJob));
	*job = (RunningJob){*planned, handle, now};
	running = lappend(running, job);
	database->queue = list_delete_ptr(database->queue, planned);
	pfree(planned);
	return true;
}

static bool
start_scheduler(Database *database, TimestampTz now)
{
	BackgroundWorker worker = describe_process("incsync scheduler", "incsync_scheduler_main",
											   ObjectIdGetDatum(database->oid));
	bool tidies = database->tidy_at <= now;

	worker.bgw_extra[0] = (char) tidies;
	if (!RegisterDynamicBackgroundWorker(&worker, &scheduler))
	{
		idle_dismiss_workers();
		return false;
	}

	scheduler_database = database->oid;
	database->plan_at = NEVER;
	if (tidies)
		database->tidy_at = now + TIDY_EVERY;
	return true;
}

/* Start the job or the scheduler that has waited longest.  Returns when to call again. */
static TimestampTz
start_next(TimestampTz now)
{
	Database *chosen = NULL;
	TimestampTz earliest = NEVER;
	PlannedJob *job;

	if (!config_scheduler || (count_runs() >= config_max_workers && job_to_yield(NULL) == NULL))
		return NEVER;

	foreach_ptr (Database, database, databases)
	{
		TimestampTz time;

		job = first_startable_job(database);
		time = job ? Min(job->due, now) : planning_time(database);
		if (time < earliest)
		{
			earliest = time;
			chosen = database;
		}
	}
	if (chosen == NULL || earliest > now)
		return earliest;

	job = first_startable_job(chosen);
	if (job ? start_job(chosen, job, now) : start_scheduler(chosen, now))
		return now;

	/* It must not keep the database from being planned while the server has no worker to spare. */
	if (job != NULL && job->job.is_verification)
	{
		chosen->queue = list_delete_ptr(chosen->queue, job);
		chosen->plan_at = Min(chosen->plan_at, now + RETRY_SCHEDULER_AFTER);
		pfree(job);
	}
	if (job == NULL)
		(void) ask_to_yield(NULL, earliest, now);
	return now + RETRY_FULL_SLOTS_AFTER;
}

/* A new incsync.run_retention applies at once, and a database may have opened to connections. */
static void
reload_settings(void)
{
	ConfigReloadPending = false;
	ProcessConfigFile(PGC_SIGHUP);
	foreach_ptr (Database, database, databases)
		database->tidy_at = DT_NOBEGIN;
	plan_each_again(list_connectable_databases());
}

void
incsync_launcher_main(Datum argument)
{
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnection(NULL, NULL, 0);
	process_set("default_transaction_isolation", "read committed");

	shmem_attach_launcher();
	plan_each_again(list_connectable_databases());

	for (;;)
	{
		bool overflowed;
		TimestampTz now;
		TimestampTz next;
		TimestampTz next_yield;

		CHECK_FOR_INTERRUPTS();
		if (ConfigReloadPending)
			reload_settings();

		plan_each_again(shmem_take_changes(&overflowed));
		if (overflowed)
			plan_each_again(list_connectable_databases());
		reap_jobs();
		reap_scheduler();
		caller_waits_until = shmem_worker_wanted_at() + CALLER_GONE_AFTER;

		now = GetCurrentTimestamp();
		next = start_next(now);
		if (next <= now)
			continue;

		next_yield = make_room(now);
		nap(TimestampDifferenceMilliseconds(now, Min(Min(next, next_yield), now + TIDY_EVERY)),
			WAIT_LAUNCHER_MAIN);
	}
}
