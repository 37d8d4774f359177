/*
 * Writing a table's files again: those that are small or mostly deleted, or all for a new layout.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "catalog/lake_blocks.h"
#include "common/list.h"
#include "dest/iceberg/sorted.h"
#include "dest/iceberg/stage.h"
#include "run/methods.h"

/* A file is written again once this share of its rows is deleted. */
#define WORN_PERCENT 10

/* About so many are staged at a time, and compacted in one snapshot. */
#define ROWS_AT_A_TIME 2000000

typedef struct Reindexing
{
	RowNamer *namer;
	SortedRows *rows;
} Reindexing;

static void
stage_moved_row(void *context, Bytes row, uint64 place)
{
	lake_stage_add(context, row, ARRIVES_MOVED);
}

void
lake_rewrite_files(Lake *lake, const List *files)
{
	for (int next = 0; next < list_length(files);)
	{
		MemoryContext memory =
			AllocSetContextCreate(CurrentMemoryContext, "incsync rewrite", ALLOCSET_DEFAULT_SIZES);
		MemoryContext context = MemoryContextSwitchTo(memory);
		LakeStage *stage = lake_stage_create(lake);

		for (; next < list_length(files) && lake_stage_count(stage) < ROWS_AT_A_TIME; next++)
		{
			lake_scan(lake, list_make1(list_nth(files, next)), stage_moved_row, stage);
			lake_drop_file(lake, list_nth(files, next));
		}
		lake_apply(stage, &(Application){.is_load = true});
		MemoryContextSwitchTo(context);
		MemoryContextDelete(memory);
	}
}

static void
collect_entry(void *context, Bytes row, uint64 place)
{
	const Reindexing *reindexing = context;
	IndexEntry entry = entry_of_stored_row(reindexing->namer, row, place);

	sorted_rows_add(reindexing->rows, &entry, bytes_of_text(""));
}

void
lake_rebuild_index(Lake *lake)
{
	SegmentWriter *segment;
	SortedRows *rows;

	segments_delete_all(lake->stream);
	if (!stream_finds_by_key(lake->stream))
		return;
	rows = sorted_rows_create();
	lake_scan(lake, lake_files(lake, LAKE_DATA), collect_entry,
			  &(Reindexing){row_namer_create(lake), rows});
	segment = segment_begin(lake);
	for (sorted_rows_sort(rows); rows->has_row; sorted_rows_advance(rows))
		segment_add(segment, &rows->entry);
	segment_end(segment);
	sorted_rows_end(rows);
}

static bool
is_worn(const Lake *lake, const LakeFile *file)
{
	int64 deleted = file->rows - file->live_rows;

	return deleted > 0 && (option_is(&lake->stream->options, OPT_ICEBERG_UPDATES, "rewrite") ||
						   deleted * 100 >= file->rows * WORN_PERCENT);
}

/* Of one partition. */
static List *
choose_files(const Lake *lake, const List *files)
{
	List *worn = NIL;
	List *small = NIL;

	foreach_ptr (LakeFile, file, files)
		if (is_worn(lake, file))
			worn = lappend(worn, file);
		else if (data_file_is_small(lake, file))
			small = lappend(small, file);
	return list_concat(worn, list_truncate(small, choose_to_merge(small)));
}

bool
lake_tidy(Lake *lake)
{
	List *chosen = NIL;
	int64 rows = 0;

	foreach_ptr (const List, partition, group_by_partition(lake_files(lake, LAKE_DATA)))
		foreach_ptr (LakeFile, file, rows < ROWS_AT_A_TIME ? choose_files(lake, partition) : NIL)
		{
			chosen = rows < ROWS_AT_A_TIME ? lappend(chosen, file) : chosen;
			rows += file->live_rows;
		}
	if (chosen == NIL)
	{
		row_index_tidy(lake);
		return false;
	}
	lake_rewrite_files(lake, chosen);
	lake_commit(lake, false);
	return true;
}
