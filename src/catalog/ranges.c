/*
 * The table incsync.ranges.
 */
#include "postgres.h"

#include "catalog/access.h"
#include "catalog/ranges.h"
#include "catalog/secrets.h"

void
ranges_delete(const Stream *stream)
{
	catalog_query("DELETE FROM incsync.ranges WHERE stream = $1", stream_name(stream));
}

/* One more than there are bounds, in place of any earlier ones. */
void
ranges_create(const Stream *stream, const List *bounds)
{
	const char *secret = stream_secret(stream);
	List *stored = NIL;

	foreach_ptr (char, bound, bounds)
		stored = lappend(stored, seal_if_secret(secret, bound));
	ranges_delete(stream);
	catalog_query(
		"INSERT INTO incsync.ranges SELECT $1, n, bounds[n], bounds[n + 1] FROM CAST($2 AS text[]) bounds, generate_series(0, cardinality(bounds)) n",
		stream_name(stream), list_to_array_text(stored));
}

/* Zero if any has been deleted by hand. */
int
ranges_count(const Stream *stream)
{
	return (int) rows_int(
		catalog_query(
			"SELECT CASE WHEN max(number) FILTER (WHERE to_key IS NULL) = count(*) - 1 THEN count(*) END FROM incsync.ranges WHERE stream = $1",
			stream_name(stream)),
		0, 0);
}

/* Whether all positions are in that order. */
bool
ranges_have_order(const Stream *stream, const char *order)
{
	return catalog_query(
			   "SELECT FROM incsync.ranges WHERE stream = $1 AND pass_order <> $2 LIMIT 1",
			   stream_name(stream), order)
			   ->nrows == 0;
}

/* A Range with only rows_read and destination_has_rows. */
Range
ranges_total(const Stream *stream)
{
	TextRows *rows = catalog_query(
		"SELECT coalesce(sum(rows_read), 0), bool_or(destination_has_rows) FROM incsync.ranges WHERE stream = $1",
		stream_name(stream));

	return (Range){.rows_read = rows_int(rows, 0, 0),
				   .destination_has_rows = rows_bool(rows, 0, 1)};
}

Range
range_load(const Stream *stream, int number)
{
	TextRows *rows = catalog_query(
		"SELECT from_key, to_key, pass_order, resume_position, done, rows_read FROM incsync.ranges WHERE stream = $1 AND number = $2::integer",
		stream_name(stream), int_to_text(number));
	const char *secret = stream_secret(stream);

	return (Range){number,
				   unseal_if_secret(secret, rows_text(rows, 0, 0)),
				   unseal_if_secret(secret, rows_text(rows, 0, 1)),
				   rows_text(rows, 0, 2),
				   unseal_position(secret, rows_text(rows, 0, 3)),
				   rows_bool(rows, 0, 4),
				   rows_int(rows, 0, 5)};
}

void
range_save(const Stream *stream, const Range *range)
{
	catalog_query(
		"UPDATE incsync.ranges SET pass_order = $3, resume_position = $4::text[], done = $5::boolean, rows_read = $6::bigint, destination_has_rows = $7::boolean"
		" WHERE stream = $1 AND number = $2::integer",
		stream_name(stream), int_to_text(range->number), range->order,
		seal_position(stream_secret(stream), range->position), bool_to_text(range->is_done),
		int_to_text(range->rows_read), bool_to_text(range->destination_has_rows));
}
