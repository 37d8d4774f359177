/*
 * The table incsync.schedules, and all else that decides when a stream is due.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "catalog/access.h"
#include "catalog/schedules.h"

/* What read_health reads.  $1 is the OID of this database. */
#define SELECT_HEALTH \
	"SELECT s.id, s.name, s.owner::oid, s.source, s.source_table, s.is_group, s.group_id," \
	" CASE WHEN s.is_group THEN (SELECT count(*) FROM jsonb_each_text(s.left_out)" \
	"  WHERE value <> '" HAS_OWN_STREAM "') END," \
	" coalesce(own.schedule, shared.schedule), coalesce(own.options, shared.options)," \
	" coalesce(own.changed_at, shared.changed_at)," \
	" s.paused OR g.paused OR NOT own.active OR NOT shared.active," \
	" r.database IS DISTINCT FROM $1::oid," \
	" last_status, last_started_at, last_finished_at, last_scheduled_at, last_deleted_at," \
	" fresh_as_of, retry_at, rediscover_at, consecutive_failures, successes, upstream_seen," \
	" pass_started_at IS NOT NULL, fresh_as_of IS NULL OR overwriting OR (pass_started_at IS NOT NULL AND checkpoint IS NULL)," \
	" overwriting, pass_awaits_parents, deletes_pending, wants_run, table_missing," \
	" own.schedule IS NOT NULL, s.options->>'consistent', in_step, NOT gapless, s.options->>'deletes' = 'ignore' AND s.options->>'write_mode' IS DISTINCT FROM 'append', consistent_at," \
	" (SELECT count(*) FROM incsync.rejections WHERE stream = s.name), s.options->>'verify_schedule', v.scheduled_at, v.last_active_at, v.verified_at, v.problem" \
	" FROM incsync.streams s LEFT JOIN incsync.checkpoints c ON c.stream = s.name" \
	" LEFT JOIN incsync.released r ON r.stream = s.name LEFT JOIN incsync.verifications v ON v.stream = s.name" \
	" LEFT JOIN incsync.schedules own ON own.stream = s.name" \
	" LEFT JOIN incsync.streams g ON g.id = s.group_id" \
	" LEFT JOIN incsync.schedules shared ON shared.stream = g.name "

static void
read_last_runs(StreamHealth *health, const TextRows *rows, int row, int column)
{
	health->last_status = rows_text(rows, row, column++);
	health->last_started_at = rows_time(rows, row, column++);
	health->last_finished_at = rows_time(rows, row, column++);
	health->last_scheduled_at = rows_time(rows, row, column++);
	health->last_deleted_at = rows_time(rows, row, column++);
	health->fresh_as_of = rows_time(rows, row, column++);
	health->retry_at = rows_time(rows, row, column++);
	health->rediscover_at = rows_time(rows, row, column++);
	health->failures = rows_int(rows, row, column++);
	health->successes = rows_int(rows, row, column++);
	health->upstream_seen = rows_int(rows, row, column++);
	health->has_pass = rows_bool(rows, row, column++);
	health->in_first_copy = rows_bool(rows, row, column++);
	health->overwriting = rows_bool(rows, row, column++);
	health->awaits_parents = rows_bool(rows, row, column++);
	health->deletes_pending = rows_bool(rows, row, column++);
	health->wants_run = rows_bool(rows, row, column++);
	health->table_missing = rows_bool(rows, row, column++);
	health->has_own_schedule = rows_bool(rows, row, column++);
	health->is_consistent = rows_bool(rows, row, column++);
	health->is_in_step = rows_bool(rows, row, column++);
	health->has_gaps = rows_bool(rows, row, column++);
	health->keeps_deleted_rows = rows_bool(rows, row, column++);
	health->consistent_at = rows_time(rows, row, column++);
	health->rejected_rows = rows_int(rows, row, column++);
	health->verify_schedule = rows_text(rows, row, column++);
	health->verify_scheduled_at = rows_time(rows, row, column++);
	health->verify_active_at = rows_time(rows, row, column++);
	health->verified_at = rows_time(rows, row, column++);
	health->verify_problem = rows_text(rows, row, column);
}

static StreamHealth *
read_health(const TextRows *rows, int row)
{
	StreamHealth *health = palloc(sizeof(StreamHealth));
	int column = 0;

	health->id = (int32) rows_int(rows, row, column++);
	health->name = rows_text(rows, row, column++);
	health->owner = (Oid) rows_int(rows, row, column++);
	health->source = rows_text(rows, row, column++);
	health->source_table = rows_text(rows, row, column++);
	health->is_group = rows_bool(rows, row, column++);
	health->group_id = (int32) rows_int(rows, row, column++);
	health->tables_left_out = (int) rows_int(rows, row, column++);
	health->schedule = rows_text(rows, row, column++);
	health->schedule_options = rows_text(rows, row, column++);
	health->schedule_changed_at = rows_time(rows, row, column++);
	health->is_paused = rows_bool(rows, row, column++);
	health->is_held = rows_bool(rows, row, column++);
	read_last_runs(health, rows, row, column);
	return health;
}

/* By rising id, whoever owns them. */
List *
health_of_all_streams(void)
{
	TextRows *rows = catalog_read_latest(SELECT_HEALTH "ORDER BY s.id", int_to_text(MyDatabaseId));
	List *all = NIL;

	for (int row = 0; row < rows->nrows; row++)
		all = lappend(all, read_health(rows, row));
	return all;
}

/* NULL if the stream is gone. */
StreamHealth *
stream_health_find(int32 stream_id)
{
	TextRows *rows = catalog_read_latest(SELECT_HEALTH "WHERE s.id = $2::integer",
										 int_to_text(MyDatabaseId), int_to_text(stream_id));

	return rows->nrows > 0 ? read_health(rows, 0) : NULL;
}

/* Without the stream's lock, it may be gone at any time. */
StreamHealth *
stream_health(int32 stream_id)
{
	StreamHealth *health = stream_health_find(stream_id);

	if (health == NULL)
		report_dropped_stream();
	return health;
}

/* The stream's own.  Returns whether it has one. */
bool
schedule_load(const Stream *stream, Options *options)
{
	TextRows *rows = catalog_query(
		"SELECT schedule, options FROM incsync.schedules WHERE stream = $1", stream_name(stream));

	if (rows->nrows == 0)
		return false;
	options_set(options, OPT_SCHEDULE, rows_text(rows, 0, 0));
	options_apply(options, rows_text(rows, 0, 1), SCOPE_SCHEDULE);
	return true;
}

/* A paused stream stays so. */
void
schedule_save(const Stream *stream, const Options *options)
{
	const char *schedule = option_text(options, OPT_SCHEDULE);
	const char *json = options_to_json(options, SCOPE_SCHEDULE);

	/* Not one upsert, which would fire the trigger twice. */
	if (catalog_query(
			"UPDATE incsync.schedules SET schedule = $2, options = $3::jsonb WHERE stream = $1 RETURNING 1",
			stream_name(stream), schedule, json)
			->nrows > 0)
		return;
	catalog_query(
		"WITH unmarked AS (UPDATE incsync.streams SET paused = false WHERE name = $1 AND paused)"
		" INSERT INTO incsync.schedules (stream, schedule, options, active)"
		" SELECT name, $2, $3::jsonb, NOT paused FROM incsync.streams WHERE name = $1",
		stream_name(stream), schedule, json);
}

/* Returns whether it had one.  A pause moves from the schedule to the stream itself. */
bool
schedule_delete(const Stream *stream)
{
	return catalog_query(
			   "WITH gone AS (DELETE FROM incsync.schedules WHERE stream = $1 RETURNING active),"
			   " marked AS (UPDATE incsync.streams SET paused = true FROM gone WHERE name = $1 AND NOT active)"
			   " SELECT FROM gone",
			   stream_name(stream))
			   ->nrows > 0;
}

/* A member without a schedule that is paused through its group needs no mark of its own. */
void
schedule_set_paused(const Stream *stream, bool is_paused, bool through_group)
{
	TextRows *scheduled = catalog_query(
		"UPDATE incsync.schedules SET active = NOT $2::boolean WHERE stream = $1 RETURNING 1",
		stream_name(stream), bool_to_text(is_paused));

	if (!is_paused || (scheduled->nrows == 0 && !through_group))
		catalog_query(
			"UPDATE incsync.streams SET paused = $2::boolean WHERE name = $1 AND paused <> $2::boolean",
			stream_name(stream), bool_to_text(is_paused));
}

/* End the hold after a restore, and any backoff.  A row that a run has locked has none. */
void
schedule_release(const Stream *stream)
{
	catalog_query(
		"WITH due AS (UPDATE incsync.checkpoints SET retry_at = NULL WHERE stream ="
		"  (SELECT stream FROM incsync.checkpoints WHERE stream = $1 AND retry_at IS NOT NULL FOR UPDATE SKIP LOCKED))"
		" INSERT INTO incsync.released VALUES ($1, $2::oid)"
		" ON CONFLICT (stream) DO UPDATE SET database = excluded.database",
		stream_name(stream), int_to_text(MyDatabaseId));
}

void
schedule_request_run(const Stream *stream)
{
	catalog_query("UPDATE incsync.checkpoints SET wants_run = true WHERE stream = $1",
				  stream_name(stream));
}

/* Those of the same group that have never run. */
void
schedule_request_siblings(const Stream *member)
{
	catalog_query(
		"UPDATE incsync.checkpoints SET wants_run = true WHERE last_status IS NULL AND NOT wants_run"
		" AND stream IN (SELECT name FROM incsync.streams WHERE group_id = $1::integer)",
		int_to_text(member->group_id));
}

/* Up to a fifth early, so that streams that were created together do not ask together. */
void
schedule_next_rediscovery(const Stream *stream)
{
	catalog_query("UPDATE incsync.checkpoints SET rediscover_at = clock_timestamp()"
				  " + $2::float8 * (1 - random() / 5) * interval '1 millisecond' WHERE stream = $1",
				  stream_name(stream),
				  int_to_text(option_milliseconds(&stream->options, OPT_REDISCOVERY_INTERVAL)));
}

void
schedule_request_rediscovery(const Stream *group)
{
	catalog_query(
		"UPDATE incsync.checkpoints SET rediscover_at = clock_timestamp() WHERE stream = $1",
		stream_name(group));
}
