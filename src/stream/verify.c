/*
 * Counting and mending the differences between a source and its destination.
 */
#include "postgres.h"

#include "capture/cursor/horizon.h"
#include "capture/cursor/pass.h"
#include "common/error.h"
#include "dest/files/verify.h"
#include "dynamic/inspect.h"
#include "run/deletes.h"
#include "run/failure.h"
#include "stream/verify.h"

typedef struct Verifier
{
	const Stream *stream;
	bool repairs;
	RowFocus focus;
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

static int64
take_tally(Verification *result, const char *kind, const RowTally *tally)
{
	ListCell *cell;

	foreach (cell, tally->samples)
		result->sample_keys =
			lappend(result->sample_keys, psprintf("%s %s", kind, (char *) lfirst(cell)));
	return tally->count;
}

static RowTally
remove_extras(Comparison *comparison, int64 *removed)
{
	Extras *extras;

	deletes_check_possible(comparison->plan->stream, comparison->target, false);
	extras = comparison_find_extras(comparison, false);
	*removed = deletes_remove(comparison, extras, true, NIL);
	extras_close(extras);
	return extras->tally;
}

static bool
has_logged_history(const Stream *stream)
{
	return stream_follows_log(stream) && stream_keeps_history(stream);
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

/* Extra rows go first, since one may hold a unique value that a missing row needs. */
static void
compare_and_repair(void *argument)
{
	Verifier *verifier = argument;
	const Stream *stream = verifier->stream;
	Verification *result = &verifier->result;
	RoleSwitch caller = stream_act_as_owner(stream);
	StreamPlan *plan = plan_open(stream);
	Checkpoint *checkpoint = checkpoint_load(stream);
	Comparison *comparison =
		comparison_begin(plan, COMPARE_ROWS, verifier->repairs ? RowExclusiveLock : AccessShareLock,
						 &verifier->focus);
	bool removes = verifier->repairs && stream_removes_rows(stream);
	RowTally extras = removes && !has_logged_history(stream)
						  ? remove_extras(comparison, &result->repaired)
						  : comparison_count_extras(comparison);
	Audit audit = {.repairs = verifier->repairs};

	result->repaired += comparison_audit(comparison, undelivered_rows(plan, checkpoint), &audit);
	if (removes && has_logged_history(stream) && extras.count > 0)
		leave_extras_to_next_run(stream, checkpoint);
	if (result->repaired > 0)
	{
		checkpoint->destination_has_rows = !target_is_empty(comparison->target);
		pass_note_other_writes(stream, checkpoint);
	}

	result->source_rows = comparison->source_rows;
	result->destination_rows = comparison->stored_rows;
	result->missing = take_tally(result, "missing", &audit.missing);
	result->extra = take_tally(result, "extra", &extras);
	result->different = take_tally(result, "different", &audit.different);

	comparison_end(comparison);
	plan_close(plan);
	role_leave(caller);
}

/* It repairs nothing, since only a run can. */
static void
compare_files(void *argument)
{
	Verifier *verifier = argument;
	RoleSwitch caller = stream_act_as_owner(verifier->stream);
	StreamPlan *plan = plan_open(verifier->stream);

	verifier->result = export_verify(plan, &verifier->focus);
	plan_close(plan);
	role_leave(caller);
}

/* In the caller's transaction.  The caller holds the stream's lock. */
Verification
verify_stream(const Stream *stream, bool repair)
{
	Verifier verifier = {stream, repair};
	ErrorContextCallback callback;
	ErrorData *error;

	if (stream_is_dynamic(stream))
		return dynamic_verify(stream);
	if (repair && stream_keeping(stream) == KEEP_SNAPSHOTS)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("stream \"%s\" appends snapshots, which cannot be repaired",
							   stream_name(stream)),
						errhint("Run it, to take a new one.")));
	if (repair && stream_writes_files(stream) && stream_keeping(stream) == KEEP_ROWS)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("stream \"%s\" only adds files, which cannot be repaired",
							   stream_name(stream)),
						errhint("To write all rows anew, run it with overwrite.")));
	if (stream_follows_log(stream) && !stream_writes_files(stream) && !stream_finds_by_key(stream))
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg(
				 "stream \"%s\" appends events without a key, which do not say what rows the source has",
				 stream_name(stream)),
			 errhint("Give it an upsert_key.")));
	stream_context_push(&callback, stream_name(stream));
	error =
		catch_error(stream_writes_files(stream) ? compare_files : compare_and_repair, &verifier);
	if (error != NULL)
	{
		failure_explain(error, stream, &verifier.focus);
		ReThrowError(error);
	}
	stream_context_pop(&callback);
	return verifier.result;
}
