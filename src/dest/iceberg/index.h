/*
 * Finding the stored row of a key, and whether it has changed, without reading a file.
 */
#ifndef INCSYNC_DEST_ICEBERG_INDEX_H
#define INCSYNC_DEST_ICEBERG_INDEX_H

#include "dest/iceberg/lake.h"

#define KEY_BYTES 16

typedef struct IndexEntry
{
	char key[KEY_BYTES];
	uint64 place; /* in a history, its _incsync_seq */
	uint64 hash;  /* of its values; NO_ROW for a delete in a history */
} IndexEntry;

#define NO_ROW 0

static inline int
compare_keys(const IndexEntry *left, const IndexEntry *right)
{
	return memcmp(left->key, right->key, KEY_BYTES);
}

/* By key and place. */
extern int compare_entries(const void *left, const void *right, void *context);

/* Works out the entries of rows in the lake's layout. */
typedef struct RowNamer
{
	const Layout *layout;
	uint64 salt;
	int op; /* indexes of the stamps that it has, or -1 */
	int seq;
	int synced_at;
	Cell *cells; /* of the last row */
	StringInfoData scratch;
} RowNamer;

extern RowNamer *row_namer_create(const Lake *lake);
extern void row_split(RowNamer *namer, Bytes row);

/* These split the row.  Without a key, its hash is one.  A stored row's place may be its stamp. */
extern IndexEntry entry_of_row(RowNamer *namer, Bytes row);
extern IndexEntry entry_of_stored_row(RowNamer *namer, Bytes row, uint64 place);

/* It must be closed in the same subtransaction. */
typedef struct RowIndex RowIndex;

extern RowIndex *row_index_open(Lake *lake);
extern void row_index_close(RowIndex *index);

/*
 * The entries of the key's current rows, of which there is one unless the key has changed.  They
 * last until the next call, which must be for a higher key.
 */
extern int row_index_find(RowIndex *index, const IndexEntry *key, const IndexEntry **found);

/* The same for the next key that it has, instead.  Returns false at the end. */
extern bool row_index_next(RowIndex *index, const IndexEntry **found, int *count);

/* Takes entries by rising key and place. */
typedef struct SegmentWriter SegmentWriter;

extern SegmentWriter *segment_begin(const Lake *lake);
extern void segment_add(SegmentWriter *writer, const IndexEntry *entry);
extern void segment_end(SegmentWriter *writer);

extern void row_index_tidy(Lake *lake);

#endif
