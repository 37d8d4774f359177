/*
 * The SQL that reads a source table.  It quotes every name and value, and
 * qualifies every type, function and operator, so search_path cannot change it.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"

#include "common/checksum.h"
#include "source/deparse.h"
#include "source/types.h"

static char *
fill_gap(const FromPart *part, const CursorWindow *window)
{
	List *conditions = NIL;
	SourceColumn there;

	if (part->gap == GAP_NONE)
		return "";
	if (part->gap == GAP_VALUE)
		return psprintf("(%s)", window->from ? window->from : part->filler);
	if (window->column == NULL || part->filler == NULL)
		return "(true)";

	there = *window->column;
	there.expression = part->filler;
	if (window->from != NULL)
		conditions = lappend(conditions, deparse_compare(&there, ">=", window->from));
	if (window->to != NULL)
		conditions = lappend(conditions, deparse_compare(&there, "<=", window->to));
	return psprintf("(%s)", join_conditions(conditions));
}

char *
deparse_from(const SourceTable *table)
{
	List *parts = NIL;

	foreach_ptr (const FromPart, part, table->from)
		parts = list_concat(parts, list_make2(part->sql, fill_gap(part, &table->window)));
	return psprintf("%s AS s", join_strings(parts, ""));
}

char *
deparse_column(const SourceColumn *column)
{
	if (column->expression != NULL)
		return column->expression;
	return psprintf("s.%s", quote_identifier(column->name));
}

/* The column, for comparing and sorting.  A domain over an enum has no operators. */
char *
deparse_value(const SourceColumn *column)
{
	char *value = deparse_column(column);

	if (column->type != column->base_type)
		value = psprintf("%s::%s", value, table_sql_name(&column->base_type_name));
	if (column->orders_bytewise)
		value = psprintf("(%s COLLATE pg_catalog.\"C\")", value);
	return value;
}

/* Type name has a collation of its own, which would clash with the column's or override it. */
char *
deparse_literal(const SourceColumn *column, const char *text)
{
	char *literal = psprintf("%s::%s", text ? quote_literal_cstr(text) : "NULL",
							 table_sql_name(&column->base_type_name));

	if ((column->base_type != NAMEOID && column->base_type != NAMEARRAYOID) ||
		column->collation.table == NULL)
		return literal;
	return psprintf("(%s COLLATE %s)", literal, table_sql_name(&column->collation));
}

/* The one that agrees with ORDER BY: for citext not that of text, and for hstore #>#. */
char *
deparse_operator(const SourceColumn *column, const char *name)
{
	static const char *const by_strategy[BTMaxStrategyNumber] = {"<", "<=", "=", ">=", ">"};

	for (int i = 0; i < list_length(column->operators); i++)
		if (strcmp(name, by_strategy[i]) == 0)
			return list_nth(column->operators, i);
	return psprintf("OPERATOR(pg_catalog.%s)", name);
}

char *
deparse_compare(const SourceColumn *column, const char *name, const char *right)
{
	return psprintf("%s %s %s", deparse_value(column), deparse_operator(column, name), right);
}

/* IS NULL would look inside a composite value. */
char *
deparse_null_test(const SourceColumn *column, bool is_null)
{
	if (type_is_built_in(column->base_type))
		return psprintf("%s IS %sNULL", deparse_column(column), is_null ? "" : "NOT ");
	return psprintf("%s IS %sDISTINCT FROM NULL", deparse_column(column), is_null ? "NOT " : "");
}

/* As its type prints it, and so as the log has it. */
char *
deparse_printed(const char *expression)
{
	return psprintf("CASE WHEN %1$s IS DISTINCT FROM NULL THEN pg_catalog.concat(%1$s) END",
					expression);
}

/* A user's cast to text might do anything. */
char *
deparse_as_text(const SourceColumn *column, const char *expression)
{
	return type_is_built_in(column->base_type) ? psprintf("%s::pg_catalog.text", expression)
											   : deparse_printed(expression);
}

/*
 * Where the column's text would be refused or misread as another type, a value whose
 * text is not.  Else NULL.  Unlike a cast, none of these rounds a number.
 */
char *
deparse_conversion(const SourceColumn *column, Oid wanted, const char *time_zone)
{
	Oid type = column->base_type;
	char *value = deparse_column(column);
	bool is_float = type == FLOAT4OID || type == FLOAT8OID;

	if (type == MONEYOID && wanted == NUMERICOID)
		return psprintf("%s::pg_catalog.numeric", value);
	if ((type == NUMERICOID || is_float) && type_is_integer(wanted))
		return psprintf("pg_catalog.trim_scale(%s::pg_catalog.text::pg_catalog.numeric)", value);
	if ((type == TIMESTAMPOID || type == DATEOID) && wanted == TIMESTAMPTZOID)
		return psprintf("pg_catalog.timezone(%s, %s::pg_catalog.timestamp)",
						quote_literal_cstr(time_zone), value);
	if (type == TIMESTAMPTZOID &&
		(wanted == TIMESTAMPOID || wanted == DATEOID || wanted == TIMEOID))
		return psprintf("pg_catalog.timezone(%s, %s)", quote_literal_cstr(time_zone), value);
	return NULL;
}

/* Whether any row meets all conditions. */
char *
deparse_exists(const SourceTable *table, const List *conditions)
{
	return psprintf("EXISTS (SELECT FROM %s WHERE %s)", deparse_from(table),
					join_conditions(conditions));
}

char *
deparse_row_hash(const List *columns)
{
	List *values = NIL;

	foreach_ptr (const SourceColumn, column, columns)
		values = lappend(values, deparse_column(column));
	return checksum_of_values(values);
}

char *
deparse_order(const List *columns)
{
	List *values = NIL;

	foreach_ptr (const SourceColumn, column, columns)
		values = lappend(values, deparse_value(column));
	return join_strings(values, ", ");
}

/* A row comparison takes one operator name, and is never true past a NULL. */
static bool
can_compare_as_row(const List *columns, const List *position)
{
	ListCell *column;
	ListCell *value;

	forboth (column, columns, value, position)
	{
		const SourceColumn *definition = lfirst(column);

		if (!definition->not_null || lfirst(value) == NULL || definition->operators != NIL)
			return false;
	}
	return true;
}

static char *
deparse_row_after(const List *columns, const List *position)
{
	List *literals = NIL;
	ListCell *column;
	ListCell *value;

	forboth (column, columns, value, position)
		literals = lappend(literals, deparse_literal(lfirst(column), lfirst(value)));
	return psprintf("(%s) OPERATOR(pg_catalog.>) (%s)", deparse_order(columns),
					join_strings(literals, ", "));
}

/* The same, column by column, with NULL sorting last. */
static char *
deparse_columns_after(const List *columns, const List *position)
{
	char *rest = "false";

	for (int i = list_length(columns) - 1; i >= 0; i--)
	{
		const SourceColumn *column = list_nth(columns, i);
		const char *value = list_nth(position, i);
		char *literal = deparse_literal(column, value);

		if (value == NULL)
			rest = psprintf("(%s AND %s)", deparse_null_test(column, true), rest);
		else
			rest = psprintf("(%s OR %s OR (%s AND %s))", deparse_compare(column, ">", literal),
							deparse_null_test(column, true), deparse_compare(column, "=", literal),
							rest);
	}
	return rest;
}

/*
 * True for rows that sort after position.  So that an index or partition bound can
 * serve, it leaves out those whose first column is NULL, unless that of position is.
 */
char *
deparse_after(const List *columns, const List *position)
{
	const SourceColumn *first = linitial(columns);
	char *first_value = deparse_literal(first, linitial(position));

	if (linitial(position) == NULL)
		return deparse_columns_after(columns, position);
	if (list_length(columns) == 1)
		return deparse_compare(first, ">", first_value);
	return psprintf("%s AND %s", deparse_compare(first, ">=", first_value),
					can_compare_as_row(columns, position)
						? deparse_row_after(columns, position)
						: deparse_columns_after(columns, position));
}

static char *
deparse_fields(const ScanLayout *layout, bool convert, const char *from)
{
	List *outputs = NIL;

	foreach_ptr (const ScanField, field, layout->fields)
	{
		char *output = deparse_column(field->column);

		if (convert && field->conversion != NULL)
			output = pstrdup(field->conversion);
		if (convert && field->as_text)
			output = deparse_as_text(field->column, output);
		outputs = lappend(outputs, output);
	}
	return psprintf("SELECT %s FROM %s", join_strings(outputs, ", "), from);
}

char *
deparse_select(const ScanLayout *layout, const char *from)
{
	return deparse_fields(layout, true, from);
}

/* A query without rows, whose result has the present type of each field's column. */
char *
deparse_type_probe(const ScanLayout *layout)
{
	return psprintf("%s WHERE false", deparse_fields(layout, false, layout->from_clause));
}
