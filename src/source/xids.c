/*
 * Which of a source's transactions had ended at some moment, and SQL that picks rows by that.
 *
 * A row's xmin has 32 bits, and stays as it is when the row is frozen.  So after a
 * wraparound an ancient row may look new, and is read once more; a new row never looks old.
 */
#include "postgres.h"

#include "access/transam.h"

#include "common/error.h"
#include "common/names.h"
#include "common/pause.h"
#include "source/xids.h"

/* With those before it, that makes about five seconds. */
#define LONGEST_PAUSE_MS 1000

#define SNAPSHOT_END "pg_catalog.pg_snapshot_xmax(pg_catalog.pg_current_snapshot())"

char *
xid_to_text(uint64 xid)
{
	return psprintf(UINT64_FORMAT, xid);
}

uint64
xid_from_text(const char *text)
{
	return text ? strtou64(text, NULL, 10) : 0;
}

/* From the text of a pg_snapshot: "oldest:next:running,running". */
void
xids_parse(XidSnapshot *snapshot, const char *text)
{
	char *rest;

	snapshot->oldest = strtou64(text, &rest, 10);
	snapshot->next = *rest ? strtou64(rest + 1, &rest, 10) : 0;
	snapshot->running = NIL;
	while (*rest && isdigit((unsigned char) rest[1]))
		snapshot->running = lappend(snapshot->running, xid_to_text(strtou64(rest + 1, &rest, 10)));
}

/* For an id that was in use near the time of the snapshot. */
uint64
xids_widen(const XidSnapshot *snapshot, uint32 xid)
{
	return snapshot->next + (int32) (xid - (uint32) snapshot->next);
}

/* For recent ids of transactions that the server's log shows as committed, in a list of OIDs.  A
 * standby has replayed those. */
bool
xids_have_ended(const XidSnapshot *snapshot, const List *xids)
{
	foreach_oid (xid, snapshot->of_standby ? NIL : xids)
	{
		uint64 wide = xids_widen(snapshot, xid);

		if (wide >= snapshot->next ||
			(wide >= snapshot->oldest && names_contain(snapshot->running, xid_to_text(wide))))
			return false;
	}
	return true;
}

/*
 * A commit is decoded before other sessions see it, and long before if it waits for a standby.
 * Until then the source would deny that its rows exist, to a lookup or to a search for deleted
 * rows.
 */
void
xids_await_end(Reader *reader, const List *xids)
{
	for (int64 pause_ms = 1; xids != NIL && !reader->holds_snapshot; pause_ms += pause_ms / 4 + 1)
	{
		const TextRows *rows = reader_query(reader, QUERY_CATALOG,
											"SELECT pg_current_snapshot(), pg_is_in_recovery()");
		XidSnapshot now = {.of_standby = rows_bool(rows, 0, 1)};

		xids_parse(&now, rows_required(rows, 0, 0));
		if (xids_have_ended(&now, xids))
			return;
		if (pause_ms > LONGEST_PAUSE_MS)
			ereport_domain(
				ERROR, ERROR_TRANSIENT,
				(errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				 errmsg("a commit in the log of source \"%s\" is not yet visible there",
						reader->source),
				 errhint(
					 "It may wait for a synchronous standby. Check pg_stat_replication at the source.")));
		pause_for(pause_ms);
	}
}

/* The snapshot saw all below this, but for those that it lists as running. */
uint64
xids_first_unseen(const XidSnapshot *snapshot)
{
	uint64 first = snapshot->of_standby ? snapshot->oldest : snapshot->next;

	return snapshot->own != 0 ? Min(first, snapshot->own) : first;
}

/* The lowest id that may have ended between two snapshots.  A savepoint's is above its parent's. */
uint64
xids_lowest_ended(const XidSnapshot *before, const XidSnapshot *now)
{
	uint64 lowest = xids_first_unseen(before);

	foreach_ptr (const char, name, before->running)
		if (!names_contain(now->running, name))
			return Min(lowest, xid_from_text(name));
	return lowest;
}

static char *
age_of(uint64 xid)
{
	return psprintf("pg_catalog.age('%u'::pg_catalog.xid)", (uint32) xid);
}

/* Decided when the statement runs, which may be long after a pass began. */
static char *
age_if_comparable(uint64 xid, const char *age, int32 otherwise)
{
	return psprintf("(SELECT CASE WHEN x OPERATOR(pg_catalog.>=) '" UINT64_FORMAT "'"
					" AND x OPERATOR(pg_catalog.<) '" UINT64_FORMAT "' THEN %s ELSE '%d' END"
					" FROM " SNAPSHOT_END " x)",
					xid, xid + LARGEST_XID_DISTANCE, age, otherwise);
}

/* SQL that is true for rows written by xid or a later transaction, and if in doubt for all. */
char *
xids_written_since(const Reader *reader, uint64 xid)
{
	char *youngest = "pg_catalog.age(x::pg_catalog.xid)";

	if (xid == 0)
		return "true";

	/* The rows of one's own transaction are visible, though they may lie past the snapshot. */
	if (reader->source == NULL)
		youngest = psprintf("LEAST(%s, %s)", youngest, age_of(ReadNextTransactionId()));

	return psprintf("(pg_catalog.age(s.xmin) OPERATOR(pg_catalog.>=) %s"
					" AND pg_catalog.age(s.xmin) OPERATOR(pg_catalog.<=) %s)",
					age_if_comparable(xid, youngest, PG_INT32_MIN),
					age_if_comparable(xid, age_of(xid), PG_INT32_MAX));
}

/* The same for rows that snapshot did not see, but for savepoints of the transactions it lists. */
char *
xids_written_after(const Reader *reader, const XidSnapshot *snapshot)
{
	List *running = NIL;

	foreach_ptr (const char, xid, snapshot->running)
		running = lappend(running, int_to_text((uint32) xid_from_text(xid)));
	return psprintf("(%s OR s.xmin OPERATOR(pg_catalog.=) ANY ('{%s}'::pg_catalog.xid[]))",
					xids_written_since(reader, xids_first_unseen(snapshot)),
					join_strings(running, ","));
}
