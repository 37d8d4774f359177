/*
 * Running the statements of a refresh under one snapshot, and keeping their results.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "common/names.h"
#include "common/query.h"
#include "dynamic/estimates.h"
#include "dynamic/rows.h"
#include "dynamic/workspace.h"

typedef struct Stage
{
	DestReceiver receiver;
	MemoryContext memory;
	Tuplestorestate *rows;
	TupleDesc columns;
	Netting *netting;
} Stage;

/* An abort cleans up too. */
Workspace
workspace_open(Snapshot snapshot)
{
	spi_connect();
	return (Workspace){RegisterSnapshot(snapshot)};
}

void
workspace_close(Workspace *workspace)
{
	foreach_ptr (Step, step, workspace->steps)
		tuplestore_end(step->rows);
	UnregisterSnapshot(workspace->snapshot);
	SPI_finish();
}

static void
keep_columns(DestReceiver *receiver, int operation, TupleDesc columns)
{
	Stage *stage = (Stage *) receiver;
	MemoryContext context = MemoryContextSwitchTo(stage->memory);

	stage->columns = CreateTupleDescCopy(columns);
	if (stage->rows == NULL)
		stage->netting = netting_begin(stage->columns);
	MemoryContextSwitchTo(context);
}

static bool
keep_row(TupleTableSlot *slot, DestReceiver *receiver)
{
	const Stage *stage = (Stage *) receiver;

	if (stage->rows != NULL)
		tuplestore_puttupleslot(stage->rows, slot);
	else
	{
		slot_getallattrs(slot);
		netting_add(stage->netting, slot->tts_values, slot->tts_isnull);
	}
	return true;
}

typedef struct Statement
{
	const Workspace *workspace;
	const char *sql;
	DestReceiver *receiver;
} Statement;

/* It sees what the refresh has written. */
static void
run_query(void *argument)
{
	const Statement *query = argument;

	CommandCounterIncrement();
	PushCopiedSnapshot(query->workspace->snapshot);
	UpdateActiveSnapshotCommandId();
	if (SPI_execute_extended(query->sql,
							 &(SPIExecuteOptions){.read_only = true, .dest = query->receiver}) < 0)
		elog(ERROR, "SPI failed: %s", query->sql);
	PopActiveSnapshot();
}

static void
run_write(void *argument)
{
	const Statement *write = argument;
	SPIPlanPtr plan = SPI_prepare(write->sql, 0, NULL);

	if (plan == NULL || SPI_execute_snapshot(plan, NULL, NULL, write->workspace->snapshot,
											 InvalidSnapshot, false, true, 0) < 0)
		elog(ERROR, "SPI failed: %s", write->sql);
	SPI_freeplan(plan);
}

static void
execute(void (*run)(void *), Statement statement)
{
	MemoryContext context = CurrentMemoryContext;

	plan_with_estimates(statement.workspace->steps, run, &statement);
	MemoryContextSwitchTo(context);
}

char *
workspace_name_step(Workspace *workspace, const char *description)
{
	char *name = psprintf("incsync_step_%d", list_length(workspace->statements) + 1);

	workspace->statements = lappend(workspace->statements, psprintf("%s: %s", name, description));
	return name;
}

/* Lets later statements read the rows by name. Returns that, or NULL if there are none. */
static const char *
keep_step(Workspace *workspace, const char *name, Tuplestorestate *rows, TupleDesc columns)
{
	EphemeralNamedRelation relation;
	Step *step;

	if (tuplestore_tuple_count(rows) == 0)
	{
		tuplestore_end(rows);
		return NULL;
	}
	step = palloc(sizeof(Step));
	*step = (Step){name, rows, columns, palloc0(sizeof(HeapTuple) * columns->natts),
				   CurrentMemoryContext};
	workspace->steps = lappend(workspace->steps, step);
	relation = palloc(sizeof(EphemeralNamedRelationData));
	*relation =
		(EphemeralNamedRelationData){{pstrdup(name), InvalidOid, columns, ENR_NAMED_TUPLESTORE,
									  (double) tuplestore_tuple_count(rows)},
									 rows};
	if (SPI_register_relation(relation) != SPI_OK_REL_REGISTER)
		elog(ERROR, "could not register %s", name);
	return name;
}

/* Returns the name by which later statements read its rows, or NULL if there are none. */
const char *
workspace_stage(Workspace *workspace, const char *sql)
{
	char *name = workspace_name_step(workspace, sql);
	Stage stage = {row_receiver(keep_row), CurrentMemoryContext};

	if (workspace->snapshot == NULL)
		return name;
	stage.receiver.rStartup = keep_columns;
	stage.rows = tuplestore_begin_heap(false, false, work_mem);
	execute(run_query, (Statement){workspace, sql, &stage.receiver});
	return keep_step(workspace, name, stage.rows, stage.columns);
}

/* As workspace_stage.  Those that did not all fit in memory are added up by a sort. */
const char *
workspace_keep_changes(Workspace *workspace, const char *name, Netting *netting)
{
	NetRows net = netting_end(netting);
	List *names = NIL;

	workspace->last_rows = net.rows_added;
	if (keep_step(workspace, name, net.rows, net.columns) == NULL)
		return NULL;
	if (net.is_complete)
		return name;
	for (int i = 0; i < net.columns->natts - 1; i++)
		names = lappend(names, NameStr(TupleDescAttr(net.columns, i)->attname));
	return workspace_stage(
		workspace,
		psprintf(
			"SELECT %s FROM (SELECT %s FROM %s WINDOW image AS (PARTITION BY incsync.row_image(%s))) AS summed"
			" WHERE place = 1 AND w <> 0",
			select_list(names, "w"),
			select_list(names,
						"(sum(w) OVER image)::bigint AS w, row_number() OVER image AS place"),
			name, row_of(names)));
}

/* As workspace_stage, with one row for each image whose weights do not cancel out. */
const char *
workspace_stage_changes(Workspace *workspace, const char *sql)
{
	char *name = workspace_name_step(workspace, sql);
	Stage stage = {row_receiver(keep_row), CurrentMemoryContext};

	if (workspace->snapshot == NULL)
		return name;
	stage.receiver.rStartup = keep_columns;
	execute(run_query, (Statement){workspace, sql, &stage.receiver});
	return workspace_keep_changes(workspace, name, stage.netting);
}

/* Of the rows that are staged under that name, which may be NULL. */
int64
workspace_count(const Workspace *workspace, const char *name)
{
	foreach_ptr (const Step, step, workspace->steps)
		if (same_text(step->name, name))
			return tuplestore_tuple_count(step->rows);
	return 0;
}

/* Returns the number of rows. */
int64
workspace_write(Workspace *workspace, const char *sql)
{
	workspace->statements = lappend(workspace->statements, pstrdup(sql));
	if (workspace->snapshot == NULL)
		return 0;
	execute(run_write, (Statement){workspace, sql});
	return (int64) SPI_processed;
}

/* For a query of one integer.  NULL counts as zero. */
int64
workspace_number(Workspace *workspace, const char *sql)
{
	const char *text;

	if (workspace->snapshot == NULL)
		return 0;
	execute(run_query, (Statement){workspace, sql});
	text = SPI_processed > 0 ? SPI_getvalue(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1) : NULL;
	return text ? pg_strtoint64(text) : 0;
}
