/*
 * A libpq connection that never blocks the backend: each wait is on the latch and the socket.  It
 * belongs to the memory context it was opened in, and so does whatever libpq last returned, so no
 * error can leak either.  kept.c says what becomes of it then.
 */
#include "postgres.h"

#include <poll.h>

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "storage/latch.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "common/error.h"
#include "common/names.h"
#include "common/pause.h"
#include "common/snapshot.h"
#include "io/libpq/link.h"

#define SMALL_READ_BYTES 4096
#define GATHER_MICROSECONDS 1000

#define QUIET_POLL_MS 100

PGconn *
connection_libpq(const Connection *connection)
{
	return connection->link->libpq;
}

/* For messages. */
char *
connection_label(const Connection *connection)
{
	return psprintf("%s \"%s\"", connection->is_destination ? "destination server" : "source",
					connection->source);
}

/* Returns whether the socket is ready. */
bool
connection_wait(const Connection *connection, int event, TimestampTz deadline)
{
	int events = WL_LATCH_SET | WL_EXIT_ON_PM_DEATH | event;
	long timeout = -1;

	if (deadline != NO_DEADLINE)
	{
		events |= WL_TIMEOUT;
		timeout = TimestampDifferenceMilliseconds(GetCurrentTimestamp(), deadline);
	}

	snapshot_let_go();
	events = WaitLatchOrSocket(
		MyLatch, events, PQsocket(connection->link->libpq), timeout,
		wait_event_of(connection->is_destination ? WAIT_DESTINATION : WAIT_SOURCE));
	snapshot_take_again();
	if (events & WL_LATCH_SET)
		ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
	return (events & event) != 0;
}

/* Text from the source is not always in this database's encoding. */
char *
printable_text(const char *text)
{
	char *copy = pchomp(text);

	if (!pg_verifymbstr(copy, (int) strlen(copy), true))
		for (char *next = copy; *next; next++)
			if (IS_HIGHBIT_SET(*next))
				*next = '?';
	return copy;
}

/* Whether an error of this kind at a source may well be over a moment later. */
bool
sqlstate_is_transient(int sqlstate)
{
	return ERRCODE_TO_CATEGORY(sqlstate) == ERRCODE_CONNECTION_EXCEPTION ||
		   ERRCODE_TO_CATEGORY(sqlstate) == ERRCODE_TRANSACTION_ROLLBACK ||
		   sqlstate == ERRCODE_ADMIN_SHUTDOWN || sqlstate == ERRCODE_CRASH_SHUTDOWN ||
		   sqlstate == ERRCODE_CANNOT_CONNECT_NOW || sqlstate == ERRCODE_IDLE_SESSION_TIMEOUT ||
		   sqlstate == ERRCODE_TOO_MANY_CONNECTIONS;
}

void
report_lost_connection(const Connection *connection)
{
	ereport(ERROR,
			(errcode(ERRCODE_CONNECTION_FAILURE),
			 errmsg("lost the connection to %s", connection_label(connection)),
			 errdetail_internal("%s", printable_text(PQerrorMessage(connection->link->libpq))),
			 errhint("Run the stream again: it resumes after its last chunk.")));
}

/* What names the object whose constraint has refused a row. */
static int
pass_on_fields(const PGresult *result)
{
	static const int fields[] = {PG_DIAG_SCHEMA_NAME, PG_DIAG_TABLE_NAME, PG_DIAG_COLUMN_NAME,
								 PG_DIAG_DATATYPE_NAME, PG_DIAG_CONSTRAINT_NAME};

	for (int i = 0; i < lengthof(fields); i++)
		if (PQresultErrorField(result, fields[i]) != NULL)
			(void) err_generic_string(fields[i],
									  printable_text(PQresultErrorField(result, fields[i])));
	return 0;
}

/* The source's own error, with its SQLSTATE. */
static void
report_source_error(const Connection *connection)
{
	const PGresult *result = connection->link->result;
	const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
	const char *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
	const char *detail = PQresultErrorField(result, PG_DIAG_MESSAGE_DETAIL);
	const char *hint = PQresultErrorField(result, PG_DIAG_MESSAGE_HINT);
	const char *function = PQresultErrorField(result, PG_DIAG_SOURCE_FUNCTION);

	if (state == NULL || strlen(state) != 5 || message == NULL)
		report_lost_connection(connection);

	if (!connection->is_destination && same_text(function, ROW_SECURITY_FUNCTION))
		hint = ROW_SECURITY_HINT;
	if (!connection->is_destination && hint == NULL && same_text(function, "aclcheck_error"))
		hint = "At the source, grant the privilege to the user that incsync connects as.";

	if (connection->is_destination &&
		(same_text(function, "enum_in") || same_text(function, "enum_recv")))
		hint = ENUM_LABEL_HINT;

	ereport_domain(ERROR, connection->is_destination ? ERROR_FROM_DESTINATION : ERROR_FROM_SOURCE,
				   (errcode(MAKE_SQLSTATE(state[0], state[1], state[2], state[3], state[4])),
					errmsg("%s: %s", connection_label(connection), printable_text(message)),
					detail ? errdetail_internal("%s", printable_text(detail)) : 0,
					hint ? errhint("%s", printable_text(hint)) : 0,
					connection->is_destination ? pass_on_fields(result) : 0));
}

static void
consume_input(Connection *connection)
{
	if (!PQconsumeInput(connection->link->libpq))
		report_lost_connection(connection);
}

static void
flush_output(Connection *connection)
{
	int pending;

	while ((pending = PQflush(connection->link->libpq)) != 0)
	{
		if (pending < 0)
			report_lost_connection(connection);
		if (connection_wait(connection, WL_SOCKET_READABLE | WL_SOCKET_WRITEABLE, NO_DEADLINE))
			consume_input(connection);
	}
}

static const PGresult *
take_result(Connection *connection)
{
	PQclear(connection->link->result);
	connection->link->result = NULL;
	while (PQisBusy(connection->link->libpq))
		if (connection_wait(connection, WL_SOCKET_READABLE, NO_DEADLINE))
			consume_input(connection);
	return connection->link->result = PQgetResult(connection->link->libpq);
}

/* An error is raised before the end of its query is read, and may come in the middle of a COPY. */
static void
pass_over_results(Connection *connection)
{
	while (PQtransactionStatus(connection->link->libpq) == PQTRANS_ACTIVE)
	{
		const PGresult *result = connection_next_result(connection);
		char *row;

		if (result == NULL)
			return;
		if (PQresultStatus(result) == PGRES_COPY_BOTH)
			report_bad_data(connection->source);
		if (PQresultStatus(result) == PGRES_COPY_IN)
			report_bad_data(connection->source);
		while (PQresultStatus(result) == PGRES_COPY_OUT &&
			   connection_next_copy_row(connection, &row, 0) >= 0)
			CHECK_FOR_INTERRUPTS();
	}
}

/* Send one or more statements.  What is left of the results of earlier ones is dropped. */
void
connection_send(Connection *connection, const char *sql)
{
	pass_over_results(connection);
	connection->link->speaker = connection;
	if (!PQsendQuery(connection->link->libpq, sql))
		report_lost_connection(connection);
	flush_output(connection);
}

/* A message of a COPY to the server, or for NULL its end. */
void
connection_send_copy_data(Connection *connection, const StringInfoData *message)
{
	if ((message ? PQputCopyData(connection->link->libpq, message->data, message->len)
				 : PQputCopyEnd(connection->link->libpq, NULL)) != 1)
		report_lost_connection(connection);
	flush_output(connection);
}

/* Makes a COPY to the server fail, and with it the rest of its request. */
void
connection_abandon_copy(Connection *connection)
{
	const PGresult *result;

	if (PQputCopyEnd(connection->link->libpq, "its rows are abandoned") != 1)
		report_lost_connection(connection);
	flush_output(connection);
	while ((result = take_result(connection)) != NULL)
		if (PQresultStatus(result) != PGRES_FATAL_ERROR)
			report_bad_data(connection->source);
}

/* Whether the server has work that may take any time. */
bool
connection_is_busy(const Connection *connection)
{
	const Link *link = connection->link;

	return PQstatus(link->libpq) != CONNECTION_OK ||
		   (PQtransactionStatus(link->libpq) == PQTRANS_ACTIVE &&
			(link->result == NULL || PQresultStatus(link->result) != PGRES_FATAL_ERROR));
}

/* Returns whether the next result can be taken without a wait. */
bool
connection_await_result(Connection *connection, int patience_ms)
{
	TimestampTz deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), patience_ms);

	while (PQisBusy(connection->link->libpq) && GetCurrentTimestamp() < deadline)
		if (connection_wait(connection, WL_SOCKET_READABLE, deadline))
			consume_input(connection);
	return !PQisBusy(connection->link->libpq);
}

/* The next result, valid until the next call, or NULL at the end.  Raises a failed one. */
const PGresult *
connection_next_result(Connection *connection)
{
	ExecStatusType status;

	if (take_result(connection) == NULL)
		return NULL;

	status = PQresultStatus(connection->link->result);
	if (status != PGRES_COMMAND_OK && status != PGRES_TUPLES_OK && status != PGRES_COPY_OUT &&
		status != PGRES_COPY_BOTH &&
		!(connection->is_destination && (status == PGRES_COPY_IN || status == PGRES_SINGLE_TUPLE)))
		report_source_error(connection);
	return connection->link->result;
}

/* For a caller that is done with the last message, which may be large, and has other work first. */
void
connection_free_copy_row(Connection *connection)
{
	PQfreemem(connection->link->copy_row);
	connection->link->copy_row = NULL;
}

/*
 * A WAL sender makes a packet of each message.  To be woken for each of those would cost both sides
 * more than the messages do.
 */
static void
let_messages_gather(Link *link)
{
	if (link->is_for_log && link->copied_since_read > 0 &&
		link->copied_since_read < SMALL_READ_BYTES)
		pg_usleep(GATHER_MICROSECONDS);
	link->copied_since_read = 0;
}

void
connection_expect_log(Connection *connection)
{
	connection->link->is_for_log = true;
}

/*
 * The length of the next message of a COPY, -1 after the last, or 0 if none comes within a
 * patience that is not 0. The caller may write to it, and to the zero byte after it, until the next
 * call.
 */
int
connection_next_copy_row(Connection *connection, char **row, int patience_ms)
{
	TimestampTz deadline = NO_DEADLINE;
	int length;

	connection_free_copy_row(connection);

	/* Data is usually there already, and a wait costs several system calls. */
	for (bool drained = false;
		 (length = PQgetCopyData(connection->link->libpq, &connection->link->copy_row, true)) == 0;
		 drained = true)
	{
		CHECK_FOR_INTERRUPTS();
		if (drained && patience_ms == NO_PATIENCE)
			return 0;
		if (drained && patience_ms > 0 && deadline == NO_DEADLINE)
			deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), patience_ms);
		if (!drained && patience_ms != NO_PATIENCE)
			let_messages_gather(connection->link);
		if (!drained || connection_wait(connection, WL_SOCKET_READABLE, deadline))
			consume_input(connection);
		else if (deadline != NO_DEADLINE && GetCurrentTimestamp() >= deadline)
			return 0;
	}
	if (length < -1)
		report_lost_connection(connection);
	*row = connection->link->copy_row;
	connection->link->copied_since_read += length;
	return length;
}

/* Of a result. Text from the source is not always in this database's encoding. */
char *
checked_text(const char *data, int length)
{
	(void) pg_verifymbstr(data, length, false);
	return pnstrdup(data, length);
}

void
report_bad_data(const char *source)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_PROTOCOL_VIOLATION), errmsg("source \"%s\" sent malformed data", source),
		 errhint("Check that the source is a PostgreSQL server, and any proxy in front of it.")));
}

/* The next result with that status, after any of commands that return nothing. */
const PGresult *
connection_expect(Connection *connection, ExecStatusType status)
{
	const PGresult *result;

	do
		result = connection_next_result(connection);
	while (result != NULL && PQresultStatus(result) == PGRES_COMMAND_OK &&
		   status != PGRES_COMMAND_OK);
	if (result == NULL || PQresultStatus(result) != status)
		report_bad_data(connection->source);
	return result;
}

void
connection_expect_end(Connection *connection)
{
	if (connection_next_result(connection) != NULL)
		report_bad_data(connection->source);
}

TextRows *
result_as_rows(const PGresult *result)
{
	TextRows *rows = rows_create(PQntuples(result), PQnfields(result));
	char **cell = rows->cells;

	for (int row = 0; row < rows->nrows; row++)
		for (int column = 0; column < rows->ncolumns; column++, cell++)
			if (!PQgetisnull(result, row, column))
				*cell =
					checked_text(PQgetvalue(result, row, column), PQgetlength(result, row, column));
	return rows;
}

TextRows *
connection_expect_rows(Connection *connection)
{
	return result_as_rows(connection_expect(connection, PGRES_TUPLES_OK));
}

/*
 * For after a commit, when no error may be raised and no interrupt is served.  Returns whether the
 * statements succeeded by the deadline, and before a cancel or a shutdown was asked for.
 */
bool
connection_try_quietly(Connection *connection, const char *sql, TimestampTz deadline)
{
	PGconn *libpq = connection->link->libpq;
	bool succeeded = true;

	if (!PQsendQuery(libpq, sql))
		return false;
	while (!QueryCancelPending && !ProcDiePending && GetCurrentTimestamp() < deadline)
	{
		struct pollfd socket = {PQsocket(libpq), PQflush(libpq) > 0 ? POLLIN | POLLOUT : POLLIN};

		/* One at a time, since libpq repeats the result of a COPY without end. */
		if (!PQisBusy(libpq))
		{
			PQclear(connection->link->result);
			if ((connection->link->result = PQgetResult(libpq)) == NULL)
				return succeeded;
			succeeded &= PQresultStatus(connection->link->result) != PGRES_FATAL_ERROR;
			continue;
		}

		/* A wait on the latch needs a resource owner, and may raise an error. */
		pgstat_report_wait_start(wait_event_of(WAIT_SOURCE));
		(void) poll(&socket, 1, QUIET_POLL_MS);
		pgstat_report_wait_end();
		if (!PQconsumeInput(libpq))
			return false;
	}
	return false;
}

/* commands begin a transaction, whose snapshot all later requests then have. */
void
connection_hold_snapshot(Connection *connection, const char *commands)
{
	connection->link->holds_snapshot = true;
	connection_send(connection, commands);
	(void) connection_expect(connection, PGRES_TUPLES_OK);
	connection_expect_end(connection);
}

bool
connection_holds_snapshot(const Connection *connection)
{
	return connection->link->holds_snapshot;
}
