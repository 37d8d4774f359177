/*
 * Opening a joint that follows the log: its slot, the members that can follow it, and their feed.
 *
 * A member whose note holds is not even opened until the log has a change for it.  The others are
 * opened first, as a run of their own would be, which may find that they need a copy.  What they
 * have then seen holds up to the end of the log that is taken afterwards, if a survey after that
 * shows the same versions as one before.
 */
#include "postgres.h"

#include "capture/log/failover.h"
#include "capture/log/followers.h"
#include "capture/log/gaps.h"
#include "capture/log/heirs.h"
#include "common/error.h"
#include "run/deletes.h"
#include "run/driver.h"
#include "run/members.h"
#include "run/quiet.h"

#define MOST_SURVEYS 3

void
follower_set_apart(Joint *joint, Member *member, bool needs_copy)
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
			follower_set_apart(joint, member, false);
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
bool
follower_open(Joint *joint, Member *member)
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
		follower_set_apart(joint, member, log != NULL && log->phase != LOG_CATCHING_UP);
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
	if (!follower_open(joint, member))
		return;
	quiet_draft(member->run.attempt);
	follower->draft = joint_keep_text(joint, member->draft);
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
	log->snapshot = joint_keep_text(joint, survey->moment.snapshot);
	log->is_of_standby = survey->moment.xids.of_standby;
	log->survey_at = from_now(SURVEY_ALL_EVERY_MS);
	role_leave(caller);

	foreach_ptr (Member, member, survey->members)
	{
		Follower *follower = follower_of(member);
		bool is_open = member->run.attempt != NULL;
		bool holds = is_open ? same_text(member->source_version, follower->source_version)
							 : member->quiet != NULL &&
								   can_go_on(log, follower->record, log->state.database, home);

		follower->source_version = joint_keep_text(joint, member->source_version);
		follower->destination_version = joint_keep_text(joint, member->destination_version);
		follower->has_children = list_length(member->table.relations) > 1;
		if (holds && !is_open)
			quiet_renew(member);
		if (holds)
			continue;

		run_drop_attempt(&member->run);
		if (may_open)
			open_early(joint, member);
		else
			follower_set_apart(joint, member, false);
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

void
followers_open(Joint *joint)
{
	int surveys = 1;

	take_slot(joint);
	while (joint->members != NIL && survey_and_open(joint, surveys < MOST_SURVEYS))
		surveys++;
	if (joint->members != NIL)
		open_feed(joint);
}
