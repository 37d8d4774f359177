/*
 * Rows without a key, which can only be counted against the stored ones that equal them.
 */
#include "postgres.h"

#include "dest/iceberg/sorted.h"
#include "dest/iceberg/stage.h"

#define READ_ROWS 1000

typedef struct Collector
{
	RowNamer *namer;
	SortedRows *rows;
} Collector;

static void
collect_stored(void *context, Bytes row, uint64 place)
{
	const Collector *collector = context;
	IndexEntry entry = entry_of_row(collector->namer, row);

	entry.place = place;
	sorted_rows_add(collector->rows, &entry, bytes_of_text(""));
}

/* Empties the stage. */
static SortedRows *
sort_staged(LakeStage *stage)
{
	StagedRow *rows = palloc(sizeof(StagedRow) * READ_ROWS);
	SortedRows *sorted = sorted_rows_create();
	int64 total = lake_stage_count(stage);

	for (int64 i = 0; i < total; i++)
	{
		if (i % READ_ROWS == 0)
			lake_stage_read(stage, i, (int) Min(total - i, READ_ROWS), rows);
		sorted_rows_add(sorted, &rows[i % READ_ROWS].entry,
						(Bytes){(const char *) &rows[i % READ_ROWS], sizeof(StagedRow)});
	}
	spool_truncate(stage->entries, 0);
	sorted_rows_sort(sorted);
	return sorted;
}

void
lake_stage_keep_missing(LakeStage *stage, bool deletes_others, RunCounts *counts)
{
	const List *files = lake_files(stage->lake, LAKE_DATA);
	SortedRows *staged;
	SortedRows *stored;

	if (files == NIL)
		return;
	stored = sorted_rows_create();
	lake_scan(stage->lake, files, collect_stored, &(Collector){stage->namer, stored});
	sorted_rows_sort(stored);
	staged = sort_staged(stage);
	while (staged->has_row || (stored->has_row && deletes_others))
	{
		int order = !stored->has_row   ? -1
					: !staged->has_row ? 1
									   : compare_keys(&staged->entry, &stored->entry);

		if (order < 0)
		{
			StagedRow missing;

			memcpy(&missing, staged->extra.data, sizeof(missing));
			missing.entry.place = lake_stage_count(stage);
			spool_write(stage->entries, (const char *) &missing, sizeof(missing));
		}
		else if (order > 0 && deletes_others)
		{
			lake_delete_row(stage->lake, stored->entry.place);
			counts->deleted++;
		}
		if (order <= 0)
			sorted_rows_advance(staged);
		if (order >= 0)
			sorted_rows_advance(stored);
	}
	sorted_rows_end(staged);
	sorted_rows_end(stored);
}
