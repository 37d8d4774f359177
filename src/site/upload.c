/*
 * Sending rows to a destination server: into a table, or as the stage of a statement.
 *
 * Rows go by COPY as they come, so that the server stores some while the next are read.  A stage is
 * then a temporary table, and its statement follows in the same request.  But a few rows are
 * written into the statement itself, which saves a round trip and leaves no dead rows in the
 * catalogs.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "libpq/pqformat.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/uuid.h"

#include "common/error.h"
#include "common/list.h"
#include "common/names.h"
#include "common/stage.h"
#include "site/site.h"
#include "site/transaction.h"
#include "site/upload.h"

#define MOST_LISTED_ROWS 500
#define MOST_LISTED_BYTES (256 * 1024)
#define MESSAGE_BYTES (64 * 1024)

/* Signature, no flags, no header extension. */
static const char copy_header[19] = "PGCOPY\n\377\r\n\0\0\0\0\0\0\0\0";

/* A binary COPY gathers that many rows before it stores any, however large they are. A volatile
 * filter makes it store each at once. */
#define GATHERED_ROWS 1000
#define MOST_GATHERED_BYTES (16 * 1024 * 1024)
#define ROW_BY_ROW " WHERE pg_catalog.random() IS NOT NULL"

#define COPY_TRAILER (-1)
#define NULL_LENGTH (-1)

struct Upload
{
	const char *server;
	int flags;
	const List *columns;
	const char *sql; /* of a stage; else NULL */
	bool is_binary;
	FmgrInfo *printers;
	FmgrInfo *senders;
	MemoryContext row_memory;

	/* Until the COPY has begun, the rows are kept in both forms. */
	Connection *connection;
	StringInfoData message;
	StringInfoData listed;
	int listed_rows;

	/* For a table. */
	const char *copy; /* the statement; NULL once it stores row by row */
	int64 rows;
	int64 gathered_bytes;
	int64 stored_earlier;
};

static Upload *
upload_create(const char *server, int flags, const List *columns)
{
	Upload *upload = palloc(sizeof(Upload));
	int encoding = pg_get_client_encoding();

	/* Send functions would convert text for this session's own client. */
	*upload = (Upload){server,
					   flags,
					   columns,
					   .is_binary = encoding == GetDatabaseEncoding() || encoding == PG_SQL_ASCII,
					   .printers = palloc(sizeof(FmgrInfo) * list_length(columns)),
					   .senders = palloc(sizeof(FmgrInfo) * list_length(columns))};
	upload->row_memory =
		AllocSetContextCreate(CurrentMemoryContext, "incsync upload", ALLOCSET_DEFAULT_SIZES);
	foreach_ptr (const UploadColumn, column, columns)
	{
		Oid function;
		bool is_varlena;

		getTypeOutputInfo(column->carrier, &function, &is_varlena);
		fmgr_info(function, &upload->printers[foreach_current_index(column)]);
		getTypeBinaryOutputInfo(column->carrier, &function, &is_varlena);
		fmgr_info(function, &upload->senders[foreach_current_index(column)]);
		upload->is_binary &= !column->needs_text;
	}
	initStringInfo(&upload->message);
	initStringInfo(&upload->listed);
	if (upload->is_binary)
		appendBinaryStringInfo(&upload->message, copy_header, sizeof(copy_header));
	return upload;
}

static const char *
copy_format(const Upload *upload)
{
	return upload->is_binary ? "binary" : "text";
}

/* Binary data names no type.  The query that shows them keeps its lock, so that they stay. */
Upload *
upload_to_table(const char *server, int flags, const List *columns, const char *table)
{
	Upload *upload = upload_create(server, flags, columns);
	const PGresult *probe;
	List *names = NIL;
	bool has_changed;

	foreach_ptr (const UploadColumn, column, columns)
		names = lappend(names, unconstify(char *, column->name));
	upload->copy = psprintf("COPY %s (%s) FROM STDIN (FORMAT %s)", table, join_identifiers(names),
							copy_format(upload));
	upload->connection = remote_send(server, flags,
									 psprintf("SELECT %s FROM ONLY %s LIMIT 0; %s",
											  join_identifiers(names), table, upload->copy));
	probe = connection_expect(upload->connection, PGRES_TUPLES_OK);
	has_changed = PQnfields(probe) != list_length(columns);
	foreach_ptr (const UploadColumn, column, has_changed ? NIL : columns)
		has_changed |=
			carrier_of_type(PQftype(probe, foreach_current_index(column))) != column->carrier;
	remote_begin_copy(server);
	if (has_changed)
		ereport_domain(ERROR, ERROR_TRANSIENT,
					   (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
						errmsg("destination %s was altered during the run", table),
						errhint("Run the stream again.")));
	return upload;
}

Upload *
upload_to_stage(const char *server, int flags, const List *columns, const char *sql)
{
	Upload *upload = upload_create(server, flags, columns);

	upload->sql = sql;
	return upload;
}

static char *
collate_clause(const UploadColumn *column)
{
	return column->collation ? psprintf(" COLLATE %s", column->collation) : "";
}

/* The statement may read the stage many times, and the planner must not weigh a scan of it against
 * enable_seqscan. */
static void
begin_copy_to_stage(Upload *upload)
{
	List *definitions = NIL;

	foreach_ptr (const UploadColumn, column, upload->columns)
		definitions = lappend(definitions, psprintf("c%d %s%s", foreach_current_index(column) + 1,
													column->type, collate_clause(column)));
	upload->connection = remote_send(
		upload->server, upload->flags | SITE_RETURNS_MANY,
		psprintf(
			"CREATE TEMP TABLE incsync_stage (%s, tag bigint); COPY pg_temp.incsync_stage FROM STDIN (FORMAT %s)%s; %s; DROP TABLE pg_temp.incsync_stage",
			join_strings(definitions, ", "), copy_format(upload),
			(upload->flags & SITE_MAY_GATHER) ? "" : ROW_BY_ROW,
			stage_define("TABLE pg_temp.incsync_stage", !(upload->flags & SITE_HAS_NO_JOIN),
						 upload->sql)));
	remote_begin_copy(upload->server);
}

static void
append_bytes(StringInfo message, const void *bytes, int length)
{
	pq_sendint32(message, length);
	appendBinaryStringInfoNT(message, bytes, length);
}

/* The commonest types spare themselves the call of their send function. */
static void
append_binary(StringInfo message, Datum value, Oid type, FmgrInfo *sender)
{
	const struct varlena *bytes;

	switch (type)
	{
		case INT4OID:
		case DATEOID:
			pq_sendint32(message, sizeof(int32));
			pq_sendint32(message, DatumGetInt32(value));
			return;
		case INT8OID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			pq_sendint32(message, sizeof(int64));
			pq_sendint64(message, DatumGetInt64(value));
			return;
		case UUIDOID:
			append_bytes(message, DatumGetUUIDP(value)->data, UUID_LEN);
			return;
		case TEXTOID:
		case VARCHAROID:
		case BYTEAOID:
			bytes = PG_DETOAST_DATUM_PACKED(value);
			break;
		default:
			bytes = SendFunctionCall(sender, value);
	}
	append_bytes(message, VARDATA_ANY(bytes), (int) VARSIZE_ANY_EXHDR(bytes));
}

static void
append_binary_row(Upload *upload, const Datum *values, const bool *nulls, int64 tag)
{
	pq_sendint16(&upload->message, list_length(upload->columns) + (upload->sql != NULL));
	foreach_ptr (const UploadColumn, column, upload->columns)
		if (nulls[column->place])
			pq_sendint32(&upload->message, NULL_LENGTH);
		else
			append_binary(&upload->message, values[column->place], column->carrier,
						  &upload->senders[foreach_current_index(column)]);
	if (upload->sql != NULL)
		append_binary(&upload->message, Int64GetDatum(tag), INT8OID, NULL);
}

static void
append_escaped(StringInfo message, const char *text)
{
	for (;;)
	{
		size_t plain = strcspn(text, "\\\t\n\r");

		appendBinaryStringInfo(message, text, (int) plain);
		text += plain;
		if (*text == '\0')
			return;
		appendStringInfoString(message, *text == '\t'	? "\\t"
										: *text == '\n' ? "\\n"
										: *text == '\r' ? "\\r"
														: "\\\\");
		text++;
	}
}

static void
append_text_row(Upload *upload, const Datum *values, const bool *nulls, int64 tag)
{
	foreach_ptr (const UploadColumn, column, upload->columns)
	{
		if (foreach_current_index(column) > 0)
			appendStringInfoChar(&upload->message, '\t');
		if (nulls[column->place])
			appendStringInfoString(&upload->message, "\\N");
		else
			append_escaped(&upload->message,
						   OutputFunctionCall(&upload->printers[foreach_current_index(column)],
											  values[column->place]));
	}
	if (upload->sql != NULL)
		appendStringInfo(&upload->message, "\t" INT64_FORMAT, tag);
	appendStringInfoChar(&upload->message, '\n');
}

/* values is NULL for a row of NULLs. */
static void
list_row(Upload *upload, const Datum *values, const bool *nulls, int64 tag)
{
	appendStringInfoString(&upload->listed, upload->listed_rows++ > 0 ? ", (" : "(");
	foreach_ptr (const UploadColumn, column, upload->columns)
		appendStringInfo(
			&upload->listed, "%s::%s, ",
			values == NULL || nulls[column->place]
				? "NULL"
				: quote_literal_cstr(OutputFunctionCall(
					  &upload->printers[foreach_current_index(column)], values[column->place])),
			column->type);
	appendStringInfo(&upload->listed, "'" INT64_FORMAT "'::bigint)", tag);
}

static void
end_copy(Upload *upload)
{
	if (upload->is_binary)
		pq_sendint16(&upload->message, COPY_TRAILER);
	connection_send_copy_data(upload->connection, &upload->message);
	remote_end_copy(upload->server);
}

bool
upload_has_gathered_enough(const Upload *upload)
{
	return upload->is_binary && upload->gathered_bytes > MOST_GATHERED_BYTES;
}

/* Takes the size of the row that has just been added. */
static void
bound_servers_memory(Upload *upload, int bytes)
{
	upload->gathered_bytes =
		(upload->rows++ % GATHERED_ROWS == 0 ? 0 : upload->gathered_bytes) + bytes;
	if (upload->copy == NULL || !upload_has_gathered_enough(upload))
		return;
	end_copy(upload);
	upload->stored_earlier = remote_receive(upload->connection, NULL);
	upload->connection =
		remote_send(upload->server, upload->flags, psprintf("%s" ROW_BY_ROW, upload->copy));
	remote_begin_copy(upload->server);
	upload->copy = NULL;
	resetStringInfo(&upload->message);
	appendBinaryStringInfo(&upload->message, copy_header, sizeof(copy_header));
}

void
upload_row(Upload *upload, const Datum *values, const bool *nulls, int64 tag)
{
	MemoryContext context = MemoryContextSwitchTo(upload->row_memory);
	int length = upload->message.len;

	(upload->is_binary ? append_binary_row : append_text_row)(upload, values, nulls, tag);
	bound_servers_memory(upload, upload->message.len - length);
	if (upload->connection == NULL &&
		(upload->listed_rows == MOST_LISTED_ROWS || upload->message.len > MOST_LISTED_BYTES))
		begin_copy_to_stage(upload);
	if (upload->connection == NULL)
		list_row(upload, values, nulls, tag);
	else if (upload->message.len >= MESSAGE_BYTES)
	{
		connection_send_copy_data(upload->connection, &upload->message);
		resetStringInfo(&upload->message);
	}
	MemoryContextSwitchTo(context);
	MemoryContextReset(upload->row_memory);
}

static char *
select_listed_rows(Upload *upload)
{
	bool is_empty = upload->listed_rows == 0;
	List *outputs = NIL;

	if (is_empty)
		list_row(upload, NULL, NULL, 0);
	foreach_ptr (const UploadColumn, column, upload->columns)
		outputs =
			lappend(outputs, psprintf("column%1$d%2$s AS c%1$d", foreach_current_index(column) + 1,
									  collate_clause(column)));
	return psprintf("SELECT %s, column%d AS tag FROM (VALUES %s) v%s", join_strings(outputs, ", "),
					list_length(outputs) + 1, upload->listed.data, is_empty ? " LIMIT 0" : "");
}

int64
upload_finish(Upload *upload, DestReceiver *receiver)
{
	MemoryContext context = MemoryContextSwitchTo(upload->row_memory);
	Connection *connection = upload->connection;

	if (connection == NULL)
		connection = remote_send(upload->server, upload->flags | SITE_RETURNS_MANY,
								 stage_define(select_listed_rows(upload), true, upload->sql));
	else
		end_copy(upload);
	MemoryContextSwitchTo(context);
	MemoryContextDelete(upload->row_memory);
	pfree(upload->message.data);
	pfree(upload->listed.data);
	return upload->stored_earlier + remote_receive(connection, receiver);
}
