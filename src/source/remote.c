/*
 * The reader of another database: binary COPY over libpq.
 *
 * Each request is one query string, and so one implicit transaction that makes
 * its own settings.  That suits a pooler, and holds no snapshot between chunks.
 */
#include "postgres.h"

#include "datatype/timestamp.h"
#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "port/pg_bswap.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "common/names.h"
#include "common/settings.h"
#include "io/libpq/connection.h"
#include "source/convert.h"
#include "source/deparse.h"
#include "source/recent.h"
#include "source/types.h"

/* Signature, no flags, no header extension. */
static const char copy_header[19] = "PGCOPY\n\377\r\n\0\0\0\0\0\0\0\0";

#define COPY_TRAILER (-1)
#define NULL_LENGTH (-1)

/* Do not queue behind DDL for ever.  A source's own lock_timeout stays in force. */
#define DEFAULT_LOCK_TIMEOUT "1min"

typedef struct WireValue
{
	char *data;
	int length;
} WireValue;

typedef struct RemoteReader
{
	Reader base;
	Connection *connection;

	const ScanLayout *layout;
	ColumnInput *inputs;
	RecentValue **recent; /* for each input; or NULL */
	bool header_seen;
	WireValue *row;			  /* of the current message */
	StringInfoData *position; /* copies of the last row's position fields */
} RemoteReader;

const char *remote_lock_timeout = NULL;

static char *
local_setting(const char *name, const char *value)
{
	return psprintf("pg_catalog.set_config('%s', %s, true)", name,
					value ? quote_literal_cstr(value) : "NULL");
}

/* Ends in a SELECT, whose result send_request skips.  Under a snapshot, the settings of the last
 * request are still in force. */
static char *
transaction_preamble(const Reader *reader, QueryKind kind)
{
	List *settings = NIL;

	for (const Setting *setting = fixed_text_settings; setting->name; setting++)
		settings = lappend(
			settings, local_setting(setting->name,
									reader->uses_own_zone && strcmp(setting->name, "TimeZone") == 0
										? reader->time_zone
										: setting->value));
	settings = list_concat(
		settings,
		list_make3(
			local_setting("row_security", reader->row_security ? "on" : "off"),
			local_setting("jit", "off"),
			psprintf(
				"CASE WHEN pg_catalog.current_setting('lock_timeout') OPERATOR(pg_catalog.=) '0' THEN %s END",
				local_setting("lock_timeout",
							  remote_lock_timeout ? remote_lock_timeout : DEFAULT_LOCK_TIMEOUT))));
	if (kind != QUERY_DATA || reader->holds_snapshot)
		settings =
			lappend(settings,
					local_setting("search_path", kind == QUERY_DATA ? NULL : CATALOG_SEARCH_PATH));

	/* libpq's cancel request blocks, so let the source notice a closed socket instead. */
	if (reader->server_version >= 140000)
		settings = lappend(
			settings,
			psprintf(
				"CASE WHEN pg_catalog.version() OPERATOR(pg_catalog.~~) '%%linux%%' THEN %s END",
				local_setting("client_connection_check_interval", "1s")));
	return psprintf("%sSELECT %s",
					reader->holds_snapshot ? ""
					: kind == QUERY_WRITE
						? "SET TRANSACTION ISOLATION LEVEL READ COMMITTED, READ WRITE; "
						: "SET TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY; ",
					join_strings(settings, ", "));
}

static void
send_request(RemoteReader *reader, QueryKind kind, const char *sql)
{
	connection_send(reader->connection,
					psprintf("%s; %s", transaction_preamble(&reader->base, kind), sql));
	(void) connection_expect(reader->connection, PGRES_TUPLES_OK);
}

static List *
remote_query(Reader *base, QueryKind kind, const List *statements)
{
	RemoteReader *reader = (RemoteReader *) base;
	List *results = NIL;

	send_request(reader, kind, join_strings(statements, "; "));
	while (list_length(results) < list_length(statements))
		results = lappend(results, connection_expect_rows(reader->connection));
	connection_expect_end(reader->connection);
	return results;
}

static List *
remote_describe(Reader *base, const char *sql)
{
	RemoteReader *reader = (RemoteReader *) base;
	const PGresult *result;
	List *columns = NIL;

	send_request(reader, QUERY_DATA, sql);
	result = connection_expect(reader->connection, PGRES_TUPLES_OK);
	for (int i = 0; i < PQnfields(result); i++)
	{
		ResultColumn *column = palloc(sizeof(ResultColumn));
		const char *name = PQfname(result, i);

		*column = (ResultColumn){checked_text(name, (int) strlen(name)), PQftype(result, i),
								 PQfmod(result, i), PQftable(result, i),
								 (AttrNumber) PQftablecol(result, i)};
		columns = lappend(columns, column);
	}
	connection_expect_end(reader->connection);
	return columns;
}

/* Binary data names no type, so both sides must mean the same one by it. */
static bool
remote_sends_directly(const SourceColumn *column, Oid type, int32 typmod)
{
	return column->base_type == getBaseType(type) && type_has_portable_binary(column->base_type);
}

/* The query that showed these types holds its lock until the COPY is over. */
static void
check_field_types(RemoteReader *reader, const PGresult *result)
{
	if (PQnfields(result) != list_length(reader->layout->fields))
		report_bad_data(reader->base.source);

	foreach_ptr (const ScanField, field, reader->layout->fields)
	{
		const SourceColumn *column = field->column;

		if (PQftype(result, foreach_current_index(field)) != column->base_type)
			report_changed_type(column);
	}
}

static void
remote_start_scan(Reader *base, const ScanLayout *layout, const char *sql)
{
	RemoteReader *reader = (RemoteReader *) base;

	reader->layout = layout;
	reader->inputs = column_inputs_create(layout, true);
	reader->header_seen = false;
	reader->row = palloc(sizeof(WireValue) * list_length(layout->fields));
	reader->position = palloc(sizeof(StringInfoData) * list_length(layout->position_fields));
	for (int i = 0; i < list_length(layout->position_fields); i++)
		initStringInfo(&reader->position[i]);

	send_request(
		reader, QUERY_DATA,
		psprintf("%s; COPY (%s) TO STDOUT (FORMAT binary)", deparse_type_probe(layout), sql));
	check_field_types(reader, connection_expect(reader->connection, PGRES_TUPLES_OK));
	(void) connection_expect(reader->connection, PGRES_COPY_OUT);
}

/* Step over length bytes of a message, and return them. */
static inline char *
take_bytes(const RemoteReader *reader, WireValue *message, int length)
{
	char *bytes = message->data;

	if (unlikely(length < 0 || length > message->length))
		report_bad_data(reader->base.source);
	message->data += length;
	message->length -= length;
	return bytes;
}

/* Find the values in a message, which holds one row.  Returns false for the trailer. */
static bool
split_row(RemoteReader *reader, WireValue message)
{
	int nfields = list_length(reader->layout->fields);
	uint16 count;

	if (!reader->header_seen && memcmp(take_bytes(reader, &message, sizeof(copy_header)),
									   copy_header, sizeof(copy_header)) != 0)
		report_bad_data(reader->base.source);
	reader->header_seen = true;

	memcpy(&count, take_bytes(reader, &message, sizeof(count)), sizeof(count));
	if ((int16) pg_ntoh16(count) == COPY_TRAILER)
		return false;

	for (int field = 0; field < nfields; field++)
	{
		WireValue *value = &reader->row[field];
		uint32 length;

		memcpy(&length, take_bytes(reader, &message, sizeof(length)), sizeof(length));
		value->length = (int32) pg_ntoh32(length);
		value->data =
			value->length == NULL_LENGTH ? NULL : take_bytes(reader, &message, value->length);
	}

	if (pg_ntoh16(count) != nfields || message.length != 0)
		report_bad_data(reader->base.source);
	return true;
}

/*
 * Their receive functions cost more than the copy, most of all that of a timestamp, which works
 * out its date.  Returns false for any value that may need rounding or an error.
 */
static inline bool
decode_integer(const ColumnInput *input, WireValue value, Datum *result)
{
	uint32 narrow;
	uint64 wide;

	if (input->function.fn_oid == F_INT4RECV && value.length == sizeof(narrow))
	{
		memcpy(&narrow, value.data, sizeof(narrow));
		*result = Int32GetDatum((int32) pg_ntoh32(narrow));
		return true;
	}
	if (value.length != sizeof(wide))
		return false;
	memcpy(&wide, value.data, sizeof(wide));
	*result = Int64GetDatum((int64) pg_ntoh64(wide));
	return input->function.fn_oid == F_INT8RECV ||
		   ((input->function.fn_oid == F_TIMESTAMPTZ_RECV ||
			 input->function.fn_oid == F_TIMESTAMP_RECV) &&
			input->typmod < 0 && IS_VALID_TIMESTAMP(DatumGetInt64(*result)));
}

/* Input functions see NULL too, since a domain may refuse it. */
static Datum
decode_value(const RemoteReader *reader, ColumnInput *input, WireValue value, bool *isnull)
{
	StringInfoData buffer = {.data = value.data, .len = value.length, .maxlen = value.length + 1};
	Datum result;

	*isnull = value.data == NULL;
	if (value.data == NULL)
		return input->from_text
				   ? column_input_from_text(input, NULL, isnull)
				   : ReceiveFunctionCall(&input->function, NULL, input->io_param, input->typmod);

	if (decode_integer(input, value, &result))
		return result;
	if (input->takes_any_text)
	{
		(void) pg_verifymbstr(value.data, value.length, false);
		return PointerGetDatum(cstring_to_text_with_len(value.data, value.length));
	}

	/* This overwrites the next value's length, which split_row has read already. */
	value.data[value.length] = '\0';

	if (input->from_text)
	{
		(void) pg_verifymbstr(value.data, value.length, false);
		return column_input_from_text(input, value.data, isnull);
	}

	result = ReceiveFunctionCall(&input->function, &buffer, input->io_param, input->typmod);
	if (buffer.cursor != buffer.len)
		report_bad_data(reader->base.source);
	return result;
}

static Datum
decode_document(const RemoteReader *reader, ColumnInput *input, RecentValue *recent,
				WireValue value, bool *isnull)
{
	RecentValue *entry = value.data ? recent_value_enter(recent, value.data, value.length) : NULL;

	if (entry == NULL)
		return decode_value(reader, input, value, isnull);
	*isnull = false;
	return entry->is_parsed ? entry->value
							: recent_value_keep(entry, decode_value(reader, input, value, isnull));
}

/* They are in the batch's memory. */
static void
start_recent_values(RemoteReader *reader, const Batch *batch)
{
	reader->recent = palloc0(sizeof(RecentValue *) * batch->shape->nread);
	for (int i = 0; i < batch->shape->nread; i++)
		if (reader->inputs[i].function.fn_oid == F_JSONB_RECV)
			reader->recent[i] = recent_values_create();
}

static void
decode_row(RemoteReader *reader, Batch *batch)
{
	Datum *values = batch_values(batch, batch->nrows);
	bool *nulls = batch_nulls(batch, batch->nrows);

	for (int i = 0; i < batch->shape->nread; i++)
	{
		ColumnInput *input = &reader->inputs[i];
		WireValue value = reader->row[input->column];

		focus_enter_column(batch, input);
		values[input->column] =
			reader->recent[i]
				? decode_document(reader, input, reader->recent[i], value, &nulls[input->column])
				: decode_value(reader, input, value, &nulls[input->column]);
		focus_leave_column(batch, input);
	}
	batch_finish_row(batch);
}

static void
remember_position(RemoteReader *reader)
{
	foreach_int (place, reader->layout->position_fields)
	{
		StringInfo copy = &reader->position[foreach_current_index(place)];
		WireValue value = reader->row[place];

		resetStringInfo(copy);
		if (value.data != NULL)
			appendBinaryStringInfo(copy, value.data, value.length);
		else
			copy->len = NULL_LENGTH;
	}
}

static bool
fill_batch(RemoteReader *reader, Batch *batch)
{
	start_recent_values(reader, batch);
	while (!batch_is_full(batch))
	{
		WireValue message;

		message.length = connection_next_copy_row(reader->connection, &message.data, 0);
		if (message.length < 0)
		{
			(void) connection_expect(reader->connection, PGRES_COMMAND_OK);
			connection_expect_end(reader->connection);
			return false;
		}

		if (split_row(reader, message))
		{
			remember_position(reader);
			decode_row(reader, batch);
			batch->bytes += message.length;
		}
		connection_free_copy_row(reader->connection);
	}
	return true;
}

/*
 * Receive functions convert text from the encoding of this session's client, but
 * the source has already converted it to that of the database.
 */
static int
use_database_encoding(void)
{
	int client_encoding = pg_get_client_encoding();

	(void) SetClientEncoding(GetDatabaseEncoding());
	return client_encoding;
}

static bool
remote_read_batch(Reader *base, Batch *batch)
{
	int level = settings_push_fixed_text();
	int client_encoding = use_database_encoding();
	MemoryContext context = MemoryContextSwitchTo(batch->memory);
	volatile bool more;

	PG_TRY();
	{
		more = fill_batch((RemoteReader *) base, batch);
	}
	PG_FINALLY();
	{
		(void) SetClientEncoding(client_encoding);
	}
	PG_END_TRY();

	MemoryContextSwitchTo(context);
	settings_pop(level);
	return more;
}

/* In the source's type, since the destination's may have rounded the value. */
static char *
position_text(const ScanField *field, StringInfo value)
{
	Oid type = field->column->base_type;
	int client_encoding;
	volatile Datum datum;
	Oid function;
	Oid io_param;

	if (value->len == NULL_LENGTH)
		return NULL;
	if (field->as_text)
		return checked_text(value->data, value->len);

	getTypeBinaryInputInfo(type, &function, &io_param);
	value->cursor = 0;
	client_encoding = use_database_encoding();
	PG_TRY();
	{
		datum = OidReceiveFunctionCall(function, value, io_param, -1);
	}
	PG_FINALLY();
	{
		(void) SetClientEncoding(client_encoding);
	}
	PG_END_TRY();
	return value_to_fixed_text(datum, type);
}

static List *
remote_last_position(Reader *base)
{
	RemoteReader *reader = (RemoteReader *) base;
	List *position = NIL;

	foreach_int (place, reader->layout->position_fields)
		position =
			lappend(position, position_text(list_nth(reader->layout->fields, place),
											&reader->position[foreach_current_index(place)]));
	return position;
}

static void
hold_snapshot(Reader *base, const char *adoption)
{
	connection_hold_snapshot(
		((RemoteReader *) base)->connection,
		psprintf(
			"BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY; %sSET LOCAL idle_in_transaction_session_timeout = 0; SELECT",
			adoption));
	base->holds_snapshot = true;
}

static void
remote_share(Reader *base, bool with_snapshot)
{
	connection_share(((RemoteReader *) base)->connection);
	if (with_snapshot)
		hold_snapshot(base, "");
}

static void
remote_close(Reader *base)
{
	connection_close(((RemoteReader *) base)->connection);
}

static const ReaderMethods remote_methods = {
	.query = remote_query,
	.describe = remote_describe,
	.sends_directly = remote_sends_directly,
	.start_scan = remote_start_scan,
	.read_batch = remote_read_batch,
	.last_position = remote_last_position,
	.share = remote_share,
	.close = remote_close,
};

Reader *
remote_reader_open(const char *source)
{
	RemoteReader *reader = palloc0(sizeof(RemoteReader));
	const char *time_zone;
	const char *encoding;

	reader->connection = connection_open(source);
	encoding = PQparameterStatus(connection_libpq(reader->connection), "server_encoding");
	time_zone = PQparameterStatus(connection_libpq(reader->connection), "TimeZone");

	reader->base.methods = &remote_methods;
	reader->base.encoding =
		encoding ? Max(pg_char_to_encoding(encoding), PG_SQL_ASCII) : GetDatabaseEncoding();
	reader->base.holds_snapshot = connection_holds_snapshot(reader->connection);
	reader->base.server_version = PQserverVersion(connection_libpq(reader->connection));
	reader->base.time_zone = pstrdup(time_zone ? time_zone : "UTC");
	reader->base.backslash_escapes = same_text(
		PQparameterStatus(connection_libpq(reader->connection), "standard_conforming_strings"),
		"off");
	return &reader->base;
}

/* Its later queries are one transaction, which sees what an exported snapshot does. */
void
remote_reader_adopt_snapshot(Reader *base, const char *snapshot)
{
	hold_snapshot(base, psprintf("SET TRANSACTION SNAPSHOT %s; ", quote_literal_cstr(snapshot)));
}

Connection *
remote_reader_connection(const Reader *reader)
{
	return ((const RemoteReader *) reader)->connection;
}
