/*
 * Removing the rows that the source no longer has, or in a history recording that.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "common/list.h"
#include "dest/iceberg/table.h"
#include "run/deletes.h"
#include "run/metadata.h"

typedef struct Ending
{
	LakeStage *stage;
	RowNamer *namer;
	StringInfoData places; /* of uint64, sorted */
	StringInfoData row;
} Ending;

static int
compare_places(const void *left, const void *right)
{
	return (*(const uint64 *) left > *(const uint64 *) right) -
		   (*(const uint64 *) left < *(const uint64 *) right);
}

/* The row of a delete has the values of the last version, and no time of a commit. */
static void
end_if_extra(void *context, Bytes row, uint64 place)
{
	Ending *ending = context;
	const Layout *layout = ending->namer->layout;

	place = entry_of_stored_row(ending->namer, row, place).place;
	if (bsearch(&place, ending->places.data, ending->places.len / sizeof(place), sizeof(place),
				compare_places) == NULL)
		return;
	resetStringInfo(&ending->row);
	for (int i = 0; i < list_length(layout->fields); i++)
		cell_append(&ending->row, i == layout_find_stamp(layout, COMMITTED_AT_COLUMN)
									  ? (Cell){0}
									  : ending->namer->cells[i]);
	lake_stage_add(ending->stage, bytes_of_buffer(&ending->row), ARRIVES_DELETED);
}

static void
append_deletes(Lake *lake, StringInfoData places)
{
	Ending ending = {lake_stage_create(lake), row_namer_create(lake), places, *makeStringInfo()};

	qsort(places.data, places.len / sizeof(uint64), sizeof(uint64), compare_places);
	lake_scan(lake, lake_files(lake, LAKE_DATA), end_if_extra, &ending);
	lake_apply(ending.stage, &(Application){.counts = &(RunCounts){0}});
}

static void
remove_by_key(Chunk *chunk)
{
	Attempt *attempt = chunk->attempt;
	const IcebergTable *table = (IcebergTable *) destination_open(attempt->plan, AccessShareLock);
	Lake *lake = table_open_lake(table);
	SortedRows *keys = read_source_keys(table, lake, &attempt->focus).sorted;
	RowIndex *index = row_index_open(lake);
	StringInfo ended = makeStringInfo();
	const IndexEntry *found;
	int64 stored = 0;

	for (int count; row_index_next(index, &found, &count); stored += count)
		for (int i = 0; i < count && !sorted_rows_seek(keys, found); i++, chunk->counts.deleted++)
			if (stream_keeps_history(attempt->stream))
				appendBinaryStringInfo(ended, (const char *) &found[i].place, sizeof(uint64));
			else
				lake_delete_row(lake, found[i].place);
	row_index_close(index);
	sorted_rows_end(keys);

	if (!attempt->checkpoint->overwriting)
		guard_against_mass_delete(attempt->stream, chunk->counts.deleted, stored, table->base.name);
	if (ended->len > 0)
		append_deletes(lake, *ended);
	iceberg_end_chunk(lake, chunk);
}

/* Rows without a key have gone as the others came. */
void
iceberg_remove_deleted(Chunk *chunk)
{
	TimestampTz started_at = GetCurrentTimestamp();

	if (stream_finds_by_key(chunk->attempt->stream))
		remove_by_key(chunk);
	chunk->attempt->checkpoint->deletes_pending = false;
	deletes_note_search(chunk->attempt, started_at);
}
