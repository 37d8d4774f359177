/*
 * The table incsync.lakes.
 */
#include "postgres.h"

#include "catalog/access.h"
#include "catalog/lake_blocks.h"
#include "catalog/lakes.h"

#define COLUMNS \
	"location, table_namespace, table_name, tag, layout, snapshot_id, sequence_number, pending, epoch, swept_epoch, next_seq, truncated_seq, shown_snapshot_id, shown_schema_id, shown_spec_id, table_uuid, metadata_location, previous_metadata_location"
#define VALUES \
	"$2, $3, $4, $5, $6, $7::bigint, $8::bigint, $9, $10::bigint, $11::bigint, $12::bigint, $13::bigint, $14::bigint, $15::integer, $16::integer, $17, $18, $19"

/* By id, since the stream may be about to get another name. */
LakeRecord *
lake_record_load(const Stream *stream)
{
	const TextRows *rows = catalog_query(
		"SELECT " COLUMNS
		" FROM incsync.lakes WHERE stream = (SELECT name FROM incsync.streams WHERE id = $1::integer) AND location = $2",
		int_to_text(stream->id), stream_option(stream, OPT_DESTINATION));
	LakeRecord *record;

	if (rows->nrows == 0)
		return NULL;
	record = palloc(sizeof(LakeRecord));
	*record = (LakeRecord){rows_text(rows, 0, 0),  rows_text(rows, 0, 1),  rows_text(rows, 0, 2),
						   rows_text(rows, 0, 3),  rows_text(rows, 0, 4),  rows_int(rows, 0, 5),
						   rows_int(rows, 0, 6),   rows_text(rows, 0, 7),  rows_int(rows, 0, 8),
						   rows_int(rows, 0, 9),   rows_int(rows, 0, 10),  rows_int(rows, 0, 11),
						   rows_int(rows, 0, 12),  rows_int(rows, 0, 13),  rows_int(rows, 0, 14),
						   rows_text(rows, 0, 15), rows_text(rows, 0, 16), rows_text(rows, 0, 17)};
	return record;
}

void
lake_record_save(const Stream *stream, const LakeRecord *record)
{
	catalog_query("INSERT INTO incsync.lakes (stream, " COLUMNS ") VALUES ($1, " VALUES
				  ") ON CONFLICT (stream) DO UPDATE SET (" COLUMNS ") = (" VALUES ")",
				  stream_name(stream), record->location, record->namespace, record->table,
				  record->tag, record->layout, int_to_text(record->snapshot_id),
				  int_to_text(record->sequence_number), record->pending, int_to_text(record->epoch),
				  int_to_text(record->swept_epoch), int_to_text(record->next_seq),
				  int_to_text(record->truncated_seq), int_to_text(record->shown_snapshot_id),
				  int_to_text(record->shown_schema_id), int_to_text(record->shown_spec_id),
				  record->uuid, record->metadata_location, record->previous_location);
}

bool
lake_name_is_taken(const Stream *stream, const char *namespace, const char *table)
{
	return catalog_query(
			   "SELECT FROM incsync.lakes WHERE table_namespace = $2 AND table_name = $3 AND stream <> $1",
			   stream_name(stream), namespace, table)
			   ->nrows > 0;
}

void
lake_forget(const Stream *stream)
{
	segments_delete_all(stream);
	catalog_query(
		"WITH files AS (DELETE FROM incsync.lake_files WHERE stream = $1), deletes AS (DELETE FROM incsync.lake_deletes WHERE stream = $1) DELETE FROM incsync.lakes WHERE stream = $1",
		stream_name(stream));
}

int64
lake_next_id(void)
{
	return rows_int(catalog_query("SELECT nextval($1::regclass)", "incsync.lake_ids"), 0, 0);
}
