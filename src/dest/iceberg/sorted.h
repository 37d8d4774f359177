/*
 * Entries that are sorted by key and place, however many they are.
 */
#ifndef INCSYNC_DEST_ICEBERG_SORTED_H
#define INCSYNC_DEST_ICEBERG_SORTED_H

#include "executor/tuptable.h"
#include "utils/tuplesort.h"

#include "dest/iceberg/index.h"

typedef struct SortedRows
{
	Tuplesortstate *sort;
	TupleTableSlot *in;
	TupleTableSlot *out;
	StringInfoData record;
	uint64 lowest_place; /* any below it are passed over */

	/* The current one. */
	bool has_row;
	IndexEntry entry;
	Bytes extra;
} SortedRows;

extern SortedRows *sorted_rows_create(void);
extern void sorted_rows_add(SortedRows *rows, const IndexEntry *entry, Bytes extra);

/* Each goes to the first. */
extern void sorted_rows_sort(SortedRows *rows);
extern void sorted_rows_rewind(SortedRows *rows);

extern void sorted_rows_advance(SortedRows *rows);
extern void sorted_rows_end(SortedRows *rows);

/* Advances to the first with that key or a higher one.  Returns whether it has the key. */
extern bool sorted_rows_seek(SortedRows *rows, const IndexEntry *key);

#endif
