/*
 * Applying staged rows to a table: deciding what each changes, and writing those that do.
 *
 * They go in slices that fit in memory.  A slice is sorted by key, so that one walk of the index
 * serves all its rows, and then by partition, so that only one file is open at a time.  Its segment
 * is in the index before the next slice is looked up.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "catalog/lake_blocks.h"
#include "common/list.h"
#include "dest/iceberg/stage.h"
#include "run/methods.h"

#define SLICE_ROWS 500000
#define READ_AHEAD_BYTES (256 * 1024)

typedef struct Applier
{
	LakeStage *stage;
	Lake *lake;
	const Application *how;
	Keeping keeping;
	DataWriter *writer;

	/* Staged bytes from window_offset on. */
	StringInfoData window;
	int64 window_offset;
	int64 next_offset; /* after the last row that was read */
} Applier;

static bool
is_delete(const StagedRow *row)
{
	return row->arrival == ARRIVES_DELETED || row->arrival == ARRIVES_DELETED_IF_KNOWN;
}

/* Of the rows of one key, only the last counts.  Returns whether it is to be written. */
static bool
decide_merge(const Applier *applier, const StagedRow *last, const IndexEntry *stored, int count)
{
	RunCounts *counts = applier->how->counts;

	if (count == 1 && !is_delete(last) && stored->hash == last->entry.hash)
		return false;
	for (int i = 0; i < count; i++)
		lake_delete_row(applier->lake, stored[i].place);
	if (is_delete(last))
		counts->deleted += count > 0;
	else if (count > 0)
		counts->updated++;
	else
		counts->inserted++;
	return !is_delete(last);
}

/* It gives the row its letter, and counts it. */
static void
append_as(const Applier *applier, StagedRow *row, Arrival arrival)
{
	RunCounts *counts = applier->how->counts;

	counts->inserted += arrival == ARRIVES_INSERTED;
	counts->updated += arrival == ARRIVES_UPDATED;
	counts->deleted += arrival == ARRIVES_DELETED;
	if (row->arrival != ARRIVES_READ || !applier->how->is_first_copy)
		row->arrival = arrival;
	if (arrival == ARRIVES_DELETED)
		row->entry.hash = NO_ROW;
}

/* The same for a history.  current is the hash of the key's last version. */
static bool
decide_version(const Applier *applier, StagedRow *row, bool is_last_of_key, uint64 *current)
{
	if (row->arrival == ARRIVES_READ
			? !is_last_of_key || row->entry.hash == *current
			: row->arrival == ARRIVES_DELETED_IF_KNOWN && *current == NO_ROW)
		return false;
	append_as(applier, row,
			  is_delete(row)				 ? ARRIVES_DELETED
			  : row->arrival != ARRIVES_READ ? row->arrival
			  : *current == NO_ROW			 ? ARRIVES_INSERTED
											 : ARRIVES_UPDATED);
	*current = row->entry.hash;
	return true;
}

/* Moves those that are to be written to the front, and returns how many they are. */
static int
decide_by_key(const Applier *applier, StagedRow *rows, int count)
{
	RowIndex *index = row_index_open(applier->lake);
	int kept = 0;

	qsort_interruptible(rows, count, sizeof(StagedRow), compare_entries, NULL);
	for (int first = 0, end = 0; first < count; first = end)
	{
		const IndexEntry *stored;
		int found = row_index_find(index, &rows[first].entry, &stored);
		uint64 current = found > 0 ? stored->hash : NO_ROW;

		while (end < count && compare_keys(&rows[end].entry, &rows[first].entry) == 0)
			end++;
		for (int i = applier->keeping == KEEP_LATEST ? end - 1 : first; i < end; i++)
			if (applier->keeping == KEEP_LATEST
					? decide_merge(applier, &rows[i], stored, found)
					: decide_version(applier, &rows[i], i == end - 1, &current))
				rows[kept++] = rows[i];
	}
	row_index_close(index);
	return kept;
}

static int
decide(const Applier *applier, StagedRow *rows, int count)
{
	if (stream_finds_by_key(applier->lake->stream) && !applier->how->is_load &&
		rows->arrival != ARRIVES_TRUNCATED)
		return decide_by_key(applier, rows, count);
	for (int i = 0; i < count; i++)
		if (rows[i].arrival != ARRIVES_MOVED)
			append_as(applier, &rows[i],
					  rows[i].arrival == ARRIVES_READ ? ARRIVES_INSERTED
					  : is_delete(&rows[i])			  ? ARRIVES_DELETED
													  : rows[i].arrival);
	return count;
}

/* It reads ahead only while the rows come in the order in which they were staged. */
static Bytes
read_row(Applier *applier, const StagedRow *row)
{
	StringInfo window = &applier->window;

	if (row->offset < applier->window_offset ||
		row->offset + row->length > applier->window_offset + window->len)
	{
		SpooledFile rows = spool_as_file(applier->stage->rows);
		int length = row->offset == applier->next_offset
						 ? (int) Min(Max(READ_AHEAD_BYTES, row->length), rows.bytes - row->offset)
						 : row->length;

		resetStringInfo(window);
		enlargeStringInfo(window, length);
		spool_read(&rows, row->offset, window->data, length);
		window->len = length;
		applier->window_offset = row->offset;
	}
	applier->next_offset = row->offset + row->length;
	return (Bytes){window->data + (row->offset - applier->window_offset), row->length};
}

static void
write_row(Applier *applier, StagedRow *row)
{
	RowNamer *namer = applier->stage->namer;
	int64 seq = applier->lake->record->next_seq + (int64) row->entry.place;
	char letter = (char) row->arrival;
	CellRoom room;

	CHECK_FOR_INTERRUPTS();
	row_split(namer, read_row(applier, row));
	if (namer->seq >= 0 && row->arrival != ARRIVES_MOVED)
	{
		namer->cells[namer->op] = (Cell){&letter, 1};
		namer->cells[namer->seq] = cell_of_number(seq, &room);
	}
	row->entry.place = data_writer_add(
		applier->writer, *(Bytes *) list_nth(applier->stage->partitions, row->partition),
		namer->cells);
	if (applier->keeping == KEEP_VERSIONS)
		row->entry.place = seq;
	if (row->arrival == ARRIVES_TRUNCATED)
		applier->lake->record->truncated_seq = seq;
}

static int
compare_destinations(const void *left, const void *right, void *context)
{
	const StagedRow *a = left;
	const StagedRow *b = right;

	return a->partition != b->partition ? a->partition - b->partition
										: (a->offset > b->offset) - (a->offset < b->offset);
}

static void
write_rows(Applier *applier, StagedRow *rows, int count)
{
	if (applier->writer == NULL)
		applier->writer = data_writer_create(applier->lake);
	qsort_interruptible(rows, count, sizeof(StagedRow), compare_destinations, NULL);
	for (int i = 0; i < count; i++)
		write_row(applier, &rows[i]);
	data_writer_end_file(applier->writer);
}

/* The entries of a history do not say where their rows are, and so stay right when those move. */
static void
index_rows(const Applier *applier, StagedRow *rows, int count)
{
	SegmentWriter *segment;

	if (applier->keeping != KEEP_LATEST &&
		(applier->keeping != KEEP_VERSIONS || rows->arrival == ARRIVES_MOVED))
		return;
	qsort_interruptible(rows, count, sizeof(StagedRow), compare_entries, NULL);
	segment = segment_begin(applier->lake);
	for (int i = 0; i < count; i++)
		segment_add(segment, &rows[i].entry);
	segment_end(segment);
}

static void
empty_table(const Applier *applier)
{
	applier->how->counts->deleted += lake_count_rows(applier->lake);
	foreach_ptr (LakeFile, file, lake_files(applier->lake, LAKE_DATA))
		lake_drop_file(applier->lake, file);
	segments_delete_all(applier->lake->stream);
}

static void
apply_slice(Applier *applier, StagedRow *rows, int count)
{
	if (rows->arrival == ARRIVES_TRUNCATED && applier->keeping == KEEP_LATEST)
	{
		empty_table(applier);
		return;
	}
	count = decide(applier, rows, count);
	if (count == 0)
		return;
	if (applier->stage->direct == NULL)
		write_rows(applier, rows, count);

	index_rows(applier, rows, count);
}

/* A TRUNCATE is a slice by itself. */
static void
apply_between_truncates(Applier *applier, StagedRow *rows, int count)
{
	for (int first = 0, end; first < count; first = end)
	{
		for (end = first + 1; end < count && rows[first].arrival != ARRIVES_TRUNCATED &&
							  rows[end].arrival != ARRIVES_TRUNCATED;
			 end++)
			;
		apply_slice(applier, rows + first, end - first);
	}
}

void
lake_apply(LakeStage *stage, const Application *how)
{
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "incsync apply", ALLOCSET_DEFAULT_SIZES);
	MemoryContext context = MemoryContextSwitchTo(memory);
	Applier applier = {stage, stage->lake, how, stream_keeping(stage->lake->stream)};
	int64 total = lake_stage_count(stage);
	StagedRow *rows = palloc(sizeof(StagedRow) * Min(total, SLICE_ROWS));

	Assert(stage->direct == NULL || how->is_load);
	if (stage->direct != NULL)
		data_writer_end_file(stage->direct);
	initStringInfo(&applier.window);
	for (int64 done = 0; done < total; done += SLICE_ROWS)
	{
		int count = (int) Min(total - done, SLICE_ROWS);

		lake_stage_read(stage, done, count, rows);
		apply_between_truncates(&applier, rows, count);
	}
	if (applier.writer != NULL && stage->namer->seq >= 0)
		stage->lake->record->next_seq += total;
	MemoryContextSwitchTo(context);
	MemoryContextDelete(memory);
}
