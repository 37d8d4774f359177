/*
 * Taking the rows out of a change log, and leaving out those that cancel each other.
 *
 * One scan reads and deletes them. Equal rows are added up as far as work_mem allows: the formulas
 * need only that the weights have the right sum.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "common/image.h"
#include "dynamic/netting.h"

typedef struct NetRow
{
	Image image;
	MinimalTuple tuple;
	int64 weight;
} NetRow;

typedef struct Netting
{
	MemoryContext memory;
	HTAB *by_image;
	List *rows; /* in the order of the log, which keeps the two halves of an update together */
	StringInfoData image;
	TupleTableSlot *output_slot;
	Tuplestorestate *output;
} Netting;

static void
start_over(Netting *netting)
{
	MemoryContext context = MemoryContextSwitchTo(netting->memory);

	MemoryContextReset(netting->memory);
	netting->rows = NIL;
	netting->by_image = image_table_create(sizeof(NetRow));
	MemoryContextSwitchTo(context);
}

/* The weight is the last column. */
static void
add_row(Netting *netting, TupleTableSlot *slot)
{
	int count = slot->tts_tupleDescriptor->natts - 1;
	NetRow *row;

	slot_getallattrs(slot);
	if (slot->tts_isnull[count] || DatumGetInt64(slot->tts_values[count]) == 0)
		ereport(ERROR, (errcode(ERRCODE_NO_DATA_FOUND),
						errmsg("a source changed while the owner could not read it")));

	resetStringInfo(&netting->image);
	append_row_image(&netting->image, slot->tts_tupleDescriptor, count, slot->tts_values,
					 slot->tts_isnull);
	row = image_table_enter(netting->by_image, sizeof(NetRow), &netting->image);
	if (row->tuple == NULL)
	{
		row->tuple = ExecCopySlotMinimalTuple(slot);
		netting->rows = lappend(netting->rows, row);
	}
	row->weight += DatumGetInt64(slot->tts_values[count]);
}

static void
pass_rows_on(Netting *netting)
{
	TupleTableSlot *slot = netting->output_slot;

	foreach_ptr (const NetRow, row, netting->rows)
	{
		if (row->weight == 0)
			continue;
		slot_getallattrs(ExecStoreMinimalTuple(row->tuple, slot, false));
		slot->tts_values[slot->tts_nvalid - 1] = Int64GetDatum(row->weight);
		tuplestore_putvalues(netting->output, slot->tts_tupleDescriptor, slot->tts_values,
							 slot->tts_isnull);
	}
	ExecClearTuple(slot);
	start_over(netting);
}

static int64
empty_log_into(Netting *netting, Relation log, Snapshot snapshot)
{
	TableScanDesc scan = table_beginscan(log, snapshot, 0, NULL);
	TupleTableSlot *slot = table_slot_create(log, NULL);
	int64 count = 0;

	for (start_over(netting); table_scan_getnextslot(scan, ForwardScanDirection, slot); count++)
	{
		MemoryContext context = MemoryContextSwitchTo(netting->memory);

		CHECK_FOR_INTERRUPTS();
		add_row(netting, slot);
		simple_table_tuple_delete(log, &slot->tts_tid, snapshot);
		MemoryContextSwitchTo(context);
		if (MemoryContextMemAllocated(netting->memory, true) > (Size) work_mem * 1024)
			pass_rows_on(netting);
	}
	pass_rows_on(netting);
	ExecDropSingleTupleTableSlot(slot);
	table_endscan(scan);
	return count;
}

/* Sets the source's changes, and returns how many rows its log had. */
int64
take_net_changes(Workspace *workspace, Source *source)
{
	const char *name = workspace_name_step(
		workspace, psprintf("the net changes of %s, which is emptied", source->log));
	Netting netting = {0};
	Relation log;
	TupleDesc columns;
	int64 count;

	source->changes = name;
	if (workspace->snapshot == NULL)
		return 0;

	log = table_open(source->log_table, RowExclusiveLock);
	columns = CreateTupleDescCopy(RelationGetDescr(log));
	if (columns->natts != list_length(source->attributes) + 1 ||
		TupleDescAttr(columns, columns->natts - 1)->atttypid != INT8OID)
		elog(ERROR, "change log %s has been altered", source->log);
	netting.memory =
		AllocSetContextCreate(CurrentMemoryContext, "incsync netting", ALLOCSET_DEFAULT_SIZES);
	netting.output = workspace_create_store(workspace);
	netting.output_slot = MakeSingleTupleTableSlot(columns, &TTSOpsMinimalTuple);
	initStringInfo(&netting.image);
	count = empty_log_into(&netting, log, workspace->snapshot);
	ExecDropSingleTupleTableSlot(netting.output_slot);
	MemoryContextDelete(netting.memory);
	table_close(log, NoLock);

	source->changes = workspace_register(name, netting.output, columns);
	return count;
}
