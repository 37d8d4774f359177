/*
 * The triggers and change logs of version 0.1.0, of which each dynamic table had its own.
 *
 * The triggers fire until the extension is updated or, after a restore, until the next refresh.  A
 * log has the columns of the source's view and a weight, and stays until that refresh.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/tableam.h"
#include "catalog/partition.h"
#include "commands/trigger.h"
#include "executor/tuptable.h"
#include "miscadmin.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteHandler.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/rls.h"

#include "dynamic/objects.h"
#include "dynamic/private_logs.h"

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
		logger->log = object_find(stream_id, PRIVATE_LOG, number);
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

char *
private_trigger_name(int32 stream_id)
{
	return psprintf("incsync_dynamic_%d", stream_id);
}

/* The trigger's arguments are the numbers of the stream and of the source. */
void
log_change_privately(FmgrInfo *function, const TriggerData *event)
{
	const Logger *logger = logger_for(function, event);
	Relation log;

	if (!OidIsValid(logger->log) ||
		(TRIGGER_FIRED_BY_UPDATE(event->tg_event) &&
		 !changes_logged_column(logger, event->tg_trigslot, event->tg_newslot)))
		return;
	log = try_relation_open(logger->log, RowExclusiveLock);
	if (log == NULL)
		return;

	if (log_fits(logger, log, event->tg_relation))
	{
		log_row(logger, log, event->tg_trigslot, TRIGGER_FIRED_BY_INSERT(event->tg_event) ? 1 : -1);
		if (TRIGGER_FIRED_BY_UPDATE(event->tg_event))
			log_row(logger, log, event->tg_newslot, 1);
	}
	relation_close(log, NoLock);
}

/* Returns how many rows it has.  They may point into its TOAST table. */
int64
private_log_read(Oid log_id, Snapshot snapshot, TupleDesc columns, Netting *netting)
{
	Relation log = relation_open(log_id, AccessShareLock);
	TupleTableSlot *slot = table_slot_create(log, NULL);
	TableScanDesc scan = table_beginscan(log, snapshot, 0, NULL);
	bool fits = RelationGetNumberOfAttributes(log) == columns->natts;
	int weight = columns->natts - 1;
	int64 count = 0;

	for (int i = 0; fits && i < columns->natts; i++)
		fits = TupleDescAttr(RelationGetDescr(log), i)->atttypid ==
			   TupleDescAttr(columns, i)->atttypid;
	for (; table_scan_getnextslot(scan, ForwardScanDirection, slot); count++)
	{
		CHECK_FOR_INTERRUPTS();
		slot_getallattrs(slot);
		if (!fits || slot->tts_isnull[weight] || DatumGetInt64(slot->tts_values[weight]) == 0)
			ereport(ERROR, (errcode(ERRCODE_NO_DATA_FOUND),
							errmsg("a source changed while the owner could not read it")));
		netting_add(netting, slot->tts_values, slot->tts_isnull);
	}
	ExecDropSingleTupleTableSlot(slot);
	table_endscan(scan);
	relation_close(log, NoLock);
	return count;
}
