/*
 * Statements on a table that Citus has distributed.
 *
 * Citus runs the local parts of a statement by themselves, where they see no named tuplestore. So
 * they read the stage through a function, and Citus sends its rows on to the shards.
 */
#include "postgres.h"

#include "executor/spi.h"
#include "funcapi.h"
#include "miscadmin.h"

#include "common/query.h"
#include "common/stage.h"
#include "dest/table/shards.h"
#include "schema/create.h"

typedef struct OfferedStage
{
	Tuplestorestate *rows;
	TupleDesc descriptor;
	Oid role;
} OfferedStage;

static OfferedStage offered = {0};

PG_FUNCTION_INFO_V1(incsync_staged_rows);

/* Anyone can call it, with any column list. */
static bool
asks_for_offered_stage(TupleDesc wanted)
{
	if (offered.rows == NULL || offered.role != GetUserId() ||
		wanted->natts != offered.descriptor->natts)
		return false;
	for (int i = 0; i < wanted->natts; i++)
		if (TupleDescAttr(wanted, i)->atttypid != TupleDescAttr(offered.descriptor, i)->atttypid)
			return false;
	return true;
}

Datum
incsync_staged_rows(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	TupleTableSlot *slot;

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	if (!asks_for_offered_stage(result->setDesc))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("incsync.staged_rows is only for the statements of a run"),
						errhint("Use incsync_run.")));

	slot = MakeSingleTupleTableSlot(offered.descriptor, &TTSOpsMinimalTuple);
	tuplestore_select_read_pointer(offered.rows, 0);
	tuplestore_rescan(offered.rows);
	while (tuplestore_gettupleslot(offered.rows, true, false, slot))
		tuplestore_puttupleslot(result->setResult, slot);
	ExecDropSingleTupleTableSlot(slot);
	return (Datum) 0;
}

static char *
stage_as_cte(TupleDesc descriptor)
{
	List *columns = NIL;

	for (int i = 0; i < descriptor->natts; i++)
	{
		const FormData_pg_attribute *column = TupleDescAttr(descriptor, i);

		columns = lappend(
			columns, column_definition_sql(&(NewColumn){NameStr(column->attname), column->atttypid,
														column->atttypmod, column->attcollation}));
	}
	return psprintf("WITH " STAGE_NAME
					" AS MATERIALIZED (SELECT * FROM incsync.staged_rows() AS (%s))",
					join_strings(columns, ", "));
}

/* As stage_execute, for a statement on the target that does not begin with WITH. */
int64
target_execute(const Target *target, Tuplestorestate *stage, TupleDesc descriptor, const char *sql,
			   DestReceiver *dest)
{
	OfferedStage outer = offered;
	volatile int64 processed;

	if (!target->is_distributed)
		return stage_execute(stage, descriptor, sql, dest);

	offered = (OfferedStage){stage, descriptor, GetUserId()};
	PG_TRY();
	{
		spi_connect();
		if (SPI_execute_extended(psprintf("%s %s", stage_as_cte(descriptor), sql),
								 &(SPIExecuteOptions){.dest = dest}) < 0)
			elog(ERROR, "SPI failed: %s", sql);
		processed = (int64) SPI_processed;
		SPI_finish();
	}
	PG_FINALLY();
	{
		offered = outer;
	}
	PG_END_TRY();
	return processed;
}
