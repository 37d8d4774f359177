/*
 * The trigger that logs a source's changes.
 *
 * It runs in other people's transactions, so it runs no SQL and no user's code, takes no lock that
 * another writer or a refresh holds, and does not fail for a broken dynamic table.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/tableam.h"
#include "catalog/partition.h"
#include "commands/trigger.h"
#include "executor/tuptable.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteHandler.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/rls.h"

#include "dynamic/objects.h"

PG_FUNCTION_INFO_V1(incsync_log_change);

/* Kept for a statement. */
typedef struct Logger
{
	Oid table;
	Oid log; /* InvalidOid if nothing is to be logged */
	Oid source;
	bool is_withheld; /* from the log's owner, who may no longer read the source */
	int count;
	AttrNumber attributes[MaxHeapAttributeNumber];
} Logger;

/*
 * The source's view says which columns are logged, whatever they are called now.  It also proves
 * that the log is this table's: anyone can put the function in a trigger.
 */
static bool
find_attributes(Logger *logger, Relation table, const Query *query)
{
	const RangeTblRef *from =
		list_length(query->jointree->fromlist) == 1 ? linitial(query->jointree->fromlist) : NULL;
	Oid source =
		from && IsA(from, RangeTblRef) ? rt_fetch(from->rtindex, query->rtable)->relid : InvalidOid;

	if (source != logger->table &&
		!(table->rd_rel->relispartition &&
		  list_member_oid(get_partition_ancestors(logger->table), source)))
		return false;
	logger->source = source;
	foreach_node (TargetEntry, entry, query->targetList)
	{
		const Var *var = (Var *) entry->expr;

		if (!IsA(var, Var) || var->varattno <= 0)
			return false;
		logger->attributes[logger->count] = var->varattno;
		if (source != logger->table)
			logger->attributes[logger->count] =
				get_attnum(logger->table, get_attname(source, var->varattno, false));
		logger->count++;
	}
	return true;
}

static const Logger *
logger_for(FmgrInfo *function, const TriggerData *event)
{
	Logger *logger = function->fn_extra;
	int32 stream_id = pg_strtoint32(event->tg_trigger->tgargs[0]);
	int number = pg_strtoint32(event->tg_trigger->tgargs[1]);
	Relation view;

	if (logger != NULL && logger->table == RelationGetRelid(event->tg_relation))
		return logger;
	if (logger == NULL)
		logger = function->fn_extra = MemoryContextAlloc(function->fn_mcxt, sizeof(Logger));
	logger->table = RelationGetRelid(event->tg_relation);
	logger->log = InvalidOid;
	logger->count = 0;

	view = try_relation_open(object_find(stream_id, SOURCE_VIEW, number), AccessShareLock);
	if (view == NULL)
		return logger;
	if (view->rd_rel->relkind == RELKIND_VIEW &&
		find_attributes(logger, event->tg_relation, get_view_query(view)))
		logger->log = object_find(stream_id, CHANGE_LOG, number);
	logger->is_withheld =
		OidIsValid(logger->log) &&
		(pg_class_aclcheck(logger->source, view->rd_rel->relowner, ACL_SELECT) != ACLCHECK_OK ||
		 check_enable_rls(logger->source, view->rd_rel->relowner, true) == RLS_ENABLED);
	relation_close(view, AccessShareLock);
	return logger;
}

/* Its owner may have altered it. */
static bool
log_fits(const Logger *logger, Relation log, Relation table)
{
	TupleDesc columns = RelationGetDescr(log);

	if (log->rd_rel->relkind != RELKIND_RELATION || columns->natts != logger->count + 1 ||
		TupleDescAttr(columns, logger->count)->atttypid != INT8OID)
		return false;
	for (int i = 0; i < logger->count; i++)
		if (TupleDescAttr(columns, i)->atttypid !=
			TupleDescAttr(RelationGetDescr(table), logger->attributes[i] - 1)->atttypid)
			return false;
	return true;
}

static bool
changes_logged_column(const Logger *logger, TupleTableSlot *before, TupleTableSlot *after)
{
	for (int i = 0; i < logger->count; i++)
	{
		const FormData_pg_attribute *column =
			TupleDescAttr(before->tts_tupleDescriptor, logger->attributes[i] - 1);
		bool was_null;
		bool is_null;
		Datum was = slot_getattr(before, logger->attributes[i], &was_null);
		Datum is = slot_getattr(after, logger->attributes[i], &is_null);

		if (was_null != is_null ||
			(!is_null && !datumIsEqual(was, is, column->attbyval, column->attlen)))
			return true;
	}
	return false;
}

/* A weight of zero says only that the log has a gap. */
static void
log_row(const Logger *logger, Relation log, TupleTableSlot *row, int weight)
{
	TupleTableSlot *entry = MakeSingleTupleTableSlot(RelationGetDescr(log), &TTSOpsVirtual);

	memset(entry->tts_isnull, true, sizeof(bool) * logger->count);
	for (int i = 0; i < logger->count && !logger->is_withheld; i++)
		entry->tts_values[i] = slot_getattr(row, logger->attributes[i], &entry->tts_isnull[i]);
	entry->tts_values[logger->count] = Int64GetDatum(logger->is_withheld ? 0 : weight);
	entry->tts_isnull[logger->count] = false;
	simple_table_tuple_insert(log, ExecStoreVirtualTuple(entry));
	ExecDropSingleTupleTableSlot(entry);
}

/* Its arguments are the numbers of the stream and of the source. */
Datum
incsync_log_change(PG_FUNCTION_ARGS)
{
	const TriggerData *event = (TriggerData *) fcinfo->context;
	const Logger *logger;
	Relation log;

	if (!CALLED_AS_TRIGGER(fcinfo) || !TRIGGER_FIRED_AFTER(event->tg_event) ||
		!TRIGGER_FIRED_FOR_ROW(event->tg_event) || event->tg_trigger->tgnargs != 2)
		ereport(ERROR,
				(errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				 errmsg("incsync.log_change is only for the triggers that incsync creates")));

	logger = logger_for(fcinfo->flinfo, event);
	if (!OidIsValid(logger->log) ||
		(TRIGGER_FIRED_BY_UPDATE(event->tg_event) &&
		 !changes_logged_column(logger, event->tg_trigslot, event->tg_newslot)))
		return PointerGetDatum(NULL);
	log = try_relation_open(logger->log, RowExclusiveLock);
	if (log == NULL)
		return PointerGetDatum(NULL);

	if (log_fits(logger, log, event->tg_relation))
	{
		log_row(logger, log, event->tg_trigslot, TRIGGER_FIRED_BY_INSERT(event->tg_event) ? 1 : -1);
		if (TRIGGER_FIRED_BY_UPDATE(event->tg_event))
			log_row(logger, log, event->tg_newslot, 1);
	}
	relation_close(log, NoLock);
	return PointerGetDatum(NULL);
}
