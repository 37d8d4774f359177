/*
 * The job of option verify_schedule: comparing a stream with its source while both are being
 * written.
 *
 * It takes no lock that a run needs, so a row that is on its way may differ. Such a row is one that
 * was written after the last run began, and is left out where that shows: by the cursor, or else by
 * its xmin, once the stream has caught up with a snapshot. What is left are rows that a run has
 * written between the two reads of a comparison. So a key counts only if it differs in each of
 * three.
 *
 * A cursor does not show when a row was deleted. Extra rows are therefore left to the stream's own
 * search for deletes.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "utils/builtins.h"

#include "catalog/checkpoints.h"
#include "catalog/locks.h"
#include "catalog/schedules.h"
#include "catalog/verifications.h"
#include "common/document.h"
#include "common/error.h"
#include "common/list.h"
#include "common/pause.h"
#include "run/deletes.h"
#include "stream/inspect.h"
#include "worker/job.h"
#include "worker/proof.h"
#include "worker/repair.h"
#include "worker/run_all.h"

#define COMPARISONS 3
#define LOOK_AT_RUN_EVERY_MS 200

typedef struct Proof
{
	const Stream *stream;
	Probe probe;
	XidSnapshot snapshot;
	bool shows_xmin;
	Verification found;
} Proof;

static void
commit(void)
{
	MemoryContext context = CurrentMemoryContext;

	process_commit_transaction();
	process_begin_transaction();
	MemoryContextSwitchTo(context);
}

static int64
count_differences(const Verification *found)
{
	return found->missing - found->rejected + found->extra + found->different;
}

static void
take_snapshot(Proof *proof)
{
	RoleSwitch caller = stream_act_as_owner(proof->stream);
	StreamPlan *plan = plan_open(proof->stream);

	xids_parse(&proof->snapshot, rows_required(reader_query(plan->reader, QUERY_CATALOG,
															"SELECT pg_current_snapshot()"),
											   0, 0));
	proof->shows_xmin = plan->table->shows_xmin;
	proof->probe.delivered = &proof->snapshot;
	plan_close(plan);
	role_leave(caller);
	commit();
}

/* A continuous run gets there by itself. */
static void
catch_up(Proof *proof)
{
	const Stream *stream = proof->stream;
	const StreamHealth *health;
	TimestampTz taken_at;

	take_snapshot(proof);
	taken_at = GetCurrentTimestamp();
	while ((health = stream_health(stream->id))->fresh_as_of < taken_at)
	{
		if (health->failures > 0 || !(stream_is_locked(stream->id, LOCK_RUNNING) ||
									  stream_is_locked(stream_head_id(stream), LOCK_RUNNING)))
		{
			(void) run_any(stream, "{\"max_run_rows\": null}");
			break;
		}
		commit();
		pause_for(LOOK_AT_RUN_EVERY_MS);
	}
	commit();
}

static void
compare(Proof *proof)
{
	const Stream *stream = proof->stream = stream_reload(proof->stream->id);

	proof->found = probe_stream(stream, &proof->probe);
	suspects_end_comparison(proof->probe.suspects);
	if (!stream_removes_rows(stream) || checkpoint_load(stream)->deletes_pending)
		proof->found.extra = 0;
	commit();
}

static void
compare_by_cursor(Proof *proof)
{
	for (int count = 0; count == 0 || (count < COMPARISONS && count_differences(&proof->found) > 0);
		 count++)
	{
		compare(proof);
		if (count == 0 && proof->found.extra > 0 &&
			option_bool(&proof->stream->options, OPT_VERIFY_REPAIR))
			(void) run_any(proof->stream, "{\"delete_interval\": 0}");
		proof->found.extra = 0;
	}
}

/* A run in mode full is itself a comparison that mends, and the only one where rows have no key or
 * no xmin. */
static void
compare_after_runs(Proof *proof)
{
	compare(proof);
	for (int count = 1; count < COMPARISONS && count_differences(&proof->found) > 0; count++)
	{
		catch_up(proof);
		if (capture_of(proof->stream)->reads_all_rows &&
			!(proof->shows_xmin && stream_finds_by_key(proof->stream)))
			proof->found = (Verification){proof->found.source_rows, proof->found.destination_rows,
										  proof->found.rejected, .rejected = proof->found.rejected};
		else
			compare(proof);
	}
}

static void
find_and_mend(Proof *proof)
{
	Verification repair;

	if (capture_of(proof->stream)->follows_cursor)
		compare_by_cursor(proof);
	else
		compare_after_runs(proof);
	if (count_differences(&proof->found) == 0 ||
		!option_bool(&proof->stream->options, OPT_VERIFY_REPAIR))
		return;
	if (stream_repair_method(proof->stream) == REPAIR_BY_RUN)
	{
		proof->found.repaired = repair_by_run(proof->stream, &proof->found);
		return;
	}
	repair = verify_stream(stream_lock_and_reload(proof->stream), VERIFY_AND_REPAIR);
	commit();

	/* What the repair no longer finds, a run has mended. */
	repair.extra = Min(repair.extra, proof->found.extra);
	proof->found.repaired = Max(
		count_differences(&proof->found) - Max(count_differences(&repair) - repair.repaired, 0), 0);
}

static VerificationRecord
describe_outcome(const Proof *proof, TimestampTz started_at)
{
	const Verification *found = &proof->found;
	const struct
	{
		const char *name;
		int64 count;
	} counts[] = {
		{"source_rows", found->source_rows}, {"destination_rows", found->destination_rows},
		{"missing", found->missing},		 {"extra", found->extra},
		{"different", found->different},	 {"repaired", found->repaired},
		{"rejected", found->rejected}};
	int64 left = count_differences(found) - found->repaired;
	List *samples = NIL;
	List *members = NIL;

	foreach_ptr (char, sample, count_differences(found) > 0 ? found->sample_keys : NIL)
		if ((found->extra > 0 || strncmp(sample, "extra ", strlen("extra ")) != 0) &&
			strncmp(sample, "rejected ", strlen("rejected ")) != 0)
			samples = lappend(samples, sample);
	for (int i = 0; i < lengthof(counts); i++)
		members =
			lappend(members, document_json_member(counts[i].name, int_to_text(counts[i].count)));
	return (VerificationRecord){
		started_at, found->source_rows,
		document_object(lappend(members, document_texts_member("sample_keys", samples))),
		ERRCODE_DATA_CORRUPTED,
		left > 0			  ? psprintf("the copy differs in " INT64_FORMAT
										 " %s\nHINT: Run: SELECT incsync_verify(%s, repair => true);",
										 left, left == 1 ? "row" : "rows",
										 quote_literal_cstr(stream_name(proof->stream)))
		: found->rejected > 0 ? "the copy lacks its rejected rows"
							  : NULL};
}

/* The job may have waited in a queue. */
static bool
still_stands(const Job *job)
{
	const StreamHealth *health = stream_health_find(job->stream_id);

	return health != NULL && health->owner == job->owner && health->verify_schedule != NULL &&
		   health->verify_active_at == job->last_started_at && !health->is_paused;
}

static ErrorData *
try_proof(Proof *proof)
{
	MemoryContext context = CurrentMemoryContext;
	ErrorData *volatile error = NULL;

	PG_TRY();
	{
		find_and_mend(proof);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		HOLD_INTERRUPTS();
		AbortOutOfAnyTransaction();
		RESUME_INTERRUPTS();
		process_begin_transaction();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(context);
	return error;
}

void
verify_on_schedule(const Job *job)
{
	TimestampTz started_at = GetCurrentTimestamp();
	Proof proof = {still_stands(job) ? stream_reload(job->stream_id) : NULL, {suspects_create()}};
	VerificationRecord record;
	const ErrorData *error;

	if (proof.stream == NULL)
		return;
	pgstat_report_activity(STATE_RUNNING,
						   psprintf("incsync verifies stream \"%s\"", stream_name(proof.stream)));
	verification_note_start(proof.stream);
	commit();
	error = try_proof(&proof);
	record = error ? (VerificationRecord){started_at, .sqlstate = error->sqlerrcode,
										  .problem = error_summary(error)}
				   : describe_outcome(&proof, started_at);
	verification_record(job->stream_id, &record);
	if (record.problem != NULL)
		ereport(LOG, (errmsg("incsync verification of stream \"%s\" failed: %s",
							 stream_name(proof.stream), record.problem)));
}
