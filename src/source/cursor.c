/*
 * A cursor column: its kind, its lookback, and the bounds of a read.
 *
 * Only the source compares cursor values, since only it has their collation.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_class.h"
#include "catalog/pg_type.h"
#include "pgtime.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "common/settings.h"
#include "source/cursor.h"
#include "source/deparse.h"
#include "source/types.h"

static CursorKind
kind_of_type(Oid type)
{
	if (type == TIMESTAMPTZOID || type == TIMESTAMPOID || type == DATEOID)
		return CURSOR_TIME;
	if (type == NUMERICOID || type == FLOAT4OID || type == FLOAT8OID)
		return CURSOR_DECIMAL;
	return type_is_integer(type) ? CURSOR_INTEGER : CURSOR_OTHER;
}

static bool
is_plain_number(const char *text)
{
	char *end;
	double number = strtod(text, &end);

	return end != text && end[strspn(end, " ")] == '\0' && number >= 0 && number < 1e30 &&
		   strpbrk(text, "xX") == NULL;
}

static char *
parse_lookback(const Cursor *cursor, const char *typed)
{
	const SourceColumn *column = cursor->column;

	if (cursor->kind == CURSOR_TIME)
		return value_to_fixed_text(IntervalPGetDatum(parse_duration("lookback", typed)),
								   INTERVALOID);

	if (cursor->kind == CURSOR_OTHER)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("lookback does not apply to cursor column \"%s\" of type %s",
							   column->name, column->type_label),
						errhint("Leave it out, or use a timestamp, date or number as cursor.")));

	if (!is_plain_number(typed))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("invalid value for lookback: \"%s\"", typed),
						errhint("Cursor column \"%s\" is of type %s, so give a number that is not "
								"negative.",
								column->name, column->type_label)));
	return pstrdup(typed);
}

Cursor *
cursor_create(Reader *reader, const SourceTable *table, const Options *options)
{
	Cursor *cursor = palloc0(sizeof(Cursor));
	const char *lookback = option_text(options, OPT_LOOKBACK);

	cursor->reader = reader;
	cursor->table = table;
	cursor->column = source_column_get(table, option_text(options, OPT_CURSOR_COLUMN));
	cursor->kind = kind_of_type(cursor->column->base_type);
	cursor->time_zone = reader->writers_zone;
	cursor->lookback = lookback ? parse_lookback(cursor, lookback) : NULL;
	return cursor;
}

/* Whether the writers' clocks change within a year.  An unknown zone might. */
bool
cursor_zone_changes_offset(const Cursor *cursor)
{
	pg_tz *zone = pg_tzset(cursor->time_zone);
	pg_time_t now = timestamptz_to_time_t(GetCurrentTimestamp());
	pg_time_t boundary;
	long offset_before;
	long offset_after;
	int dst_before;
	int dst_after;

	return zone == NULL || (pg_next_dst_boundary(&now, &offset_before, &dst_before, &boundary,
												 &offset_after, &dst_after, zone) == 1 &&
							boundary - now < SECS_PER_YEAR);
}

/* Read after the statement's snapshot, unlike now(), so no visible row is ahead of it. */
static char *
source_clock(const Cursor *cursor)
{
	if (cursor->column->base_type == TIMESTAMPTZOID)
		return pstrdup("(SELECT pg_catalog.clock_timestamp())");
	return psprintf("(SELECT pg_catalog.timezone(%s, pg_catalog.clock_timestamp()))",
					quote_literal_cstr(cursor->time_zone));
}

/* SQL that is true if value may be a checkpoint, so that later rows will not lie below it. */
char *
cursor_safe_condition(const Cursor *cursor, const char *value)
{
	const SourceColumn *column = cursor->column;
	const char *lowest = deparse_literal(column, "-Infinity");

	if (cursor->kind == CURSOR_TIME)
		return psprintf("(%s OPERATOR(pg_catalog.<=) %s AND %s OPERATOR(pg_catalog.>) %s)", value,
						source_clock(cursor), value, lowest);
	if (cursor->kind != CURSOR_DECIMAL)
		return pstrdup("true");

	/* NaN sorts above infinity, which numeric has from version 14 on. */
	if (column->base_type == NUMERICOID && cursor->reader->server_version < 140000)
		return psprintf("%s OPERATOR(pg_catalog.<) %s", value, deparse_literal(column, "NaN"));
	return psprintf("(%s OPERATOR(pg_catalog.<) %s AND %s OPERATOR(pg_catalog.>) %s)", value,
					deparse_literal(column, "Infinity"), value, lowest);
}

/* Both bounds are inclusive, and either may be NULL. */
List *
cursor_range_conditions(const Cursor *cursor, const char *from, const char *to)
{
	const SourceColumn *column = cursor->column;
	List *conditions = NIL;

	if (from != NULL)
		conditions =
			lappend(conditions, deparse_compare(column, ">=", deparse_literal(column, from)));
	if (to != NULL)
		conditions =
			lappend(conditions, deparse_compare(column, "<=", deparse_literal(column, to)));
	return conditions ? conditions : list_make1(deparse_null_test(column, false));
}

/* max() can use an index in either NULLS order, but not every ordered type has it. */
static char *
largest_where(const Cursor *cursor, const List *conditions)
{
	char *value = deparse_value(cursor->column);
	char *from = deparse_from(cursor->table);
	char *where = join_strings(conditions, " AND ");

	if (cursor->kind != CURSOR_OTHER)
		return psprintf("(SELECT pg_catalog.max(%s) FROM %s WHERE %s)", value, from, where);
	return psprintf("(SELECT %s FROM %s WHERE %s ORDER BY 1 DESC LIMIT 1)", value, from, where);
}

static int64
lowest_integer(Oid type)
{
	return type == INT2OID ? PG_INT16_MIN : type == INT4OID ? PG_INT32_MIN : PG_INT64_MIN;
}

/* Rounds down, so that a date or integer cursor never looks back less than asked. */
static char *
less_lookback(const Cursor *cursor, const char *value)
{
	char *type = table_sql_name(&cursor->column->base_type_name);
	char *amount;

	if (cursor->lookback == NULL)
		return pstrdup(value);

	amount = quote_literal_cstr(cursor->lookback);
	if (cursor->kind == CURSOR_TIME)
		return psprintf("(%s OPERATOR(pg_catalog.-) %s::pg_catalog.interval)::%s", value, amount,
						type);
	if (cursor->kind == CURSOR_DECIMAL)
		return psprintf("(%s OPERATOR(pg_catalog.-) %s::%s)", value, amount, type);
	return psprintf("GREATEST(pg_catalog.floor(%s OPERATOR(pg_catalog.-) %s::pg_catalog.numeric), "
					"'" INT64_FORMAT "')::%s",
					value, amount, lowest_integer(cursor->column->base_type), type);
}

/* SQL that is true if a view has made up the largest value from the clock. */
static char *
made_up_condition(const Cursor *cursor, const char *largest)
{
	const SourceColumn *column = cursor->column;
	char *type = table_sql_name(&column->base_type_name);
	char *is_now = psprintf("%s OPERATOR(pg_catalog.=) ANY (ARRAY[pg_catalog.now()::%s,"
							" pg_catalog.timezone('UTC', pg_catalog.now())::%s])",
							largest, type, type);

	if (cursor->table->kind != RELKIND_VIEW || cursor->kind != CURSOR_TIME ||
		column->base_type == DATEOID)
		return "false";

	/* The caller's own rows have its now(), and then that holds still for the whole run. */
	if (cursor->reader->source == NULL && TransactionIdIsValid(GetTopTransactionIdIfAny()))
		is_now = "false";
	return psprintf("%s IS NOT NULL AND (%s OR NOT EXISTS (SELECT FROM %s WHERE %s))", largest,
					is_now, deparse_from(cursor->table), deparse_compare(column, "=", largest));
}

/* A view is read in the source's time zone, but stored values are in UTC. */
static char *
stored_form(const Cursor *cursor, char *value)
{
	if (value == NULL || cursor->column->base_type != TIMESTAMPTZOID)
		return value;
	return value_to_fixed_text(value_from_text(value, TIMESTAMPTZOID), TIMESTAMPTZOID);
}

/* All from one snapshot.  The second search is needed only past a future value. */
CursorMarks
cursor_read_marks(const Cursor *cursor, const char *previous)
{
	const SourceColumn *column = cursor->column;
	char *saved = deparse_literal(column, previous);
	char *largest = largest_where(cursor, cursor_range_conditions(cursor, NULL, NULL));
	char *largest_safe =
		largest_where(cursor, lappend(cursor_range_conditions(cursor, previous, NULL),
									  cursor_safe_condition(cursor, deparse_value(column))));
	char *has_nulls = column->not_null
						  ? "false"
						  : psprintf("EXISTS (SELECT FROM %s WHERE %s)",
									 deparse_from(cursor->table), deparse_null_test(column, true));
	TextRows *rows = reader_query(
		cursor->reader, QUERY_DATA,
		psprintf("SELECT %s, m.largest,"
				 " GREATEST(CASE WHEN m.safe THEN m.largest ELSE %s END, %s), m.safe, %s, %s"
				 " FROM (SELECT l.largest, %s AS safe FROM (SELECT %s AS largest OFFSET 0) l"
				 " OFFSET 0) m",
				 previous ? less_lookback(cursor, saved) : saved, largest_safe, saved, has_nulls,
				 made_up_condition(cursor, "m.largest"), cursor_safe_condition(cursor, "l.largest"),
				 largest));

	if (rows_bool(rows, 0, 5))
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_COLUMN_DEFINITION),
				 errmsg("view %s computes cursor column \"%s\" from the time of reading",
						cursor->table->sql_name, column->name),
				 errdetail("Such rows are always past the end of the range that a run reads."),
				 errhint("Use a column that is stored.")));

	return (CursorMarks){
		.from = stored_form(cursor, rows_text(rows, 0, 0)),
		.largest = stored_form(cursor, rows_text(rows, 0, 1)),
		.checkpoint = stored_form(cursor, rows_text(rows, 0, 2)),
		.largest_is_safe = rows_bool(rows, 0, 3),
		.has_nulls = rows_bool(rows, 0, 4),
	};
}

/* "value X" or "values X to Y": those at the top that cannot be a checkpoint. */
char *
cursor_describe_unsafe(const Cursor *cursor, const CursorMarks *marks)
{
	char *value = deparse_value(cursor->column);
	List *conditions = cursor_range_conditions(cursor, marks->checkpoint, marks->largest);
	char *lowest = rows_text(
		reader_query(cursor->reader, QUERY_DATA,
					 psprintf("SELECT pg_catalog.min(%s) FROM %s WHERE %s AND NOT %s", value,
							  deparse_from(cursor->table), join_strings(conditions, " AND "),
							  cursor_safe_condition(cursor, value))),
		0, 0);

	if (lowest == NULL || strcmp(lowest, marks->largest) == 0)
		return psprintf("value %s", marks->largest);
	return psprintf("values %s to %s", lowest, marks->largest);
}

/* A value that the user typed, in this session's time zone and date style, as a checkpoint. */
char *
cursor_parse_value(const Cursor *cursor, const char *typed)
{
	const SourceColumn *column = cursor->column;
	char *literal;
	TextRows *rows;

	if (cursor->kind != CURSOR_OTHER)
		typed = value_to_fixed_text(value_from_text(typed, column->base_type), column->base_type);

	literal = deparse_literal(column, typed);
	rows = reader_query(cursor->reader, QUERY_DATA,
						psprintf("SELECT %s, %s", literal, cursor_safe_condition(cursor, literal)));
	if (!rows_bool(rows, 0, 1))
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("cursor value %s is in the future or not finite", typed),
				 errdetail("Rows written from now on would lie below it, and never be read."),
				 errhint("Give an earlier value, or none to read everything again.")));
	return stored_form(cursor, rows_required(rows, 0, 0));
}

bool
cursor_value_is_above(const Cursor *cursor, const char *value, const char *other)
{
	const SourceColumn *column = cursor->column;
	char *collate = "";

	if (column->collation.table != NULL)
		collate = psprintf(" COLLATE %s", table_sql_name(&column->collation));

	return rows_bool(
		reader_query(cursor->reader, QUERY_DATA,
					 psprintf("SELECT %s%s %s %s", deparse_literal(column, value), collate,
							  deparse_operator(column, ">"), deparse_literal(column, other))),
		0, 0);
}
