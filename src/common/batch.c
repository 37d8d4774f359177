/*
 * Rows on their way from a reader to a sink.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/memutils.h"

#include "common/batch.h"
#include "common/names.h"
#include "common/query.h"

/* Small enough that the source refills the socket while a batch is written. */
#define BATCH_MAX_BYTES ((size_t) 128 * 1024)

/* Kept across batches, so that the usual batch needs no malloc. */
#define BATCH_KEPT_MEMORY ((size_t) 2 * 1024 * 1024)

#define MAX_PRINTED_KEY_BYTES 200

Batch *
batch_create(const RowShape *shape, RowFocus *focus)
{
	Batch *batch = palloc0(sizeof(Batch));
	size_t cells = (size_t) BATCH_MAX_ROWS * shape->columns->natts;

	batch->shape = shape;
	batch->focus = focus;
	batch->memory = AllocSetContextCreate(CurrentMemoryContext, "incsync batch", BATCH_KEPT_MEMORY,
										  BATCH_KEPT_MEMORY, BATCH_KEPT_MEMORY);
	batch->values = palloc(sizeof(Datum) * cells);
	batch->nulls = palloc(sizeof(bool) * cells);
	for (int column = shape->nread; column < shape->columns->natts; column++)
	{
		for (int row = 0; row < BATCH_MAX_ROWS; row++)
		{
			batch_values(batch, row)[column] = shape->constants[column].value;
			batch_nulls(batch, row)[column] = shape->constants[column].isnull;
		}
	}
	return batch;
}

void
batch_clear(Batch *batch)
{
	batch->focus->values = NULL;
	MemoryContextReset(batch->memory);
	batch->nrows = 0;
	batch->bytes = 0;
}

/* From a batch that begins with the same columns.  The values stay in its memory. */
void
batch_add_row(Batch *batch, const Batch *from, int row)
{
	int nread = batch->shape->nread;

	memcpy(batch_values(batch, batch->nrows), batch_values(from, row), sizeof(Datum) * nread);
	memcpy(batch_nulls(batch, batch->nrows), batch_nulls(from, row), sizeof(bool) * nread);
	batch->nrows++;
}

bool
batch_is_full(const Batch *batch)
{
	return batch->nrows >= BATCH_MAX_ROWS || batch->bytes >= BATCH_MAX_BYTES;
}

List *
shape_column_names(const RowShape *shape)
{
	List *names = NIL;

	for (int column = 0; column < shape->columns->natts; column++)
		names = lappend(names, shape_column_name(shape, column));
	return names;
}

/* The columns that it reads, with room for more. */
TupleDesc
shape_read_columns(const RowShape *shape, int more)
{
	TupleDesc columns = CreateTemplateTupleDesc(shape->nread + more);

	for (int attnum = 1; attnum <= shape->nread; attnum++)
		TupleDescCopyEntry(columns, (AttrNumber) attnum, shape->columns, (AttrNumber) attnum);
	return columns;
}

List *
shape_read_names(const RowShape *shape)
{
	return list_truncate(shape_column_names(shape), shape->nread);
}

static char *
clipped(char *text)
{
	int length = (int) strlen(text);

	if (length <= MAX_PRINTED_KEY_BYTES)
		return text;
	return psprintf("%s...", pnstrdup(text, pg_mbcliplen(text, length, MAX_PRINTED_KEY_BYTES)));
}

/* "(a, b)=(1, 2)", or NULL if no row is in focus. */
char *
focus_describe_key(const RowFocus *focus)
{
	const RowShape *shape = focus->shape;
	List *names = NIL;
	List *values = NIL;

	if (focus->values == NULL || shape->key == NIL)
		return NULL;

	foreach_int (column, shape->key)
	{
		Oid type = TupleDescAttr(shape->columns, column)->atttypid;

		names = lappend(names, shape_column_name(shape, column));
		values = lappend(values, focus->nulls[column]
									 ? pstrdup("null")
									 : clipped(value_to_text(focus->values[column], type)));
	}
	return psprintf("(%s)=(%s)", join_identifiers(names), join_strings(values, ", "));
}
