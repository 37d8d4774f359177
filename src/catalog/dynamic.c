/*
 * The table incsync.dynamic_tables.
 */
#include "postgres.h"

#include "utils/snapmgr.h"

#include "catalog/access.h"
#include "catalog/dynamic.h"

#define COLUMNS \
	"definition, sources, why_full, why_rebuild, binds_itself, layout, source_storage, own_storage, rebuild_pace"
#define VALUES "$2, $3::text[], $4, $5, $6::boolean, $7, $8, $9, nullif($10::real, 0)"

/* A new stream has an empty one. */
DynamicRecord *
dynamic_record_load(const Stream *stream)
{
	TextRows *rows = catalog_query(
		"SELECT " COLUMNS " FROM incsync.dynamic_tables WHERE stream = $1", stream_name(stream));
	DynamicRecord *record = palloc0(sizeof(DynamicRecord));

	if (rows->nrows > 0)
		*record = (DynamicRecord){rows_text(rows, 0, 0),
								  list_from_array_text(rows_text(rows, 0, 1)),
								  rows_text(rows, 0, 2),
								  rows_text(rows, 0, 3),
								  rows_bool(rows, 0, 4),
								  rows_text(rows, 0, 5),
								  rows_text(rows, 0, 6),
								  rows_text(rows, 0, 7),
								  rows_text(rows, 0, 8) ? strtod(rows_text(rows, 0, 8), NULL) : 0};
	return record;
}

void
dynamic_record_save(const Stream *stream, const DynamicRecord *record)
{
	catalog_query("INSERT INTO incsync.dynamic_tables (stream, " COLUMNS ") VALUES ($1, " VALUES ")"
				  " ON CONFLICT (stream) DO UPDATE SET (" COLUMNS ") = (" VALUES ")",
				  stream_name(stream), record->definition, list_to_array_text(record->sources),
				  record->why_full, record->why_rebuild, bool_to_text(record->binds_itself),
				  record->layout, record->source_storage, record->own_storage,
				  psprintf("%g", record->rebuild_pace));
}

static List *
ids_of(const TextRows *rows)
{
	List *ids = NIL;

	for (int row = 0; row < rows->nrows; row++)
		ids = lappend_int(ids, (int) rows_int(rows, row, 0));
	return ids;
}

/* The ids of those that have change logs, whoever owns them. */
List *
dynamic_streams_capturing(void)
{
	return ids_of(catalog_read_latest_array(
		"SELECT id FROM incsync.streams JOIN incsync.dynamic_tables ON stream = name"
		" WHERE why_full IS NULL ORDER BY id",
		0, NULL));
}

/* Their ids, whoever owns them. */
List *
dynamic_streams_reading(Oid table)
{
	return ids_of(catalog_query(
		"SELECT id FROM incsync.streams JOIN incsync.checkpoints ON stream = name WHERE mode = '" DYNAMIC_MODE
		"'"
		" AND local_sources::oid[] && ARRAY(SELECT $1::oid UNION SELECT relid FROM pg_partition_tree($1::oid)) ORDER BY id",
		int_to_text(table)));
}

/* The name of a consistent group that writes one of them, and shows no state of its source.  Or
 * NULL. */
char *
inconsistent_group_among(const List *tables, Snapshot snapshot)
{
	const TextRows *rows;

	PushActiveSnapshot(snapshot);
	rows = catalog_read_active(
		"SELECT min(g.name) FROM incsync.streams s JOIN incsync.checkpoints c ON c.stream = s.name JOIN incsync.streams g ON g.id = s.group_id"
		" WHERE (s.options->>'consistent')::boolean AND NOT c.table_missing"
		" AND (NOT c.in_step OR EXISTS (SELECT FROM incsync.rejections WHERE stream = s.name))"
		" AND coalesce(pg_partition_root(s.destination_table::oid)::oid, s.destination_table::oid)"
		" IN (SELECT coalesce(pg_partition_root(t)::oid, t) FROM unnest($1::oid[]) t)",
		oids_to_array_text(tables));
	PopActiveSnapshot();
	return rows_text(rows, 0, 0);
}
