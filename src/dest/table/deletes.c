/*
 * Removing the rows of a table that the source no longer has.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "catalog/dependencies.h"
#include "dest/table/compare.h"
#include "dest/table/key.h"
#include "dest/table/referrers.h"
#include "dest/table/table.h"
#include "run/deletes.h"
#include "run/order.h"
#include "source/describe.h"
#include "source/selection.h"

static void
require_sole_writer(const Target *target, bool overwriting)
{
	const Stream *stream = target->stream;

	if (target_sharers(target) == NIL)
		return;

	ereport(
		ERROR,
		(errcode(ERRCODE_OBJECT_IN_USE),
		 overwriting
			 ? errmsg("stream \"%s\" cannot overwrite %s, which it shares with another stream",
					  stream_name(stream), target->sql_name)
			 : errmsg(
				   "stream \"%s\" cannot apply deletes to %s, which it shares with another stream",
				   stream_name(stream), target->sql_name),
		 errdetail("It would remove that stream's rows."),
		 errhint("Give each stream its own destination or source_tag, or %s.",
				 overwriting ? "read all rows again with incsync_reset"
							 : "set option deletes to ignore")));
}

static void
require_right_to_delete(const Target *target, bool overwriting)
{
	const Stream *stream = target->stream;

	require_sole_writer(target, overwriting);
	if (!option_is(&stream->options, OPT_DELETES, "soft") && !stream_keeps_history(stream) &&
		!target_may_delete(target))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("permission denied to delete from destination %s of stream \"%s\"",
							   target->sql_name, stream_name(stream)),
						errhint("As its owner, run: GRANT DELETE ON %s TO %s;", target->sql_name,
								target_writing_role(target))));
}

void
table_deletes_check(const StreamPlan *plan, bool overwriting)
{
	Target *target;

	if (!stream_finds_by_key(plan->stream))
		return;
	target = target_open_for(plan, AccessShareLock);
	require_right_to_delete(target, overwriting);
	target_close(target);
}

/* The log has said that they are deleted, however many they are. */
static bool
may_be_kept_from_log(const Remover *remover)
{
	return capture_of(remover->target->stream)->delivers_events &&
		   (remover->waits != NIL || remover->guards != NIL);
}

/* In a cycle, rows would wait for each other.  The caller's transaction can put off the check until
 * all have gone. */
static void
rely_on_deferral(Remover *remover)
{
	foreach_ptr (const ForeignKey, key, remover->waits)
		if (key->is_deferrable)
			remover->waits = foreach_delete_current(remover->waits, key);
}

/*
 * A row that another stream's rows refer to waits for that stream: on a busy source there
 * always is such a row.
 */
static void
remove_by_key(Chunk *chunk)
{
	Attempt *attempt = chunk->attempt;
	const Stream *stream = attempt->stream;
	Checkpoint *checkpoint = attempt->checkpoint;
	bool has_peers = attempt->run->request->mode.has_peers;
	bool only_marks = option_is(&stream->options, OPT_DELETES, "soft");
	TimestampTz started_at = GetCurrentTimestamp();
	Comparison *comparison =
		comparison_begin(attempt->plan, true, RowExclusiveLock, &attempt->focus);
	Extras *extras = comparison_find_extras(
		comparison, only_marks && !stream_keeps_history(stream) &&
						source_column_find(attempt->plan->output, DELETED_AT_COLUMN) == NULL);
	Remover *remover =
		remover_create(comparison->target, only_marks, has_peers || !checkpoint->overwriting);

	/* Another stream may have been given the table since the run began. */
	require_right_to_delete(comparison->target, checkpoint->overwriting);
	if (!checkpoint->overwriting && !may_be_kept_from_log(remover))
		comparison_guard_extras(comparison, extras);
	if (attempt->run->request->host == NULL && stream_server(stream) == NULL && has_peers &&
		remover->waits != NIL && stream_is_in_cycle(stream))
		rely_on_deferral(remover);

	remover->making_room = chunk->makes_room ? attempt->run : NULL;
	chunk->counts.deleted = extras_remove(extras, remover);
	checkpoint->deletes_pending = remover->has_kept;
	checkpoint->destination_has_rows = !table_is_empty(&comparison->target->base);
	deletes_note_search(attempt, started_at);
	if (comparison->differing.bits > 0 || attempt->plan->transform == NULL)
		attempt->source_rows = comparison->source_rows;
	extras_close(extras);
	comparison_end(comparison);
	table_check_rows(&comparison->target->base, attempt->run);
	if (checkpoint->deletes_pending && !has_peers)
		run_warn(
			attempt->run,
			"some deleted rows stay, because rows of another stream's destination refer to them",
			"Turn on deletes for that stream too, and run both with incsync_run_all. If its source keeps such rows, drop the foreign key.");
}

/* Rows without a key have gone as the others came. */
void
table_deletes_apply(Chunk *chunk)
{
	if (stream_keeping(chunk->attempt->stream) == KEEP_DUPLICATES)
		deletes_note_search(chunk->attempt, GetCurrentTimestamp());
	else
		remove_by_key(chunk);
}

/* The keys that only those children have which the plan leaves to their own streams. */
static void
read_misplaced_keys(const StreamPlan *plan, Extras *extras, RowFocus *focus)
{
	SourceTable *whole = source_table_with(plan->table, NIL, NULL);

	whole->from =
		source_select(plan->reader, source_table_describe(plan->reader, plan->table->sql_name, NIL),
					  &plan->stream->options)
			->from;
	extras->sink.finish = sink_holds_nothing_back;
	extras->tally.count =
		flow_move_all(
			&(FlowRequest){plan,
						   {whole, &extras->target->shape,
							list_make1(plan_no_namesake_meets(plan, "true")), .max_rows = ALL_ROWS},
						   .sink = &extras->sink,
						   .focus = focus})
			->rows_delivered;
}

/* They are not deleted but elsewhere, so option deletes has no say. */
int64
table_remove_misplaced(const StreamPlan *plan, RowFocus *focus)
{
	Target *target;
	Target *key_target;
	Extras *extras;
	int64 removed;

	if (stream_keeping(plan->stream) != KEEP_LATEST || !plan_key_is_traced(plan))
		return 0;

	target = plan_open_target(plan, RowExclusiveLock);
	key_target = target_with_only_key(target_open_for(plan, RowExclusiveLock));
	extras = extras_open(key_target, target, NIL);
	read_misplaced_keys(plan, extras, focus);
	removed = extras_remove(extras, remover_create(target, false, false));
	extras_close(extras);
	target_close(key_target);
	target_close(target);
	return removed;
}
