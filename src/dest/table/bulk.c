/*
 * The sink that loads a plain table in bulk, the way COPY does.
 *
 * COPY itself would need every value encoded again, and in binary it buffers
 * 1,000 rows whatever their size.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "executor/executor.h"
#include "utils/snapmgr.h"

#include "common/compat.h"
#include "dest/table/direct.h"
#include "dest/table/sinks.h"

typedef struct BulkSink
{
	Sink base;
	DirectWriter writer;
	BulkInsertState bulk_state;
	CommandId command;
	TupleTableSlot *slots[BATCH_MAX_ROWS];
} BulkSink;

static void
load_batch(Sink *base, const Batch *batch)
{
	BulkSink *sink = (BulkSink *) base;
	DirectWriter *writer = &sink->writer;
	Relation relation = writer->target->relation;

	/* Inserting into the table and its indexes leaks into the current context. */
	MemoryContext context = MemoryContextSwitchTo(batch->memory);

	target_check_keys_present(writer->target, batch);
	PushActiveSnapshot(GetTransactionSnapshot());
	for (int row = 0; row < batch->nrows; row++)
	{
		if (sink->slots[row] == NULL)
			sink->slots[row] = direct_create_slot(writer);
		batch_focus_on(batch, row);
		direct_make_new_row(writer, sink->slots[row], batch_values(batch, row),
							batch_nulls(batch, row));
		ResetPerTupleExprContext(writer->estate);
	}
	batch->focus->values = NULL;

	table_multi_insert(relation, sink->slots, batch->nrows, sink->command, 0, sink->bulk_state);
	for (int row = 0; row < batch->nrows; row++)
	{
		batch_focus_on(batch, row);
		(void) insert_index_tuples(writer->result, sink->slots[row], writer->estate);
		ExecClearTuple(sink->slots[row]);
		ResetPerTupleExprContext(writer->estate);
	}
	batch->focus->values = NULL;

	PopActiveSnapshot();
	MemoryContextSwitchTo(context);
	base->inserted += batch->nrows;
}

static void
finish_load(Sink *base)
{
	BulkSink *sink = (BulkSink *) base;

	FreeBulkInsertState(sink->bulk_state);
	table_finish_bulk_insert(sink->writer.target->relation, 0);
	direct_writer_close(&sink->writer);
}

Sink *
bulk_sink_open(const Target *target)
{
	BulkSink *sink = palloc0(sizeof(BulkSink));

	sink->base.write = load_batch;
	sink->base.finish = finish_load;
	sink->writer = direct_writer_open(target);
	sink->bulk_state = GetBulkInsertState();
	sink->command = GetCurrentCommandId(true);
	return &sink->base;
}
