/*
 * The short-lived process that tells the launcher what is due in one database.
 * It runs no user's code: that is for workers, which connect as a stream's owner.
 */
#include "postgres.h"

#include "commands/dbcommands.h"
#include "commands/extension.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "catalog/locks.h"
#include "catalog/verifications.h"
#include "catalog/version.h"
#include "common/error.h"
#include "common/names.h"
#include "common/settings.h"
#include "dynamic/backlog.h"
#include "schedule/agenda.h"
#include "worker/job.h"

#define STARTED_BY "scheduler"

/* The launcher plans no other database meanwhile. */
#define LOCK_TIMEOUT "1s"
#define ROW_LOCK_TIMEOUT "10ms"

/* Not every transaction that locks a stream says when it has ended. */
#define LOOK_AT_LOCKED_STREAM_AFTER (2 * USECS_PER_SEC)

#define LOOK_AT_CHANGE_LOGS_AFTER USECS_PER_MINUTE

/* So that the queue has room for streams that the launcher will start sooner. */
#define MAX_JOBS_OF_A_KIND 32

static void
record_start_failure(void *argument)
{
	const StartFailure *failure = argument;
	RunRecord record = {0};

	if (failure->job.is_verification)
		verification_record(failure->job.stream_id,
							&(VerificationRecord){GetCurrentTimestamp(),
												  .sqlstate = failure->sqlstate,
												  .problem = failure->message});
	if (failure->job.is_verification || stream_health_find(failure->job.stream_id) == NULL)
		return;
	record.id =
		run_record_start(stream_reload(failure->job.stream_id), STARTED_BY, &failure->job.mode);
	run_record_fail(&record, "failed", failure->sqlstate,
					psprintf("the run's worker could not start: %s", failure->message));
}

static void
close_record_after_crash(void *argument)
{
	RunRecord record = {run_record_find_stale(argument)};

	run_record_fail(&record, "interrupted", ERRCODE_CRASH_SHUTDOWN, "the run was interrupted");
}

/*
 * A user's open transaction may have the stream's row, and must not hold up the others.
 * Then this returns false, and keeps the stream locked so that the plan leaves it out.
 */
static bool
write_for_stream(int32 stream_id, void (*write)(void *), void *argument)
{
	int level;
	ErrorData *error;

	if (!stream_try_lock_for_session(stream_id))
		return false;

	level = settings_push();
	settings_set("lock_timeout", ROW_LOCK_TIMEOUT);
	error = catch_error(write, argument);
	settings_pop(level);
	if (error != NULL && error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE)
		ReThrowError(error);
	if (error != NULL)
		return false;

	process_commit_transaction();
	process_begin_transaction();
	stream_unlock(stream_id, LOCK_STREAM, true);
	return true;
}

static void
record_start_failures(void)
{
	foreach_ptr (StartFailure, failure, shmem_take_failures())
		if (failure->job.is_verification
				? catch_all_but_cancel(record_start_failure, failure) != NULL
				: !write_for_stream(failure->job.stream_id, record_start_failure, failure))
			shmem_post_failure(&failure->job, failure->sqlstate, failure->message);
}

static bool
has_several_sources(const List *agenda)
{
	const StreamHealth *first = NULL;

	foreach_ptr (const AgendaItem, item, agenda)
	{
		if (item->timetable == NULL || item->health->is_paused)
			continue;
		if (first != NULL && !same_text(first->source, item->health->source))
			return true;
		first = item->health;
	}
	return false;
}

static PlannedJob
plan_job(const AgendaItem *item, TimestampTz due)
{
	const StreamHealth *health = item->health;
	const char *source = health->source ? health->source : "";
	PlannedJob planned = {
		.job = {JOB_SCHEDULED, MyDatabaseId, health->owner, health->id,
				.last_started_at = health->last_started_at},
		.job.mode.is_scheduled = true,
		.job.mode.has_peers = true,
		.job.mode.until_done = item->timetable == NULL,
		.job.mode.is_second_try = health->failures > 0,
		.job.mode.upstream_seen = item->upstream_successes,
		.due = due,
		.job.mode.is_continuous = item->is_continuous,
		.source = hash_bytes((const unsigned char *) source, (int) strlen(source)),
	};

	namestrcpy(&planned.job.started_by, STARTED_BY);
	return planned;
}

static void
add_job(DatabasePlan *plan, PlannedJob planned)
{
	int of_its_kind = 0;

	for (int i = 0; i < plan->njobs; i++)
		if (plan->jobs[i].job.stream_id == planned.job.stream_id)
			return;
	for (int i = 0; i < plan->njobs; i++)
		of_its_kind += planned.job.mode.is_second_try ? plan->jobs[i].job.mode.is_second_try
													  : !plan->jobs[i].job.mode.is_second_try &&
															plan->jobs[i].source == planned.source;
	if (of_its_kind < MAX_JOBS_OF_A_KIND && plan->njobs < MAX_PLANNED_JOBS)
		plan->jobs[plan->njobs++] = planned;
}

static int
compare_due_times(const ListCell *left, const ListCell *right)
{
	return timestamp_cmp_internal(((const AgendaItem *) lfirst(left))->due,
								  ((const AgendaItem *) lfirst(right))->due);
}

/* Only one runs at a time, and its end brings a new plan. */
static void
plan_verification(DatabasePlan *plan, const List *agenda, TimestampTz now)
{
	const AgendaItem *first = NULL;

	foreach_ptr (const AgendaItem, item, agenda)
		if (!item->health->is_paused && !item->health->is_held &&
			(first == NULL || item->verify_due < first->verify_due))
			first = item;
	if (first != NULL && first->verify_due > now)
		plan->next_due = Min(plan->next_due, first->verify_due);
	else if (first != NULL && plan->njobs < MAX_PLANNED_JOBS)
		plan->jobs[plan->njobs++] = (PlannedJob){
			{JOB_SCHEDULED, MyDatabaseId, first->health->owner, first->health->id,
			 .last_started_at = first->health->verify_active_at, .is_verification = true},
			first->verify_due};
}

/* The end of a job brings a new plan, for what did not fit and for what waited for that job. */
static void
make_plan(DatabasePlan *plan)
{
	TimestampTz now = GetCurrentTimestamp();
	List *agenda = agenda_load(now);
	bool shares_workers = has_several_sources(agenda);

	list_sort(agenda, compare_due_times);
	foreach_ptr (const AgendaItem, item, agenda)
	{
		const AgendaItem *job = item->is_in_round ? item->head : item;

		if (item->was_cut_off)
			(void) write_for_stream(item->health->id, close_record_after_crash, item->health->name);
		if (item->health->is_paused || item->health->is_held)
			continue;

		/* It watches the agenda by itself. */
		if (job->is_continuous && job->is_running && !item->health->is_group)
			continue;
		if (item->due > now)
			plan->next_due = Min(plan->next_due, item->due);
		else if (item->waits_for != NULL || stream_is_locked(item->health->id, LOCK_STREAM) ||
				 stream_is_locked(job->health->id, LOCK_STREAM))
			plan->next_due = Min(plan->next_due, now + LOOK_AT_LOCKED_STREAM_AFTER);
		else
		{
			PlannedJob planned = plan_job(job, item->due);

			planned.shares_workers = shares_workers;
			add_job(plan, planned);
		}
	}
	plan_verification(plan, agenda, now);
}

/* A dynamic table that is broken must not stop the others, or the schedules. */
static void
cap_change_logs(const List *stream_ids)
{
	foreach_int (id, stream_ids)
	{
		ErrorData *error;

		if (!stream_try_lock_for_session(id))
			continue;
		error = catch_all_but_cancel(backlog_enforce_limits, &id);
		if (error != NULL)
			ereport(LOG, (errmsg("incsync could not cap the change log of stream %d: %s", id,
								 error->message)));

		/* Writers are waiting. */
		process_commit_transaction();
		process_begin_transaction();
		stream_unlock(id, LOCK_STREAM, true);
	}
}

static void
clean_change_logs(void)
{
	foreach_oid (source, change_log_sources())
	{
		ErrorData *error = catch_all_but_cancel(backlog_clean_log, &source);

		if (error != NULL)
			ereport(LOG, (errmsg("incsync could not clean the change log of table %u: %s", source,
								 error->message)));
		process_commit_transaction();
		process_begin_transaction();
	}
}

void
incsync_scheduler_main(Datum argument)
{
	static DatabasePlan plan = {.next_due = NEVER};
	bool tidies = MyBgworkerEntry->bgw_extra[0];
	List *capturing = NIL;
	const char *version;

	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	process_set("lock_timeout", LOCK_TIMEOUT);
	process_connect(DatumGetObjectId(argument), InvalidOid);
	pgstat_report_activity(STATE_RUNNING, "incsync: looking for streams that are due");

	plan.has_extension = OidIsValid(get_extension_oid("incsync", true));
	version = mismatched_version();

	/* An empty plan keeps the launcher away until the update commits, or it is time to tidy. */
	if (version != NULL)
		ereport(LOG, (errmsg("incsync holds the streams of database \"%s\": " VERSIONS_DIFFER,
							 get_database_name(MyDatabaseId), version),
					  errhint(UPDATE_HINT)));
	else if (plan.has_extension)
	{
		record_start_failures();
		make_plan(&plan);
		capturing = dynamic_streams_capturing();
	}
	if (capturing != NIL)
		plan.next_due = Min(plan.next_due, GetCurrentTimestamp() + LOOK_AT_CHANGE_LOGS_AFTER);
	shmem_post_plan(&plan);

	if (plan.has_extension && version == NULL && tidies)
		run_records_prune(NULL);
	cap_change_logs(capturing);
	if (plan.has_extension && version == NULL)
		clean_change_logs();
	process_commit_transaction();
}
