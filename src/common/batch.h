/*
 * Rows on their way from a reader to a sink.
 */
#ifndef INCSYNC_COMMON_BATCH_H
#define INCSYNC_COMMON_BATCH_H

#include "access/tupdesc.h"
#include "common/list.h"

#define BATCH_MAX_ROWS 500

/* Without a key, this many columns name a row in messages. */
#define NAMING_COLUMNS 4

/* The columns that flow, with the types that the sink wants. */
typedef struct RowShape
{
	TupleDesc columns;
	int nread;				  /* the first columns come from the source */
	NullableDatum *constants; /* for each column; those of the others are in every row */
	List *key;				  /* indexes into columns, of those that name a row */
} RowShape;

/*
 * The row being worked on, so that an error can name it.  What it points to
 * outlives the failed subtransaction, since printing a key needs the catalogs.
 */
typedef struct RowFocus
{
	const RowShape *shape;
	const Datum *values; /* NULL if no row, or its key is not known yet */
	const bool *nulls;
	const char *column; /* set while a value is converted */
} RowFocus;

typedef struct Batch
{
	const RowShape *shape;
	RowFocus *focus;
	MemoryContext memory; /* holds the values */
	int nrows;
	size_t bytes;
	Datum *values;
	bool *nulls;
} Batch;

extern Batch *batch_create(const RowShape *shape, RowFocus *focus);
extern void batch_clear(Batch *batch);
extern void batch_add_row(Batch *batch, const Batch *from, int row);
extern bool batch_is_full(const Batch *batch);

extern List *shape_column_names(const RowShape *shape);
extern TupleDesc shape_read_columns(const RowShape *shape, int more);
extern List *shape_read_names(const RowShape *shape);
extern char *focus_describe_key(const RowFocus *focus);

static inline Datum *
batch_values(const Batch *batch, int row)
{
	return batch->values + (size_t) row * batch->shape->columns->natts;
}

static inline bool *
batch_nulls(const Batch *batch, int row)
{
	return batch->nulls + (size_t) row * batch->shape->columns->natts;
}

static inline void
batch_focus_on(const Batch *batch, int row)
{
	batch->focus->shape = batch->shape;
	batch->focus->values = batch_values(batch, row);
	batch->focus->nulls = batch_nulls(batch, row);
}

static inline char *
shape_column_name(const RowShape *shape, int column)
{
	return NameStr(TupleDescAttr(shape->columns, column)->attname);
}

#endif
