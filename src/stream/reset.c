/*
 * Moving a stream's checkpoint by hand.
 */
#include "postgres.h"

#include "capture/cursor/continuity.h"
#include "run/failure.h"
#include "schedule/shmem.h"
#include "stream/kinds.h"
#include "stream/reset.h"

/*
 * To go back keeps all that is known of the source.  To skip rows accepts it as the next
 * run finds it.
 */
static char *
state_after_reset(const StreamPlan *plan, const Checkpoint *saved, char *value, bool skips_rows)
{
	const Cursor *cursor = plan->cursor;
	SourceState *state = skips_rows ? NULL : source_state_from_json(saved->source_state);

	if (state == NULL)
	{
		state = palloc0(sizeof(SourceState));
		state->floor = value;
	}

	state->crowded_value = NULL;
	state->floor =
		cursor_is_time_or_number(cursor) ? cursor_lower_floor(cursor, state->floor, value) : value;
	if (skips_rows || (state->skipped_below != NULL &&
					   cursor_value_is_above(cursor, state->skipped_below, value)))
		state->skipped_below = value;

	/* Files have no rows to compare with, so this is how to accept a changed source. */
	if (!destination_of(plan->stream)->compares_rows)
	{
		state->premises.identity = NULL;
		state->ledger = (LedgerNote){0};
	}
	return source_state_to_json(state);
}

static Checkpoint
checkpoint_at_value(const StreamPlan *plan, const char *typed_value)
{
	const Stream *stream = plan->stream;
	const Checkpoint *saved = checkpoint_load(stream);
	Destination *destination = destination_open(plan, AccessShareLock);
	Checkpoint checkpoint = {.value = cursor_parse_value(plan->cursor, typed_value, false),
							 .cursor_type = cursor_type_name(plan->cursor),
							 .destination_storage = destination_storage(destination),
							 .destination_has_rows = !destination_is_empty(destination)};
	bool skips_rows = saved->value == NULL ||
					  !same_text(saved->cursor_type, checkpoint.cursor_type) ||
					  cursor_value_is_above(plan->cursor, checkpoint.value, saved->value) ||
					  destination_may_have_lost_rows(saved, destination);

	cursor_require_safe(plan->cursor, checkpoint.value);
	if (skips_rows && stream_is_consistent(stream))
		refuse_stream(stream,
					  psprintf("skip the rows below %s, and be consistent", checkpoint.value),
					  "Its destination may lack them.", "Call incsync_reset without a value.");
	if (skips_rows)
		ereport(WARNING,
				(errmsg("stream \"%s\" will skip rows below %s that its destination may lack",
						stream_name(stream), checkpoint.value),
				 errhint("To read them after all, call incsync_reset without a value.")));
	checkpoint.source_state = state_after_reset(plan, saved, checkpoint.value, skips_rows);
	destination_close(destination);
	return checkpoint;
}

static Checkpoint
reset_to_value(const Stream *stream, const char *typed_value)
{
	RoleSwitch caller = stream_act_as_owner(stream);
	StreamPlan *plan = stream_open_plan(stream);
	Checkpoint checkpoint;

	if (!cursor_has_values(plan->cursor))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("stream \"%s\" has no cursor column to read from a value of",
							   stream_name(stream)),
						errhint("Call incsync_reset without a value.")));

	checkpoint = checkpoint_at_value(plan, typed_value);
	plan_close(plan);
	role_leave(caller);
	return checkpoint;
}

/* The caller holds the stream's lock. */
void
reset_stream(const Stream *stream, const char *typed_value)
{
	ErrorContextCallback callback;
	Checkpoint checkpoint = {0};

	stream_context_push(&callback, stream_name(stream));
	if (typed_value != NULL)
		checkpoint = reset_to_value(stream, typed_value);
	checkpoint_reset(stream, &checkpoint);
	launcher_wakeup_at_commit();
	ereport(stream_notice_level(stream),
			(errmsg("stream \"%s\": the next run reads %s", stream_name(stream),
					checkpoint.value ? psprintf("from %s", checkpoint.value) : "all rows")));
	stream_context_pop(&callback);
}
