/*
 * The table incsync.runs, and what a run's outcome changes in a stream's health.
 */
#include "postgres.h"

#include "catalog/access.h"
#include "catalog/runs.h"

#define FINISH_NOW \
	"(finished_at, duration) = (SELECT t, t - started_at FROM clock_timestamp() t)," \
	" checkpoint = (SELECT c.checkpoint FROM incsync.checkpoints c WHERE c.stream = r.stream)"

/* The caller holds the stream's lock, so any other record that says "running" is stale. */
int64
run_record_start(const Stream *stream, const char *started_by)
{
	TextRows *rows = catalog_query(
		"WITH stale AS (UPDATE incsync.runs SET status = 'interrupted',"
		"  error_message = 'the run was interrupted' WHERE stream = $1 AND status = 'running'),"
		" missing AS (INSERT INTO incsync.checkpoints (stream) VALUES ($1) ON CONFLICT DO NOTHING)"
		" INSERT INTO incsync.runs (stream, started_by, checkpoint)"
		" VALUES ($1, $2, (SELECT checkpoint FROM incsync.checkpoints WHERE stream = $1))"
		" RETURNING run_id",
		stream_name(stream), started_by);

	return rows_int(rows, 0, 0);
}

void
run_record_save(const RunRecord *record)
{
	const RunCounts *counts = &record->counts;

	catalog_query(
		"UPDATE incsync.runs SET rows_read = $2::bigint, rows_inserted = $3::bigint,"
		" rows_updated = $4::bigint, rows_unchanged = $5::bigint, chunks = $6::bigint,"
		" cursor_from = $7, cursor_to = $8, warnings = $9::text[], rows_deleted = $10::bigint"
		" WHERE run_id = $1::bigint",
		int_to_text(record->id), int_to_text(counts->read), int_to_text(counts->inserted),
		int_to_text(counts->updated), int_to_text(unchanged_rows(counts)),
		int_to_text(counts->chunks), record->cursor_from, record->cursor_to,
		list_to_array_text(record->warnings), int_to_text(counts->deleted));
}

/* Returns the text form of an incsync.run_result. */
char *
run_record_succeed(const RunRecord *record)
{
	TextRows *rows = catalog_query(
		"WITH run AS (UPDATE incsync.runs r SET status = 'succeeded', " FINISH_NOW
		"  WHERE run_id = $1::bigint RETURNING *),"
		" health AS (UPDATE incsync.checkpoints c SET last_success_at = run.finished_at,"
		"  consecutive_failures = 0, last_error = NULL FROM run WHERE c.stream = run.stream)"
		" SELECT ROW(run_id, stream, status, rows_read, rows_inserted, rows_updated,"
		"  rows_unchanged, rows_deleted, checkpoint, duration, error_message) FROM run",
		int_to_text(record->id));

	return rows_required(rows, 0, 0);
}

/* The counts stay as the last committed chunk left them.  Cancelling is no failure. */
void
run_record_fail(const RunRecord *record, const char *status, int sqlstate, const char *message)
{
	catalog_query(
		"WITH run AS (UPDATE incsync.runs r SET status = $2, error_code = $3, error_message = $4,"
		"  cursor_from = $5, cursor_to = $6, warnings = $7::text[], " FINISH_NOW
		"  WHERE run_id = $1::bigint AND status = 'running' RETURNING stream)"
		" UPDATE incsync.checkpoints c SET last_error = $4,"
		"  consecutive_failures = consecutive_failures + ($2 <> 'cancelled')::integer"
		" FROM run WHERE c.stream = run.stream",
		int_to_text(record->id), status, pstrdup(unpack_sql_state(sqlstate)), message,
		record->cursor_from, record->cursor_to, list_to_array_text(record->warnings));
}
