/*
 * The trigger that logs a source's changes.
 *
 * It runs in other people's transactions, so it runs no SQL and no user's code, takes no lock that
 * another writer or a refresh holds, and does not fail for a broken dynamic table.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/heapam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_am.h"
#include "catalog/pg_type.h"
#include "commands/trigger.h"
#include "utils/array.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "dynamic/log.h"
#include "dynamic/objects.h"
#include "dynamic/private_logs.h"

#define ATTRIBUTES_COLUMN 2 /* of incsync.change_logs */

PG_FUNCTION_INFO_V1(incsync_log_change);

/* What a session keeps for each trigger. */
typedef struct Logger
{
	Oid trigger;
	Oid source;
	Oid log; /* InvalidOid if nothing is to be logged */
	bool has_reader;
	TupleDesc columns;	 /* the source's, as far as they are logged */
	AttrNumber *origins; /* for each, that of the table or partition; 0 if it is not logged */
} Logger;

static MemoryContext logger_memory = NULL;
static HTAB *loggers = NULL;
static bool loggers_are_stale = true;

/* The first of the rows whose key begins with the source, as of now.  NULL if there is none. */
static HeapTuple
find_row(const char *table_name, Oid source, TupleDesc *columns)
{
	Relation table = table_open(
		get_relname_relid(table_name, get_namespace_oid(OBJECT_SCHEMA, false)), AccessShareLock);
	List *indexes = RelationGetIndexList(table);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(source));
	scan = systable_beginscan(table, indexes ? table->rd_pkindex : InvalidOid, indexes != NIL,
							  snapshot, 1, &key);
	tuple = heap_copytuple(systable_getnext(scan));
	*columns = CreateTupleDescCopy(RelationGetDescr(table));
	systable_endscan(scan);
	UnregisterSnapshot(snapshot);
	table_close(table, AccessShareLock);
	return tuple;
}

static bool
has_reader(Oid source)
{
	return find_row("change_log_readers", source, &(TupleDesc){NULL}) != NULL;
}

/* A partition's columns may have other numbers.  The types of those that are NULL do not matter. */
static void
describe_columns(Logger *logger, Relation table, ArrayType *attributes)
{
	const int16 *numbers = (int16 *) ARR_DATA_PTR(attributes);
	int count = ArrayGetNItems(ARR_NDIM(attributes), ARR_DIMS(attributes));
	int last = 0;

	for (int i = 0; i < count; i++)
		last = Max(last, numbers[i]);
	logger->columns = CreateTemplateTupleDesc(last);
	logger->origins = palloc0(sizeof(AttrNumber) * last);
	for (int number = 1; number <= last; number++)
		TupleDescInitBuiltinEntry(logger->columns, (AttrNumber) number, "unused", INT4OID, -1, 0);
	for (int i = 0; i < count; i++)
	{
		const char *name = get_attname(logger->source, numbers[i], true);
		AttrNumber origin = InvalidAttrNumber;

		if (name != NULL)
			origin = get_attnum(RelationGetRelid(table), name);
		if (origin <= 0)
			continue;
		logger->origins[numbers[i] - 1] = origin;
		TupleDescCopyEntry(logger->columns, numbers[i], RelationGetDescr(table), origin);
	}
}

/* Anyone can put the function in a trigger, and a restore brings some with the wrong OID. */
static Logger
make_logger(const Trigger *trigger, Relation table)
{
	Logger logger = {trigger->tgoid, atooid(trigger->tgargs[0])};
	TupleDesc columns;
	HeapTuple row;
	bool is_null;

	if (strcmp(trigger->tgname, log_trigger_name(logger.source)) != 0 ||
		(logger.source != RelationGetRelid(table) &&
		 !(table->rd_rel->relispartition &&
		   list_member_oid(get_partition_ancestors(RelationGetRelid(table)), logger.source))))
		return logger;
	logger.has_reader = has_reader(logger.source);
	row = find_row("change_logs", logger.source, &columns);
	if (row == NULL)
		return logger;
	describe_columns(&logger, table,
					 DatumGetArrayTypeP(heap_getattr(row, ATTRIBUTES_COLUMN, columns, &is_null)));
	logger.log = log_find(logger.source);
	return logger;
}

static void
forget_loggers(Datum unused, Oid relation)
{
	loggers_are_stale = true;
}

static void
reset_loggers(void)
{
	HASHCTL control = {.keysize = sizeof(Oid), .entrysize = sizeof(Logger)};

	if (logger_memory == NULL)
	{
		logger_memory =
			AllocSetContextCreate(CacheMemoryContext, "incsync loggers", ALLOCSET_SMALL_SIZES);
		CacheRegisterRelcacheCallback(forget_loggers, 0);
	}
	MemoryContextReset(logger_memory);
	control.hcxt = logger_memory;
	loggers = hash_create("incsync loggers", 16, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	loggers_are_stale = false;
}

/* Valid until the next call. */
static const Logger *
logger_for(const TriggerData *event)
{
	MemoryContext context;
	Logger *logger;
	Logger made;

	if (loggers_are_stale)
		reset_loggers();
	logger = hash_search(loggers, &event->tg_trigger->tgoid, HASH_FIND, NULL);
	if (logger != NULL)
		return logger;
	context = MemoryContextSwitchTo(logger_memory);
	made = make_logger(event->tg_trigger, event->tg_relation);
	MemoryContextSwitchTo(context);
	logger = hash_search(loggers, &made.trigger, HASH_ENTER, NULL);
	*logger = made;
	return logger;
}

/* A new reader commits before it releases its lock, so that is asked about first. */
static bool
is_wanted(const Logger *logger)
{
	return OidIsValid(logger->log) &&
		   (logger->has_reader || log_is_expected(logger->source) || has_reader(logger->source));
}

static bool
changes_logged_column(const Logger *logger, TupleTableSlot *before, TupleTableSlot *after)
{
	for (int i = 0; i < logger->columns->natts; i++)
	{
		const FormData_pg_attribute *column = TupleDescAttr(logger->columns, i);
		bool was_null;
		bool is_null;
		Datum was;
		Datum is;

		if (logger->origins[i] == 0)
			continue;
		was = slot_getattr(before, logger->origins[i], &was_null);
		is = slot_getattr(after, logger->origins[i], &is_null);
		if (was_null != is_null ||
			(!is_null && !datumIsEqual(was, is, column->attbyval, column->attlen)))
			return true;
	}
	return false;
}

/* It points into no TOAST table. */
static Datum
logged_row(const Logger *logger, TupleTableSlot *row)
{
	int count = logger->columns->natts;
	Datum *values = palloc(sizeof(Datum) * count);
	bool *nulls = palloc(sizeof(bool) * count);

	for (int i = 0; i < count; i++)
	{
		nulls[i] = true;
		values[i] = logger->origins[i] ? slot_getattr(row, logger->origins[i], &nulls[i]) : 0;
	}
	return heap_copy_tuple_as_datum(heap_form_tuple(logger->columns, values, nulls),
									logger->columns);
}

/* It has one index, or two during REINDEX CONCURRENTLY. */
static void
insert_into_log(Relation log, Datum *values, bool *nulls)
{
	HeapTuple tuple = heap_form_tuple(RelationGetDescr(log), values, nulls);

	simple_heap_insert(log, tuple);
	foreach_oid (index_id, RelationGetIndexList(log))
	{
		Relation index = index_open(index_id, RowExclusiveLock);

		if (index->rd_index->indisready && index->rd_index->indnatts == 1 &&
			index->rd_index->indkey.values[0] == LOG_XID && index->rd_rel->relam == BTREE_AM_OID)
			(void) index_insert(index, &values[LOG_XID - 1], &nulls[LOG_XID - 1], &tuple->t_self,
								log, UNIQUE_CHECK_NO, false, NULL);
		index_close(index, NoLock);
	}
}

static void
log_change(const Logger *logger, const TriggerData *event)
{
	Relation log = try_table_open(logger->log, RowExclusiveLock);
	Datum values[LOG_COLUMNS] = {
		Int64GetDatum((int64) U64FromFullTransactionId(GetTopFullTransactionId())),
		Int64GetDatum(GetCurrentCommandId(true)),
		ObjectIdGetDatum(event->tg_relation->rd_rel->relfilenode)};
	bool nulls[LOG_COLUMNS] = {[LOG_BEFORE - 1] = TRIGGER_FIRED_BY_INSERT(event->tg_event),
							   [LOG_AFTER - 1] = TRIGGER_FIRED_BY_DELETE(event->tg_event)};

	if (log == NULL)
		return;
	if (!nulls[LOG_BEFORE - 1])
		values[LOG_BEFORE - 1] = logged_row(logger, event->tg_trigslot);
	if (!nulls[LOG_AFTER - 1])
		values[LOG_AFTER - 1] =
			logged_row(logger, nulls[LOG_BEFORE - 1] ? event->tg_trigslot : event->tg_newslot);
	if (RelationGetNumberOfAttributes(log) == LOG_COLUMNS)
		insert_into_log(log, values, nulls);
	table_close(log, NoLock);
}

/* Its argument is the OID of the source.  The triggers of version 0.1.0 have two. */
Datum
incsync_log_change(PG_FUNCTION_ARGS)
{
	const TriggerData *event = (TriggerData *) fcinfo->context;
	const Logger *logger;

	if (!CALLED_AS_TRIGGER(fcinfo) || !TRIGGER_FIRED_AFTER(event->tg_event) ||
		!TRIGGER_FIRED_FOR_ROW(event->tg_event) || event->tg_trigger->tgnargs < 1)
		ereport(ERROR,
				(errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				 errmsg("incsync.log_change is only for the triggers that incsync creates")));
	if (event->tg_trigger->tgnargs > 1)
	{
		log_change_privately(fcinfo->flinfo, event);
		return PointerGetDatum(NULL);
	}
	logger = logger_for(event);
	if (is_wanted(logger) && (!TRIGGER_FIRED_BY_UPDATE(event->tg_event) ||
							  changes_logged_column(logger, event->tg_trigslot, event->tg_newslot)))
		log_change(logger, event);
	return PointerGetDatum(NULL);
}
