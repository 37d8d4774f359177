/*
 * The sink that loads a plain table in bulk, the way COPY does.
 *
 * COPY itself would need every value encoded again, and in binary it buffers
 * 1,000 rows whatever their size.  Tables that need more than defaults,
 * constraints and indexes are left to INSERT.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "commands/extension.h"
#include "executor/nodeModifyTable.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteHandler.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"

#include "common/compat.h"
#include "sink/table.h"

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

/* INSERT would check the NULL against the domain, or let the default see earlier rows. */
static bool
omitted_column_needs_insert(const Target *target, Form_pg_attribute attribute)
{
	Node *expression;

	if (attribute->attisdropped || attribute->attgenerated ||
		target_receives(target, attribute->attnum))
		return false;

	expression = build_column_default(target->relation, attribute->attnum);
	if (expression == NULL)
		return get_typtype(attribute->atttypid) == TYPTYPE_DOMAIN;
	return !IsA(expression, NextValueExpr) && contain_volatile_functions_not_nextval(expression);
}

/* Whether bypassing the executor leaves out nothing that an INSERT would do or check. */
bool
bulk_load_is_possible(const Target *target)
{
	Relation relation = target->relation;
	Oid relid = RelationGetRelid(relation);

	if (relation->rd_rel->relkind != RELKIND_RELATION || relation->rd_rel->relispartition ||
		relation->rd_rules != NULL || check_enable_rls(relid, InvalidOid, true) == RLS_ENABLED ||
		pg_class_aclcheck(relid, GetUserId(), ACL_INSERT) != ACLCHECK_OK)
		return false;

	for (int i = 0; relation->trigdesc != NULL && i < relation->trigdesc->numtriggers; i++)
		if (TRIGGER_FOR_INSERT(relation->trigdesc->triggers[i].tgtype))
			return false;

	for (int i = 0; i < RelationGetDescr(relation)->natts; i++)
		if (omitted_column_needs_insert(target, TupleDescAttr(RelationGetDescr(relation), i)))
			return false;

	/* These keep a table's rows elsewhere, and only the planner knows. */
	return !OidIsValid(get_extension_oid("citus", true)) &&
		   !OidIsValid(get_extension_oid("timescaledb", true));
}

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
	ExecStoreVirtualTuple(slot);
	slot->tts_tableOid = RelationGetRelid(sink->target->relation);

	if (descriptor->constr != NULL && descriptor->constr->has_generated_stored)
		ExecComputeStoredGenerated(sink->result, sink->estate, slot, CMD_INSERT);
	if (descriptor->constr != NULL)
		ExecConstraints(sink->result, slot, sink->estate);
	ExecMaterializeSlot(slot);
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
	if (attribute->attisdropped || attribute->attgenerated ||
		target_receives(sink->target, attribute->attnum))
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
