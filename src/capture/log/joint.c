/*
 * A joint that follows the log: it reads a batch of whole transactions once, and each member writes
 * its part.
 *
 * A member whose note holds is not even opened until the log has a change for it.  The others are
 * opened first, as a run of their own would be, which may find that they need a copy.  What they
 * have then seen holds up to the end of the log that is taken afterwards, if a survey after that
 * shows the same versions as one before.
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
#include "utils/timestamp.h"

#include "capture/log/capture.h"
#include "capture/log/failover.h"
#include "capture/log/gaps.h"
#include "capture/log/heirs.h"
#include "catalog/locks.h"
#include "common/error.h"
#include "common/pause.h"
#include "io/libpq/connection.h"
#include "run/continuous.h"
#include "run/deletes.h"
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
#define MOST_SURVEYS 3
#define SURVEY_ALL_EVERY_MS 4500

/* After ANALYZE, or a start, one table after another is described. */
#define PAUSE_AFTER_DESCRIPTION_MS 100

typedef struct Follower
{
	Subscriber subscriber;
	SlotRecord *record;	  /* its position is the saved one, or that of its last batch */
	char *source_version; /* as the last survey before the log was read has found them */
	char *destination_version;
	char *draft;	   /* of the note that it earns by coming as far as it has looked */
	bool has_children; /* at the source, in an endless joint */
	bool is_unsettled; /* it has been opened, and has yet to save what it saw */

	/* As they are saved. */
	bool has_rows;
	bool deletes_pending;
	XLogRecPtr ahead_until;
} Follower;

typedef struct LogJoint
{
	StreamPlan *plan;		/* of only the connection */
	const SlotRecord *slot; /* any member's, once the lock is held */
	SlotState state;
	Feed *feed;
	char *snapshot; /* of the last survey of all */
	XLogRecPtr highest_start;

	LogEnd end; /* to be reached */
	bool has_reached_end;
	TimestampTz fresh_as_of; /* of the last end that was */
	bool has_ticked;
	bool is_over;
	TimestampTz read_at; /* when the next batch may be */
	TimestampTz survey_at;
} LogJoint;

static Follower *
follower_of(const Member *member)
{
	return member->state;
}

bool
log_joint_is_reading(const Run *run)
{
	const LogJoint *log = run->joint ? run->joint->state : NULL;

	return log != NULL && log->feed != NULL && feed_is_started(log->feed);
}

static TimestampTz
from_now(int64 milliseconds)
{
	return TimestampTzPlusMilliseconds(GetCurrentTimestamp(), milliseconds);
}

static char *
keep_text(const Joint *joint, const char *text)
{
	return text ? MemoryContextStrdup(joint->memory, text) : NULL;
}

static void
set_apart(Joint *joint, Member *member, bool needs_copy)
{
	if (follower_of(member) != NULL)
		feed_drop(&follower_of(member)->subscriber);
	member->standing.needs_copy = needs_copy;
	joint_set_apart(joint, member);
}

/* A publication of the user's may have any table, and so cannot be read along with others. */
static bool
is_read_alike(const SlotRecord *record, const SlotRecord *other)
{
	return same_text(record->slot, other->slot) &&
		   (record->made_publication ? other->made_publication
									 : same_text(record->publication, other->publication));
}

/* A commit may have been lost on one side. Without its note a member is opened, and so recovers,
 * before the log is read. */
static void
forget_notes_of_unrecovered(const Joint *joint)
{
	const DestinationMethods *destination = destination_of(joint->round->head->stream);
	const List *streams = destination->find_unrecovered && joint->members != NIL
							  ? destination->find_unrecovered(members_streams(joint->members))
							  : NIL;

	foreach_ptr (Member, member, streams ? joint->members : NIL)
		if (list_member_ptr(streams, member_stream(member)))
			quiet_forget(member);
}

static void
take_slot(Joint *joint)
{
	LogJoint *log = joint->state;
	MemoryContext context = MemoryContextSwitchTo(joint->memory);
	const List *members = list_copy(joint->members);
	const Stream *stream = member_stream(linitial(members));
	const List *records = slot_records_load(members_streams(members));
	const SlotRecord *first = linitial(records);
	RoleSwitch caller;

	foreach_ptr (Member, member, members)
	{
		SlotRecord *record = list_nth(records, foreach_current_index(member));

		member->state = palloc0(sizeof(Follower));
		follower_of(member)->record = record;
		if (record == NULL || first == NULL || !is_read_alike(record, first))
			set_apart(joint, member, false);
	}
	if (first != NULL)
		slot_lock(stream, first, true);
	log->slot = first;

	caller = stream_act_as_owner(stream);
	log->plan = plan_connect(stream);
	log->plan->reader->methods->share(log->plan->reader, false);
	forget_notes_of_unrecovered(joint);
	role_leave(caller);
	MemoryContextSwitchTo(context);
}

/* For a member that has just taken the position that its destination has. */
static void
follow_recovery(Joint *joint, const Member *member)
{
	MemoryContext context = MemoryContextSwitchTo(joint->memory);

	follower_of(member)->record = slot_record_load(member_stream(member));
	MemoryContextSwitchTo(context);
	if (((LogJoint *) joint->state)->feed != NULL)
		ereport_domain(
			ERROR, ERROR_TRANSIENT,
			(errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			 errmsg("the position of stream \"%s\" has changed at its destination during the run",
					stream_name(member_stream(member))),
			 errhint("Run the stream again.")));
}

/* Returns whether it follows the log now, and else has left the joint. */
static bool
open_member(Joint *joint, Member *member)
{
	Follower *follower = follower_of(member);
	const LogAttempt *log;
	Attempt *attempt;

	joint->culprit = member;
	member_begin_record(member);
	request_commit(&member->request, false);
	member->has_new_position = false;
	attempt = run_open_attempt(&member->run) ? member->run.attempt : NULL;
	log = attempt ? attempt->state : NULL;
	foreach_ptr (const Heir, heir, log ? log->heirs : NIL)
		if (!heir_is_followed(heir))
			log = NULL;
	joint->culprit = NULL;

	if (log == NULL || log->phase != LOG_CATCHING_UP ||
		(deletes_are_due(attempt->stream, attempt->checkpoint, false) && !member->has_run_alone))
	{
		set_apart(joint, member, log != NULL && log->phase != LOG_CATCHING_UP);
		member->standing.table_missing = attempt == NULL;
		member->is_out = attempt == NULL;
		return false;
	}

	if (member->has_new_position)
		follow_recovery(joint, member);
	follower->record->binding = log->record->binding;
	follower->ahead_until = follower->record->ahead_until;
	follower->record->ahead_until = log->record->ahead_until;
	follower->has_rows = attempt->checkpoint->destination_has_rows;
	follower->deletes_pending = attempt->checkpoint->deletes_pending;
	((LogAttempt *) attempt->state)->record = follower->record;
	member->record.cursor_to = NULL;
	return true;
}

static void
open_early(Joint *joint, Member *member)
{
	Follower *follower = follower_of(member);

	quiet_forget(member);
	if (!open_member(joint, member))
		return;
	quiet_draft(member->run.attempt);
	follower->draft = keep_text(joint, member->draft);
	follower->is_unsettled = true;
	quiet_forget(member);
}

/* What log_find_gap would check, and no survey shows. */
static bool
can_go_on(const LogJoint *log, const SlotRecord *record, const char *identity, const char *home)
{
	const SlotState *slot = &log->state;

	return slot->exists && slot->fits && !slot->is_lost && !XLogRecPtrIsInvalid(slot->confirmed) &&
		   slot->confirmed <= record->position && record->position <= log->end.position &&
		   record->binding != NULL && record->ahead_until != UNKNOWN_LSN &&
		   same_text(record->source_database, identity) && same_text(record->home, home);
}

/* Returns whether it has opened any, so that the end must be taken again. */
static bool
survey_and_open(Joint *joint, bool may_open)
{
	LogJoint *log = joint->state;
	RoleSwitch caller = stream_act_as_owner(joint->round->head->stream);
	Reader *reader = log->plan->reader;
	const char *home = this_home();
	bool has_opened = false;
	Survey *survey;

	log->state = slot_await_idle(reader, log->slot->slot);
	log->end = log_end_read(reader);
	survey = survey_begin(reader, joint->members);
	survey_compare_with_notes(survey, joint->is_endless);
	log->snapshot = keep_text(joint, survey->moment.snapshot);
	log->survey_at = from_now(SURVEY_ALL_EVERY_MS);
	role_leave(caller);

	foreach_ptr (Member, member, survey->members)
	{
		Follower *follower = follower_of(member);
		bool is_open = member->run.attempt != NULL;
		bool holds = is_open ? same_text(member->source_version, follower->source_version)
							 : member->quiet != NULL &&
								   can_go_on(log, follower->record, log->state.database, home);

		follower->source_version = keep_text(joint, member->source_version);
		follower->destination_version = keep_text(joint, member->destination_version);
		follower->has_children = list_length(member->table.relations) > 1;
		if (holds && !is_open)
			quiet_renew(member);
		if (holds)
			continue;

		run_drop_attempt(&member->run);
		if (may_open)
			open_early(joint, member);
		else
			set_apart(joint, member, false);
		has_opened |= may_open;
	}
	return has_opened && joint->members != NIL;
}

static void
subscribe(Member *member)
{
	Follower *follower = follower_of(member);
	const LogAttempt *log = member->run.attempt ? member->run.attempt->state : NULL;

	follower->subscriber = (Subscriber){follower->record->publication, follower->record->position,
										list_make1_oid(atooid(follower->record->binding))};
	foreach_ptr (const Heir, heir, log ? log->heirs : NIL)
		follower->subscriber.tables = lappend_oid(follower->subscriber.tables, heir->oid);
}

static void
require_same_history(Joint *joint)
{
	const LogJoint *log = joint->state;
	WalReceiver *receiver = feed_connect(log->feed);

	foreach_ptr (Member, member, joint->members)
	{
		joint->culprit = member;
		log_require_history(member_stream(member), follower_of(member)->record, receiver,
							log->plan->reader);
	}
	joint->culprit = NULL;
}

static void
open_feed(Joint *joint)
{
	LogJoint *log = joint->state;
	MemoryContext context = MemoryContextSwitchTo(joint->memory);
	RoleSwitch caller = stream_act_as_owner(joint->round->head->stream);
	List *subscribers = NIL;

	foreach_ptr (Member, member, joint->members)
	{
		subscribe(member);
		subscribers = lappend(subscribers, &follower_of(member)->subscriber);
		log->highest_start = Max(log->highest_start, follower_of(member)->record->position);
	}
	log->feed = feed_create(log->plan->reader, log->slot->slot, subscribers,
							joint->is_endless ? PG_UINT64_MAX : log->end.position);
	MemoryContextSwitchTo(context);

	if (!log->end.is_flushed && feed_position(log->feed) < log->end.position)
		log_flush(log->plan->reader);
	log->end.is_flushed = true;
	if (joint->is_endless || feed_position(log->feed) < log->end.position)
		require_same_history(joint);
	role_leave(caller);
}

static void
open_joint(Joint *joint)
{
	int surveys = 1;

	take_slot(joint);
	while (joint->members != NIL && survey_and_open(joint, surveys < MOST_SURVEYS))
		surveys++;
	if (joint->members != NIL)
		open_feed(joint);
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
	log->snapshot = keep_text(joint, survey->moment.snapshot);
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
			set_apart(joint, member, false);
		if (member->is_apart || follower->subscriber.changes == 0 ||
			(member->run.attempt == NULL && !open_member(joint, member)))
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

static bool
next_batch(Joint *joint)
{
	LogJoint *log = joint->state;
	int members;

	if (log->plan == NULL)
		open_joint(joint);
	if (joint->members == NIL || log->is_over)
		return false;

	members = list_length(joint->members);
	if (!joint->is_endless)
	{
		BatchLimits limits = batch_limits(joint);
		RoleSwitch caller = stream_act_as_owner(joint->round->head->stream);

		feed_read(log->feed, &limits);
		role_leave(caller);
		joint->must_be_durable = true;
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
			set_apart(joint, member, false);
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
