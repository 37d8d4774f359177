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
#include "rewrite/rewriteHandler.h"

#include "common/compat.h"
#include "dest/table/sinks.h"

typedef struct BulkSink
{
	Sink base;
	const Target *target;
	EState *estate;
	ResultRelInfo *result;
	BulkInsertState bulk_state;
	CommandId command;
	ExprState **defaults; /* for each attribute; NULL if it has none, or receives values */
	TupleTableSlot *slots[BATCH_MAX_ROWS];
} BulkSink;

static void
fill_slot(BulkSink *sink, TupleTableSlot *slot, const Batch *batch, int row)
{
	TupleDesc descriptor = slot->tts_tupleDescriptor;
	const Datum *values = batch_values(batch, row);
	const bool *nulls = batch_nulls(batch, row);

	ExecClearTuple(slot);
	for (int i = 0; i < descriptor->natts; i++)
	{
		slot->tts_isnull[i] = true;
		if (sink->defaults[i] != NULL)
			slot->tts_values[i] = ExecEvalExprSwitchContext(
				sink->defaults[i], GetPerTupleExprContext(sink->estate), &slot->tts_isnull[i]);
	}
	for (int column = 0; column < batch->shape->columns->natts; column++)
	{
		slot->tts_values[sink->target->attnums[column] - 1] = values[column];
		slot->tts_isnull[sink->target->attnums[column] - 1] = nulls[column];
	}
	complete_and_check_row(sink->result, sink->estate, slot);
}

static void
load_batch(Sink *base, const Batch *batch)
{
	BulkSink *sink = (BulkSink *) base;
	Relation relation = sink->target->relation;
	MemoryContext context = MemoryContextSwitchTo(sink->estate->es_query_cxt);

	target_check_keys_present(sink->target, batch);
	for (int row = 0; row < batch->nrows; row++)
	{
		if (sink->slots[row] == NULL)
			sink->slots[row] = table_slot_create(relation, &sink->estate->es_tupleTable);
		batch_focus_on(batch, row);
		fill_slot(sink, sink->slots[row], batch, row);
		ResetPerTupleExprContext(sink->estate);
	}
	batch->focus->values = NULL;

	/* Both of these leak into the current context. */
	MemoryContextSwitchTo(batch->memory);
	table_multi_insert(relation, sink->slots, batch->nrows, sink->command, 0, sink->bulk_state);
	for (int row = 0; row < batch->nrows; row++)
	{
		batch_focus_on(batch, row);
		(void) insert_index_tuples(sink->result, sink->slots[row], sink->estate);
		ExecClearTuple(sink->slots[row]);
		ResetPerTupleExprContext(sink->estate);
	}
	batch->focus->values = NULL;

	MemoryContextSwitchTo(context);
	base->inserted += batch->nrows;
}

static void
finish_load(Sink *base)
{
	BulkSink *sink = (BulkSink *) base;

	FreeBulkInsertState(sink->bulk_state);
	table_finish_bulk_insert(sink->target->relation, 0);
	ExecResetTupleTable(sink->estate->es_tupleTable, false);
	ExecCloseIndices(sink->result);
	FreeExecutorState(sink->estate);
	CommandCounterIncrement();
}

static ExprState *
prepare_default(const BulkSink *sink, Form_pg_attribute attribute)
{
	if (!target_omits(sink->target, attribute))
		return NULL;
	return ExecPrepareExpr((Expr *) build_column_default(sink->target->relation, attribute->attnum),
						   sink->estate);
}

Sink *
bulk_sink_open(const Target *target)
{
	BulkSink *sink = palloc0(sizeof(BulkSink));
	TupleDesc descriptor = RelationGetDescr(target->relation);

	sink->base.write = load_batch;
	sink->base.finish = finish_load;
	sink->target = target;
	sink->estate = CreateExecutorState();
	sink->result = makeNode(ResultRelInfo);
	InitResultRelInfo(sink->result, target->relation, 0, NULL, 0);
	ExecOpenIndices(sink->result, false);
	sink->bulk_state = GetBulkInsertState();
	sink->command = GetCurrentCommandId(true);

	sink->defaults = palloc(sizeof(ExprState *) * descriptor->natts);
	for (int i = 0; i < descriptor->natts; i++)
		sink->defaults[i] = prepare_default(sink, TupleDescAttr(descriptor, i));
	return &sink->base;
}
