/*
 * The index of a table's rows by key.
 *
 * An entry for each row in a B-tree would cost a first copy more than all its other work.  So each
 * batch of rows adds a segment: its entries, sorted, in blocks that a B-tree finds by their last
 * key. A segment never changes.  A key is looked up in all of them, and segments of like size are
 * merged so that they stay few.
 *
 * Nothing says that an entry is void.  It is if its file is no longer in the table, or has that row
 * deleted, which the catalog knows in any case.  In a history, where no row is ever deleted, the
 * entry with the highest number counts.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "catalog/lake_blocks.h"
#include "common/list.h"
#include "dest/iceberg/index.h"
#include "run/methods.h"

/* As many as fit in a row that is not toasted. */
#define BLOCK_ENTRIES 60

/* Fewer void entries than these are not worth a merge of all. */
#define FEW_ENTRIES 10000

typedef struct SegmentCursor
{
	int64 segment;
	StringInfoData block;
	int next;
	bool is_done;
} SegmentCursor;

struct RowIndex
{
	Lake *lake;
	bool is_history;
	Blocks *blocks;
	SegmentCursor *cursors;
	int count;
	StringInfoData found;
};

struct SegmentWriter
{
	const Stream *stream;
	bool is_history;
	Blocks *blocks;
	Segment segment;
	StringInfoData block;
};

static IndexEntry *
entries_of(const StringInfoData *buffer)
{
	return (IndexEntry *) buffer->data;
}

static int
count_entries(const StringInfoData *buffer)
{
	return buffer->len / (int) sizeof(IndexEntry);
}

static void
append_entry(StringInfo buffer, const IndexEntry *entry)
{
	appendBinaryStringInfo(buffer, (const char *) entry, sizeof(IndexEntry));
}

/* To the stored byte order, or back.  A dump may be restored on another kind of machine. */
static void
swap_places(StringInfo block)
{
	for (int i = 0; i < count_entries(block); i++)
		entries_of(block)[i].place = pg_hton64(entries_of(block)[i].place);
}

int
compare_entries(const void *left, const void *right, void *context)
{
	const IndexEntry *a = left;
	const IndexEntry *b = right;
	int order = compare_keys(a, b);

	return order != 0 ? order : (a->place > b->place) - (a->place < b->place);
}

static RowIndex *
open_segments(Lake *lake, const List *segments)
{
	RowIndex *index = palloc(sizeof(RowIndex));

	*index =
		(RowIndex){lake, stream_keeps_history(lake->stream), blocks_open(),
				   palloc0(sizeof(SegmentCursor) * list_length(segments)), list_length(segments)};
	initStringInfo(&index->found);
	foreach_ptr (const Segment, segment, segments)
	{
		index->cursors[foreach_current_index(segment)].segment = segment->id;
		initStringInfo(&index->cursors[foreach_current_index(segment)].block);
	}
	return index;
}

RowIndex *
row_index_open(Lake *lake)
{
	return open_segments(lake, segments_load(lake->stream));
}

void
row_index_close(RowIndex *index)
{
	blocks_close(index->blocks);
	for (int i = 0; i < index->count; i++)
		pfree(index->cursors[i].block.data);
}

static void
load_block(const RowIndex *index, SegmentCursor *cursor, Bytes lowest_key)
{
	CHECK_FOR_INTERRUPTS();
	block_find(index->blocks, cursor->segment, lowest_key, &cursor->block);
	swap_places(&cursor->block);
	cursor->next = 0;
	cursor->is_done = count_entries(&cursor->block) == 0;
}

/* All entries of a key are in one block. */
static void
take_entries(RowIndex *index, SegmentCursor *cursor, const IndexEntry *key)
{
	int count = count_entries(&cursor->block);

	if (!cursor->is_done &&
		(count == 0 || compare_keys(&entries_of(&cursor->block)[count - 1], key) < 0))
		load_block(index, cursor, (Bytes){key->key, KEY_BYTES});
	for (; cursor->next < count_entries(&cursor->block); cursor->next++)
	{
		const IndexEntry *entry = &entries_of(&cursor->block)[cursor->next];
		int order = compare_keys(entry, key);

		if (order > 0)
			return;
		if (order < 0 ||
			(index->is_history ? (int64) entry->place <= index->lake->record->truncated_seq
							   : !lake_has_row(index->lake, entry->place)))
			continue;
		if (!index->is_history || index->found.len == 0)
			append_entry(&index->found, entry);
		else if (entry->place > entries_of(&index->found)->place)
			*entries_of(&index->found) = *entry;
	}
}

/* With that of a delete, which a merged segment must keep while an older one may have the key. */
static int
find_entries(RowIndex *index, const IndexEntry *key, const IndexEntry **found)
{
	resetStringInfo(&index->found);
	for (int i = 0; i < index->count; i++)
		take_entries(index, &index->cursors[i], key);
	*found = entries_of(&index->found);
	return count_entries(&index->found);
}

static int
count_rows(const IndexEntry *found, int count)
{
	return count > 0 && found->hash == NO_ROW ? 0 : count;
}

int
row_index_find(RowIndex *index, const IndexEntry *key, const IndexEntry **found)
{
	int count = find_entries(index, key, found);

	return count_rows(*found, count);
}

/* NULL at the end of its segment. */
static const IndexEntry *
peek(const RowIndex *index, SegmentCursor *cursor)
{
	int count = count_entries(&cursor->block);
	char above[KEY_BYTES + 1] = {0};

	if (!cursor->is_done && cursor->next == count)
	{
		if (count > 0)
			memcpy(above, entries_of(&cursor->block)[count - 1].key, KEY_BYTES);
		load_block(index, cursor, (Bytes){above, count > 0 ? sizeof(above) : 0});
	}
	return cursor->is_done ? NULL : &entries_of(&cursor->block)[cursor->next];
}

static bool
next_entries(RowIndex *index, const IndexEntry **found, int *count)
{
	const IndexEntry *lowest = NULL;
	IndexEntry key;

	for (int i = 0; i < index->count; i++)
	{
		const IndexEntry *entry = peek(index, &index->cursors[i]);

		if (entry != NULL && (lowest == NULL || compare_keys(entry, lowest) < 0))
			lowest = entry;
	}
	if (lowest == NULL)
		return false;
	key = *lowest;
	*count = find_entries(index, &key, found);
	return true;
}

bool
row_index_next(RowIndex *index, const IndexEntry **found, int *count)
{
	if (!next_entries(index, found, count))
		return false;
	*count = count_rows(*found, *count);
	return true;
}

SegmentWriter *
segment_begin(const Lake *lake)
{
	SegmentWriter *writer = palloc(sizeof(SegmentWriter));

	*writer = (SegmentWriter){
		lake->stream, stream_keeps_history(lake->stream), blocks_open(), {lake_next_id()}};
	initStringInfo(&writer->block);
	return writer;
}

static IndexEntry *
last_entry(const SegmentWriter *writer)
{
	return writer->block.len > 0 ? &entries_of(&writer->block)[count_entries(&writer->block) - 1]
								 : NULL;
}

static void
end_block(SegmentWriter *writer)
{
	if (writer->block.len == 0)
		return;
	CHECK_FOR_INTERRUPTS();
	swap_places(&writer->block);
	block_insert(writer->blocks, writer->segment.id, (Bytes){last_entry(writer)->key, KEY_BYTES},
				 bytes_of_buffer(&writer->block));
	writer->segment.entries += count_entries(&writer->block);
	resetStringInfo(&writer->block);
}

void
segment_add(SegmentWriter *writer, const IndexEntry *entry)
{
	IndexEntry *last = last_entry(writer);
	bool has_same_key = last != NULL && compare_keys(last, entry) == 0;

	Assert(last == NULL || compare_keys(last, entry) <= 0);
	if (!has_same_key && count_entries(&writer->block) >= BLOCK_ENTRIES)
		end_block(writer);
	if (has_same_key && writer->is_history)
		*last = *entry;
	else
		append_entry(&writer->block, entry);
}

void
segment_end(SegmentWriter *writer)
{
	end_block(writer);
	blocks_close(writer->blocks);
	if (writer->segment.entries > 0)
		segment_insert(writer->stream, &writer->segment);
}

static void
merge_segments(Lake *lake, const List *segments)
{
	RowIndex *index = open_segments(lake, segments);
	SegmentWriter *writer = segment_begin(lake);
	const IndexEntry *found;
	int count;

	while (next_entries(index, &found, &count))
		for (int i = 0; i < count; i++)
			segment_add(writer, &found[i]);
	segment_end(writer);
	row_index_close(index);
	foreach_ptr (const Segment, segment, segments)
		segment_delete(segment);
}

void
row_index_tidy(Lake *lake)
{
	List *segments = segments_load(lake->stream);
	int64 *weights = palloc(sizeof(int64) * list_length(segments));
	int64 total = 0;

	foreach_ptr (const Segment, segment, segments)
		total += weights[foreach_current_index(segment)] = segment->entries;
	if (total <= 2 * lake_count_rows(lake) + FEW_ENTRIES)
		segments = list_truncate(segments, count_to_merge(weights, list_length(segments)));
	if (segments != NIL)
		merge_segments(lake, segments);
}
