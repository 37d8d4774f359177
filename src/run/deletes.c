/*
 * Removing the rows that the source no longer has, and when not to.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "catalog/dependencies.h"
#include "common/settings.h"
#include "run/deletes.h"
#include "stream/rules.h"

/* A small table often loses most of its rows. */
#define SMALLEST_GUARDED_TABLE 100

/* The share of time that a scheduled stream spends on looking for them, by default. */
#define SCHEDULED_DELETES_PERCENT 5

static void
require_sole_writer(const Stream *stream, const Target *target, bool overwriting)
{
	if (streams_sharing_destination(stream) == NIL)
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

/* For a stream that is about to remove rows, as the current user. */
void
deletes_check_possible(const Stream *stream, const Target *target, bool overwriting)
{
	bool only_marks = option_is(&stream->options, OPT_DELETES, "soft");

	require_detectable_deletes(stream, overwriting);
	if (!stream_finds_by_key(stream))
		return;
	require_sole_writer(stream, target, overwriting);
	if (!only_marks && !stream_keeps_history(stream) &&
		pg_class_aclcheck(stream->destination, GetUserId(), ACL_DELETE) != ACLCHECK_OK)
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("permission denied to delete from destination %s of stream \"%s\"",
							   target->sql_name, stream_name(stream)),
						errhint("As its owner, run: GRANT DELETE ON %s TO %s;", target->sql_name,
								role_sql_name(GetUserId()))));
}

/* A stream must not join one that would remove its rows. */
void
deletes_check_neighbours(const Stream *stream)
{
	ListCell *cell;

	foreach (cell, streams_sharing_destination(stream))
		if (stream_removes_rows(lfirst(cell)))
			ereport(
				ERROR,
				(errcode(ERRCODE_OBJECT_IN_USE),
				 errmsg("stream \"%s\" cannot share %s with a stream that applies deletes",
						stream_name(stream), relation_sql_name(stream->destination)),
				 errdetail("That stream would remove this one's rows."),
				 errhint(
					 "Give each stream its own destination or source_tag, or set option deletes of the other to ignore.")));
}

bool
deletes_are_due(const Stream *stream, const Checkpoint *checkpoint, bool is_scheduled)
{
	const Options *options = &stream->options;
	int64 interval = option_milliseconds(options, OPT_DELETE_INTERVAL);
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz checked_at;

	if (checkpoint->overwriting)
		return stream_finds_by_key(stream) || stream_keeping(stream) == KEEP_PARTITIONS;
	if (stream_follows_log(stream))
		return checkpoint->deletes_pending && stream_finds_by_key(stream);
	if (!stream_removes_rows(stream) || checkpoint->deletes_checked_at == NULL ||
		checkpoint->deletes_pending)
		return stream_removes_rows(stream);

	if (is_scheduled && option_is(options, OPT_DELETE_INTERVAL, "auto") &&
		!option_is(options, OPT_MODE, "full"))
		interval = checkpoint->deletes_took_ms * 100 / SCHEDULED_DELETES_PERCENT;
	checked_at =
		DatumGetTimestampTz(value_from_text(checkpoint->deletes_checked_at, TIMESTAMPTZOID));
	return now < checked_at || now >= TimestampTzPlusMilliseconds(checked_at, interval);
}

bool
is_mass_delete(const Stream *stream, int64 count, int64 total)
{
	return total >= SMALLEST_GUARDED_TABLE &&
		   (double) count / (double) total >
			   strtod(stream_option(stream, OPT_MAX_DELETE_FRACTION), NULL);
}

/* place has total rows. */
void
guard_against_mass_delete(const Stream *stream, int64 count, int64 total, const char *place)
{
	if (is_mass_delete(stream, count, total))
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg("stream \"%s\" would delete %lld of the %lld rows of %s", stream_name(stream),
					(long long) count, (long long) total, place),
			 errdetail("That is more than its max_delete_fraction of %s, so these rows stay.",
					   stream_option(stream, OPT_MAX_DELETE_FRACTION)),
			 errhint(
				 "If the source has lost them on purpose, run: SELECT incsync_run(%s, options => "
				 "'{\"max_delete_fraction\": 1, \"delete_interval\": 0}');%s",
				 quote_literal_cstr(stream_name(stream)),
				 stream_writes_files(stream) ? " To keep them, copy the files first." : "")));
}

/* Returns how many rows were deleted, or marked as deleted.  conditions are SQL on a row "d". */
int64
deletes_remove(const Comparison *comparison, Extras *extras, bool is_guarded,
			   const List *conditions)
{
	if (is_guarded)
		guard_against_mass_delete(comparison->plan->stream, extras->tally.count,
								  comparison->stored_rows, comparison->target->sql_name);
	return extras_remove(extras, option_is(&comparison->plan->stream->options, OPT_DELETES, "soft"),
						 conditions);
}

/*
 * Find and remove them, and note that in checkpoint.  Returns how many.  A row that another
 * stream's rows refer to waits for that stream: on a busy source there always is such a row.
 */
int64
deletes_apply(const StreamPlan *plan, Checkpoint *checkpoint, bool has_peers, RowFocus *focus)
{
	const Stream *stream = plan->stream;
	bool only_marks = option_is(&stream->options, OPT_DELETES, "soft");
	TimestampTz started_at = GetCurrentTimestamp();
	Comparison *comparison = comparison_begin(plan, COMPARE_KEYS, RowExclusiveLock, focus);
	Extras *extras = comparison_find_extras(
		comparison, only_marks && !stream_keeps_history(stream) &&
						source_column_find(plan->output, DELETED_AT_COLUMN) == NULL);
	List *unreferenced = NIL;
	int64 removed;

	/* Another stream may have been given the table since the run began. */
	deletes_check_possible(stream, comparison->target, checkpoint->overwriting);
	if (extras->tally.count > 0 && !only_marks && !stream_keeps_history(stream) &&
		(has_peers || !checkpoint->overwriting))
		unreferenced = stream_unreferenced_conditions(stream);
	removed = deletes_remove(comparison, extras, !checkpoint->overwriting, unreferenced);

	checkpoint->deletes_pending = unreferenced != NIL && removed < extras->tally.count;
	checkpoint->deletes_checked_at =
		value_to_fixed_text(TimestampTzGetDatum(started_at), TIMESTAMPTZOID);
	checkpoint->deletes_took_ms =
		TimestampDifferenceMilliseconds(started_at, GetCurrentTimestamp());
	checkpoint->destination_has_rows = !target_is_empty(comparison->target);
	extras_close(extras);
	comparison_end(comparison);
	return removed;
}
