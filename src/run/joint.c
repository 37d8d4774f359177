/*
 * Members that are read up to one state of their source, and commit together.
 *
 * The capture divides their work into batches.  Each is one transaction here, in which the members
 * that have work take their turns, with the foreign keys among them put off until its end.  By
 * cursor there is one batch, under one snapshot.  From the log each ends at a commit.  So every
 * commit here takes all members from one state of the source to another, which is all that option
 * consistent means.  A member that has written by itself is out of step until a batch has brought
 * it to such a state, and then its references are checked.
 *
 * A joint also spares a log group from reading the WAL for each member, and lets rows through that
 * no order of the members would.  Without option consistent, one that fails is set apart to run
 * alone, and the others begin again without it.  A destination that publishes commits each of its
 * chunks by itself.
 *
 * After any error the joint starts from the catalog, as an attempt does.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "catalog/checkpoints.h"
#include "catalog/rejections.h"
#include "common/namemap.h"
#include "common/pause.h"
#include "run/continuous.h"
#include "run/driver.h"
#include "run/failure.h"
#include "run/joint.h"
#include "run/lifetime.h"
#include "run/members.h"
#include "run/quarantine.h"
#include "run/quiet.h"
#include "run/retry.h"
#include "run/schema.h"

typedef struct Company
{
	Together together;
	const Stream *stream; /* any of them */
	NameMap *members;	  /* by the OID of their destination as text; NULL for a stream by itself */
} Company;

typedef struct Session
{
	Joint joint;
	Company *company; /* of the members as they now are, or NULL */
	bool is_disturbed;
} Session;

static int
standing_of(const Together *together, Oid table)
{
	const Company *company = (const Company *) together;
	const Member *member = name_map_find(company->members, int_to_text(table));
	bool is_consistent = stream_is_consistent(company->stream);
	bool is_in_step;

	if (member != NULL)
		return TABLE_OF_MEMBER | TABLE_IS_JOINED |
			   (is_consistent && !member->standing.is_in_step ? TABLE_OUT_OF_STEP : 0) |
			   (member->is_in_step ? 0 : TABLE_STAYS_OUT);
	if (company->members == NULL && table == company->stream->destination)
		return TABLE_OF_MEMBER | TABLE_OUT_OF_STEP;
	if (!is_consistent || company->stream->group_id == 0 ||
		!standing_of_destination(company->stream->group_id, table, &is_in_step))
		return 0;
	return TABLE_OF_MEMBER | (is_in_step ? 0 : TABLE_OUT_OF_STEP);
}

void
write_out_of_step(const Run *run, void (*work)(void *), void *argument)
{
	Company company = {{list_make1(unconstify(Stream *, run->stream)), run->request->host != NULL,
						.standing_of = standing_of, .memory = CurrentMemoryContext},
					   run->stream};

	destination_of(run->stream)->write_together(&company.together, work, argument);
}

static bool
commits_with_others(const Member *member)
{
	return destination_of(member_stream(member))->write_together != NULL;
}

/* NULL if none commits with others. */
static Company *
company_of(Joint *joint)
{
	Session *session = (Session *) joint;
	MemoryContext context = MemoryContextSwitchTo(joint->memory);

	foreach_ptr (Member, member, session->company ? NIL : joint->members)
	{
		if (!commits_with_others(member))
			continue;
		if (session->company == NULL)
		{
			session->company = palloc(sizeof(Company));
			*session->company =
				(Company){{NIL, joint->round->request->host != NULL, true,
						   joint->round->is_second_try, standing_of, .memory = joint->memory},
						  member_stream(member)};
		}
		session->company->together.streams = lappend(session->company->together.streams,
													 unconstify(Stream *, member_stream(member)));
		(void) name_map_add(&session->company->members,
							int_to_text(member_stream(member)->destination), member);
	}
	MemoryContextSwitchTo(context);
	return session->company;
}

static void
remove_member(Joint *joint, Member *member)
{
	run_drop_attempt(&member->run);
	member->run.joint = NULL;
	member->has_work = false;
	joint->members = list_delete_ptr(joint->members, member);
	((Session *) joint)->company = NULL;
}

/* Not while the joint is writing.  It changes the joint's list. */
void
joint_set_apart(Joint *joint, Member *member)
{
	remove_member(joint, member);
	member->is_apart = true;
	run_leave_step(&member->run);
}

static void
write_member(Joint *joint, Member *member)
{
	Run *run = &member->run;

	joint->culprit = member;
	member->has_uncommitted_record |= !member_has_open_record(member);
	member_begin_record(member);
	if (joint->methods->keeps_attempts)
		run_write_batch(run);
	else
	{
		quiet_forget(member);
		run_forget_state(run);
		member->changes_at_turn = record_changes(run->record);
		run->began_at = GetCurrentTimestamp();
		run_until_finished(run);
	}
	joint->culprit = NULL;
}

static void
write_members(void *argument)
{
	Joint *joint = argument;

	foreach_ptr (Member, member, joint->members)
		if (member->has_work && commits_with_others(member))
			write_member(joint, member);
}

static void
save_counts(const Joint *joint)
{
	List *records = NIL;
	List *steps = NIL;

	foreach_ptr (Member, member, joint->members)
	{
		if (!member->has_work || !commits_with_others(member))
			continue;
		records = lappend(records, &member->record);
		steps = lappend(steps, &member->run.unsaved);
	}
	if (records != NIL)
		run_records_add(records, steps);
}

static void
save_steps(Joint *joint, Company *company)
{
	List *joining = NIL;
	List *leaving = NIL;

	foreach_ptr (Member, member, joint->members)
		if (member->is_in_step && !member->standing.is_in_step)
			joining = lappend(joining, member);
		else if (!member->is_in_step && member->standing.is_in_step)
			leaving = lappend(leaving, member);

	/* Their rows may refer to rejected ones. */
	if (joining != NIL && rejections_count(joint->round->head->stream) > 0)
	{
		foreach_ptr (Member, member, joining)
			member->is_in_step = false;
		joining = NIL;
	}
	if (joining != NIL)
		destination_of(company->stream)
			->check_references(&company->together, members_streams(joining));
	standings_save_in_step(members_streams(joining), true);
	standings_save_in_step(members_streams(leaving), false);
	if (joint->source_time != 0)
		standing_save_consistent_at(joint->round->head->stream, joint->source_time);
}

/* Those without work have only moved on in the log, which the source is about to hear. */
static void
keep_positions(const Joint *joint)
{
	List *written = NIL;
	List *others = NIL;

	foreach_ptr (Member, member, joint->members)
		if (member->has_work)
			written = lappend(written, member);
		else if (joint->must_be_durable)
			others = lappend(others, member);
	destinations_keep_positions(members_streams(written), POSITION_OF_STREAM);
	destinations_keep_positions(members_streams(others), POSITION_IN_LOG);
}

static void
write_batch(void *argument)
{
	Joint *joint = argument;
	RoleSwitch caller = stream_act_as_owner(joint->round->head->stream);
	Company *company = company_of(joint);

	if (joint->methods->begin != NULL)
		joint->methods->begin(joint);
	if (company != NULL && joint->round->puts_off_nothing)
		write_members(joint);
	else if (company != NULL)
		destination_of(company->stream)->write_together(&company->together, write_members, joint);
	joint->methods->save(joint);
	if (joint->methods->keeps_attempts)
	{
		save_counts(joint);
		keep_positions(joint);
	}
	if (company != NULL && stream_is_consistent(company->stream))
		save_steps(joint, company);
	role_leave(caller);
}

static void
commit_batch(Joint *joint)
{
	Round *round = joint->round;

	/* The position commits with the rows, and the source is told only of one that is on disk. */
	if (joint->is_endless && !joint->must_be_durable)
		request_lazy_commit(round->request);
	else
		request_commit(round->request, joint->must_be_durable);
	round->head->faults = 0;
	if (round->is_second_try)
		((Session *) joint)->company = NULL;
	round->is_second_try = round->puts_off_nothing = false;
	foreach_ptr (Member, member, joint->members)
	{
		member->run.sifting = SIFT_NOTHING;
		member->standing.is_in_step = member->is_in_step;
		member->has_uncommitted_record = member->has_work = false;
		member->is_done |= joint->fresh_as_of != 0;
	}
	if (joint->fresh_as_of != 0)
		round->fresh_as_of = joint->fresh_as_of;
}

static bool
next_batch(Joint *joint)
{
	MemoryContextReset(joint->batch_memory);
	joint->must_be_durable = false;
	joint->source_time = joint->fresh_as_of = 0;
	return joint->methods->next_batch(joint) && joint->members != NIL;
}

/* At another server the actions of foreign keys cannot be put off. A member whose rows they have
 * changed must look again. */
static void
note_actions(Joint *joint)
{
	const List *ids = checkpoints_take_actions();

	foreach_ptr (Member, member, ids ? joint->members : NIL)
	{
		if (!list_member_oid(ids, (Oid) member_stream(member)->id))
			continue;
		quiet_forget(member);
		member->standing.is_in_step = false;
		((Session *) joint)->is_disturbed = true;
	}
}

static void
run_batches(void *argument)
{
	Joint *joint = argument;

	(void) checkpoints_take_actions();
	while (!((Session *) joint)->is_disturbed && next_batch(joint))
	{
		foreach_ptr (Member, member, joint->members)
			if (member->has_work && !commits_with_others(member))
				write_member(joint, member);

		joint->is_writing = true;
		write_batch(joint);
		joint->is_writing = false;
		commit_batch(joint);
		joint->methods->acknowledge(joint);
		note_actions(joint);
		if (joint->is_endless && joint->must_be_durable)
			continuous_tick(joint->round, joint->fresh_as_of);
	}
}

/* By cursor, each member has the time limit for its own part. */
static void
run_batches_in_time(void *argument)
{
	Joint *joint = argument;
	const Stream *stream = joint->round->head->stream;

	if (!finish_within(joint->methods->keeps_attempts && !joint->round->is_continuous
						   ? option_milliseconds(&stream->options, OPT_TIMEOUT)
						   : 0,
					   run_batches, joint))
		report_timeout(stream);
}

/* Says who is to blame, where a check has failed after all have written. */
static void
explain_error(Joint *joint, ErrorData *error)
{
	const Company *company = ((Session *) joint)->company;
	MemoryContext context = MemoryContextSwitchTo(joint->round->memory);
	const Attempt *attempt;

	if (joint->culprit == NULL && company != NULL && OidIsValid(company->together.culprit))
	{
		joint->culprit = name_map_find(company->members, int_to_text(company->together.culprit));
		if (error->hint == NULL && error->sqlerrcode == ERRCODE_FOREIGN_KEY_VIOLATION)
			error->hint = pstrdup(
				"The tables were read at one moment of the source. Drop the foreign key if the source lacks it, or a filter leaves out rows."
				" Otherwise see that every update sets the cursor, and that both streams apply deletes.");
	}
	attempt = joint->culprit && joint->methods->keeps_attempts ? joint->culprit->run.attempt : NULL;
	failure_explain(error,
					joint->culprit ? member_stream(joint->culprit) : joint->round->head->stream,
					attempt && !attempt->is_closed ? &attempt->focus : &(RowFocus){0});
	MemoryContextSwitchTo(context);
}

/* Whether its capture has another way for it to write the batch. */
static bool
has_other_way(const Joint *joint, ErrorData *error)
{
	Attempt *attempt =
		joint->culprit && joint->methods->keeps_attempts ? joint->culprit->run.attempt : NULL;

	return attempt != NULL && !attempt->is_closed &&
		   capture_of(attempt->stream)->work_around(attempt, error) == NEXT_ATTEMPT;
}

static void
close_joint(Joint *joint, bool has_failed)
{
	foreach_ptr (Member, member, joint->members)
	{
		run_drop_attempt(&member->run);
		member->run.joint = NULL;
		member->has_work = false;
		if (has_failed && (member->has_uncommitted_record || (joint->round->request->host == NULL &&
															  &member->run != joint->round->head)))
			member_drop_record(member);
	}
	if (joint->methods->close != NULL)
		joint->methods->close(joint);
	if (has_failed)
		members_load_standings(joint->members);
}

static Joint *
open_joint(Round *round, const List *members, bool is_endless)
{
	MemoryContext memory =
		AllocSetContextCreate(round->memory, "incsync joint", ALLOCSET_DEFAULT_SIZES);
	MemoryContext context = MemoryContextSwitchTo(memory);
	Session *session = palloc(sizeof(Session));
	Joint *joint = &session->joint;

	*session = (Session){{round, capture_of(member_stream(linitial(members)))->joint,
						  .is_endless = is_endless, .memory = memory}};
	joint->batch_memory = AllocSetContextCreate(memory, "incsync batch", ALLOCSET_DEFAULT_SIZES);
	joint->state = palloc0(joint->methods->state_size);
	foreach_ptr (Member, member, members)
	{
		if (member->is_out || member->is_apart)
			continue;
		joint->members = lappend(joint->members, member);
		member->run.joint = joint;
		member->run.stays_open = true;
		member->request.mode.has_peers = false;
	}
	MemoryContextSwitchTo(context);
	return joint;
}

/* Beginning again is dear, so all members look for rows that fail by themselves. culprit may be
 * NULL. */
static bool
sift_rows_next(Round *round, const List *members, const Member *culprit, const ErrorData *error)
{
	bool has_escalated = false;

	foreach_ptr (Member, member, members)
		if (!member->is_out && (culprit == NULL || member == culprit))
			has_escalated |= quarantine_escalate(&member->run, error);
	foreach_ptr (Member, member, has_escalated ? members : NIL)
	{
		round->puts_off_nothing |= member->run.sifting == SIFT_CONFLICTS;
		if (stream_quarantines(member_stream(member)))
			member->run.sifting = Max(member->run.sifting, SIFT_OWN_FAULTS);
	}
	return has_escalated;
}

/* Returns whether the joint is to begin again. */
static bool
deal_with_error(Round *round, const List *members, Member *culprit, ErrorData *error)
{
	bool is_consistent = stream_is_consistent(round->head->stream);
	bool follows_log = capture_of(member_stream(linitial(members)))->joint->keeps_attempts;

	if (error_is(error, ERROR_TIMEOUT) && culprit == NULL)
		ReThrowError(error);
	if (failure_is_transient(error) &&
		(culprit == NULL || is_consistent || !round_is_of_group(round) ||
		 ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_CONNECTION_EXCEPTION))
	{

		run_retry_after(round->head, error);
		return true;
	}
	if (error->sqlerrcode == ERRCODE_FOREIGN_KEY_VIOLATION &&
		destination_of(round->head->stream)->has_second_try && !round->is_second_try)
		return round->is_second_try = true;
	round->is_second_try = false;
	if (schema_mend(round, culprit ? member_stream(culprit) : round->head->stream, error))
		return true;
	if ((is_consistent || !follows_log) && sift_rows_next(round, members, culprit, error))
		return true;
	round->puts_off_nothing = false;
	if (is_consistent || !follows_log || error_is(error, ERROR_LOGIN_REFUSED))
	{
		if (culprit != NULL && is_consistent)
			culprit->error = error;
		request_commit(round->request, false);
		ReThrowError(error);
	}

	/* Alone, each gets an error that is about itself, or finds a slower way. */
	foreach_ptr (Member, member, members)
		member->is_apart |= !member->is_out && (culprit == NULL || member == culprit);
	return culprit != NULL;
}

/* All have one kind of capture.  It raises an error that no member can be spared. */
void
joint_run(Round *round, const List *members, bool is_endless)
{
	MemoryContext context = CurrentMemoryContext;
	bool goes_on = true;
	bool has_looked_again = false;

	while (goes_on)
	{
		Joint *joint = open_joint(round, members, is_endless);
		bool has_way = false;
		ErrorData *error = NULL;
		Member *culprit;
		bool looks_again;

		MemoryContextSwitchTo(joint->batch_memory);
		if (joint->members != NIL)
			error = round_try(round, run_batches_in_time, joint);
		joint->is_writing = false;
		if (error != NULL)
		{
			explain_error(joint, error);
			has_way = has_other_way(joint, error);
		}
		culprit = joint->culprit;

		/* From the log, it then goes on without those members. */
		looks_again = error == NULL && ((Session *) joint)->is_disturbed && !is_endless &&
					  (joint->methods->keeps_attempts || !has_looked_again);
		has_looked_again |= looks_again;
		close_joint(joint, error != NULL);
		MemoryContextSwitchTo(context);
		MemoryContextDelete(joint->memory);
		goes_on =
			looks_again ||
			(error != NULL && (has_way || (deal_with_error(round, members, culprit, error) &&
										   !(is_endless && culprit != NULL && culprit->is_apart))));
	}
}
