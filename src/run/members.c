/*
 * The records, locks and runs of a round's members.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "catalog/locks.h"
#include "catalog/schedules.h"
#include "common/error.h"
#include "common/excerpt.h"
#include "run/driver.h"
#include "run/failure.h"
#include "run/lifetime.h"
#include "run/members.h"
#include "run/quiet.h"
#include "schedule/edit.h"
#include "schedule/shmem.h"

Member *
member_create(Round *round, const Stream *stream)
{
	MemoryContext context = MemoryContextSwitchTo(round->memory);
	Member *member = palloc(sizeof(Member));

	*member = (Member){{stream->id}, round, *round->request};
	run_prepare(&member->run, stream, &member->request, &member->record);
	member->run.round = round;
	member->run.member = member;
	MemoryContextSwitchTo(context);
	return member;
}

/* Those that are not out. */
List *
members_present(const Round *round)
{
	List *present = NIL;

	foreach_ptr (Member, member, round->members)
		if (!member->is_out)
			present = lappend(present, member);
	return present;
}

List *
members_streams(const List *members)
{
	List *streams = NIL;

	foreach_ptr (const Member, member, members)
		streams = lappend(streams, unconstify(Stream *, member_stream(member)));
	return streams;
}

/* They forget the notes that they have not saved. */
void
members_load_standings(const List *members)
{
	Standing *standings = members ? standings_load(members_streams(members)) : NULL;

	foreach_ptr (Member, member, members)
	{
		Standing *standing = &standings[foreach_current_index(member)];

		quiet_forget(member);
		if (member->standing.deletes_checked_at != NULL)
			pfree(member->standing.deletes_checked_at);
		member->standing = *standing;
		member->standing.quiet =
			standing->quiet ? MemoryContextStrdup(member->round->memory, standing->quiet) : NULL;
		member->standing.deletes_checked_at =
			standing->deletes_checked_at
				? MemoryContextStrdup(member->round->memory, standing->deletes_checked_at)
				: NULL;
		member->is_in_step = standing->is_in_step;
	}
}

void
round_report(Round *round, RunReport report)
{
	MemoryContext context = MemoryContextSwitchTo(round->memory);

	if (!round->request->mode.is_scheduled)
		round->reports =
			lappend(round->reports, memcpy(palloc(sizeof(RunReport)), &report, sizeof(RunReport)));
	MemoryContextSwitchTo(context);
}

void
member_begin_record(Member *member)
{
	if (member_has_open_record(member))
		return;
	run_begin(&member->run);
	member->run.has_read = true;
	member->run.ending = NEXT_NOTHING;
	member->changes_at_turn = member->changes_at_tick = 0;
}

static void
add_to_totals(RunRecord *totals, const RunRecord *record)
{
	totals->counts.read += record->counts.read;
	totals->counts.inserted += record->counts.inserted;
	totals->counts.updated += record->counts.updated;
	totals->counts.deleted += record->counts.deleted;
	totals->counts.rejected += record->counts.rejected;
	totals->unchanged += record->unchanged;
}

/* For one that has succeeded. */
void
member_end_record(Member *member)
{
	Run *run = &member->run;
	Round *round = member->round;

	run_succeed(run);
	add_to_totals(&round->totals, run->record);
	if (run->has_read)
		report_summary(run->stream, run->record,
					   run->ending == NEXT_RUN && run_rows_left(run) <= 0);
	if (!round_is_of_group(round) && !round->is_continuous)
		round->result = MemoryContextStrdup(round->memory, run->record->result);
	round_report(round, (RunReport){run->stream->id, run->record->id});
	member->has_record = true;
	run_end(run);
}

/* For one whose beginning was rolled back. */
void
member_drop_record(Member *member)
{
	run_drop_attempt(&member->run);
	if (member_has_open_record(member))
		run_end(&member->run);
	member->has_uncommitted_record = false;
}

/* In a continuous round it gives up its lock, for whoever is to run it next. */
void
member_leave(Member *member)
{
	member->is_out = true;
	if (member_has_open_record(member))
	{
		member->run.has_read &= member->is_done;
		member_end_record(member);
	}
	if (!member->round->is_continuous || !member->is_locked)
		return;
	quiet_forget(member);
	request_commit(&member->request, false);
	stream_unlock(member_stream(member)->id, LOCK_STREAM, true);
	member->is_locked = false;
}

/* After the rollback.  The error must last as long as the round, which ends with it unless it is of
 * a group. */
void
member_fail(Member *member, ErrorData *error, bool is_echo)
{
	Run *run = &member->run;

	run_drop_attempt(run);
	quiet_forget(member);
	if (!round_is_of_group(member->round))
		ReThrowError(error);

	/* Without a host, its record has gone with its rows. */
	if (run->request->host == NULL)
		member_drop_record(member);
	member_begin_record(member);
	run_record_fail(run->record, "failed", error->sqlerrcode, error_summary(error));
	if (run->request->host != NULL && !is_echo)
		ereport(LOG, (errcode(error->sqlerrcode),
					  errmsg("incsync stream \"%s\" failed: %s", stream_name(run->stream),
							 error_summary(error))));
	round_report(member->round,
				 (RunReport){run->stream->id, run->record->id, .is_echo = is_echo, .error = error});
	run_end(run);
	member->error = error;
	member->has_record = member->is_out = true;
}

static ErrorData *
keep_error(const Round *round)
{
	ErrorData *error;

	MemoryContextSwitchTo(round->memory);
	error = CopyErrorData();
	FlushErrorState();
	(void) shorten_error(error);
	return error;
}

/* As catch_all_but_cancel, for work that may commit.  The error lasts as long as the round. */
ErrorData *
round_try(const Round *round, void (*work)(void *), void *argument)
{
	const RunHost *host = round->request->host;
	MemoryContext context = CurrentMemoryContext;
	ErrorData *volatile error = NULL;

	PG_TRY();
	{
		ErrorData *caught = NULL;

		if (host != NULL)
			work(argument);
		else
			caught = catch_error(work, argument);
		if (caught != NULL)
			ReThrowError(caught);
	}
	PG_CATCH();
	{
		error = keep_error(round);
	}
	PG_END_TRY();

	if (error != NULL && host != NULL)
		host->recover();
	MemoryContextSwitchTo(context);
	if (error != NULL && error_is_cancel(error))
		ReThrowError(error);
	return error;
}

/* The scheduler then makes its copy a job of its own. */
static void
hand_off(Member *member)
{
	member->is_done = false;
	if (member_has_open_record(member))
	{
		member->run.has_read = false;
		member_end_record(member);
	}
	schedule_request_run(member_stream(member));
	launcher_wakeup_at_commit();
	member_leave(member);
}

static void
run_member(void *argument)
{
	Member *member = argument;
	Run *run = &member->run;

	if (member->round->is_continuous)
		require_rows_to_wait_for(run->stream);
	if (member->round->is_continuous || round_is_of_group(member->round))
		run->began_at = GetCurrentTimestamp();
	if (!member_has_open_record(member) || stream_is_consistent(run->stream))
	{
		member_begin_record(member);
		run_leave_step(run);
		request_commit(run->request, false);
	}
	run_until_finished(run);
}

/* Whether its record is to cover more than this. */
static bool
stays_open(const Member *member)
{
	if (stream_option(member_stream(member), OPT_MAX_RUN_ROWS) != NULL)
		return false;
	return member->round->is_continuous ||
		   (!round_is_of_group(member->round) &&
			(member->request.leaves_log || stream_is_consistent(member_stream(member)) ||
			 stream_copies_schema(member_stream(member))));
}

/* Raises an error that would be that of every member. */
void
member_run_alone(Member *member)
{
	Round *round = member->round;
	Run *run = &member->run;
	ErrorData *error = NULL;

	if (round->hands_off_copies && member->is_apart && member->standing.needs_copy)
	{
		hand_off(member);
		return;
	}
	quiet_forget(member);
	run_forget_state(run);
	run->stays_open = stays_open(member);
	run->has_held_back = false;
	member->changes_at_turn = record_changes(run->record);
	if (round_is_of_group(round))
		error = round_try(round, run_member, member);
	else
		run_member(member);
	member->request.mode.overwrite = member->is_apart = false;
	member->has_run_alone = member->is_done = true;

	if (error != NULL)
		member_fail(member, error, false);
	else if (!run->stays_open || run->ending == NEXT_RUN)
		member_end_record(member);
	request_commit(run->request, false);
	member->is_out |= run->ending == NEXT_RUN;
	member->standing.needs_copy &= member->is_out || member->request.leaves_log;
	member->standing.table_missing |= error == NULL && !run->has_read;
	if (error != NULL && error->sqlerrcode == ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION &&
		!error_is(error, ERROR_FROM_SOURCE))
		ReThrowError(error);
}
