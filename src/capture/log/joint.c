/*
 * A joint that follows the log: it reads a batch of whole transactions once, and each member writes
 * its part.  capture/log/followers.c opens it.
 *
 * A batch saves the positions of the members that it writes.  The others have no change up to
 * there, so theirs can wait for a tick, which is durable and then moves the slot.
 *
 * An endless joint surveys all tables every few seconds, and any that is described anew before it
 * writes that batch.  Any change ends it, so that the next round opens that member again.
 */
#include "postgres.h"

#include "storage/lock.h"
#include "utils/memutils.h"

#include "capture/log/followers.h"
#include "catalog/locks.h"
#include "common/error.h"
#include "common/pause.h"
#include "io/libpq/connection.h"
#include "run/continuous.h"
#include "run/driver.h"
#include "run/joint.h"
#include "run/members.h"
#include "run/quiet.h"

/*
 * The source goes on decoding into the sockets while a batch is written, which a small one makes
 * the most of.  But each member's part has a fixed cost.
 */
#define SMALLEST_BATCH_BYTES ((int64) 2 * 1024 * 1024)
#define LARGEST_BATCH_BYTES ((int64) 7 * 1024 * 1024)
#define BATCH_BYTES_PER_MEMBER ((int64) 16 * 1024)

#define IDLE_PATIENCE_MS 50

/* After ANALYZE, or a start, one table after another is described. */
#define PAUSE_AFTER_DESCRIPTION_MS 100

bool
log_joint_is_reading(const Run *run)
{
	const LogJoint *log = run->joint ? run->joint->state : NULL;

	return log != NULL && log->feed != NULL && feed_is_started(log->feed);
}

static bool
has_changes(const Joint *joint)
{
	foreach_ptr (const Member, member, joint->members)
		if (follower_of(member)->subscriber.changes > 0 ||
			follower_of(member)->subscriber.is_hidden)
			return true;
	return false;
}

/* The log says nothing of a partition that is truncated or dropped, which a consistent batch must
 * not pass. */
static List *
members_to_survey(Joint *joint)
{
	LogJoint *log = joint->state;
	bool watches_children = stream_is_consistent(joint->round->head->stream) && has_changes(joint);
	List *described = NIL;

	if (joint->must_be_durable && GetCurrentTimestamp() >= log->survey_at)
	{
		log->survey_at = from_now(SURVEY_ALL_EVERY_MS);
		return joint->members;
	}
	foreach_ptr (Member, member, joint->members)
		if (follower_of(member)->subscriber.has_new_description ||
			(watches_children && follower_of(member)->has_children))
			described = lappend(described, member);
	if (described != NIL)
		log->read_at = from_now(PAUSE_AFTER_DESCRIPTION_MS);
	return described;
}

static bool
definitions_still_hold(Joint *joint)
{
	LogJoint *log = joint->state;
	const List *members = members_to_survey(joint);
	Survey *survey = members ? survey_begin(log->plan->reader, members) : NULL;
	bool asks_source = survey != NULL && !same_text(survey->moment.snapshot, log->snapshot);

	if (survey == NULL)
		return true;

	survey_versions(survey, asks_source);
	foreach_ptr (const Member, member, members)
		if ((asks_source &&
			 !same_text(member->source_version, follower_of(member)->source_version)) ||
			!same_text(member->destination_version, follower_of(member)->destination_version))
			return false;
	if (list_length(members) < list_length(joint->members))
		return true;
	pfree(log->snapshot);
	log->snapshot = joint_keep_text(joint, survey->moment.snapshot);
	return true;
}

/* One that is yet to be reached stays, or a backlog would never seem to shrink. */
static void
take_new_end(Joint *joint)
{
	LogJoint *log = joint->state;

	if (!log->has_reached_end)
	{
		if (!log->end.is_flushed)
			log_flush(log->plan->reader);
		log->end.is_flushed = true;
		receiver_ask_for_position(feed_connect(log->feed));
		return;
	}
	log->end = log_end_read(log->plan->reader);
	log->has_reached_end = false;

	/* Whatever was read from the source in place of the log is older than this. */
	foreach_ptr (const Member, member, joint->members)
		if (follower_of(member)->record->ahead_until == UNKNOWN_LSN)
		{
			follower_of(member)->record->ahead_until = log->end.position;
			((LogAttempt *) member->run.attempt->state)->has_guessed = false;
		}
}

/* Its source, or the right to use that, may have changed. */
static bool
has_same_connection(const LogJoint *log)
{
	StreamPlan *plan = plan_connect(log->plan->stream);
	bool is_same = connection_libpq(remote_reader_connection(plan->reader)) ==
				   connection_libpq(remote_reader_connection(log->plan->reader));

	plan_close(plan);
	return is_same;
}

static BatchLimits
batch_limits(const Joint *joint)
{
	int64 bytes = Max(list_length(joint->members) * BATCH_BYTES_PER_MEMBER, SMALLEST_BATCH_BYTES);
	BatchLimits limits = {PG_INT64_MAX, Min(bytes, LARGEST_BATCH_BYTES),
						  joint->is_endless ? IDLE_PATIENCE_MS : 0};

	foreach_ptr (const Member, member, joint->members)
	{
		limits.changes =
			Min(limits.changes, option_int(&member_stream(member)->options, OPT_CHUNK_ROWS));
		if (destination_publishes(member_stream(member)))
			limits.bytes = PG_INT64_MAX;
	}
	return limits;
}

/* Returns false if the joint is over, and what has been read is not to be written. */
static bool
read_endlessly(Joint *joint)
{
	LogJoint *log = joint->state;
	Round *round = joint->round;
	BatchLimits limits = batch_limits(joint);
	LOCKTAG slot = slot_lock_tag(log->plan->stream, log->slot);

	if (!feed_is_behind(log->feed))
		continuous_wait(round,
						TimestampDifferenceMilliseconds(GetCurrentTimestamp(), log->read_at));
	for (;;)
	{
		RoleSwitch caller;
		bool holds;

		MemoryContextReset(joint->batch_memory);
		request_commit(round->request, false);
		caller = stream_act_as_owner(round->head->stream);
		holds = has_same_connection(log) &&
				connection_login_still_holds(remote_reader_connection(log->plan->reader));
		if (holds)
			feed_read(log->feed, &limits);
		role_leave(caller);
		if (!holds || continuous_must_end(round) || LockHasWaiters(&slot, ExclusiveLock, true))
			return false;

		joint->must_be_durable =
			continuous_tick_is_due(round) ||
			(!log->has_ticked && feed_position(log->feed) >= log->end.position);
		caller = stream_act_as_owner(round->head->stream);
		if (joint->must_be_durable && log->has_ticked)
			take_new_end(joint);
		holds = definitions_still_hold(joint);
		role_leave(caller);
		if (!holds || joint->must_be_durable || has_changes(joint))
			return holds;
	}
}

static void
hand_out_batch(Joint *joint)
{
	LogJoint *log = joint->state;

	foreach_ptr (Member, member, list_copy(joint->members))
	{
		Follower *follower = follower_of(member);
		LogAttempt *own;

		if (follower->subscriber.is_hidden)
			follower_set_apart(joint, member, false);
		if (member->is_apart || follower->subscriber.changes == 0 ||
			(member->run.attempt == NULL && !follower_open(joint, member)))
			continue;

		member->has_work = true;
		member->has_uncommitted_record = !member_has_open_record(member);
		member_begin_record(member);
		if (member->record.cursor_from == NULL)
			member->record.cursor_from =
				run_keep_text(&member->run, lsn_to_text(follower->record->position));
		member->run.attempt->plan->provenance = (Provenance){member->record.id};
		own = member->run.attempt->state;
		own->feed = log->feed;
		own->subscriber = &follower->subscriber;
		log->read_at = Max(log->read_at, from_now(continuous_shortest_pause(joint->round)));
	}
}

/* A joint with an end surveys only before it reads, which is enough if that saw all of the batch.
 */
static void
require_surveyed_batch(Joint *joint)
{
	LogJoint *log = joint->state;
	XidSnapshot surveyed = {.of_standby = log->is_of_standby};

	xids_parse(&surveyed, log->snapshot);
	if (!stream_is_consistent(joint->round->head->stream) || !has_changes(joint) ||
		feed_is_visible_to(log->feed, &surveyed))
		return;
	log->survey_at = DT_NOBEGIN;
	if (!definitions_still_hold(joint))
		ereport_domain(ERROR, ERROR_TRANSIENT,
					   (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
						errmsg("a table at the source has changed as the run began"),
						errhint("Run the stream again.")));
}

static bool
next_batch(Joint *joint)
{
	LogJoint *log = joint->state;
	int members;

	if (log->plan == NULL)
		followers_open(joint);
	if (joint->members == NIL || log->is_over)
		return false;

	members = list_length(joint->members);
	if (!joint->is_endless)
	{
		BatchLimits limits = batch_limits(joint);
		RoleSwitch caller = stream_act_as_owner(joint->round->head->stream);

		feed_read(log->feed, &limits);
		joint->must_be_durable = true;
		require_surveyed_batch(joint);
		role_leave(caller);
		log->is_over = feed_position(log->feed) >= log->end.position ||
					   (joint->round->is_continuous && continuous_must_end(joint->round));
	}
	else if (!read_endlessly(joint))
		return false;
	hand_out_batch(joint);
	log->is_over |= joint->is_endless && list_length(joint->members) < members;
	return true;
}

/* What its own run would save, beyond its position. */
static void
save_member(const Joint *joint, Member *member, XLogRecPtr position)
{
	const LogJoint *log = joint->state;
	Follower *follower = follower_of(member);
	Attempt *attempt = member->run.attempt;
	Checkpoint *checkpoint = attempt->checkpoint;
	const LogAttempt *own = attempt->state;
	bool settles = follower->is_unsettled && position >= own->setup->end;

	if (member->has_work)
		quiet_draft_anew(member);
	if (!settles && follower->has_rows == checkpoint->destination_has_rows &&
		follower->deletes_pending == checkpoint->deletes_pending &&
		follower->ahead_until == follower->record->ahead_until)
		return;

	if (position > follower->record->position)
	{
		follower->record->position = position;
		follower->record->timeline = feed_timeline(log->feed);
	}
	if (settles)
	{
		checkpoint->source_state = own->unsaved_pass->source_state;
		checkpoint->fresh_as_of = own->unsaved_pass->started_at;
		checkpoint->is_held_back = follower->is_unsettled = false;
		follower->record->column_names = own->column_names;
		quiet_take_draft(member, follower->draft);
	}
	log_show_position(attempt);
	slot_record_save(attempt->stream, follower->record);
	run_save_checkpoint(attempt);
	quiet_draft_anew(member);
	if (checkpoint->deletes_pending)
		quiet_forget(member);
	follower->has_rows = checkpoint->destination_has_rows;
	follower->deletes_pending = checkpoint->deletes_pending;
	follower->ahead_until = follower->record->ahead_until;
}

static bool
is_in_step(const LogJoint *log, const Member *member, XLogRecPtr position)
{
	const Follower *follower = follower_of(member);

	return follower->record->ahead_until <= position && !follower->deletes_pending &&
		   (member->standing.is_in_step || log->has_reached_end);
}

static void
save_batch(Joint *joint)
{
	LogJoint *log = joint->state;
	XLogRecPtr position = feed_position(log->feed);
	List *moving = NIL;

	log->has_reached_end |= position >= log->end.position;
	foreach_ptr (Member, member, joint->members)
	{
		if (member->run.attempt != NULL)
			save_member(joint, member, position);
		if (member->has_work || joint->must_be_durable)
			moving = lappend(moving, member);
		member->is_in_step =
			is_in_step(log, member, Max(position, follower_of(member)->subscriber.from));
	}
	slot_records_advance(members_streams(moving), position, feed_timeline(log->feed),
						 joint->must_be_durable);

	if (position >= log->highest_start)
		joint->source_time =
			Max(feed_last_commit(log->feed), log->has_reached_end ? log->end.time : 0);
	if (joint->must_be_durable)
		joint->fresh_as_of = log->has_reached_end ? log->end.asked_at : log->fresh_as_of;
	if (log->has_reached_end)
		log->fresh_as_of = log->end.asked_at;
}

/* A member that has kept some deleted rows looks for them by itself, once. */
static void
acknowledge(Joint *joint)
{
	LogJoint *log = joint->state;
	RoleSwitch caller;
	XLogRecPtr lowest;

	foreach_ptr (Member, member, list_copy(joint->members))
		if (follower_of(member)->deletes_pending && !member->has_run_alone &&
			(joint->is_endless || log->is_over))
		{
			follower_set_apart(joint, member, false);
			log->is_over = true;
		}
	if (!joint->must_be_durable)
		return;

	log->has_ticked = true;
	lowest = slot_lowest_position(log->slot, log->state.confirmed);
	caller = stream_act_as_owner(joint->round->head->stream);
	if (lowest > log->state.confirmed)
		feed_confirm(log->feed, lowest);
	role_leave(caller);
	if (!log->is_over || joint->members == NIL)
		return;

	feed_finish(log->feed);
	follower_of(linitial(joint->members))->record->position =
		Max(feed_position(log->feed), follower_of(linitial(joint->members))->record->position);
	if (joint->round->head->memory != NULL)
		log_warn_of_retained_wal(joint->round->head, follower_of(linitial(joint->members))->record,
								 log->state);
}

static void
close_joint(Joint *joint)
{
	const LogJoint *log = joint->state;

	foreach_ptr (Member, member, joint->round->members)
		member->state = NULL;
	if (log->slot != NULL)
		slot_unlock(joint->round->head->stream, log->slot);
}

const JointMethods log_joint = {
	.keeps_attempts = true,
	.state_size = sizeof(LogJoint),
	.next_batch = next_batch,
	.save = save_batch,
	.acknowledge = acknowledge,
	.close = close_joint,
};
