/*
 * What a round needs of incsync.checkpoints, for all its members in one statement.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/timestamp.h"

#include "catalog/access.h"
#include "catalog/standings.h"
#include "common/settings.h"

Standing *
standings_load(const List *streams)
{
	const TextRows *rows = catalog_read_latest(
		"SELECT quiet, fresh_as_of IS NULL OR overwriting OR pass_started_at IS NOT NULL, in_step, table_missing, deletes_pending, deletes_checked_at, deletes_took_ms,"
		" consecutive_failures > 0 OR last_error IS NOT NULL"
		" FROM unnest($1::text[]) WITH ORDINALITY g(stream, place) LEFT JOIN incsync.checkpoints USING (stream) ORDER BY place",
		stream_names_as_array(streams));
	Standing *standings = palloc(sizeof(Standing) * rows->nrows);

	for (int row = 0; row < rows->nrows; row++)
		standings[row] =
			(Standing){rows_text(rows, row, 0), rows_bool(rows, row, 1), rows_bool(rows, row, 2),
					   rows_bool(rows, row, 3), rows_bool(rows, row, 4), rows_text(rows, row, 5),
					   rows_int(rows, row, 6),	rows_bool(rows, row, 7)};
	return standings;
}

void
standings_save_quiet(const List *streams, const List *notes)
{
	if (streams != NIL)
		catalog_query(
			"UPDATE incsync.checkpoints c SET quiet = note FROM unnest($1::text[], $2::text[]) g(stream, note) WHERE c.stream = g.stream",
			stream_names_as_array(streams), list_to_array_text(notes));
}

void
standings_save_in_step(const List *streams, bool is_in_step)
{
	if (streams != NIL)
		catalog_query(
			"UPDATE incsync.checkpoints SET in_step = $2::boolean WHERE stream = ANY ($1::text[]) AND in_step <> $2::boolean",
			stream_names_as_array(streams), bool_to_text(is_in_step));
}

/* For streams that are up to date, without the end of a run to say so.  as_of may be 0.  Those that
 * have changed count as a success for schedule upstream. */
void
standings_save_fresh(const List *streams, TimestampTz as_of, const List *changed)
{
	catalog_query(
		"UPDATE incsync.checkpoints c SET fresh_as_of = greatest(fresh_as_of, $2::timestamptz), last_success_at = clock_timestamp(),"
		" consecutive_failures = 0, last_error = NULL, successes = successes + (c.stream IN (SELECT unnest($3::text[])))::integer,"
		" last_status = CASE last_status WHEN 'running' THEN last_status ELSE 'succeeded' END"
		" FROM unnest($1::text[]) g(stream) WHERE c.stream = g.stream",
		stream_names_as_array(streams),
		as_of != 0 ? value_to_fixed_text(TimestampTzGetDatum(as_of), TIMESTAMPTZOID) : NULL,
		stream_names_as_array(changed));
}

void
standing_save_consistent_at(const Stream *head, TimestampTz time)
{
	catalog_query(
		"UPDATE incsync.checkpoints SET consistent_at = $2::timestamptz WHERE stream = $1",
		stream_name(head), value_to_fixed_text(TimestampTzGetDatum(time), TIMESTAMPTZOID));
}

/* Returns whether a member that has its source table writes to it. */
bool
standing_of_destination(int32 group_id, Oid table, bool *is_in_step)
{
	const TextRows *rows = catalog_query(
		"SELECT bool_and(in_step) FROM incsync.streams JOIN incsync.checkpoints ON stream = name"
		" WHERE destination_table::oid = $2::oid AND group_id + 0 = $1::integer AND NOT table_missing",
		int_to_text(group_id), int_to_text(table));

	*is_in_step = rows_bool(rows, 0, 0);
	return rows_text(rows, 0, 0) != NULL;
}

/* Unless it has yet to make its first copy. */
void
standing_save_deletes_pending(const Stream *stream)
{
	catalog_query(
		"UPDATE incsync.checkpoints SET deletes_pending = true, quiet = NULL WHERE stream = $1 AND checkpoint IS NOT NULL",
		stream_name(stream));
}
