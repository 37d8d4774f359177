/*
 * The sink that looks each row up in the key's index as it arrives.
 *
 * It drops unchanged rows, and hands the others to INSERT ... ON CONFLICT.  Where
 * no trigger can tell the difference, it updates a stored row itself, which saves
 * a second search and a row lock; if another transaction gets there first, the
 * INSERT decides.  No key may come twice, since rows are not written in order.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "common/compat.h"
#include "sink/table.h"

typedef struct LookupSink
{
	Sink base;
	const Target *target;
	bool updates_rows;
	Sink *upserts;

	EState *estate;
	ResultRelInfo *result;
	Relation index;
	ScanKey scan_keys;
	List *updated_columns;
	TupleTableSlot *stored;
	TupleTableSlot *replacement;
} LookupSink;

static bool
find_stored_row(LookupSink *sink, IndexScanDesc scan, const Datum *values)
{
	ListCell *cell;

	foreach (cell, sink->target->key)
		sink->scan_keys[foreach_current_index(cell)].sk_argument =
			values[((KeyColumn *) lfirst(cell))->column];
	index_rescan(scan, sink->scan_keys, list_length(sink->target->key), NULL, 0);
	return index_getnext_slot(scan, ForwardScanDirection, sink->stored);
}

/* Fill the replacement's values, and return whether any differs in its binary image. */
static bool
merge_values(LookupSink *sink, const Datum *values, const bool *nulls)
{
	TupleTableSlot *merged = sink->replacement;
	int natts = merged->tts_tupleDescriptor->natts;
	bool differs = false;
	ListCell *cell;

	slot_getallattrs(sink->stored);
	ExecClearTuple(merged);
	memcpy(merged->tts_values, sink->stored->tts_values, sizeof(Datum) * natts);
	memcpy(merged->tts_isnull, sink->stored->tts_isnull, sizeof(bool) * natts);

	for (int i = 0; i < natts; i++)
		merged->tts_isnull[i] |= TupleDescAttr(merged->tts_tupleDescriptor, i)->attisdropped;

	foreach (cell, sink->updated_columns)
	{
		int column = lfirst_int(cell);
		Form_pg_attribute attribute = target_attribute(sink->target, column);
		int place = attribute->attnum - 1;

		if (nulls[column] == merged->tts_isnull[place] &&
			(nulls[column] || datum_image_eq(values[column], merged->tts_values[place],
											 attribute->attbyval, attribute->attlen)))
			continue;
		merged->tts_values[place] = values[column];
		merged->tts_isnull[place] = nulls[column];
		differs = true;
	}
	return differs;
}

/* Returns false if another transaction has changed the row. */
static bool
update_stored_row(LookupSink *sink, Snapshot snapshot)
{
	Relation relation = sink->target->relation;
	TM_FailureData failure;
	LockTupleMode lock;
	TU_UpdateIndexes indexes;

	if (sink->base.updated == 0)
		CheckCmdReplicaIdentity(relation, CMD_UPDATE);

	complete_and_check_row(sink->result, sink->estate, sink->replacement);
	if (table_tuple_update(relation, &sink->stored->tts_tid, sink->replacement,
						   GetCurrentCommandId(true), snapshot, InvalidSnapshot, true, &failure,
						   &lock, &indexes) != TM_Ok)
		return false;

	if (indexes != TU_None)
		(void) update_index_tuples(sink->result, sink->replacement, sink->estate, indexes);
	sink->base.updated++;
	return true;
}

static void
write_row(LookupSink *sink, IndexScanDesc scan, Snapshot snapshot, const Batch *batch, int row)
{
	const Datum *values = batch_values(batch, row);

	if (!find_stored_row(sink, scan, values))
		staged_sink_add(sink->upserts, batch, row, ROW_NEW);
	else if (merge_values(sink, values, batch_nulls(batch, row)) &&
			 !(sink->updates_rows && update_stored_row(sink, snapshot)))
		staged_sink_add(sink->upserts, batch, row, ROW_CHANGED);
}

static void
look_up_batch(Sink *base, const Batch *batch)
{
	LookupSink *sink = (LookupSink *) base;
	MemoryContext context = MemoryContextSwitchTo(batch->memory);
	Snapshot snapshot = RegisterSnapshot(GetTransactionSnapshot());
	IndexScanDesc scan = begin_index_scan(sink->target->relation, sink->index, snapshot,
										  list_length(sink->target->key));

	target_check_keys_present(sink->target, batch);
	for (int row = 0; row < batch->nrows; row++)
	{
		batch_focus_on(batch, row);
		write_row(sink, scan, snapshot, batch, row);
		ResetPerTupleExprContext(sink->estate);
	}
	batch->focus->values = NULL;

	ExecClearTuple(sink->replacement);
	ExecClearTuple(sink->stored);
	index_endscan(scan);
	UnregisterSnapshot(snapshot);
	MemoryContextSwitchTo(context);
	staged_sink_write_if_full(sink->upserts);
}

static void
finish_lookups(Sink *base)
{
	LookupSink *sink = (LookupSink *) base;

	ExecResetTupleTable(sink->estate->es_tupleTable, false);
	ExecCloseIndices(sink->result);
	FreeExecutorState(sink->estate);
	index_close(sink->index, NoLock);
	CommandCounterIncrement();

	sink->upserts->finish(sink->upserts);
	base->inserted = sink->upserts->inserted;
	base->updated += sink->upserts->updated;
}

static ScanKey
make_scan_keys(const Target *target)
{
	ScanKey keys = palloc(sizeof(ScanKeyData) * list_length(target->key));
	ListCell *cell;

	foreach (cell, target->key)
	{
		const KeyColumn *key = lfirst(cell);
		int place = foreach_current_index(cell);

		ScanKeyEntryInitialize(&keys[place], 0, (AttrNumber) (place + 1), BTEqualStrategyNumber,
							   InvalidOid, key->collation, get_opcode(key->equal_operator),
							   (Datum) 0);
	}
	return keys;
}

Sink *
lookup_sink_open(const Target *target, WriteMethod method, RowFocus *focus)
{
	LookupSink *sink = palloc0(sizeof(LookupSink));

	sink->base.write = look_up_batch;
	sink->base.finish = finish_lookups;
	sink->target = target;
	sink->updates_rows = method == WRITE_LOOKUP_UPDATE;
	sink->upserts = staged_sink_open(target, method, focus);

	sink->estate = CreateExecutorState();
	sink->result = makeNode(ResultRelInfo);
	InitResultRelInfo(sink->result, target->relation, 0, NULL, 0);
	ExecOpenIndices(sink->result, false);
	sink->index = index_open(target->lookup_index, AccessShareLock);
	sink->scan_keys = make_scan_keys(target);
	sink->updated_columns = target_updated_columns(target);
	sink->stored = table_slot_create(target->relation, &sink->estate->es_tupleTable);
	sink->replacement = table_slot_create(target->relation, &sink->estate->es_tupleTable);
	return &sink->base;
}
