/*
 * Listing the transactions that are open at a source.  Any role can: each holds
 * a lock on its virtual id from its start, before it has written anything.
 */
#include "postgres.h"

#include "source/activity.h"

/* A lock names no database, so only processes known to be elsewhere, or to be no role's, go. */
static const char sessions_query[] =
	"SELECT l.virtualtransaction || '@' || l.pid, l.pid, l.pid = pg_backend_pid(),"
	" bool_or(l.locktype = 'transactionid' OR l.mode = 'RowExclusiveLock'), %s"
	" FROM pg_locks l LEFT JOIN pg_stat_get_activity(NULL) a ON a.pid = l.pid"
	" WHERE l.pid IS NOT NULL AND (a.datid IS NULL OR (a.usesysid IS NOT NULL"
	"  AND a.datid = (SELECT oid FROM pg_database WHERE datname = current_database())))"
	" GROUP BY l.virtualtransaction, l.pid, a.xact_start, a.query_start"
	" HAVING bool_or(l.locktype = 'virtualxid' AND l.mode = 'ExclusiveLock' AND l.granted)";

/* Comes second, since a transaction joins this list before it leaves the other. */
static const char prepared_query[] =
	"SELECT transaction FROM pg_prepared_xacts WHERE database = current_database()";

static OpenTransaction *
session_from_row(const Cursor *cursor, const TextRows *rows, int row)
{
	OpenTransaction *transaction = palloc0(sizeof(OpenTransaction));

	transaction->id = rows_required(rows, row, 0);
	transaction->pid = (int) rows_int(rows, row, 1);
	transaction->is_own = rows_bool(rows, row, 2);
	transaction->is_writer = rows_bool(rows, row, 3);
	transaction->floor = cursor_stored_form(cursor, rows_text(rows, row, 4));
	return transaction;
}

static OpenTransaction *
prepared_from_row(const XidSnapshot *xids, const TextRows *rows, int row)
{
	OpenTransaction *transaction = palloc0(sizeof(OpenTransaction));

	transaction->lowest_xid = xids_widen(xids, (uint32) rows_int(rows, row, 0));
	transaction->id = psprintf("prepared %s", xid_to_text(transaction->lowest_xid));
	transaction->is_writer = true;
	return transaction;
}

/*
 * Each has what the source tells of it: a floor only if the cursor is a time and its
 * start may be seen, and an xid only if it is prepared.
 */
List *
activity_list_transactions(const Cursor *cursor, const XidSnapshot *xids)
{
	Reader *reader = cursor->reader;
	char *floor = cursor->kind == CURSOR_TIME
					  ? cursor_value_before(cursor, "LEAST(a.xact_start, a.query_start)")
					  : "NULL";
	List *results =
		reader_query_each(reader, QUERY_CATALOG,
						  list_make3("SELECT pg_stat_clear_snapshot()",
									 psprintf(sessions_query, floor), pstrdup(prepared_query)));
	const TextRows *sessions = lsecond(results);
	const TextRows *prepared = lthird(results);
	List *transactions = NIL;

	for (int row = 0; row < sessions->nrows; row++)
	{
		OpenTransaction *transaction = session_from_row(cursor, sessions, row);

		/* A connection's own transaction only reads. */
		if (!transaction->is_own || reader->source == NULL)
			transactions = lappend(transactions, transaction);
	}
	for (int row = 0; row < prepared->nrows; row++)
		transactions = lappend(transactions, prepared_from_row(xids, prepared, row));
	return transactions;
}
