/*
 * Finding, replacing and adding stored rows without the executor.  For use inside dest/table/.
 */
#ifndef INCSYNC_DEST_TABLE_STORED_H
#define INCSYNC_DEST_TABLE_STORED_H

#include "access/genam.h"

#include "dest/table/direct.h"

typedef struct StoredRows
{
	DirectWriter writer;
	Relation index;
	ScanKey scan_keys;
	List *compared_columns;
	bool has_replaced;

	/* For one batch. */
	IndexScanDesc scan;

	TupleTableSlot *found;
	TupleTableSlot *replacement; /* has the values of found, until they are changed */
} StoredRows;

typedef void (*RowWriter)(Sink *sink, const Batch *batch, int row);

extern StoredRows *stored_rows_open(const Target *target);
extern void stored_rows_close(StoredRows *rows);
extern void stored_rows_visit(StoredRows *rows, const Batch *batch, RowWriter write, Sink *sink);

/* These take a row in the target's shape. */
extern bool stored_row_find(StoredRows *rows, const Datum *values);
extern bool stored_row_differs(const StoredRows *rows, int column, const Datum *values,
							   const bool *nulls);
extern void stored_row_take_stamps(StoredRows *rows, const Datum *values, const bool *nulls);
extern bool stored_row_replace(StoredRows *rows);
extern bool stored_row_add(StoredRows *rows, const Datum *values, const bool *nulls);

static inline NullableDatum
stored_row_value(const StoredRows *rows, int column)
{
	int place = rows->writer.target->attnums[column] - 1;

	return (NullableDatum){rows->found->tts_values[place], rows->found->tts_isnull[place]};
}

static inline void
stored_row_set(StoredRows *rows, int column, Datum value, bool isnull)
{
	int place = rows->writer.target->attnums[column] - 1;

	rows->replacement->tts_values[place] = value;
	rows->replacement->tts_isnull[place] = isnull;
}

#endif
