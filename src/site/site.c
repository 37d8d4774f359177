/*
 * Running SQL where a destination is.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "executor/spi.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "common/list.h"
#include "common/names.h"
#include "common/settings.h"
#include "common/stage.h"
#include "site/site.h"
#include "site/transaction.h"
#include "source/types.h"

#define DATABASE_QUERY \
	"SELECT concat(extract(epoch FROM pg_postmaster_start_time())::float8, ' ', current_database(), ' ', current_setting('port'))"

typedef struct SiteReader
{
	Reader base;
	const char *server;
} SiteReader;

/* They are held back until the connection is free again. */
typedef struct Received
{
	TupleDesc descriptor;
	AttInMetadata *inputs;
	Tuplestorestate *rows;
	MemoryContext row_memory;
} Received;

uint64 site_alterations = 0;

Oid
carrier_of_type(Oid type)
{
	return type_has_portable_binary(type) ? type : TEXTOID;
}

static void
keep_rows(Received *received, const PGresult *result)
{
	MemoryContext context;
	const TextRows *rows;

	if (received->rows == NULL)
	{
		received->descriptor =
			CreateTemplateTupleDesc(Min(PQnfields(result), MaxTupleAttributeNumber));
		for (int i = 0; i < received->descriptor->natts; i++)
			TupleDescInitEntry(received->descriptor, (AttrNumber) (i + 1), NULL,
							   carrier_of_type(PQftype(result, i)), -1, 0);
		received->inputs = TupleDescGetAttInMetadata(received->descriptor);
		received->rows = stage_create(CurrentMemoryContext);
		received->row_memory =
			AllocSetContextCreate(CurrentMemoryContext, "incsync result", ALLOCSET_DEFAULT_SIZES);
	}
	if (PQnfields(result) != received->descriptor->natts)
		elog(ERROR, "a result of a destination server has changed its columns");

	context = MemoryContextSwitchTo(received->row_memory);
	rows = result_as_rows(result);
	for (int row = 0; row < rows->nrows; row++)
		tuplestore_puttuple(
			received->rows,
			BuildTupleFromCStrings(received->inputs, rows->cells + (size_t) row * rows->ncolumns));
	MemoryContextSwitchTo(context);
	MemoryContextReset(received->row_memory);
}

static void
hand_over_rows(const Received *received, DestReceiver *receiver)
{
	TupleTableSlot *slot = MakeSingleTupleTableSlot(received->descriptor, &TTSOpsMinimalTuple);

	while (tuplestore_gettupleslot(received->rows, true, false, slot) &&
		   receiver->receiveSlot(slot, receiver))
		CHECK_FOR_INTERRUPTS();
	ExecDropSingleTupleTableSlot(slot);
	tuplestore_end(received->rows);
	MemoryContextDelete(received->row_memory);
}

int64
remote_receive(Connection *connection, DestReceiver *receiver)
{
	int level = receiver ? settings_push_fixed_text() : 0;
	Received received = {0};
	const PGresult *result;
	int64 processed = 0;

	while ((result = connection_next_result(connection)) != NULL)
	{
		ExecStatusType status = PQresultStatus(result);
		const char *count = PQcmdTuples(unconstify(PGresult *, result));

		if (status != PGRES_COMMAND_OK && status != PGRES_TUPLES_OK && status != PGRES_SINGLE_TUPLE)
			elog(ERROR, "a destination server has begun a COPY by itself");
		if (receiver != NULL && PQntuples(result) > 0)
			keep_rows(&received, result);
		processed = count[0] != '\0' ? strtoi64(count, NULL, 10) : processed;
		CHECK_FOR_INTERRUPTS();
	}
	if (receiver != NULL)
		settings_pop(level);
	if (receiver != NULL && received.rows != NULL)
		hand_over_rows(&received, receiver);
	return processed;
}

TextRows *
site_query(const char *server, int flags, const char *sql)
{
	TextRows *rows = NULL;
	Connection *connection;
	const PGresult *result;

	if (server == NULL)
		return spi_query(sql, 0, NULL);
	connection = remote_send(server, flags, sql);
	while ((result = connection_next_result(connection)) != NULL)
		if (PQresultStatus(result) == PGRES_TUPLES_OK)
			rows = result_as_rows(result);
		else if (PQresultStatus(result) != PGRES_COMMAND_OK)
			report_bad_data(server);
	return rows ? rows : rows_create(0, 0);
}

TextRows *
site_catalog_query(const char *server, const char *sql)
{
	int level = settings_push_fixed_text();
	TextRows *rows;

	settings_set("search_path", CATALOG_SEARCH_PATH);
	settings_set("enable_seqscan", "on");
	settings_set("jit", "off");
	rows = site_query(server, SITE_CATALOG, sql);
	settings_pop(level);
	return rows;
}

void
site_alter(const char *server, const char *sql)
{
	site_alterations++;
	(void) site_query(server, SITE_WRITES | SITE_CATALOG, sql);
}

int64
site_execute(const char *server, int flags, const char *sql, DestReceiver *receiver)
{
	int level;
	int64 count;

	if (server != NULL)
		return remote_receive(remote_send(server, flags | SITE_RETURNS_MANY, sql), receiver);

	/* A parallel plan would forbid the receiver's queries. */
	level = settings_push();
	settings_set("max_parallel_workers_per_gather", "0");
	spi_connect();
	if (SPI_execute_extended(sql, &(SPIExecuteOptions){.dest = receiver}) < 0)
		elog(ERROR, "SPI failed: %s", sql);
	count = (int64) SPI_processed;
	SPI_finish();
	settings_pop(level);
	return count;
}

static List *
query_server(Reader *reader, QueryKind kind, const List *statements)
{
	Connection *connection = remote_send(((SiteReader *) reader)->server,
										 kind == QUERY_DATA ? SITE_PRINTS : SITE_CATALOG,
										 join_strings(statements, "; "));
	List *results = NIL;

	while (list_length(results) < list_length(statements))
		results = lappend(results, connection_expect_rows(connection));
	connection_expect_end(connection);
	return results;
}

/* The connection is the transaction's. */
static void
leave_open(Reader *reader)
{
}

Reader *
site_reader(const char *server)
{
	static const ReaderMethods methods = {.query = query_server, .close = leave_open};
	SiteReader *reader;

	if (server == NULL)
		return reader_open(NULL, false);
	reader = palloc(sizeof(SiteReader));
	*reader = (SiteReader){{&methods, server, .server_version = remote_version(server)}, server};
	return &reader->base;
}

bool
site_is_read_by(const char *server, Reader *reader)
{
	return same_text(rows_text(site_catalog_query(server, DATABASE_QUERY), 0, 0),
					 rows_text(reader_query(reader, QUERY_CATALOG, DATABASE_QUERY), 0, 0));
}

char *
site_respell_name(const char *sql)
{
	TableName name;

	if (sql == NULL)
		return NULL;
	name = table_name_from_sql(sql);
	return table_sql_name(&name);
}

/* From the text of an array. */
List *
site_respell_names(const char *array)
{
	List *names = NIL;

	foreach_ptr (const char, name, list_from_array_text(array))
		if (name != NULL)
			names = lappend(names, site_respell_name(name));
	return names;
}

bool
site_has_schema(const char *server, const char *schema)
{
	if (server == NULL)
		return OidIsValid(get_namespace_oid(schema, true));
	return site_catalog_query(server, psprintf("SELECT FROM pg_namespace WHERE nspname = %s",
											   quote_literal_cstr(schema)))
			   ->nrows > 0;
}

char *
site_current_schema(const char *server)
{
	return rows_text(site_query(server, 0, "SELECT pg_catalog.current_schema()"), 0, 0);
}
