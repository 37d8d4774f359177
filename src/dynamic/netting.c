/*
 * Adding up the weights of equal rows, and leaving out those that cancel each other.
 *
 * It does that in as many batches as maintenance_work_mem calls for.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "common/image.h"
#include "common/list.h"
#include "dynamic/netting.h"

typedef struct NetRow
{
	Image image;
	HeapTuple tuple;
	int64 weight;
} NetRow;

struct Netting
{
	NetRows output;
	MemoryContext memory; /* of a batch */
	HTAB *by_image;
	List *rows; /* in their order, which keeps the two halves of an update together */
	StringInfoData image;
};

static void
start_batch(Netting *netting)
{
	MemoryContext context = MemoryContextSwitchTo(netting->memory);

	MemoryContextReset(netting->memory);
	netting->rows = NIL;
	netting->by_image = image_table_create(sizeof(NetRow));
	MemoryContextSwitchTo(context);
}

/* The last column is the weight, a bigint. */
Netting *
netting_begin(TupleDesc columns)
{
	Netting *netting = palloc0(sizeof(Netting));

	Assert(TupleDescAttr(columns, columns->natts - 1)->atttypid == INT8OID);
	netting->output = (NetRows){tuplestore_begin_heap(false, false, work_mem), columns, 0, true};
	netting->memory =
		AllocSetContextCreate(CurrentMemoryContext, "incsync netting", ALLOCSET_DEFAULT_SIZES);
	initStringInfo(&netting->image);
	start_batch(netting);
	return netting;
}

/* Nothing follows the weight in a tuple, so it can be set in place. */
static void
end_batch(const Netting *netting)
{
	foreach_ptr (const NetRow, row, netting->rows)
	{
		if (row->weight == 0)
			continue;
		memcpy((char *) row->tuple->t_data + row->tuple->t_len - sizeof(int64), &row->weight,
			   sizeof(int64));
		tuplestore_puttuple(netting->output.rows, row->tuple);
	}
}

void
netting_add(Netting *netting, Datum *values, bool *nulls)
{
	MemoryContext context = MemoryContextSwitchTo(netting->memory);
	TupleDesc columns = netting->output.columns;
	int count = columns->natts - 1;
	NetRow *row;

	Assert(!nulls[count]);
	resetStringInfo(&netting->image);
	append_row_image(&netting->image, columns, count, values, nulls);
	row = image_table_enter(netting->by_image, sizeof(NetRow), &netting->image);
	if (row->tuple == NULL)
	{
		row->tuple = heap_form_tuple(columns, values, nulls);
		netting->rows = lappend(netting->rows, row);
	}
	row->weight += DatumGetInt64(values[count]);
	netting->output.rows_added++;
	MemoryContextSwitchTo(context);

	if (MemoryContextMemAllocated(netting->memory, true) <= (Size) maintenance_work_mem * 1024)
		return;
	end_batch(netting);
	start_batch(netting);
	netting->output.is_complete = false;
}

NetRows
netting_end(Netting *netting)
{
	end_batch(netting);
	MemoryContextDelete(netting->memory);
	return netting->output;
}
