/*
 * Reading a change log from a reader's position, and deleting what all have read.
 *
 * Writers commit in any order, so no counter can say how far a reader is.  Its position is the
 * snapshot of its last refresh, and a row of the log has its transaction's id.  A refresh applies
 * the rows that its own snapshot sees, and the last one did not.  A transaction may also write
 * both before and after a refresh of its own, so rows have a command id too.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/heapam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "catalog/locks.h"
#include "common/compat.h"
#include "common/query.h"
#include "common/settings.h"
#include "dynamic/log.h"
#include "dynamic/log_rows.h"
#include "dynamic/objects.h"
#include "dynamic/query/tables.h"

typedef struct LogScan LogScan;

struct LogScan
{
	bool (*visit)(LogScan *scan); /* returns false to end it */
	void *context;
	Snapshot snapshot;
	const LogPosition *position; /* only the rows after it are visited, unless it is NULL */
	Relation log;
	HeapTuple tuple;
	Datum values[LOG_COLUMNS];
	bool nulls[LOG_COLUMNS];
};

typedef struct Reading
{
	const List *attributes;
	TupleDesc columns; /* of the source */
	List *files;
	Netting *netting;
	MemoryContext row_memory;
	int64 count;
} Reading;

typedef struct Counting
{
	int64 count;
	int64 limit;
} Counting;

/* For one that is running, or was a moment ago. */
static int64
widen_xid(TransactionId xid)
{
	int64 own = (int64) U64FromFullTransactionId(GetTopFullTransactionId());

	return own + (int32) (xid - (TransactionId) own);
}

LogPosition *
position_of(Snapshot snapshot)
{
	LogPosition *position = palloc(sizeof(LogPosition));

	*position =
		(LogPosition){widen_xid(snapshot->xmax), widen_xid(GetTopTransactionId()), snapshot->curcid,
					  (int) snapshot->xcnt, palloc(sizeof(int64) * snapshot->xcnt)};
	for (int i = 0; i < position->nrunning; i++)
		position->running[i] = widen_xid(snapshot->xip[i]);
	return position;
}

static bool
has_applied(const LogPosition *position, const LogScan *scan)
{
	int64 xid = DatumGetInt64(scan->values[LOG_XID - 1]);

	if (xid == position->own_xid)
		return DatumGetInt64(scan->values[LOG_COMMAND - 1]) < position->own_command;
	for (int i = 0; i < position->nrunning; i++)
		if (xid == position->running[i])
			return false;
	return xid < position->next_xid;
}

/* The ids are inclusive.  Returns false if the visitor has ended it. */
static bool
scan_transactions(LogScan *scan, int64 first, int64 last)
{
	List *indexes = RelationGetIndexList(scan->log);
	bool goes_on = true;
	ScanKeyData keys[2];
	SysScanDesc rows;

	ScanKeyInit(&keys[0], LOG_XID, BTGreaterEqualStrategyNumber, F_INT8GE, Int64GetDatum(first));
	ScanKeyInit(&keys[1], LOG_XID, BTLessEqualStrategyNumber, F_INT8LE, Int64GetDatum(last));
	rows = systable_beginscan(scan->log, indexes ? linitial_oid(indexes) : InvalidOid,
							  indexes != NIL, scan->snapshot, lengthof(keys), keys);
	while (goes_on && HeapTupleIsValid(scan->tuple = systable_getnext(rows)))
	{
		CHECK_FOR_INTERRUPTS();
		heap_deform_tuple(scan->tuple, RelationGetDescr(scan->log), scan->values, scan->nulls);
		goes_on =
			(scan->position != NULL && has_applied(scan->position, scan)) || scan->visit(scan);
	}
	systable_endscan(rows);
	return goes_on;
}

static Relation
open_log(Oid source)
{
	Relation log = table_open(log_find(source), RowExclusiveLock);

	if (RelationGetNumberOfAttributes(log) != LOG_COLUMNS)
		elog(ERROR, "change log %s has been altered", RelationGetRelationName(log));
	return log;
}

/* The index keeps the backlog of a slow reader out of the way of a quick one. */
static void
scan_pending(const LogReader *reader, LogScan scan)
{
	const LogPosition *position = reader->position;
	bool goes_on = true;

	scan.log = open_log(reader->source);
	scan.position = position;
	for (int i = 0; goes_on && i < position->nrunning; i++)
		goes_on = scan_transactions(&scan, position->running[i], position->running[i]);
	if (goes_on && position->own_xid < position->next_xid)
		goes_on = scan_transactions(&scan, position->own_xid, position->own_xid);
	if (goes_on)
		(void) scan_transactions(&scan, position->next_xid, PG_INT64_MAX);
	table_close(scan.log, NoLock);
}

/* Returns false if the log's row has no such half.  The weight is left to the caller. */
static bool
read_half(const LogScan *scan, int half, Datum **values, bool **nulls)
{
	const Reading *reading = scan->context;
	int count = list_length(reading->attributes);
	HeapTupleData row = {0};
	Datum *all_values;
	bool *all_nulls;

	if (scan->nulls[half - 1])
		return false;
	row.t_data = DatumGetHeapTupleHeader(scan->values[half - 1]);
	row.t_len = HeapTupleHeaderGetDatumLength(row.t_data);
	all_values = palloc(sizeof(Datum) * reading->columns->natts);
	all_nulls = palloc(sizeof(bool) * reading->columns->natts);
	heap_deform_tuple(&row, reading->columns, all_values, all_nulls);

	*values = palloc(sizeof(Datum) * (count + 1));
	*nulls = palloc0(sizeof(bool) * (count + 1));
	foreach_int (attribute, reading->attributes)
	{
		(*values)[foreach_current_index(attribute)] = all_values[attribute - 1];
		(*nulls)[foreach_current_index(attribute)] = all_nulls[attribute - 1];
	}
	return true;
}

/* An update may have been logged for a column that only others read. */
static bool
halves_differ(const Reading *reading, Datum *const values[2], bool *const nulls[2])
{
	foreach_int (attribute, reading->attributes)
	{
		const FormData_pg_attribute *column = TupleDescAttr(reading->columns, attribute - 1);
		int i = foreach_current_index(attribute);

		if (nulls[0][i] != nulls[1][i] ||
			(!nulls[0][i] &&
			 !datumIsEqual(values[0][i], values[1][i], column->attbyval, column->attlen)))
			return true;
	}
	return false;
}

/* A row of another file is gone without a trace, and may have had other types. */
static bool
read_change(LogScan *scan)
{
	Reading *reading = scan->context;
	MemoryContext context;
	Datum *values[2];
	bool *nulls[2];
	bool has[2];

	if (!list_member_oid(reading->files, DatumGetObjectId(scan->values[LOG_FILE - 1])))
		ereport(ERROR, (errcode(ERRCODE_NO_DATA_FOUND),
						errmsg("a partition of a source was written to, and is gone")));
	context = MemoryContextSwitchTo(reading->row_memory);
	has[0] = read_half(scan, LOG_BEFORE, &values[0], &nulls[0]);
	has[1] = read_half(scan, LOG_AFTER, &values[1], &nulls[1]);
	if (has[0] && has[1] && !halves_differ(reading, values, nulls))
		has[0] = has[1] = false;
	for (int half = 0; half < 2; half++)
	{
		if (!has[half])
			continue;
		values[half][list_length(reading->attributes)] = Int64GetDatum(half == 0 ? -1 : 1);
		netting_add(reading->netting, values[half], nulls[half]);
		reading->count++;
	}
	MemoryContextSwitchTo(context);
	MemoryContextReset(reading->row_memory);
	return true;
}

/* Adds the reader's attributes of each change.  Returns how many there were; an update is two. */
int64
log_read(const LogReader *reader, Snapshot snapshot, Netting *netting)
{
	Relation source = table_open(reader->source, AccessShareLock);
	Reading reading = {
		reader->attributes, RelationGetDescr(source), NIL, netting,
		AllocSetContextCreate(CurrentMemoryContext, "incsync log row", ALLOCSET_DEFAULT_SIZES)};

	foreach_oid (leaf_id, leaves_of(reader->source))
		reading.files = lappend_oid(reading.files, file_of(leaf_id, &(bool){true}));
	scan_pending(reader, (LogScan){read_change, &reading, snapshot});
	MemoryContextDelete(reading.row_memory);
	table_close(source, NoLock);
	return reading.count;
}

static bool
count_change(LogScan *scan)
{
	Counting *counting = scan->context;

	counting->count += !scan->nulls[LOG_BEFORE - 1] + !scan->nulls[LOG_AFTER - 1];
	return counting->count < counting->limit;
}

/* It stops once it has reached limit. */
int64
log_count_pending(const LogReader *reader, int64 limit)
{
	Counting counting = {0, limit};
	Snapshot snapshot;

	if (reader->position == NULL || !OidIsValid(log_find(reader->source)))
		return 0;
	snapshot = RegisterSnapshot(GetLatestSnapshot());
	scan_pending(reader, (LogScan){count_change, &counting, snapshot});
	UnregisterSnapshot(snapshot);
	return counting.count;
}

/* By the size of the log alone. */
bool
log_may_have(Oid source, int64 changes)
{
	Relation log = try_table_open(log_find(source), AccessShareLock);
	int64 pages = log ? RelationGetNumberOfBlocks(log) : 0;

	if (log != NULL)
		table_close(log, AccessShareLock);
	return 2 * pages * (int64) MaxHeapTuplesPerPage >= changes;
}

/* A new reader's snapshot may not see this transaction's rows. */
static bool
delete_if_applied(LogScan *scan)
{
	foreach_ptr (const LogReader, reader, (List *) scan->context)
		if (reader->position != NULL && !has_applied(reader->position, scan))
			return true;
	if (DatumGetInt64(scan->values[LOG_XID - 1]) != widen_xid(GetTopTransactionId()))
		simple_heap_delete(scan->log, &scan->tuple->t_self);
	return true;
}

/*
 * It waits for no one: what it leaves goes another time.  The snapshot comes first, so that any
 * reader that it does not know of will see all that this does.
 */
void
log_trim(Oid source)
{
	LOCKTAG tag = lock_tag(LOCK_LOG_TRIM, 0, source);
	LogScan scan = {delete_if_applied};
	int64 end = PG_INT64_MAX;

	if (!log_may_have(source, 1) ||
		LockAcquire(&tag, ExclusiveLock, false, true) == LOCKACQUIRE_NOT_AVAIL)
		return;
	scan.log = open_log(source);
	CommandCounterIncrement();
	scan.snapshot = RegisterSnapshot(GetLatestSnapshot());
	if (!log_is_expected(source))
	{
		scan.context = readers_of_source(source);
		foreach_ptr (const LogReader, reader, (List *) scan.context)
			if (reader->position != NULL)
				end = Min(end, reader->position->next_xid);
		(void) scan_transactions(&scan, 0, end - 1);
	}
	UnregisterSnapshot(scan.snapshot);
	table_close(scan.log, NoLock);
}

static bool
is_needed(Oid source)
{
	foreach_ptr (const LogReader, reader, readers_of_source(source))
		if (log_count_pending(reader, 1) > 0)
			return true;
	return log_is_expected(source);
}

/* If no one needs or has open any of it.  Writers then wait, so the caller commits at once. */
bool
log_try_to_truncate(Oid source)
{
	Oid log = log_find(source);
	RoleSwitch caller;

	if (!OidIsValid(log) || !ConditionalLockRelationOid(log, AccessExclusiveLock))
		return false;
	if (is_needed(source))
	{
		UnlockRelationOid(log, AccessExclusiveLock);
		return false;
	}
	caller = role_enter(extension_owner(), CATALOG_SEARCH_PATH);
	spi_query(psprintf("TRUNCATE " OBJECT_SCHEMA ".%s", log_name(source)), 0, NULL);
	role_leave(caller);
	return true;
}
