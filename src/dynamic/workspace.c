/*
 * Running the statements of a refresh under one snapshot, and keeping their results.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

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
	foreach_ptr (Tuplestorestate, store, workspace->stores)
		tuplestore_end(store);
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

char *
workspace_name_step(Workspace *workspace, const char *description)
{
	char *name = psprintf("incsync_step_%d", list_length(workspace->statements) + 1);

	workspace->statements = lappend(workspace->statements, psprintf("%s: %s", name, description));
	return name;
}

Tuplestorestate *
workspace_create_store(Workspace *workspace)
{
	workspace->stores = lappend(workspace->stores, tuplestore_begin_heap(false, false, work_mem));
	return llast(workspace->stores);
}

/* Lets later statements read the rows by name. Returns that, or NULL if there are none. */
const char *
workspace_register(const char *name, Tuplestorestate *rows, TupleDesc columns)
{
	EphemeralNamedRelation relation = palloc(sizeof(EphemeralNamedRelationData));

	if (tuplestore_tuple_count(rows) == 0)
		return NULL;
	*relation =
		(EphemeralNamedRelationData){{pstrdup(name), InvalidOid, columns, ENR_NAMED_TUPLESTORE,
									  (double) tuplestore_tuple_count(rows)},
									 rows};
	if (SPI_register_relation(relation) != SPI_OK_REL_REGISTER)
		elog(ERROR, "could not register %s", name);
	return name;
}

/* As workspace_register, for the result of a query. */
const char *
workspace_stage(Workspace *workspace, const char *sql)
{
	char *name = workspace_name_step(workspace, sql);
	Stage stage = {row_receiver(keep_row), CurrentMemoryContext};

	if (workspace->snapshot == NULL)
		return name;
	stage.receiver.rStartup = keep_columns;
	stage.rows = workspace_create_store(workspace);
	read_into(workspace, sql, &stage.receiver);
	return workspace_register(name, stage.rows, stage.columns);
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
