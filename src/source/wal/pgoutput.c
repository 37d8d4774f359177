/*
 * Decoding the messages of pgoutput, in version 1 of its protocol and with values as text.
 *
 * They come from another server, so no length or count in them is trusted.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "fmgr.h"
#include "mb/pg_wchar.h"
#include "utils/timestamp.h"

#include "common/compat.h"
#include "common/document.h"
#include "common/query.h"
#include "common/settings.h"
#include "io/libpq/connection.h"
#include "source/convert.h"
#include "source/wal/pgoutput.h"

typedef struct Input
{
	const char *next;
	int left;
	int encoding;
} Input;

char unchanged_value[] = "";
char undecodable_value[] = "";

PG_FUNCTION_INFO_V1(incsync_decode_log_message);

static void report_malformed(const char *problem) __attribute__((noreturn));

static void
report_malformed(const char *problem)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_PROTOCOL_VIOLATION), errmsg("malformed message in the source's log"),
		 errdetail("%s", problem),
		 errhint("Check that the source is a PostgreSQL server, and any proxy in front of it.")));
}

static const char *
take_bytes(Input *input, uint64 length)
{
	const char *bytes = input->next;

	if (length > (uint64) input->left)
		report_malformed("It ends too early.");
	input->next += length;
	input->left -= (int) length;
	return bytes;
}

static uint64
take_number(Input *input, int size)
{
	const unsigned char *bytes = (const unsigned char *) take_bytes(input, size);
	uint64 number = 0;

	for (int i = 0; i < size; i++)
		number = number << BITS_PER_BYTE | bytes[i];
	return number;
}

static char *
take_string(Input *input)
{
	int length = (int) strnlen(input->next, input->left);

	return decode_text(take_bytes(input, (uint64) length + 1), length, input->encoding, false);
}

static int
take_column_count(Input *input)
{
	int count = (int) take_number(input, sizeof(int16));

	if (count > MaxTupleAttributeNumber)
		report_malformed("It has too many columns.");
	return count;
}

static TimestampTz
take_time(Input *input)
{
	TimestampTz time = (TimestampTz) take_number(input, sizeof(int64));

	if (!IS_VALID_TIMESTAMP(time))
		report_malformed("Its time is out of range.");
	return time;
}

static char *
take_value(Input *input)
{
	char kind = *take_bytes(input, 1);
	uint64 length;
	char *text;

	if (kind == 'n' || kind == 'u')
		return kind == 'u' ? unchanged_value : NULL;
	if (kind != 't')
		report_malformed("A value is of an unknown kind.");
	length = take_number(input, sizeof(int32));
	text = decode_text(take_bytes(input, length), (int) length, input->encoding, true);
	return text ? text : undecodable_value;
}

void
require_decoded(const char *value)
{
	if (value == undecodable_value)
		ereport(ERROR, (errcode(ERRCODE_UNTRANSLATABLE_CHARACTER),
						errmsg("a logged value is no valid text in encoding \"%s\"",
							   GetDatabaseEncodingName())));
}

static LoggedRow
take_row(Input *input)
{
	LoggedRow row = {take_column_count(input)};

	row.values = palloc(sizeof(char *) * row.count);
	for (int i = 0; i < row.count; i++)
		row.values[i] = take_value(input);
	return row;
}

static void
take_change(Input *input, LogMessage *message)
{
	char tag;

	message->table = (Oid) take_number(input, sizeof(Oid));
	tag = *take_bytes(input, 1);
	if (message->kind != LOG_INSERT && (tag == 'K' || tag == 'O'))
	{
		message->old_row_is_whole = tag == 'O';
		message->old_row = take_row(input);
		if (message->kind == LOG_DELETE)
			return;
		tag = *take_bytes(input, 1);
	}
	if (tag != 'N' || message->kind == LOG_DELETE)
		report_malformed("A row is of an unexpected kind.");
	message->new_row = take_row(input);
}

static void
take_relation(Input *input, LogMessage *message)
{
	message->table = (Oid) take_number(input, sizeof(Oid));
	(void) take_string(input);	 /* schema */
	(void) take_string(input);	 /* name */
	(void) take_bytes(input, 1); /* kind of replica identity */
	for (int left = take_column_count(input); left > 0; left--)
	{
		LoggedColumn *column = palloc(sizeof(LoggedColumn));

		column->is_in_identity = (*take_bytes(input, 1) & 1) != 0;
		column->name = take_string(input);
		column->type = (Oid) take_number(input, sizeof(Oid));
		(void) take_bytes(input, sizeof(int32)); /* typmod */
		message->columns = lappend(message->columns, column);
	}
}

static void
take_truncate(Input *input, LogMessage *message)
{
	uint64 count = take_number(input, sizeof(int32));

	(void) take_bytes(input, 1); /* options */
	for (; count > 0; count--)
		message->truncated = lappend_oid(message->truncated, (Oid) take_number(input, sizeof(Oid)));
}

/* It keeps no pointer into data. */
LogMessage
pgoutput_decode(const char *data, int length, int encoding)
{
	Input input = {data, length, encoding};
	LogMessage message = {(MessageKind) take_number(&input, 1)};

	switch (message.kind)
	{
		case LOG_BEGIN:
			message.transaction.position = take_number(&input, sizeof(XLogRecPtr));
			message.transaction.committed_at = take_time(&input);
			message.transaction.xid = (TransactionId) take_number(&input, sizeof(TransactionId));
			break;
		case LOG_COMMIT:
			(void) take_bytes(&input, 1 + sizeof(XLogRecPtr)); /* flags, and where it begins */
			message.transaction.position = take_number(&input, sizeof(XLogRecPtr));
			message.transaction.committed_at = take_time(&input);
			break;
		case LOG_ORIGIN:
			(void) take_bytes(&input, sizeof(XLogRecPtr));
			(void) take_string(&input);
			break;
		case LOG_TYPE:
			(void) take_bytes(&input, sizeof(Oid));
			(void) take_string(&input);
			(void) take_string(&input);
			break;
		case LOG_RELATION:
			take_relation(&input, &message);
			break;
		case LOG_INSERT:
		case LOG_UPDATE:
		case LOG_DELETE:
			take_change(&input, &message);
			break;
		case LOG_TRUNCATE:
			take_truncate(&input, &message);
			break;
		default:
			report_malformed("It is of an unknown kind.");
	}
	if (input.left != 0)
		report_malformed("It has bytes after its end.");
	return message;
}

/* Only as much as says whose it is: no row, and no column. */
LogMessage
pgoutput_peek(const char *data, int length, int encoding)
{
	Input input = {data, length, encoding};
	MessageKind kind = (MessageKind) take_number(&input, 1);

	if (kind != LOG_RELATION && kind != LOG_INSERT && kind != LOG_UPDATE && kind != LOG_DELETE)
		return pgoutput_decode(data, length, encoding);
	return (LogMessage){kind, .table = (Oid) take_number(&input, sizeof(Oid))};
}

static List *
add_row_members(List *members, const char *name, const LoggedRow *row)
{
	List *values = NIL;
	List *unchanged = NIL;

	if (row->values == NULL)
		return members;
	for (int i = 0; i < row->count; i++)
	{
		require_decoded(row->values[i]);
		values = lappend(values, row->values[i] == unchanged_value ? NULL : row->values[i]);
		if (row->values[i] == unchanged_value)
			unchanged = lappend(unchanged, int_to_text(i + 1));
	}
	return list_concat(
		members, list_make2(document_texts_member(name, values),
							document_texts_member(psprintf("%s_unchanged", name), unchanged)));
}

/* Shows what a run would make of a message of pg_logical_slot_peek_binary_changes. */
Datum
incsync_decode_log_message(PG_FUNCTION_ARGS)
{
	const bytea *data = PG_GETARG_BYTEA_PP(0);
	LogMessage message =
		pgoutput_decode(VARDATA_ANY(data), (int) VARSIZE_ANY_EXHDR(data), GetDatabaseEncoding());
	List *members = list_make1(document_text_member("kind", psprintf("%c", message.kind)));
	List *tables = OidIsValid(message.table) ? list_make1(int_to_text(message.table)) : NIL;
	List *columns = NIL;

	foreach_oid (relid, message.truncated)
		tables = lappend(tables, int_to_text(relid));
	foreach_ptr (const LoggedColumn, column, message.columns)
		columns = lappend(columns, psprintf("%s %u", column->name, column->type));
	if (message.kind == LOG_BEGIN || message.kind == LOG_COMMIT)
		members = list_concat(
			members,
			list_make2(
				document_text_member("position", lsn_to_text(message.transaction.position)),
				document_text_member(
					"committed_at",
					value_to_fixed_text(TimestampTzGetDatum(message.transaction.committed_at),
										TIMESTAMPTZOID))));
	if (tables != NIL)
		members = lappend(members, document_texts_member("tables", tables));
	if (columns != NIL)
		members = lappend(members, document_texts_member("columns", columns));
	members = add_row_members(members, message.old_row_is_whole ? "old" : "key", &message.old_row);
	members = add_row_members(members, "new", &message.new_row);
	return value_from_text(document_object(members), JSONBOID);
}
