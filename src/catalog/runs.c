/*
 * The table incsync.runs, and what a run's outcome changes in a stream's health.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "commands/async.h"
#include "utils/timestamp.h"

#include "catalog/access.h"
#include "catalog/runs.h"
#include "common/config.h"
#include "common/excerpt.h"
#include "common/settings.h"

#define RUNS_OF_CROWDED_HOUR 60

/* For a server without the scheduler. */
#define FOLD_EVERY_RUNS 509

#define FINISH_NOW \
	"(finished_at, duration) = (SELECT t, t - started_at FROM clock_timestamp() t)," \
	" checkpoint = (SELECT c.checkpoint FROM incsync.checkpoints c WHERE c.stream = r.stream)"

/* From 1 to 2 seconds, doubling up to 5 minutes. */
#define AFTER_BACKOFF \
	"clock_timestamp() + least(2 ^ least(c.consecutive_failures + 1, 9), 300)" \
	" * (0.5 + random() / 2) * interval '1 second'"

/* clang-format off */
/* Successful runs that are alike, of each crowded hour but the last two, become the last of their records. */
static const char fold_statement[] =
	"WITH crowd AS (SELECT max(run_id) AS last, array_agg(run_id) AS ids FROM incsync.runs WHERE stream = $1 AND status = 'succeeded' AND runs = 1 AND verification IS NULL AND NOT is_backfill"
	" AND started_at < date_trunc('hour', statement_timestamp() - interval '1 hour') GROUP BY date_trunc('hour', started_at), started_by, warnings, transform_revision, refresh HAVING count(*) > $2::integer LIMIT 200),"
	" gone AS (DELETE FROM incsync.runs r USING (SELECT last, unnest(ids) AS id FROM crowd) c WHERE run_id = id AND id <> last RETURNING last, r.*),"
	" total AS (SELECT last, count(*) AS runs, sum(rows_read) AS read, sum(rows_inserted) AS inserted, sum(rows_updated) AS updated, sum(rows_unchanged) AS unchanged, sum(rows_deleted) AS deleted,"
	" sum(rows_rejected) AS rejected, sum(chunks) AS chunks, sum(duration) AS duration, min(started_at) AS started_at, (array_agg(cursor_from ORDER BY run_id))[1] AS cursor_from FROM gone GROUP BY last)"
	" UPDATE incsync.runs r SET runs = r.runs + t.runs, rows_read = rows_read + read, rows_inserted = rows_inserted + inserted, rows_updated = rows_updated + updated,"
	" rows_unchanged = rows_unchanged + unchanged, rows_deleted = rows_deleted + deleted, rows_rejected = rows_rejected + rejected, chunks = r.chunks + t.chunks,"
	" duration = r.duration + t.duration, started_at = least(r.started_at, t.started_at), cursor_from = t.cursor_from FROM total t WHERE run_id = last";
/* clang-format on */

/* Of one stream, or of all for NULL. Looking at two recent hours spares those that run seldom a
 * look at the rest. */
static void
fold_records(const char *stream)
{
	const TextRows *names =
		config_run_retention() == NULL
			? NULL
			: catalog_query(
				  "SELECT stream FROM incsync.checkpoints c WHERE stream = coalesce($1, stream) AND EXISTS (SELECT FROM incsync.runs WHERE stream = c.stream"
				  " AND started_at >= statement_timestamp() - interval '4 hours' AND started_at < date_trunc('hour', statement_timestamp() - interval '1 hour') OFFSET 3 * $2::integer)",
				  stream, int_to_text(RUNS_OF_CROWDED_HOUR));

	for (int row = 0; names != NULL && row < names->nrows; row++)
		catalog_query(fold_statement, rows_text(names, row, 0), int_to_text(RUNS_OF_CROWDED_HOUR));
}

/* Of one stream, or of all for NULL.  The last record of each stays. */
void
run_records_prune(const Stream *stream)
{
	const char *retention = config_run_retention();
	const char *sql = "DELETE FROM incsync.runs WHERE stream = $1 AND started_at <"
					  " least($2::float8 * interval '-1 second' + statement_timestamp(),"
					  "  (SELECT max(started_at) FROM incsync.runs WHERE stream = $1))";
	TextRows *names;

	if (retention == NULL)
		return;
	if (stream != NULL)
	{
		catalog_query(sql, stream_name(stream), retention);
		return;
	}

	names = catalog_query(
		"SELECT stream FROM incsync.checkpoints c, LATERAL (SELECT min(started_at), max(started_at)"
		" FROM incsync.runs r WHERE r.stream = c.stream) r"
		" WHERE min < least(max, $1::float8 * interval '-1 second' + statement_timestamp())",
		retention);
	for (int row = 0; row < names->nrows; row++)
		catalog_query(sql, rows_text(names, row, 0), retention);
	fold_records(NULL);
}

/*
 * The caller holds the stream's lock, so any other record that says "running" is stale.
 * The backoff is set beforehand, in case this run takes the server down.
 */
int64
run_record_start(const Stream *stream, const char *started_by, const RunMode *mode)
{
	TextRows *rows = catalog_query(
		"WITH stale AS (UPDATE incsync.runs SET status = 'interrupted',"
		"  error_message = 'the run was interrupted' WHERE stream = $1 AND status = 'running'),"
		" health AS (INSERT INTO incsync.checkpoints AS c (stream) VALUES ($1) ON CONFLICT (stream) DO UPDATE"
		"  SET last_status = 'running', last_started_at = clock_timestamp(), retry_at = " AFTER_BACKOFF
		","
		"  consecutive_failures = c.consecutive_failures + (c.last_status IS NOT DISTINCT FROM 'running')::integer,"
		"  last_scheduled_at = CASE WHEN $3::boolean THEN clock_timestamp() ELSE c.last_scheduled_at END,"
		"  upstream_seen = CASE WHEN $3::boolean THEN $4::bigint ELSE c.upstream_seen END,"
		"  wants_run = c.wants_run OR $5::boolean WHERE NOT $7::boolean RETURNING checkpoint)"
		" INSERT INTO incsync.runs (stream, started_by, checkpoint, transform_revision, is_backfill)"
		" VALUES ($1, $2, (TABLE health), $6::integer, $7::boolean) RETURNING run_id",
		stream_name(stream), started_by, bool_to_text(mode->is_scheduled),
		int_to_text(mode->upstream_seen), bool_to_text(mode->until_done),
		stream->transform ? int_to_text(stream->transform->number) : NULL,
		bool_to_text(mode->is_backfill));

	run_records_prune(stream);
	if (rows_int(rows, 0, 0) % FOLD_EVERY_RUNS == 0)
		fold_records(stream_name(stream));
	return rows_int(rows, 0, 0);
}

/*
 * Finished records, for streams that have had nothing to read since started_at.  They share the
 * time that it took to find that out.  Returns their ids as text, in the order of the streams.
 */
List *
run_records_add_idle(const List *streams, const List *modes, const char *started_by,
					 TimestampTz started_at)
{
	const char *retention = config_run_retention();
	char *names = stream_names_as_array(streams);
	List *seen = NIL;
	List *ids = NIL;
	TextRows *rows;

	foreach_ptr (const RunMode, mode, modes)
		seen = lappend(seen, mode->is_scheduled ? int_to_text(mode->upstream_seen) : NULL);
	if (retention != NULL)
		catalog_query(
			"DELETE FROM incsync.runs WHERE stream = ANY ($1::text[]) AND started_at < $2::float8 * interval '-1 second' + statement_timestamp()",
			names, retention);
	rows = catalog_query(
		"WITH stale AS (UPDATE incsync.runs SET status = 'interrupted', error_message = 'the run was interrupted' WHERE stream IN (SELECT unnest($1::text[])) AND status = 'running'),"
		" time AS (SELECT t, (t - $4::timestamptz) / cardinality($1::text[]) AS share FROM clock_timestamp() t),"
		" health AS (UPDATE incsync.checkpoints c SET last_status = 'succeeded', last_started_at = $4::timestamptz, fresh_as_of = $4::timestamptz,"
		"  last_finished_at = t, last_success_at = t, successes = successes + 1, consecutive_failures = 0, last_error = NULL, retry_at = NULL, wants_run = false,"
		"  last_scheduled_at = CASE WHEN seen IS NULL THEN last_scheduled_at ELSE t END, upstream_seen = coalesce(seen, upstream_seen)"
		"  FROM unnest($1::text[], $2::bigint[]) g(stream, seen), time WHERE c.stream = g.stream RETURNING c.stream, checkpoint, t, share),"
		" run AS (INSERT INTO incsync.runs (stream, status, started_by, started_at, finished_at, duration, checkpoint, cursor_from, cursor_to, transform_revision)"
		"  SELECT stream, 'succeeded', $3, t - share, t, share, checkpoint, checkpoint, checkpoint, (SELECT transform_revision FROM incsync.streams WHERE name = stream) FROM health RETURNING *)"
		" SELECT run_id, " RUN_NOTIFICATION
		" FROM unnest($1::text[]) WITH ORDINALITY g(stream, place) LEFT JOIN run USING (stream) ORDER BY place",
		names, list_to_array_text(seen), started_by,
		value_to_fixed_text(TimestampTzGetDatum(started_at), TIMESTAMPTZOID));
	for (int row = 0; row < rows->nrows; row++)
	{
		ids = lappend(ids, rows_required(rows, row, 0));
		Async_Notify(RUN_CHANNEL, rows_required(rows, row, 1));
		if (rows_int(rows, row, 0) % FOLD_EVERY_RUNS == 0)
			fold_records(stream_name(list_nth(streams, row)));
	}
	return ids;
}

/* For a stream whose lock the caller holds.  0 if there is none. */
int64
run_record_find_stale(const char *stream)
{
	return rows_int(
		catalog_query(
			"SELECT max(run_id) FROM incsync.runs WHERE stream = $1 AND status = 'running'",
			stream),
		0, 0);
}

static char *
warnings_to_store(const RunRecord *record)
{
	List *warnings = NIL;

	foreach_ptr (char, warning, record->warnings)
		warnings = lappend(warnings, shorten_message(warning));
	return list_to_array_text(warnings);
}

static char *
step_as_array(const RunRecord *record, const RunCounts *step)
{
	/* A transform may make several rows of one. */
	int64 unchanged =
		Max(step->read - step->removals_read - step->rejected - step->inserted - step->updated, 0);

	return list_to_array_text(list_concat(
		list_make4(int_to_text(record->id), int_to_text(step->read), int_to_text(step->inserted),
				   int_to_text(step->updated)),
		list_concat(list_make3(int_to_text(step->deleted), int_to_text(step->chunks),
							   int_to_text(unchanged)),
					list_make5(record->cursor_from, record->cursor_to,
							   record->warnings ? warnings_to_store(record) : NULL,
							   unconstify(char *, record->refresh), int_to_text(step->rejected)))));
}

/* Adds the counts of a step to each, and takes the totals: the helpers of a parallel run add theirs
 * too. */
void
run_records_add(const List *records, const List *steps)
{
	List *given = NIL;
	TextRows *rows;

	foreach_ptr (const RunRecord, record, records)
		given =
			lappend(given, step_as_array(record, list_nth(steps, foreach_current_index(record))));
	rows = catalog_query(
		"UPDATE incsync.runs SET rows_read = rows_read + s[2]::bigint, rows_inserted = rows_inserted + s[3]::bigint, rows_updated = rows_updated + s[4]::bigint,"
		" rows_deleted = rows_deleted + s[5]::bigint, chunks = chunks + s[6]::bigint, rows_unchanged = rows_unchanged + s[7]::bigint,"
		" cursor_from = coalesce(s[8], cursor_from), cursor_to = coalesce(s[9], cursor_to), warnings = coalesce(s[10]::text[], warnings), refresh = s[11], rows_rejected = rows_rejected + s[12]::bigint"
		" FROM (SELECT step::text[], place FROM unnest($1::text[]) WITH ORDINALITY g(step, place) OFFSET 0) g(s, place)"
		" WHERE run_id = s[1]::bigint RETURNING rows_read, rows_inserted, rows_updated, rows_deleted, chunks, rows_unchanged, place, rows_rejected",
		list_to_array_text(given));
	for (int row = 0; row < list_length(records); row++)
	{
		RunRecord *record = list_nth(records, (int) rows_int(rows, row, 6) - 1);

		record->counts = (RunCounts){rows_int(rows, row, 0), rows_int(rows, row, 1),
									 rows_int(rows, row, 2), rows_int(rows, row, 3),
									 rows_int(rows, row, 4), .rejected = rows_int(rows, row, 7)};
		record->unchanged = rows_int(rows, row, 5);
	}
}

void
run_record_add(RunRecord *record, const RunCounts *step)
{
	run_records_add(list_make1(record), list_make1(unconstify(RunCounts *, step)));
}

/* Returns the text form of an incsync.run_result.  A run that found no table has not read. */
char *
run_record_succeed(const RunRecord *record, bool has_read)
{
	TextRows *rows = catalog_query(
		"WITH run AS (UPDATE incsync.runs r SET status = 'succeeded', warnings = coalesce(NULLIF($3::text[], '{}'), warnings), (cursor_from, cursor_to) = (SELECT coalesce(r.cursor_from, max(c.checkpoint)), coalesce(r.cursor_to, max(c.checkpoint))"
		"  FROM incsync.checkpoints c WHERE c.stream = r.stream AND $2::boolean AND r.rows_read = 0 AND r.cursor_to IS NULL AND NOT r.is_backfill), " FINISH_NOW
		"  WHERE run_id = $1::bigint RETURNING *),"
		" health AS (UPDATE incsync.checkpoints c SET last_status = status, last_finished_at = finished_at,"
		"  last_success_at = CASE WHEN $2::boolean THEN finished_at ELSE last_success_at END,"
		"  last_deleted_at = CASE WHEN rows_deleted > 0 THEN finished_at ELSE last_deleted_at END,"
		"  successes = successes + $2::boolean::integer, consecutive_failures = 0, last_error = NULL, retry_at = NULL,"
		"  wants_run = wants_run AND $2::boolean AND pass_started_at IS NOT NULL"
		"  FROM run WHERE c.stream = run.stream AND NOT is_backfill)"
		" SELECT ROW(run_id, stream, status, rows_read, rows_inserted, rows_updated,"
		"  rows_unchanged, rows_deleted, checkpoint, duration, error_message), " RUN_NOTIFICATION
		" FROM run",
		int_to_text(record->id), bool_to_text(has_read), warnings_to_store(record));

	Async_Notify(RUN_CHANNEL, rows_required(rows, 0, 1));
	return rows_required(rows, 0, 0);
}

/* The counts stay as the last committed chunk left them.  Cancelling is no failure, and where a
 * round is cut off, its members say so for the group. */
void
run_record_fail(const RunRecord *record, const char *status, int sqlstate, const char *message)
{
	TextRows *rows = catalog_query(
		"WITH run AS (UPDATE incsync.runs r SET status = $2, error_code = $3, error_message = $4,"
		"  cursor_from = coalesce($5, cursor_from), cursor_to = coalesce($6, cursor_to),"
		"  warnings = coalesce(NULLIF($7::text[], '{}'), warnings), " FINISH_NOW
		"  WHERE run_id = $1::bigint AND status = 'running' RETURNING *)"
		", health AS (UPDATE incsync.checkpoints c SET last_error = CASE WHEN counts THEN $4 ELSE last_error END, last_status = $2, last_finished_at = finished_at,"
		"  consecutive_failures = consecutive_failures + (counts AND $2 <> 'cancelled')::integer,"
		"  retry_at = " AFTER_BACKOFF ", wants_run = wants_run AND $2 <> 'cancelled'"
		" FROM run, LATERAL (SELECT $2 = 'failed' OR NOT is_group FROM incsync.streams WHERE name = run.stream) s(counts)"
		" WHERE c.stream = run.stream AND NOT is_backfill) SELECT " RUN_NOTIFICATION " FROM run",
		int_to_text(record->id), status, pstrdup(unpack_sql_state(sqlstate)), message,
		record->cursor_from, record->cursor_to, warnings_to_store(record));

	if (rows->nrows > 0)
		Async_Notify(RUN_CHANNEL, rows_required(rows, 0, 0));
}

/*
 * The text form of one incsync.run_result for several runs, whose ids are text.  run_id
 * may be 0.
 */
char *
run_records_sum(const Stream *stream, int64 run_id, const List *run_ids, const char *error_message)
{
	TextRows *rows = catalog_read_latest(
		"SELECT ROW(NULLIF($2::bigint, 0), $1, CASE WHEN $4 IS NULL THEN 'succeeded' ELSE 'failed' END,"
		" coalesce(sum(rows_read), 0), coalesce(sum(rows_inserted), 0), coalesce(sum(rows_updated), 0),"
		" coalesce(sum(rows_unchanged), 0), coalesce(sum(rows_deleted), 0),"
		" (SELECT checkpoint FROM incsync.checkpoints WHERE stream = $1),"
		" CASE WHEN $5::boolean THEN max(finished_at) - min(started_at) ELSE sum(duration) END, $4)"
		" FROM incsync.runs WHERE run_id = ANY ($3::bigint[])",
		stream_name(stream), int_to_text(run_id), list_to_array_text(run_ids), error_message,
		bool_to_text(stream->is_group));

	return rows_required(rows, 0, 0);
}

/* They may quote a value that is now masked. */
void
run_records_forget_data_errors(const Stream *stream)
{
	catalog_query(
		"UPDATE incsync.runs SET error_message = CASE WHEN left(error_code, 2) = ANY ($2::text[]) THEN $3 ELSE error_message END, verification = verification - 'sample_keys',"
		" warnings = ARRAY(SELECT w FROM unnest(warnings) w WHERE w NOT LIKE '%since one has failed:%')"
		" WHERE stream = $1 AND (left(error_code, 2) = ANY ($2::text[]) OR warnings <> '{}' OR verification ? 'sample_keys')",
		stream_name(stream), "{21,22,23,44,54,P0}",
		"the message was removed when option mask changed");
	catalog_query(
		"UPDATE incsync.verifications SET problem = 'see incsync.runs' WHERE stream = $1 AND problem IS NOT NULL",
		stream_name(stream));
}
