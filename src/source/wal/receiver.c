/*
 * A replication connection: making a slot, and reading the source's log through it.
 */
#include "postgres.h"

#include "libpq/pqformat.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "common/names.h"
#include "common/settings.h"
#include "io/libpq/connection.h"
#include "source/wal/receiver.h"
#include "source/wal/standbys.h"

/* The source does not say how far it has got while it passes over the changes of other tables. */
#define ASK_FOR_POSITION_AFTER_MS 20

/* After so many answers without progress, it may be waiting for a standby. */
#define QUESTIONS_UNTIL_STALLED 50

#define FINISH_WITHIN_MS 1000

/* Its requests for a reply wait behind the changes, so it gets one unasked. */
#define REPLY_EVERY_BYTES ((int64) 1024 * 1024)

#define WAL_DATA 'w'
#define KEEPALIVE 'k'
#define STATUS_UPDATE 'r'
#define WAL_DATA_HEADER_BYTES 25
#define KEEPALIVE_BYTES 18

struct WalReceiver
{
	Reader *reader;
	Connection *connection;
	TimeLineID timeline;
	const char *slot;
	XLogRecPtr position; /* all transactions that commit before it have been returned */
	XLogRecPtr until;
	bool is_in_transaction;
	bool awaits_position;
	int questions_in_vain;
	int64 bytes_since_reply;
};

/* A batch may take long to write, but a reader that has vanished must let go of the slot. */
static const Setting session_settings[] = {
	{"wal_sender_timeout", "10min"}, {"idle_in_transaction_session_timeout", "0"},
	{"tcp_keepalives_idle", "30"},	 {"tcp_keepalives_interval", "10"},
	{"tcp_keepalives_count", "3"},	 {NULL, NULL},
};

static void
append_settings(StringInfo sql, const Setting *settings)
{
	for (; settings->name; settings++)
		appendStringInfo(sql, "SET %s = '%s'; ", settings->name, settings->value);
}

static void
run_commands(WalReceiver *receiver, const char *commands)
{
	connection_send(receiver->connection, commands);
	while (connection_next_result(receiver->connection) != NULL)
		;
}

WalReceiver *
receiver_open(Reader *reader)
{
	WalReceiver *receiver = palloc(sizeof(WalReceiver));
	StringInfoData sql;

	*receiver =
		(WalReceiver){reader, connection_open_replication(remote_reader_connection(reader))};
	initStringInfo(&sql);
	append_settings(&sql, fixed_text_settings);
	append_settings(&sql, session_settings);
	run_commands(receiver, sql.data);

	connection_send(receiver->connection, "IDENTIFY_SYSTEM");
	receiver->timeline = (TimeLineID) rows_int(connection_expect_rows(receiver->connection), 0, 1);
	connection_expect_end(receiver->connection);
	return receiver;
}

TimeLineID
receiver_timeline(const WalReceiver *receiver)
{
	return receiver->timeline;
}

/* A history has a line for each ancestor: its number, and where it was left.  Invalid for others.
 */
static XLogRecPtr
end_in_history(const char *history, TimeLineID timeline)
{
	for (const char *line = history; *line != '\0'; line += strspn(line, "\n"))
	{
		char *rest;

		if (strtoul(line, &rest, 10) == timeline && *rest == '\t')
			return lsn_from_text(pnstrdup(rest + 1, strspn(rest + 1, "0123456789ABCDEF/")));
		line += strcspn(line, "\n");
	}
	return InvalidXLogRecPtr;
}

/* Whether the source's log is the one that the timeline had, up to the position. */
bool
receiver_descends_from(WalReceiver *receiver, TimeLineID timeline, XLogRecPtr position)
{
	const PGresult *result;
	XLogRecPtr end;

	if (receiver->timeline <= timeline)
		return receiver->timeline == timeline;
	connection_send(receiver->connection, psprintf("TIMELINE_HISTORY %u", receiver->timeline));
	result = connection_expect(receiver->connection, PGRES_TUPLES_OK);
	if (PQntuples(result) != 1 || PQnfields(result) != 2)
		report_bad_data(receiver->reader->source);
	end = end_in_history(PQgetvalue(result, 0, 1), timeline);
	connection_expect_end(receiver->connection);
	return end >= position;
}

void
receiver_enable_failover(WalReceiver *receiver, const char *slot)
{
	run_commands(receiver, psprintf("ALTER_REPLICATION_SLOT \"%s\" (FAILOVER true)", slot));
}

/* For NULL, one that goes with the connection.  A pooler may make up a negative process id. */
void
receiver_ask_for_slot(WalReceiver *receiver, const char *name)
{
	connection_send(
		receiver->connection,
		psprintf("CREATE_REPLICATION_SLOT %s LOGICAL pgoutput %s",
				 name ? psprintf("\"%s\"", name)
					  : psprintf("incsync_snapshot_%u TEMPORARY",
								 (uint32) PQbackendPID(connection_libpq(receiver->connection))),
				 name && has_failover_slots(receiver->reader) ? "(SNAPSHOT 'export', FAILOVER true)"
															  : "EXPORT_SNAPSHOT"));
}

/* Returns false if the source still waits for the transactions that have written. */
bool
receiver_await_slot(WalReceiver *receiver, int patience_ms, StartingPoint *start)
{
	const TextRows *rows;

	if (!connection_await_result(receiver->connection, patience_ms))
		return false;
	rows = connection_expect_rows(receiver->connection);
	connection_expect_end(receiver->connection);
	*start = (StartingPoint){lsn_from_text(rows_required(rows, 0, 1)), rows_required(rows, 0, 2)};
	return true;
}

/* Replication commands know no escapes but the doubled quote. */
static char *
replication_literal(const char *text)
{
	StringInfoData literal;

	initStringInfo(&literal);
	for (; *text; text++)
		appendStringInfo(&literal, *text == '\'' ? "%c'" : "%c", *text);
	return psprintf("'%s'", literal.data);
}

void
receiver_start(WalReceiver *receiver, const ReceiverRange *range)
{
	List *names = NIL;
	const char *list;

	foreach_ptr (const char, name, range->publications)
		names = lappend(names, unconstify(char *, quote_identifier(name)));
	receiver->slot = range->slot;
	receiver->position = range->from;
	receiver->until = range->until;
	list = join_strings(names, ",");

	/* The source would end the whole log at one value that it cannot convert. */
	if (receiver->reader->encoding != GetDatabaseEncoding())
	{
		run_commands(receiver, "SET client_encoding = 'SQL_ASCII'");
		list = pg_server_to_any(list, (int) strlen(list), receiver->reader->encoding);
	}
	connection_send(
		receiver->connection,
		psprintf(
			"START_REPLICATION SLOT \"%s\" LOGICAL %s (proto_version '1', publication_names %s)",
			range->slot, lsn_to_text(range->from), replication_literal(list)));
	(void) connection_expect(receiver->connection, PGRES_COPY_BOTH);
	connection_expect_log(receiver->connection);
}

/* The slot moves to flushed, unless that is invalid. */
static void
send_status(WalReceiver *receiver, XLogRecPtr flushed, bool asks_for_position)
{
	StringInfoData message;

	initStringInfo(&message);
	pq_sendbyte(&message, STATUS_UPDATE);
	pq_sendint64(&message, flushed); /* written */
	pq_sendint64(&message, flushed);
	pq_sendint64(&message, InvalidXLogRecPtr); /* applied */
	pq_sendint64(&message, GetCurrentTimestamp());
	pq_sendbyte(&message, asks_for_position);
	connection_send_copy_data(receiver->connection, &message);
	pfree(message.data);
	receiver->awaits_position |= asks_for_position;
	receiver->bytes_since_reply = 0;
}

static void
reach(WalReceiver *receiver, XLogRecPtr position)
{
	if (position > receiver->position)
		receiver->questions_in_vain = 0;
	receiver->position = Max(receiver->position, Min(position, receiver->until));
}

static void
ask_for_position(WalReceiver *receiver)
{
	if (++receiver->questions_in_vain == QUESTIONS_UNTIL_STALLED)
	{
		require_standbys_connected(receiver->reader, receiver->slot);
		receiver->questions_in_vain = 0;
	}
	send_status(receiver, InvalidXLogRecPtr, true);
}

static void
take_keepalive(WalReceiver *receiver, StringInfo message)
{
	XLogRecPtr position = pq_getmsgint64(message);

	(void) pq_getmsgint64(message); /* its clock */
	receiver->awaits_position = false;
	if (!receiver->is_in_transaction)
		reach(receiver, position);
	if (pq_getmsgbyte(message))
		send_status(receiver, InvalidXLogRecPtr, false);
}

static void
report_end_of_log(WalReceiver *receiver)
{
	(void) connection_next_result(receiver->connection);
	ereport(ERROR, (errcode(ERRCODE_CONNECTION_FAILURE),
					errmsg("source \"%s\" stopped sending its log", receiver->reader->source),
					errhint("Run the stream again: it resumes after its last chunk.")));
}

/* Returns false for the beginning of a transaction that is past the end. */
static bool
follow_transactions(WalReceiver *receiver, const LogMessage *message)
{
	if (receiver->is_in_transaction == (message->kind == LOG_BEGIN))
		report_bad_data(receiver->reader->source);
	if (message->kind == LOG_BEGIN || message->kind == LOG_COMMIT)
		reach(receiver, message->transaction.position);
	receiver->is_in_transaction = message->kind == LOG_BEGIN
									  ? message->transaction.position < receiver->until
									  : message->kind != LOG_COMMIT;
	return receiver->is_in_transaction || message->kind == LOG_COMMIT;
}

/* For a reader with patience, that has long been short of a position which it knows the source to
 * have. */
void
receiver_ask_for_position(WalReceiver *receiver)
{
	require_standbys_connected(receiver->reader, receiver->slot);
	send_status(receiver, InvalidXLogRecPtr, true);
}

/* Returns false if it is past the end. */
static bool
take_data(WalReceiver *receiver, char *data, int length, RawMessage *message)
{
	StringInfoData header = {
		.data = data, .len = length, .cursor = WAL_DATA_HEADER_BYTES - sizeof(int64)};

	if (data[0] != WAL_DATA || length < WAL_DATA_HEADER_BYTES)
		report_bad_data(receiver->reader->source);
	*message = (RawMessage){data + WAL_DATA_HEADER_BYTES, length - WAL_DATA_HEADER_BYTES,
							pq_getmsgint64(&header)};
	message->outline = pgoutput_peek(message->data, message->length, receiver->reader->encoding);
	receiver->questions_in_vain = 0;
	receiver->bytes_since_reply += length;
	if (receiver->bytes_since_reply >= REPLY_EVERY_BYTES)
		send_status(receiver, InvalidXLogRecPtr, false);
	return follow_transactions(receiver, &message->outline);
}

/*
 * Returns false once all transactions that commit before the end of the range are through.  With a
 * patience that is not 0, it also does between two of them, if the source has had nothing but its
 * position to send within that.
 */
bool
receiver_next_raw(WalReceiver *receiver, int patience_ms, RawMessage *message)
{
	bool may_stop = patience_ms != 0 && !receiver->is_in_transaction;

	while (receiver->is_in_transaction || receiver->position < receiver->until)
	{
		char *data;
		int length = connection_next_copy_row(receiver->connection, &data,
											  may_stop ? patience_ms
											  : receiver->awaits_position || patience_ms != 0
												  ? 0
												  : ASK_FOR_POSITION_AFTER_MS);

		CHECK_FOR_INTERRUPTS();
		if (length < 0)
			report_end_of_log(receiver);
		else if (length == 0 && may_stop)
			return false;
		else if (length == 0)
			ask_for_position(receiver);
		else if (data[0] == KEEPALIVE && length == KEEPALIVE_BYTES)
		{
			take_keepalive(receiver, &(StringInfoData){.data = data, .len = length, .cursor = 1});
			patience_ms = may_stop ? NO_PATIENCE : patience_ms;
		}
		else if (take_data(receiver, data, length, message))
			return true;
	}
	return false;
}

/* The same without patience. */
bool
receiver_next(WalReceiver *receiver, LogMessage *message)
{
	RawMessage raw;

	if (!receiver_next_raw(receiver, 0, &raw))
		return false;
	*message = pgoutput_decode(raw.data, raw.length, receiver->reader->encoding);
	connection_free_copy_row(receiver->connection);
	return true;
}

XLogRecPtr
receiver_position(const WalReceiver *receiver)
{
	return receiver->position;
}

/*
 * Lets the source forget all before position. With a position left standing, a source with
 * synchronous_standby_names = '*' could take this for its standby, and make commits wait for it.
 */
void
receiver_confirm(WalReceiver *receiver, XLogRecPtr position)
{
	send_status(receiver, position, false);
	send_status(receiver, InvalidXLogRecPtr, false);
}

/* Closes it, after a short wait for the source to take the last position and let go of the slot. */
void
receiver_finish(WalReceiver *receiver)
{
	TimestampTz deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), FINISH_WITHIN_MS);
	char *data;
	int length;

	connection_send_copy_data(receiver->connection, NULL);
	do
		length = connection_next_copy_row(receiver->connection, &data, FINISH_WITHIN_MS);
	while (length > 0 && GetCurrentTimestamp() < deadline);
	receiver_close(receiver);
}

void
receiver_close(WalReceiver *receiver)
{
	connection_close(receiver->connection);
}
