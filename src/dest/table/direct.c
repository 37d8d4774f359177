/*
 * Making checked rows for a table without the executor.
 *
 * Defaults and constraints may read tables.  So the caller makes a new snapshot active first, as a
 * statement would, or they would miss what the transaction has written.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/xact.h"
#include "executor/executor.h"
#include "executor/nodeModifyTable.h"
#include "rewrite/rewriteHandler.h"

#include "dest/table/direct.h"

DirectWriter
direct_writer_open(const Target *target)
{
	DirectWriter writer = {target, CreateExecutorState(), makeNode(ResultRelInfo)};

	InitResultRelInfo(writer.result, target->relation, 0, NULL, 0);
	ExecOpenIndices(writer.result, false);
	return writer;
}

/* Later commands see what it has written. */
void
direct_writer_close(DirectWriter *writer)
{
	ExecResetTupleTable(writer->estate->es_tupleTable, false);
	ExecCloseIndices(writer->result);
	FreeExecutorState(writer->estate);
	CommandCounterIncrement();
}

/* It lasts as long as the writer. */
TupleTableSlot *
direct_create_slot(const DirectWriter *writer)
{
	MemoryContext context = MemoryContextSwitchTo(writer->estate->es_query_cxt);
	TupleTableSlot *slot =
		table_slot_create(writer->target->relation, &writer->estate->es_tupleTable);

	MemoryContextSwitchTo(context);
	return slot;
}

/* Store the slot's values, compute all generated columns, and check the constraints. */
void
direct_complete_row(const DirectWriter *writer, TupleTableSlot *slot)
{
	const TupleConstr *constraints = slot->tts_tupleDescriptor->constr;

	ExecStoreVirtualTuple(slot);
	slot->tts_tableOid = RelationGetRelid(writer->target->relation);
	if (constraints != NULL && constraints->has_generated_stored)
		ExecComputeStoredGenerated(writer->result, writer->estate, slot, CMD_INSERT);
	if (constraints != NULL)
		ExecConstraints(writer->result, slot, writer->estate);
	ExecMaterializeSlot(slot);
}

static void
prepare_defaults(DirectWriter *writer)
{
	Relation relation = writer->target->relation;
	TupleDesc descriptor = RelationGetDescr(relation);
	MemoryContext context = MemoryContextSwitchTo(writer->estate->es_query_cxt);

	writer->defaults = palloc0(sizeof(ExprState *) * descriptor->natts);
	for (int i = 0; i < descriptor->natts; i++)
		if (target_omits(writer->target, TupleDescAttr(descriptor, i)))
			writer->defaults[i] =
				ExecPrepareExpr((Expr *) build_column_default(relation, i + 1), writer->estate);
	MemoryContextSwitchTo(context);
}

/* Of values in the target's shape, and the defaults of the other columns. */
void
direct_make_new_row(DirectWriter *writer, TupleTableSlot *slot, const Datum *values,
					const bool *nulls)
{
	const Target *target = writer->target;

	if (writer->defaults == NULL)
		prepare_defaults(writer);
	ExecClearTuple(slot);
	for (int i = 0; i < slot->tts_tupleDescriptor->natts; i++)
	{
		slot->tts_isnull[i] = true;
		if (writer->defaults[i] != NULL)
			slot->tts_values[i] = ExecEvalExprSwitchContext(
				writer->defaults[i], GetPerTupleExprContext(writer->estate), &slot->tts_isnull[i]);
	}
	for (int column = 0; column < target->shape.columns->natts; column++)
	{
		slot->tts_values[target->attnums[column] - 1] = values[column];
		slot->tts_isnull[target->attnums[column] - 1] = nulls[column];
	}
	direct_complete_row(writer, slot);
}
