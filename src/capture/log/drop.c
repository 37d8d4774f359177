/*
 * Dropping a slot and a publication at their source, once this transaction has committed.
 *
 * After the commit no catalog can be read and no error raised, so the connection is made before.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "capture/log/drop.h"
#include "common/error.h"
#include "io/libpq/connection.h"
#include "run/failure.h"
#include "source/wal/setup.h"

#define DROP_WITHIN_MS 10000
#define RETRY_AFTER_MS 50
#define MAX_TRIES 20

typedef struct SourceLink
{
	const char *source;
	Oid owner;
	Connection *connection; /* NULL if it has failed */
	const char *problem;
	const char *database;
} SourceLink;

typedef struct PendingDrop
{
	const SourceLink *link;
	TransactionId transaction; /* may be a subtransaction, which may be rolled back */
	const char *command;	   /* for the user */
	const char *sql;
} PendingDrop;

/* Both are in TopTransactionContext. */
static List *links = NIL;
static List *drops = NIL;

static void
warn_of_leftover(const PendingDrop *drop, const char *reason)
{
	ereport(
		WARNING,
		(errmsg("source \"%s\" keeps a replication slot or publication that is no longer used",
				drop->link->source),
		 errdetail_internal("%s", reason),
		 errhint("A slot holds WAL until it is dropped. At the source, run: %s;", drop->command)));
}

/* A sender that has lost its reader may still hold the slot for a moment. */
static void
carry_out(const PendingDrop *drop, TimestampTz deadline)
{
	Connection *connection = drop->link->connection;
	int tries = 0;

	while (!connection_try_quietly(connection, drop->sql, deadline))
	{
		if (GetCurrentTimestamp() >= deadline ||
			PQtransactionStatus(connection_libpq(connection)) != PQTRANS_IDLE ||
			++tries == MAX_TRIES)
		{
			warn_of_leftover(drop, "The source failed to drop it, or took too long.");
			return;
		}
		pg_usleep(RETRY_AFTER_MS * 1000L);
	}
}

static void
at_transaction_event(XactEvent event, void *argument)
{
	TimestampTz deadline =
		drops ? TimestampTzPlusMilliseconds(GetCurrentTimestamp(), DROP_WITHIN_MS) : 0;
	ListCell *cell;

	foreach (cell, drops)
	{
		const PendingDrop *drop = lfirst(cell);

		if ((event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE) &&
			!TransactionIdIsCurrentTransactionId(drop->transaction))
			drops = foreach_delete_current(drops, cell);
		else if (event == XACT_EVENT_PRE_PREPARE)
			warn_of_leftover(drop, "Nothing is dropped for a prepared transaction.");
		else if (event == XACT_EVENT_COMMIT)
			carry_out(drop, deadline);
	}
	if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT || event == XACT_EVENT_PREPARE)
		links = drops = NIL;
}

typedef struct Connecting
{
	const Stream *stream;
	SourceLink *link;
} Connecting;

static void
connect_link(void *argument)
{
	const Connecting *connecting = argument;
	RoleSwitch caller = stream_act_as_owner(connecting->stream);
	Reader *reader = reader_open(connecting->link->source, false);

	connecting->link->database = source_database_identity(reader);
	connecting->link->connection = remote_reader_connection(reader);
	role_leave(caller);
}

/* One for all members of a group. */
static const SourceLink *
find_link(const Stream *stream)
{
	Connecting connecting = {stream};
	const ErrorData *error;
	ListCell *cell;

	foreach (cell, links)
		if (same_text(((SourceLink *) lfirst(cell))->source, stream_option(stream, OPT_SOURCE)) &&
			((SourceLink *) lfirst(cell))->owner == stream->owner)
			return lfirst(cell);

	connecting.link = palloc(sizeof(SourceLink));
	*connecting.link = (SourceLink){pstrdup(stream_option(stream, OPT_SOURCE)), stream->owner};
	error = catch_error(connect_link, &connecting);
	if (error != NULL && failure_is_cancel(error))
		ReThrowError(unconstify(ErrorData *, error));
	if (error != NULL)
		connecting.link->problem = psprintf("It could not be reached: %s.", error->message);
	links = lappend(links, connecting.link);
	return connecting.link;
}

static void
add_drop(const SourceLink *link, const char *source_database, const char *command, const char *sql)
{
	PendingDrop *drop = palloc(sizeof(PendingDrop));

	*drop = (PendingDrop){
		link, GetCurrentTransactionId(), command,
		psprintf("SET TRANSACTION READ WRITE; SET LOCAL search_path = pg_catalog, pg_temp; %s",
				 sql)};
	if (link->problem != NULL || !same_text(link->database, source_database))
		warn_of_leftover(
			drop, link->problem
					  ? link->problem
					  : "The source now leads to another database than the one that has it.");
	else
		drops = lappend(drops, drop);
}

void
drop_at_commit(const Stream *stream, const char *source_database, const char *slot,
			   const char *publication)
{
	static bool is_registered = false;
	MemoryContext context = MemoryContextSwitchTo(TopTransactionContext);
	const SourceLink *link = slot || publication ? find_link(stream) : NULL;

	if (!is_registered)
		RegisterXactCallback(at_transaction_event, NULL);
	is_registered = true;

	if (slot != NULL)
		add_drop(
			link, source_database, drop_slot_sql(slot),
			psprintf(
				"SELECT CASE WHEN active THEN pg_terminate_backend(active_pid) END, pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = %s",
				quote_literal_cstr(slot)));
	if (publication != NULL)
		add_drop(link, source_database, drop_publication_sql(publication),
				 drop_publication_sql(publication));
	MemoryContextSwitchTo(context);
}
