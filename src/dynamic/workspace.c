/*
 * Running the statements of a refresh under one snapshot, and keeping their results.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"
#include "utils/tuplestore.h"

#include "common/query.h"
#include "dynamic/workspace.h"

typedef struct Stage
{
	DestReceiver receiver;
	MemoryContext memory;
	Tuplestorestate *rows;
	TupleDesc columns;
} Stage;

/* An abort cleans up too. */
Workspace
workspace_open(void)
{
	spi_connect();
	return (Workspace){RegisterSnapshot(GetLatestSnapshot())};
}

void
workspace_close(Workspace *workspace)
{
	ListCell *cell;

	foreach (cell, workspace->stores)
		tuplestore_end(lfirst(cell));
	UnregisterSnapshot(workspace->snapshot);
	SPI_finish();
}

static void
keep_columns(DestReceiver *receiver, int operation, TupleDesc columns)
{
	Stage *stage = (Stage *) receiver;
	MemoryContext context = MemoryContextSwitchTo(stage->memory);

	stage->columns = CreateTupleDescCopy(columns);
	MemoryContextSwitchTo(context);
}

static bool
keep_row(TupleTableSlot *slot, DestReceiver *receiver)
{
	tuplestore_puttupleslot(((Stage *) receiver)->rows, slot);
	return true;
}

/* It sees what the refresh has written. */
static void
read_into(const Workspace *workspace, const char *sql, DestReceiver *receiver)
{
	MemoryContext context = CurrentMemoryContext;

	CommandCounterIncrement();
	PushCopiedSnapshot(workspace->snapshot);
	UpdateActiveSnapshotCommandId();
	if (SPI_execute_extended(sql, &(SPIExecuteOptions){.read_only = true, .dest = receiver}) < 0)
		elog(ERROR, "SPI failed: %s", sql);
	PopActiveSnapshot();
	MemoryContextSwitchTo(context);
}

/* Returns the name by which later statements read the rows, or NULL if there are none. */
const char *
workspace_stage(Workspace *workspace, const char *sql)
{
	char *name = psprintf("incsync_step_%d", list_length(workspace->statements) + 1);
	Stage stage = {row_receiver(keep_row), CurrentMemoryContext};
	EphemeralNamedRelation relation = palloc(sizeof(EphemeralNamedRelationData));

	workspace->statements = lappend(workspace->statements, psprintf("%s: %s", name, sql));
	if (workspace->snapshot == NULL)
		return name;

	stage.receiver.rStartup = keep_columns;
	stage.rows = tuplestore_begin_heap(false, false, work_mem);
	workspace->stores = lappend(workspace->stores, stage.rows);
	read_into(workspace, sql, &stage.receiver);
	if (tuplestore_tuple_count(stage.rows) == 0)
		return NULL;

	*relation = (EphemeralNamedRelationData){{name, InvalidOid, stage.columns, ENR_NAMED_TUPLESTORE,
											  (double) tuplestore_tuple_count(stage.rows)},
											 stage.rows};
	if (SPI_register_relation(relation) != SPI_OK_REL_REGISTER)
		elog(ERROR, "could not register %s", name);
	return name;
}

/* Returns the number of rows. */
int64
workspace_write(Workspace *workspace, const char *sql)
{
	MemoryContext context = CurrentMemoryContext;
	SPIPlanPtr plan;

	workspace->statements = lappend(workspace->statements, pstrdup(sql));
	if (workspace->snapshot == NULL)
		return 0;

	plan = SPI_prepare(sql, 0, NULL);
	if (plan == NULL || SPI_execute_snapshot(plan, NULL, NULL, workspace->snapshot, InvalidSnapshot,
											 false, true, 0) < 0)
		elog(ERROR, "SPI failed: %s", sql);
	SPI_freeplan(plan);
	MemoryContextSwitchTo(context);
	return (int64) SPI_processed;
}

/* For a query of one integer.  NULL counts as zero. */
int64
workspace_number(Workspace *workspace, const char *sql)
{
	const char *text;

	if (workspace->snapshot == NULL)
		return 0;
	read_into(workspace, sql, NULL);
	text = SPI_processed > 0 ? SPI_getvalue(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1) : NULL;
	return text ? pg_strtoint64(text) : 0;
}
