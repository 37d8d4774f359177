/*
 * The table incsync.verifications, and the run records of option verify_schedule.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "commands/async.h"

#include "catalog/access.h"
#include "catalog/verifications.h"
#include "common/settings.h"

void
verification_reschedule(const Stream *stream, bool can_be_verified)
{
	catalog_query(
		stream_option(stream, OPT_VERIFY_SCHEDULE) == NULL || !can_be_verified
			? "DELETE FROM incsync.verifications WHERE stream = $1"
			: "INSERT INTO incsync.verifications (stream) VALUES ($1) ON CONFLICT (stream) DO UPDATE SET scheduled_at = excluded.scheduled_at",
		stream_name(stream));
}

void
verification_note_start(const Stream *stream)
{
	catalog_query(
		"UPDATE incsync.verifications SET last_active_at = clock_timestamp() WHERE stream = $1",
		stream_name(stream));
}

/* The record is added only now, since a run takes any other that says "running" for a stale one. */
void
verification_record(int32 stream_id, const VerificationRecord *record)
{
	const TextRows *rows = catalog_query(
		"WITH state AS (UPDATE incsync.verifications SET last_active_at = clock_timestamp(), problem = split_part($6, E'\\n', 1), verified_at = CASE WHEN $6 IS NULL THEN $2::timestamptz ELSE verified_at END"
		" WHERE stream = (SELECT name FROM incsync.streams WHERE id = $1::integer) RETURNING *),"
		" run AS (INSERT INTO incsync.runs (stream, status, started_by, started_at, finished_at, duration, rows_read, verification, error_code, error_message)"
		" SELECT stream, CASE WHEN $6 IS NULL THEN 'succeeded' ELSE 'failed' END, 'verify_schedule', $2::timestamptz, last_active_at, last_active_at - $2::timestamptz, $3::bigint, $4::jsonb, $5, $6"
		" FROM state RETURNING *) SELECT " RUN_NOTIFICATION " FROM run",
		int_to_text(stream_id),
		value_to_fixed_text(TimestampTzGetDatum(record->started_at), TIMESTAMPTZOID),
		int_to_text(record->rows_read), record->findings ? record->findings : "{}",
		record->problem ? pstrdup(unpack_sql_state(record->sqlstate)) : NULL, record->problem);

	if (rows->nrows > 0)
		Async_Notify(RUN_CHANNEL, rows_required(rows, 0, 0));
}
