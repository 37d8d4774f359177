/*
 * Keeping change logs from growing without bound.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "access/tableam.h"
#include "miscadmin.h"
#include "optimizer/plancat.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "catalog/schedules.h"
#include "common/query.h"
#include "dynamic/backlog.h"
#include "dynamic/objects.h"
#include "dynamic/tables.h"

/* A logged row costs several times what a source row does in a rebuild. */
#define REBUILD_FRACTION 0.2
#define ALWAYS_SMALL 10000

static int64
most_rows_in(Oid log)
{
	Relation relation = relation_open(log, AccessShareLock);
	int64 pages = RelationGetNumberOfBlocks(relation);

	relation_close(relation, AccessShareLock);
	return pages * (int64) MaxHeapTuplesPerPage;
}

/* It stops at limit.  The scheduler calls this too, so it runs no SQL. */
static int64
count_rows(Oid log, int64 limit)
{
	Relation relation = relation_open(log, AccessShareLock);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	TableScanDesc scan = table_beginscan(relation, snapshot, 0, NULL);
	TupleTableSlot *slot = table_slot_create(relation, NULL);
	int64 count = 0;

	for (; count < limit && table_scan_getnextslot(scan, ForwardScanDirection, slot); count++)
		CHECK_FOR_INTERRUPTS();
	ExecDropSingleTupleTableSlot(slot);
	table_endscan(scan);
	UnregisterSnapshot(snapshot);
	relation_close(relation, AccessShareLock);
	return count;
}

static double
estimate_rows(Oid table)
{
	double total = 0;

	foreach_oid (leaf_id, leaves_of(table))
	{
		Relation leaf = relation_open(leaf_id, AccessShareLock);
		BlockNumber pages;
		double rows;
		double all_visible;

		estimate_rel_size(leaf, NULL, &pages, &rows, &all_visible);
		total += rows;
		relation_close(leaf, NoLock);
	}
	return total;
}

/* Whether computing all rows is likely to be quicker. */
bool
backlog_is_large(const Stream *stream, const Algebra *algebra)
{
	foreach_ptr (const Source, source, algebra->sources)
	{
		Oid log = object_find(stream->id, CHANGE_LOG, source->number);
		int64 limit = Max((int64) (REBUILD_FRACTION * estimate_rows(source->table)), ALWAYS_SMALL);

		if (most_rows_in(log) >= limit && count_rows(log, limit) == limit)
			return true;
	}
	return false;
}

/*
 * Truncates the logs that no open transaction has written to, and returns whether that was all of
 * them.  Writers wait from here on, so the caller commits at once, with a reason to rebuild.
 */
bool
backlog_try_to_discard(const Stream *stream)
{
	bool has_discarded_all = true;

	foreach_oid (log, objects_of_kind(stream->id, CHANGE_LOG))
	{
		if (ConditionalLockRelationOid(log, AccessExclusiveLock))
			spi_query(psprintf("TRUNCATE %s", relation_sql_name(log)), 0, NULL);
		else
			has_discarded_all = false;
	}
	return has_discarded_all;
}

static bool
logs_exceed(const List *logs, int64 limit)
{
	int64 count = 0;

	foreach_oid (log, logs)
		count += most_rows_in(log);
	if (count <= limit)
		return false;
	count = 0;
	foreach_oid (log, logs)
		count += count_rows(log, limit + 1 - count);
	return count > limit;
}

/* The option that the logs have passed, or OPTION_COUNT. */
static OptionId
limit_passed(const Stream *stream, const List *logs)
{
	int64 retention = option_milliseconds(&stream->options, OPT_CHANGE_RETENTION);

	if (retention > 0 &&
		stream_health(stream->id)->fresh_as_of < GetCurrentTimestamp() - retention * 1000 &&
		logs_exceed(logs, 0))
		return OPT_CHANGE_RETENTION;
	return logs_exceed(logs, option_int(&stream->options, OPT_MAX_PENDING_CHANGES))
			   ? OPT_MAX_PENDING_CHANGES
			   : OPTION_COUNT;
}

/* For the scheduler, which holds the stream's lock. */
void
backlog_enforce_limits(void *stream_id)
{
	const Stream *stream = stream_reload(*(int32 *) stream_id);
	List *logs = objects_of_kind(stream->id, CHANGE_LOG);
	OptionId limit = limit_passed(stream, logs);
	DynamicRecord *record;
	RoleSwitch caller;

	if (limit == OPTION_COUNT)
		return;
	record = dynamic_record_load(stream);
	record->why_rebuild = psprintf("its change log passed %s and was dropped", option_name(limit));
	dynamic_record_save(stream, record);

	caller = stream_act_as_owner(stream);
	if (!backlog_try_to_discard(stream))
		foreach_oid (log, logs)
			spi_query(psprintf("DELETE FROM %s", relation_sql_name(log)), 0, NULL);
	role_leave(caller);
}
