/*
 * Finding, replacing and adding stored rows without the executor.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/xact.h"
#include "executor/executor.h"
#include "storage/lmgr.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "common/compat.h"
#include "dest/table/stored.h"

static ScanKey
make_scan_keys(const Target *target)
{
	ScanKey keys = palloc(sizeof(ScanKeyData) * list_length(target->key));

	foreach_ptr (const KeyColumn, key, target->key)
	{
		int place = foreach_current_index(key);

		ScanKeyEntryInitialize(&keys[place], 0, (AttrNumber) (place + 1), BTEqualStrategyNumber,
							   InvalidOid, key->index->collation_id, key->index->equal_function,
							   (Datum) 0);
	}
	return keys;
}

StoredRows *
stored_rows_open(const Target *target)
{
	StoredRows *rows = palloc0(sizeof(StoredRows));

	rows->writer = direct_writer_open(target);
	rows->index = index_open(target->lookup_index, AccessShareLock);
	rows->scan_keys = make_scan_keys(target);
	rows->compared_columns = target_updated_columns(target);
	rows->found = direct_create_slot(&rows->writer);
	rows->replacement = direct_create_slot(&rows->writer);
	return rows;
}

void
stored_rows_close(StoredRows *rows)
{
	index_close(rows->index, NoLock);
	direct_writer_close(&rows->writer);
}

/*
 * Calls write for each row, in the batch's memory and under one snapshot.  Only there can
 * rows be found.
 */
void
stored_rows_visit(StoredRows *rows, const Batch *batch, RowWriter write, Sink *sink)
{
	const Target *target = rows->writer.target;
	MemoryContext context = MemoryContextSwitchTo(batch->memory);

	target_check_keys_present(target, batch);
	PushActiveSnapshot(GetTransactionSnapshot());
	rows->scan = begin_index_scan(target->relation, rows->index, GetActiveSnapshot(),
								  list_length(target->key));
	for (int row = 0; row < batch->nrows; row++)
	{
		batch_focus_on(batch, row);
		write(sink, batch, row);
	}
	batch->focus->values = NULL;
	ExecClearTuple(rows->replacement);
	ExecClearTuple(rows->found);
	index_endscan(rows->scan);
	PopActiveSnapshot();
	MemoryContextSwitchTo(context);
}

/* In a history, the index ends in the version, and so this finds the last one. */
bool
stored_row_find(StoredRows *rows, const Datum *values)
{
	const List *key = rows->writer.target->key;
	TupleTableSlot *copy = rows->replacement;
	int natts = copy->tts_tupleDescriptor->natts;
	bool has_versions = list_length(key) < IndexRelationGetNumberOfKeyAttributes(rows->index);

	ResetPerTupleExprContext(rows->writer.estate);
	foreach_ptr (const KeyColumn, column, key)
		rows->scan_keys[foreach_current_index(column)].sk_argument = values[column->column];
	index_rescan(rows->scan, rows->scan_keys, list_length(key), NULL, 0);
	if (!index_getnext_slot(rows->scan, has_versions ? BackwardScanDirection : ForwardScanDirection,
							rows->found))
		return false;

	slot_getallattrs(rows->found);
	ExecClearTuple(copy);
	memcpy(copy->tts_values, rows->found->tts_values, sizeof(Datum) * natts);
	memcpy(copy->tts_isnull, rows->found->tts_isnull, sizeof(bool) * natts);
	for (int i = 0; i < natts; i++)
		copy->tts_isnull[i] |= TupleDescAttr(copy->tts_tupleDescriptor, i)->attisdropped;
	return true;
}

/* In one column, by its binary image. */
bool
stored_row_differs(const StoredRows *rows, int column, const Datum *values, const bool *nulls)
{
	Form_pg_attribute attribute = target_attribute(rows->writer.target, column);
	NullableDatum stored = stored_row_value(rows, column);

	return nulls[column] != stored.isnull ||
		   (!stored.isnull &&
			!datum_image_eq(values[column], stored.value, attribute->attbyval, attribute->attlen));
}

/* Those that say when a row was last written. */
void
stored_row_take_stamps(StoredRows *rows, const Datum *values, const bool *nulls)
{
	for (Metadata id = META_SYNCED_AT; id <= META_COMMITTED_AT; id++)
	{
		int column = rows->writer.target->metadata[id];

		if (column >= 0)
			stored_row_set(rows, column, values[column], nulls[column]);
	}
}

/* Returns false if another transaction has changed the row. */
bool
stored_row_replace(StoredRows *rows)
{
	Relation relation = rows->writer.target->relation;
	TM_FailureData failure;
	LockTupleMode lock;
	TU_UpdateIndexes indexes;

	if (!rows->has_replaced)
		CheckCmdReplicaIdentity(relation, CMD_UPDATE);
	rows->has_replaced = true;
	direct_complete_row(&rows->writer, rows->replacement);
	if (table_tuple_update(relation, &rows->found->tts_tid, rows->replacement,
						   GetCurrentCommandId(true), GetActiveSnapshot(), InvalidSnapshot, true,
						   &failure, &lock, &indexes) != TM_Ok)
		return false;
	if (indexes != TU_None)
		(void) update_index_tuples(rows->writer.result, rows->replacement, rows->writer.estate,
								   indexes);
	return true;
}

/*
 * For a key that was not found.  This is the speculative insertion of ON CONFLICT, without the
 * search that comes before it.  Returns false, and leaves no row, if another row may be in the way.
 */
bool
stored_row_add(StoredRows *rows, const Datum *values, const bool *nulls)
{
	DirectWriter *writer = &rows->writer;
	Relation relation = rows->writer.target->relation;
	TupleTableSlot *slot = rows->replacement;
	TransactionId xid = GetCurrentTransactionId();
	bool conflicts = false;
	uint32 token;

	direct_make_new_row(writer, slot, values, nulls);
	token = SpeculativeInsertionLockAcquire(xid);
	table_tuple_insert_speculative(relation, slot, GetCurrentCommandId(true), 0, NULL, token);
	(void) try_index_tuples(writer->result, slot, writer->estate, &conflicts);
	table_tuple_complete_speculative(relation, slot, token, !conflicts);
	SpeculativeInsertionLockRelease(xid);
	return !conflicts;
}
