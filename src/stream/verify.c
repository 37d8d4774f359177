/*
 * Counting and mending the differences between a source and its destination.
 */
#include "postgres.h"

#include "capture/cursor/horizon.h"
#include "capture/cursor/pass.h"
#include "catalog/rejections.h"
#include "run/consistency.h"
#include "run/deletes.h"
#include "run/failure.h"
#include "run/key.h"
#include "run/member.h"
#include "run/quarantine.h"
#include "stream/dynamic.h"
#include "stream/inspect.h"
#include "stream/kinds.h"

typedef struct Verifier
{
	const Stream *stream;
	bool repairs;
	bool is_strict;		/* so that the rows which the next run would bring count too */
	const Probe *probe; /* NULL if the stream is locked */
	RowFocus focus;
	StreamPlan *plan;
	Verification result;
} Verifier;

/* SQL for the rows that the next run has yet to deliver, or NULL. */
static char *
undelivered_rows(const StreamPlan *plan, const Checkpoint *checkpoint)
{
	Horizon horizon;

	if (checkpoint->value == NULL ||
		!same_text(checkpoint->cursor_type, cursor_type_name(plan->cursor)))
		return NULL;
	horizon = horizon_after(plan, checkpoint, source_state_observe(plan->reader, plan->table));
	return horizon_newer_rows(&horizon);
}

/* Their deletes may be in the log, and would then be recorded twice. */
static void
leave_extras_to_next_run(const Stream *stream, Checkpoint *checkpoint)
{
	checkpoint->deletes_pending = true;
	checkpoint_save(stream, checkpoint);
	ereport(
		NOTICE,
		(errmsg(
			"stream \"%s\": its next run ends the extra rows, after the deletes that the log has",
			stream_name(stream))));
}

/* A repair takes the source's key first, as a run would. */
static StreamPlan *
open_plan(const Verifier *verifier)
{
	StreamPlan *plan = plan_open(verifier->stream);
	Warning *warning;
	bool has_changed;

	if (verifier->repairs)
		(void) member_check_table(plan);
	if (!verifier->repairs || !key_collapses_rows(plan))
		return plan;

	has_changed = key_follow(plan, stream_removes_rows(plan->stream), &warning);
	ereport(warning->is_routine ? NOTICE : WARNING,
			(errmsg("stream \"%s\": %s", stream_name(plan->stream), warning->message),
			 warning->hint ? errhint("%s", warning->hint) : 0));
	if (!has_changed)
		return plan;

	plan_close(plan);
	return plan_open(stream_reload(verifier->stream->id));
}

static char *
rows_left_out(const Verifier *verifier, const Checkpoint *checkpoint)
{
	const StreamPlan *plan = verifier->plan;

	if (!destination_of(verifier->stream)->compares_rows || verifier->is_strict)
		return NULL;
	if (verifier->probe != NULL && verifier->probe->delivered != NULL && plan->table->shows_xmin)
		return xids_written_after(plan->reader, verifier->probe->delivered);
	return undelivered_rows(plan, checkpoint);
}

/* Whatever the destination has for their keys, it lacks those rows. */
static void
count_rejected_rows(const Stream *stream, Verification *result)
{
	result->rejected = rejections_count(stream);
	result->missing += result->rejected;
	foreach_ptr (const char, key, rejections_sample_keys(stream))
		result->sample_keys = lappend(result->sample_keys, psprintf("rejected %s", key));
}

static void
compare_rows(void *argument)
{
	Verifier *verifier = argument;
	const Stream *stream = verifier->stream;
	const DestinationMethods *methods = destination_of(stream);
	StreamPlan *plan = verifier->plan;
	Checkpoint *checkpoint = checkpoint_load(stream);
	const char *rejected = rejected_rows_condition(plan);
	bool removes = verifier->repairs && stream_removes_rows(stream);
	bool has_logged_history = stream_follows_log(stream) && stream_keeps_history(stream);

	if (removes && !has_logged_history)
		deletes_check_possible(plan, false);
	plan->skips_bad_rows = rejected != NULL || stream_quarantines(stream);
	verifier->result = methods->compare(
		plan, &(CompareRequest){&verifier->focus, .left_out = rows_left_out(verifier, checkpoint),
								.rejected = rejected,
								.suspects = verifier->probe ? verifier->probe->suspects : NULL,
								.repairs = verifier->repairs,
								.removes_extra = removes && !has_logged_history});
	count_rejected_rows(stream, &verifier->result);
	if (verifier->repairs && verifier->result.extra > 0 && plan->table->left_out != NIL)
		verifier->result.repaired += methods->remove_misplaced(plan, &verifier->focus);
	if (removes && has_logged_history && verifier->result.extra > 0)
		leave_extras_to_next_run(stream, checkpoint);
	if (verifier->result.repaired > 0)
	{
		Destination *destination = destination_open(plan, AccessShareLock);

		checkpoint->destination_has_rows = !destination_is_empty(destination);
		destination_close(destination);
		pass_note_other_writes(stream, checkpoint);
	}
}

static void
compare_and_repair(void *argument)
{
	Verifier *verifier = argument;
	RoleSwitch caller = stream_act_as_owner(verifier->stream);

	Warning *warning;

	/* A second call raises the error of a stream that the first has found fenced. */
	if (verifier->probe == NULL && destination_recover(verifier->stream, &warning))
		(void) destination_recover(verifier->stream, &warning);
	verifier->plan = open_plan(verifier);
	if (verifier->repairs)
		write_as_stream_asks(verifier->stream, compare_rows, verifier);
	else
		compare_rows(verifier);
	if (verifier->repairs)
		destinations_keep_positions(list_make1(unconstify(Stream *, verifier->stream)),
									POSITION_OF_STREAM);
	plan_close(verifier->plan);
	role_leave(caller);
}

Repair
stream_repair_method(const Stream *stream)
{
	if (stream_is_dynamic(stream))
		return REPAIR_BY_OVERWRITE;
	return destination_of(stream)->lasting_effect == NULL ? REPAIR_IN_PLACE : REPAIR_BY_RUN;
}

static Verification
verify(const Stream *stream, Verifying how, const Probe *probe)
{
	bool repair = how == VERIFY_AND_REPAIR;
	bool compares_rows = destination_of(stream)->compares_rows;
	Verifier verifier = {stream, repair && stream_repair_method(stream) == REPAIR_IN_PLACE,
						 how == VERIFY_ALL_ROWS, probe};
	ErrorContextCallback callback;
	ErrorData *error;

	if (repair)
		stream_require_not_cut_over(stream);
	if (stream_is_dynamic(stream))
		return dynamic_verify(stream);
	if (destination_of(stream)->compare == NULL)
		refuse_stream(stream, "be verified", "Its destination cannot be read back.",
					  "Compare the rows with a reader of your own.");
	if (repair && stream_keeping(stream) == KEEP_SNAPSHOTS)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("stream \"%s\" appends snapshots, which cannot be repaired",
							   stream_name(stream)),
						errhint("Run it, to take a new one.")));

	if (stream_follows_log(stream) && compares_rows && !stream_finds_by_key(stream))
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg(
				 "stream \"%s\" appends events without a key, which do not say what rows the source has",
				 stream_name(stream)),
			 errhint("Give it an upsert_key.")));
	stream_context_push(&callback, stream_name(stream));
	error = catch_error(compare_and_repair, &verifier);
	if (error != NULL)
	{
		failure_explain(error, stream, &verifier.focus);
		ReThrowError(error);
	}
	stream_context_pop(&callback);
	return verifier.result;
}

/* In the caller's transaction. The caller holds the stream's lock. */
Verification
verify_stream(const Stream *stream, Verifying how)
{
	return verify(stream, how, NULL);
}

/* Without that lock, so that a row which is just being written may seem to differ. */
Verification
probe_stream(const Stream *stream, const Probe *probe)
{
	return verify(stream, VERIFY_DELIVERED_ROWS, probe);
}
