/*
 * Running a group, or a stream by itself.
 *
 * A round has one process and one connection.  A group first looks for new tables, if that is due.
 * Then comes a turn:
 *
 * 1. A survey finds the members that have nothing to read: see run/quiet.c.
 * 2. The others run alone, parents first, and each commits and fails by itself.
 * 3. But those of a consistent group, and those that share a log, run alone only to make a copy,
 * and then go on in a joint: see run/joint.c.
 * 4. Any that the joint has set apart run alone.
 * 5. Members that foreign keys have stopped try once more in a joint.
 *
 * A continuous round then follows the log in an endless joint, or else takes one turn after
 * another.
 */
#include "postgres.h"

#include "nodes/bitmapset.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "catalog/dependencies.h"
#include "catalog/locks.h"
#include "catalog/schedules.h"
#include "common/settings.h"
#include "run/continuous.h"
#include "run/driver.h"
#include "run/failure.h"
#include "run/joint.h"
#include "run/lifetime.h"
#include "run/members.h"
#include "run/quiet.h"
#include "run/retry.h"
#include "run/roster.h"
#include "run/schema.h"

/* Between the turns of a continuous round. */
#define SHORTEST_POLL_MS 100
#define LONGEST_POLL_MS 2000
#define IDLE_SHARE_OF_TIME 10

/* A survey that would wait for one table is of no use to the others. */
#define SURVEY_LOCK_TIMEOUT "100ms"

typedef struct Look
{
	List *members;
	Reader *reader;
} Look;

static void
survey_members(void *argument)
{
	const Look *look = argument;
	Survey *survey = survey_begin(look->reader, look->members);

	((Member *) linitial(look->members))->round->fresh_as_of = survey->moment.asked_at;
	survey_compare_with_notes(survey, false);
	settings_set("lock_timeout", SURVEY_LOCK_TIMEOUT);
	remote_lock_timeout = SURVEY_LOCK_TIMEOUT;
	survey_find_quiet(survey);
}

/* Whatever else is wrong, the members' own runs will say. */
static void
look_at_members(void *argument)
{
	Look *look = argument;
	const char *lock_timeout = remote_lock_timeout;
	StreamPlan *plan = plan_connect(member_stream(linitial(look->members)));
	ErrorData *error;

	look->reader = plan->reader;
	error = catch_error(survey_members, look);
	remote_lock_timeout = lock_timeout;
	plan_close(plan);
	if (error != NULL && (error_is_cancel(error) || failure_is_transient(error)))
		ReThrowError(error);
}

static bool
follows_log(const Member *member)
{
	return capture_of(member_stream(member))->delivers_events;
}

static bool
belongs_in_joint(const Member *member)
{
	const Stream *stream = member_stream(member);
	const Round *round = member->round;

	if (member->request.mode.is_backfill || stream_option(stream, OPT_MAX_RUN_ROWS) != NULL)
		return false;
	if (stream_is_consistent(stream))
		return round_is_of_group(round) || stream->group_id == 0;
	return follows_log(member) &&
		   (round_is_of_group(round) || round->is_continuous || member->is_quiet);
}

static bool
must_run_alone_first(const Member *member)
{
	const Stream *stream = member_stream(member);
	const DestinationMethods *destination = destination_of(stream);

	if (member->standing.table_missing || stream->is_unchecked)
		return true;
	return (member->standing.needs_copy || member->request.mode.overwrite) &&
		   (follows_log(member) || member->request.mode.overwrite ||
			destination->may_skip_references(stream));
}

static void
find_quiet_members(Round *round, const List *members)
{
	Look look = {NIL};

	foreach_ptr (Member, member, members)
	{
		member->is_done = member->is_quiet = false;
		/* The note of a copy spares the joint from comparing all its rows again. */
		if (member_can_be_quiet(member) &&
			(!belongs_in_joint(member) || (member->standing.needs_copy && !follows_log(member))))
			look.members = lappend(look.members, member);
	}
	round->head->began_at = round->is_continuous || round_is_of_group(round)
								? GetCurrentTimestamp()
								: round->head->began_at;
	if (look.members == NIL)
		return;
	run_with_retries(round->head, look_at_members, &look);
	round->head->faults = 0;
}

static void
save_notes(const Round *round)
{
	quiet_complete_notes(round);
	quiet_save_notes(round);
}

/* Those of them that are ready for a joint. */
static List *
ready_for_joint(const List *members)
{
	List *ready = NIL;

	foreach_ptr (Member, member, members)
		if (!member->is_out && !member->is_apart)
			ready = lappend(ready, member);
	return ready;
}

void
round_forget_copy_state(Round *round)
{
	if (round->copy_state != NULL)
		MemoryContextDelete(GetMemoryChunkContext(round->copy_state));
	round->copy_state = NULL;
}

static void
run_jointly(Round *round, const List *members, bool is_endless)
{
	List *ready = ready_for_joint(members);
	List *copied = NIL;

	if (ready == NIL)
		return;
	foreach_ptr (Member, member, ready)
		if (member->standing.needs_copy || member->standing.table_missing || member->draft != NULL)
			copied = lappend(copied, member);
	if (copied != NIL)
	{
		save_notes(round);
		members_load_standings(copied);
	}
	request_commit(round->request, false);
	joint_run(round, ready, is_endless);
}

/* Returns whether any has run. */
static bool
run_those_apart(const List *members)
{
	bool has_run = false;

	foreach_ptr (Member, member, members)
	{
		if (!member->is_apart || member->is_out)
			continue;
		member->request.leaves_log = false;
		member->request.mode.has_peers =
			member->round->request->mode.has_peers || round_is_of_group(member->round);
		member_run_alone(member);
		has_run |= !member->is_out;
	}
	return has_run;
}

static bool
is_stopped_by_foreign_key(const Member *member)
{
	const ErrorData *error = member->error;
	const Stream *stream = member_stream(member);

	if (member->node.referenced == NIL && !member->node.is_referenced)
		return false;
	if (error == NULL)
		return (member->is_out ? member->has_run_alone : member->standing.deletes_pending) &&
			   stream_is_in_cycle(stream);
	return (error->sqlerrcode == ERRCODE_FOREIGN_KEY_VIOLATION ||
			(error->sqlerrcode == ERRCODE_UNIQUE_VIOLATION && member->node.is_referenced)) &&
		   (!member->standing.needs_copy || stream_is_in_cycle(stream));
}

static bool
can_be_untangled(const Member *member)
{
	const Stream *stream = member_stream(member);

	return !follows_log(member) && destination_of(stream)->write_together != NULL &&
		   stream_option(stream, OPT_MAX_RUN_ROWS) == NULL &&
		   (member->is_locked || member->request.host == NULL) && !member->standing.table_missing &&
		   (member->error == NULL
				? !member->standing.needs_copy || !member->is_out || stream_is_in_cycle(stream)
				: is_stopped_by_foreign_key(member));
}

/* Those that foreign keys have stopped, and all that such keys link to them. */
static List *
find_tangle(const Round *round)
{
	Bitmapset *ids = NULL;
	List *tangle = NIL;
	int count = 0;

	foreach_ptr (const Member, member, round->members)
		if (is_stopped_by_foreign_key(member) && can_be_untangled(member))
			ids = bms_add_member(ids, member->node.stream_id);
	while (bms_num_members(ids) > count)
	{
		count = bms_num_members(ids);
		foreach_ptr (const Member, child, round->members)
			foreach_ptr (const Member, parent, child->node.referenced)
				if (bms_is_member(child->node.stream_id, ids) !=
						bms_is_member(parent->node.stream_id, ids) &&
					can_be_untangled(child) && can_be_untangled(parent))
					ids = bms_add_member(bms_add_member(ids, child->node.stream_id),
										 parent->node.stream_id);
	}
	foreach_ptr (Member, member, count > 1 ? round->members : NIL)
		if (bms_is_member(member->node.stream_id, ids))
			tangle = lappend(tangle, member);
	return tangle;
}

static void
run_tangle(void *argument)
{
	const List *tangle = argument;

	joint_run(((Member *) linitial(tangle))->round, tangle, false);
}

/* If that fails too, the errors that they have had alone say more. */
static void
untangle(Round *round)
{
	List *tangle = find_tangle(round);
	ErrorData *error;

	if (tangle == NIL)
		return;
	save_notes(round);
	request_commit(round->request, false);
	foreach_ptr (Member, member, tangle)
		member->is_out = false;
	error = round_try(round, run_tangle, tangle);
	foreach_ptr (Member, member, tangle)
	{
		foreach_ptr (RunReport, report,
					 error == NULL && member->error != NULL ? round->reports : NIL)
			if (report->error == member->error)
				report->error = NULL;
		member->error = error ? member->error : NULL;
		member->is_out = member->error != NULL;
		if (error != NULL && member_has_open_record(member) && !round->is_continuous)
			member_fail(member, error, true);
	}
}

/* The members before it may have taken hours. */
static bool
has_been_paused(const Member *member)
{
	return member->request.mode.is_scheduled && round_is_of_group(member->round) &&
		   !stream_is_consistent(member_stream(member)) &&
		   stream_health(member->node.stream_id)->is_paused;
}

/* Returns those that belong in a joint. */
static List *
take_turn(Round *round)
{
	List *present = members_present(round);
	List *joined = NIL;

	find_quiet_members(round, present);
	foreach_ptr (Member, member, present)
	{
		bool joins = belongs_in_joint(member);
		bool runs_alone = joins ? must_run_alone_first(member) : !member->is_quiet;

		member->request.leaves_log = joins && follows_log(member);
		member->has_copied |= member->standing.needs_copy;
		if (joins)
			joined = lappend(joined, member);
		if (runs_alone && has_been_paused(member))
			member_leave(member);
		else if (runs_alone)
			member_run_alone(member);
		else
			member->is_done = !joins;
	}

	round_forget_copy_state(round);
	run_jointly(round, joined, false);
	if (run_those_apart(joined) && stream_is_consistent(round->head->stream))
		run_jointly(round, joined, false);
	foreach_ptr (Member, member, present)
		if (member->run.has_held_back && member->error == NULL && member->is_done)
			member_run_alone(member);
	if (round_is_of_group(round) && !stream_is_consistent(round->head->stream))
		untangle(round);
	foreach_ptr (Member, member, round->members)
		if (member->is_out || member->is_apart)
			member_leave(member);
	return joined;
}

static int64
count_changes(const Round *round)
{
	int64 changes = 0;

	foreach_ptr (const Member, member, round->members)
		changes += record_changes(&member->record);
	return changes;
}

static bool
all_follow_log(const Round *round, const List *joined)
{
	const List *present = members_present(round);

	return present != NIL && list_length(ready_for_joint(joined)) == list_length(present) &&
		   follows_log(linitial(present));
}

/* The pause doubles while nothing changes, and keeps the turns to a small share of that time. */
static void
go_on_continuously(Round *round, MemoryContext turn_memory)
{
	int64 pause = SHORTEST_POLL_MS;

	do
	{
		TimestampTz began_at = GetCurrentTimestamp();
		int64 changes = count_changes(round);
		List *joined;
		int64 took;

		MemoryContextReset(turn_memory);
		joined = take_turn(round);
		took = TimestampDifferenceMilliseconds(began_at, GetCurrentTimestamp());
		pause = count_changes(round) != changes
					? Max(SHORTEST_POLL_MS, continuous_shortest_pause(round))
					: Max(Min(2 * pause, LONGEST_POLL_MS),
						  Min(took * IDLE_SHARE_OF_TIME, 5 * LONGEST_POLL_MS));
		quiet_complete_notes(round);
		if (continuous_tick_is_due(round))
			continuous_tick(round, round->fresh_as_of);
		if (all_follow_log(round, joined))
		{
			run_jointly(round, joined, true);
			return;
		}
		continuous_wait(round, pause);
	} while (!continuous_must_end(round));
}

/* A continuous round has none for a member that has done nothing. */
static void
end_records(Round *round)
{
	List *idle = NIL;
	List *modes = NIL;
	List *ids;

	foreach_ptr (Member, member, members_present(round))
	{
		if (member_has_open_record(member))
		{
			if (member->is_done && !member->has_run_alone)
				standings_save_fresh(members_streams(list_make1(member)), round->fresh_as_of, NIL);
			member_end_record(member);
		}
		else if (member->is_done && !member->has_record && !round->is_continuous)
		{
			idle = lappend(idle, member);
			modes = lappend(modes, &member->request.mode);
		}
	}
	ids = idle ? run_records_add_idle(members_streams(idle), modes, round->request->started_by,
									  round->fresh_as_of)
			   : NIL;
	foreach_ptr (Member, member, idle)
	{
		report_summary(member_stream(member), &member->record, false);
		round_report(round, (RunReport){member->node.stream_id,
										pg_strtoint64(list_nth(ids, foreach_current_index(member))),
										.was_quiet = true});
		member->has_record = true;
	}
}

static void
load_standings(const Round *round)
{
	if (round->members != NIL && capture_of(member_stream(linitial(round->members)))->joint != NULL)
		members_load_standings(round->members);
}

/* A round that finds nothing has only its records to lose, and need not wait for the disk. */
static void
commit_records(const Round *round)
{
	bool may_be_idle = round->members != NIL;

	foreach_ptr (const Member, member, round->members)
		may_be_idle &= member->standing.quiet != NULL && !member->has_run_alone;
	if (may_be_idle)
		request_lazy_commit(round->request);
	else
		request_commit(round->request, false);
}

static void
note_references(void *argument)
{
	Round *round = argument;
	MemoryContext context;

	if (!destinations_note_references(members_streams(round->members)))
		return;
	context = MemoryContextSwitchTo(round->memory);
	roster_sort(round);
	MemoryContextSwitchTo(context);
}

static void
run_members(void *argument)
{
	Round *round = argument;
	MemoryContext turn_memory =
		AllocSetContextCreate(round->memory, "incsync turn", ALLOCSET_DEFAULT_SIZES);
	MemoryContext context = MemoryContextSwitchTo(turn_memory);

	if (round->members != NIL && ((Member *) linitial(round->members))->request.is_impatient)
		remote_lock_timeout = SHORT_LOCK_TIMEOUT;
	if (destination_of(round->head->stream)->note_references != NULL)
	{
		run_with_retries(round->head, note_references, round);
		request_commit(round->request, false);
	}
	if (round->is_continuous)
		go_on_continuously(round, turn_memory);
	else
		(void) take_turn(round);
	save_notes(round);
	schema_after_rows(round);
	end_records(round);
	MemoryContextSwitchTo(context);
	MemoryContextDelete(turn_memory);
}

/* Those of a consistent group that have had no part in it get no record: the group's has the error.
 */
static void
fail_members(Round *round, ErrorData *error)
{
	foreach_ptr (Member, member, members_present(round))
	{
		if (member->is_done && !member_has_open_record(member) &&
			!stream_is_consistent(member_stream(member)) && round->request->host != NULL)
			continue;
		if (member_has_open_record(member) || member->error != NULL ||
			!stream_is_consistent(member_stream(member)))
			member_fail(member, error, member->error == NULL);
		else
			round_report(round,
						 (RunReport){member->node.stream_id, .is_echo = true, .error = error});
		member_leave(member);
	}
	end_records(round);
}

static void
rediscover_tables(void *argument)
{
	schema_before_rows(((Run *) argument)->round);
	run_until_finished(argument);
}

static void
run_group(Round *round)
{
	Run *own = round->head;
	ErrorData *search_error = round_try(round, rediscover_tables, own);
	ErrorData *error = search_error;

	run_drop_attempt(own);
	roster_choose(round);
	load_standings(round);
	if (error == NULL || ERRCODE_TO_CATEGORY(error->sqlerrcode) != ERRCODE_CONNECTION_EXCEPTION)
		error = round_try(round, run_members, round);
	if (error != NULL)
		fail_members(round, error);

	error = error ? error : search_error;
	if (error != NULL && round->request->host != NULL)
		ereport(LOG, (errcode(error->sqlerrcode),
					  errmsg("incsync stream \"%s\" failed: %s", stream_name(own->stream),
							 error_summary(error))));
	if (round->members != NIL && ((Member *) linitial(round->members))->request.is_one_of_many)
		report_summary(own->stream, &round->totals, false);
	run_record_add(own->record, &(RunCounts){0});
	if (error != NULL)
		run_record_fail(own->record, "failed", error->sqlerrcode, error_summary(error));
	else
		run_succeed(own);
	round_report(round, (RunReport){own->stream->id, own->record->id, .error = search_error});
}

Round *
round_create(const Stream *stream, const RunRequest *request)
{
	Round *round = palloc(sizeof(Round));

	*round = (Round){request, .is_continuous = request->mode.is_continuous,
					 .memory = CurrentMemoryContext};
	if (stream->is_group)
	{
		round->head = palloc(sizeof(Run));
		run_prepare(round->head, stream, request, palloc0(sizeof(RunRecord)));
		round->head->round = round;
		round->head->stays_open = true;
	}
	else
	{
		round->members = list_make1(member_create(round, stream));
		round->head = &((Member *) linitial(round->members))->run;
	}
	return round;
}

void
round_run(Round *round)
{
	int32 head_id = round->head->stream->id;

	stream_require_not_cut_over(round->head->stream);

	/* Its records come and go. */
	if (round->is_continuous)
		stream_lock(head_id, LOCK_RUNNING, true);
	run_begin(round->head);
	round->head->has_read = !round_is_of_group(round);
	load_standings(round);
	commit_records(round);
	if (round_is_of_group(round))
		run_group(round);
	else
	{
		schema_before_rows(round);
		run_members(round);
	}
	commit_records(round);

	if (round->head->memory != NULL)
		run_end(round->head);
	if (round->is_continuous)
		stream_unlock(head_id, LOCK_RUNNING, true);
	roster_release(round);
}

void
round_record_failure(const Round *round, const char *status, int sqlstate, const char *message)
{
	Run *head = round->head;

	foreach_ptr (const Member, member, round_is_of_group(round) ? round->members : NIL)
		if (member_has_open_record(member))
			run_record_fail(&member->record, status, sqlstate, message);
	if (head->memory == NULL)
		head->record->id =
			run_record_start(head->stream, round->request->started_by, &round->request->mode);
	run_record_fail(head->record, status, sqlstate, message);
}
