/*
 * Running statements on a destination table, wherever it is.
 *
 * Citus runs the local parts of a statement by themselves, where they see no named tuplestore. So
 * they read the stage through a function, and Citus sends its rows on to the shards.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "commands/trigger.h"
#include "dest/table/postpone.h"
#include "executor/spi.h"
#include "funcapi.h"
#include "miscadmin.h"

#include "common/list.h"
#include "common/namemap.h"
#include "common/query.h"
#include "common/settings.h"
#include "common/stage.h"
#include "dest/table/execute.h"
#include "mirror/silence.h"
#include "schema/create.h"
#include "site/site.h"
#include "site/transaction.h"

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
select_offered_rows(TupleDesc descriptor)
{
	List *columns = NIL;

	for (int i = 0; i < descriptor->natts; i++)
	{
		const FormData_pg_attribute *column = TupleDescAttr(descriptor, i);

		columns = lappend(
			columns, column_definition_sql(&(NewColumn){NameStr(column->attname), column->atttypid,
														column->atttypmod, column->attcollation}));
	}
	return psprintf("SELECT * FROM incsync.staged_rows() AS (%s)", join_strings(columns, ", "));
}

static int64
execute_on_shards(Tuplestorestate *stage, TupleDesc descriptor, const char *sql, DestReceiver *dest)
{
	OfferedStage outer = offered;
	volatile int64 processed;

	offered = (OfferedStage){stage, descriptor, GetUserId()};
	PG_TRY();
	{
		spi_connect();
		if (SPI_execute_extended(stage_define(select_offered_rows(descriptor), true, sql),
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

bool
remote_trigger_fires(const Target *target, const RemoteTrigger *trigger)
{
	return trigger->firing == TRIGGER_FIRES_ALWAYS ||
		   trigger->firing == (option_bool(&target->stream->options, OPT_FIRE_TRIGGERS)
								   ? TRIGGER_FIRES_ON_ORIGIN
								   : TRIGGER_FIRES_ON_REPLICA);
}

int
target_prepare_server(const Target *target)
{
	if (!target->is_for_writing)
		return 0;
	foreach_ptr (const RemoteTrigger, trigger, target->remote->triggers)
	{
		if (!remote_trigger_fires(target, trigger))
			continue;
		if (!trigger->is_internal && stream_copies_schema(target->stream))
			silence_remote_trigger(target->stream, target->remote, trigger);
		if (trigger->is_deferrable)
			postpone_remote_checks(target->server);
	}
	return SITE_WRITES |
		   (option_bool(&target->stream->options, OPT_FIRE_TRIGGERS) ? 0 : SITE_AS_REPLICA);
}

/* A domain would refuse the NULLs of a row that has only its key, so a stage has the types under
 * them. */
List *
target_upload_columns(const Target *target)
{
	List *columns = NIL;

	for (int place = 0; place < target->shape.columns->natts; place++)
	{
		Form_pg_attribute attribute = target_attribute(target, place);
		const RemoteColumn *remote = remote_column(target, attribute);
		UploadColumn *column = palloc(sizeof(UploadColumn));

		*column = (UploadColumn){place,
								 attribute->atttypid,
								 NameStr(attribute->attname),
								 remote->stage_type,
								 remote->collation,
								 remote->is_carried && !remote->is_enum};
		columns = lappend(columns, column);
	}
	return columns;
}

static int64
execute_at_server(const Target *target, int flags, const List *columns, Tuplestorestate *stage,
				  TupleDesc descriptor, const char *sql, DestReceiver *dest)
{
	Upload *upload =
		upload_to_stage(target->server, flags | target_prepare_server(target), columns, sql);
	TupleTableSlot *slot = MakeSingleTupleTableSlot(descriptor, &TTSOpsMinimalTuple);
	int level = settings_push_fixed_text();

	if (descriptor->natts != list_length(columns) + 1)
		elog(ERROR, "a stage is not in the shape of its target");
	tuplestore_rescan(stage);
	while (tuplestore_gettupleslot(stage, true, false, slot))
	{
		CHECK_FOR_INTERRUPTS();
		slot_getallattrs(slot);
		upload_row(upload, slot->tts_values, slot->tts_isnull,
				   DatumGetInt64(slot->tts_values[descriptor->natts - 1]));
	}
	settings_pop(level);
	ExecDropSingleTupleTableSlot(slot);
	return upload_finish(upload, dest);
}

int64
target_execute(const Target *target, Tuplestorestate *stage, TupleDesc descriptor, const char *sql,
			   DestReceiver *dest)
{
	if (target->server != NULL)
		return execute_at_server(target, 0, target_upload_columns(target), stage, descriptor, sql,
								 dest);
	return (target->is_distributed ? execute_on_shards : stage_execute)(stage, descriptor, sql,
																		dest);
}

int64
target_execute_printing(const Target *target, Tuplestorestate *stage, TupleDesc descriptor,
						const char *sql, DestReceiver *dest)
{
	int level = settings_push_fixed_text();
	int64 processed = target->server
						  ? execute_at_server(target, SITE_PRINTS, target_upload_columns(target),
											  stage, descriptor, sql, dest)
						  : target_execute(target, stage, descriptor, sql, dest);

	settings_pop(level);
	return processed;
}

void
target_execute_over_texts(const Target *target, Tuplestorestate *stage, TupleDesc descriptor,
						  const char *sql)
{
	List *columns = NIL;

	for (int place = 0; place < descriptor->natts - 1; place++)
	{
		columns = lappend(columns, palloc(sizeof(UploadColumn)));
		*(UploadColumn *) llast(columns) =
			(UploadColumn){place, TEXTOID, .type = "pg_catalog.text"};
	}
	if (target->server != NULL)
		(void) execute_at_server(target, 0, columns, stage, descriptor, sql, NULL);
	else
		(void) target_execute(target, stage, descriptor, sql, NULL);
}

TextRows *
target_query(const Target *target, const char *sql)
{
	return site_query(target->server, SITE_PRINTS, sql);
}

void
target_write(const Target *target, const char *sql)
{
	(void) site_query(target->server, target->server ? target_prepare_server(target) : 0, sql);
}

const TextRows *
target_catalog_query(const Target *target, const char *sql)
{
	TextRows *rows;
	MemoryContext context;

	if (target->remote == NULL)
		return site_catalog_query(NULL, sql);
	rows = name_map_find(target->remote->answers, sql);

	if (rows != NULL)
		return rows;
	context = MemoryContextSwitchTo(GetMemoryChunkContext(target->remote));
	rows = site_catalog_query(target->server, sql);
	(void) name_map_add(&target->remote->answers, pstrdup(sql), rows);
	MemoryContextSwitchTo(context);
	return rows;
}
