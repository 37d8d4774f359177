/*
 * The tables incsync.change_logs and incsync.change_log_readers.
 *
 * Their OIDs and transaction ids would mean nothing in another cluster, so they are not dumped.
 * All reads are as of now.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "catalog/access.h"
#include "catalog/change_logs.h"

#define READERS \
	"SELECT source, stream_id, view, attributes, trigger_version, next_xid, own_xid, own_command," \
	" running_xids FROM incsync.change_log_readers"

static List *
numbers_from_text(const char *array)
{
	List *numbers = NIL;

	foreach_ptr (const char, number, list_from_array_text(array))
		numbers = lappend_int(numbers, pg_strtoint32(number));
	return numbers;
}

static char *
numbers_to_text(const List *numbers)
{
	List *texts = NIL;

	foreach_int (number, numbers)
		texts = lappend(texts, int_to_text(number));
	return list_to_array_text(texts);
}

/* Returns false if the table has none. */
bool
change_log_load(Oid source, List **attributes)
{
	const TextRows *rows = catalog_read_latest(
		"SELECT attributes FROM incsync.change_logs WHERE source = $1::oid", int_to_text(source));

	*attributes = rows->nrows > 0 ? numbers_from_text(rows_required(rows, 0, 0)) : NIL;
	return rows->nrows > 0;
}

void
change_log_save(Oid source, const List *attributes)
{
	catalog_query("INSERT INTO incsync.change_logs VALUES ($1::oid, $2::smallint[])"
				  " ON CONFLICT (source) DO UPDATE SET attributes = excluded.attributes",
				  int_to_text(source), numbers_to_text(attributes));
}

void
change_log_delete(Oid source)
{
	catalog_query("DELETE FROM incsync.change_logs WHERE source = $1::oid", int_to_text(source));
}

List *
change_log_sources(void)
{
	const TextRows *rows =
		catalog_read_latest_array("SELECT source FROM incsync.change_logs ORDER BY 1", 0, NULL);
	List *sources = NIL;

	for (int row = 0; row < rows->nrows; row++)
		sources = lappend_oid(sources, (Oid) rows_int(rows, row, 0));
	return sources;
}

static LogPosition *
position_from_row(const TextRows *rows, int row, int column)
{
	LogPosition *position = palloc(sizeof(LogPosition));
	const List *running = list_from_array_text(rows_text(rows, row, column + 3));

	*position = (LogPosition){rows_int(rows, row, column), rows_int(rows, row, column + 1),
							  rows_int(rows, row, column + 2), 0,
							  palloc(sizeof(int64) * list_length(running))};
	foreach_ptr (const char, xid, running)
		position->running[position->nrunning++] = pg_strtoint64(xid);
	return position;
}

static List *
readers_from_rows(const TextRows *rows)
{
	List *readers = NIL;

	for (int row = 0; row < rows->nrows; row++)
	{
		LogReader *reader = palloc(sizeof(LogReader));

		*reader = (LogReader){(Oid) rows_int(rows, row, 0),
							  (int32) rows_int(rows, row, 1),
							  (Oid) rows_int(rows, row, 2),
							  numbers_from_text(rows_required(rows, row, 3)),
							  rows_text(rows, row, 4),
							  rows_text(rows, row, 5) ? position_from_row(rows, row, 5) : NULL};
		readers = lappend(readers, reader);
	}
	return readers;
}

List *
readers_of_source(Oid source)
{
	return readers_from_rows(
		catalog_read_latest(READERS " WHERE source = $1::oid", int_to_text(source)));
}

List *
readers_of_stream(int32 stream_id)
{
	return readers_from_rows(catalog_read_latest(
		READERS " WHERE stream_id = $1::integer ORDER BY source", int_to_text(stream_id)));
}

/* Without a position. */
void
reader_insert(const LogReader *reader)
{
	catalog_query("INSERT INTO incsync.change_log_readers"
				  " VALUES ($1::oid, $2::integer, $3::oid, $4::smallint[], $5)",
				  int_to_text(reader->source), int_to_text(reader->stream_id),
				  int_to_text(reader->view), numbers_to_text(reader->attributes),
				  reader->trigger_version);
}

void
reader_delete(const LogReader *reader)
{
	catalog_query("DELETE FROM incsync.change_log_readers"
				  " WHERE source = $1::oid AND stream_id = $2::integer AND view = $3::oid",
				  int_to_text(reader->source), int_to_text(reader->stream_id),
				  int_to_text(reader->view));
}

/* It may be NULL. */
void
readers_save_position(int32 stream_id, const LogPosition *position)
{
	List *running = NIL;

	for (int i = 0; position != NULL && i < position->nrunning; i++)
		running = lappend(running, int_to_text(position->running[i]));
	catalog_query(
		"UPDATE incsync.change_log_readers SET next_xid = $2::bigint, own_xid = $3::bigint,"
		" own_command = $4::bigint, running_xids = $5::bigint[] WHERE stream_id = $1::integer",
		int_to_text(stream_id), position ? int_to_text(position->next_xid) : NULL,
		position ? int_to_text(position->own_xid) : NULL,
		position ? int_to_text(position->own_command) : NULL,
		position ? list_to_array_text(running) : NULL);
}
