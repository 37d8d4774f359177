/*
 * Running local SQL, and query results as text.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/pg_lsn.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "common/names.h"
#include "common/plans.h"
#include "common/query.h"

TextRows *
rows_create(int nrows, int ncolumns)
{
	TextRows *rows = palloc(sizeof(TextRows));

	rows->nrows = nrows;
	rows->ncolumns = ncolumns;
	rows->cells = palloc0(sizeof(char *) * nrows * ncolumns);
	return rows;
}

TextRows *
rows_copy(const TextRows *rows, MemoryContext memory)
{
	MemoryContext context = MemoryContextSwitchTo(memory);
	TextRows *copy = rows_create(rows->nrows, rows->ncolumns);

	for (size_t i = 0; i < (size_t) rows->nrows * rows->ncolumns; i++)
		copy->cells[i] = copy_text(rows->cells[i]);
	MemoryContextSwitchTo(context);
	return copy;
}

static void
report_missing_value(void)
{
	ereport(ERROR, (errcode(ERRCODE_PROTOCOL_VIOLATION),
					errmsg("a query of incsync did not return the expected values"),
					errhint("Check that the source is a PostgreSQL server.")));
}

/* A remote server chooses the shape of its answer, so this checks bounds. */
char *
rows_text(const TextRows *rows, int row, int column)
{
	if (row >= rows->nrows || column >= rows->ncolumns)
		report_missing_value();
	return rows->cells[(size_t) row * rows->ncolumns + column];
}

char *
rows_required(const TextRows *rows, int row, int column)
{
	char *text = rows_text(rows, row, column);

	if (text == NULL)
		report_missing_value();
	return text;
}

/* NULL counts as false. */
bool
rows_bool(const TextRows *rows, int row, int column)
{
	const char *text = rows_text(rows, row, column);

	return text != NULL && text[0] == 't';
}

/* NULL counts as zero. */
int64
rows_int(const TextRows *rows, int row, int column)
{
	const char *text = rows_text(rows, row, column);

	return text ? pg_strtoint64(text) : 0;
}

/* NULL counts as the beginning of time. */
TimestampTz
rows_time(const TextRows *rows, int row, int column)
{
	const char *text = rows_text(rows, row, column);

	return text ? DatumGetTimestampTz(value_from_text(text, TIMESTAMPTZOID)) : DT_NOBEGIN;
}

/* Connect to SPI, but go on allocating in the caller's context. */
void
spi_connect(void)
{
	MemoryContext context = CurrentMemoryContext;

	if (SPI_connect() != SPI_OK_CONNECT)
		elog(ERROR, "SPI_connect failed");
	MemoryContextSwitchTo(context);
}

static TextRows *
rows_from_spi(const SPITupleTable *table)
{
	TextRows *rows;
	char **cell;

	if (table == NULL)
		return rows_create(0, 0);

	rows = rows_create((int) table->numvals, table->tupdesc->natts);
	cell = rows->cells;
	for (int row = 0; row < rows->nrows; row++)
		for (int column = 0; column < rows->ncolumns; column++)
			*cell++ = SPI_getvalue(table->vals[row], table->tupdesc, column + 1);
	return rows;
}

static TextRows *
finish_query(const char *sql, int status, MemoryContext context)
{
	TextRows *rows;

	if (status < 0)
		elog(ERROR, "SPI failed with %s: %s", SPI_result_code_string(status), sql);
	MemoryContextSwitchTo(context);
	rows = rows_from_spi(SPI_tuptable);
	SPI_finish();
	return rows;
}

/* plan is NULL, or that of sql. */
static TextRows *
execute(const char *sql, SPIPlanPtr plan, int nargs, const char *const *args,
		bool uses_active_snapshot)
{
	MemoryContext context = CurrentMemoryContext;
	Oid *types = palloc(sizeof(Oid) * nargs);
	Datum *values = palloc(sizeof(Datum) * nargs);
	char *nulls = palloc(nargs);
	int status;

	for (int i = 0; i < nargs; i++)
	{
		types[i] = TEXTOID;
		values[i] = args[i] ? CStringGetTextDatum(args[i]) : (Datum) 0;
		nulls[i] = args[i] ? ' ' : 'n';
	}

	spi_connect();
	status = plan
				 ? SPI_execute_plan(plan, values, nulls, uses_active_snapshot, 0)
				 : SPI_execute_with_args(sql, nargs, types, values, nulls, uses_active_snapshot, 0);
	return finish_query(sql, status, context);
}

/* Run a statement whose parameters are all text, with a snapshot of its own. */
TextRows *
spi_query(const char *sql, int nargs, const char *const *args)
{
	return execute(sql, NULL, nargs, args, false);
}

/* The same for a statement that comes again and again, under one search_path. */
TextRows *
spi_query_kept(const char *sql, int nargs, const char *const *args)
{
	return execute(sql, kept_plan(sql, nargs), nargs, args, false);
}

/* As spi_query_kept, for a SELECT under the active snapshot. */
TextRows *
spi_read_active(const char *sql, int nargs, const char *const *args)
{
	return execute(sql, kept_plan(sql, nargs), nargs, args, true);
}

/* As spi_query_kept, for a SELECT that must see what workers have committed, at any isolation
 * level. */
TextRows *
spi_read_latest(const char *sql, int nargs, const char *const *args)
{
	TextRows *rows;

	CommandCounterIncrement();
	PushActiveSnapshot(GetLatestSnapshot());
	rows = spi_read_active(sql, nargs, args);
	PopActiveSnapshot();
	return rows;
}

TextRows *
spi_query_as_of(Snapshot snapshot, const char *sql)
{
	MemoryContext context = CurrentMemoryContext;

	spi_connect();
	return finish_query(sql,
						SPI_execute_snapshot(SPI_prepare(sql, 0, NULL), NULL, NULL, snapshot,
											 InvalidSnapshot, false, true, 0),
						context);
}

/* A receiver that only calls receive, to embed as the first field of a struct. */
DestReceiver
row_receiver(bool (*receive)(TupleTableSlot *, DestReceiver *))
{
	DestReceiver receiver = *None_Receiver;

	receiver.receiveSlot = receive;
	receiver.mydest = DestTuplestore; /* SPI takes DestNone to mean that no rows are wanted */
	return receiver;
}

char *
int_to_text(int64 value)
{
	return psprintf(INT64_FORMAT, value);
}

const char *
bool_to_text(bool value)
{
	return value ? "t" : "f";
}

char *
value_to_text(Datum value, Oid type)
{
	Oid function;
	bool is_varlena;

	getTypeOutputInfo(type, &function, &is_varlena);
	return OidOutputFunctionCall(function, value);
}

Datum
value_from_text(const char *text, Oid type)
{
	Oid function;
	Oid io_param;

	getTypeInputInfo(type, &function, &io_param);
	return OidInputFunctionCall(function, unconstify(char *, text), io_param, -1);
}

/* The text form of a text[].  Elements may be NULL. */
char *
list_to_array_text(const List *strings)
{
	ArrayBuildState *state = initArrayResult(TEXTOID, CurrentMemoryContext, false);

	foreach_ptr (const char, string, strings)
		accumArrayResult(state, string ? CStringGetTextDatum(string) : (Datum) 0, string == NULL,
						 TEXTOID, CurrentMemoryContext);
	return value_to_text(makeArrayResult(state, CurrentMemoryContext), TEXTARRAYOID);
}

char *
oids_to_array_text(const List *oids)
{
	List *texts = NIL;

	foreach_oid (oid, oids)
		texts = lappend(texts, int_to_text(oid));
	return list_to_array_text(texts);
}

/* The reverse of list_to_array_text.  NULL gives an empty list. */
List *
list_from_array_text(const char *array)
{
	List *strings = NIL;
	Datum *elements;
	bool *nulls;
	int count;

	if (array == NULL)
		return NIL;

	deconstruct_array(DatumGetArrayTypeP(value_from_text(array, TEXTARRAYOID)), TEXTOID, -1, false,
					  TYPALIGN_INT, &elements, &nulls, &count);
	for (int i = 0; i < count; i++)
		strings = lappend(strings, nulls[i] ? NULL : TextDatumGetCString(elements[i]));
	return strings;
}

char *
lsn_to_text(XLogRecPtr position)
{
	return value_to_text(LSNGetDatum(position), PG_LSNOID);
}

/* NULL is InvalidXLogRecPtr. */
XLogRecPtr
lsn_from_text(const char *text)
{
	return text ? DatumGetLSN(value_from_text(text, PG_LSNOID)) : InvalidXLogRecPtr;
}

/* For messages. */
char *
bytes_to_text(int64 bytes)
{
	return TextDatumGetCString(DirectFunctionCall1(pg_size_pretty, Int64GetDatum(bytes)));
}
