/*
 * Logged changes as rows of text, and asking the source for what its log leaves out of them.
 *
 * A filter and a generated column are computed there too, since only the source has their
 * functions and collations.
 */
#include "postgres.h"

#include "nodes/parsenodes.h"
#include "utils/builtins.h"

#include "common/query.h"
#include "common/usersql.h"
#include "io/libpq/connection.h"
#include "source/deparse.h"
#include "source/query.h"
#include "source/wal/refetch.h"

/* Numbers the rows. No table has a column that is named like a system column. */
#define PLACE_COLUMN "cmax"

/* -1 if there is none. */
int
log_layout_find(const LogLayout *layout, const char *original_name)
{
	for (int i = 0; i < layout->count; i++)
		if (strcmp(layout->fields[i].column->original_name, original_name) == 0)
			return i;
	return -1;
}

LogLayout *
log_layout_create(Reader *reader, const SourceTable *table, const LogSetup *setup,
				  const List *logged_columns)
{
	List *columns = list_concat_copy(table->columns, table->unselected);
	LogLayout *layout = palloc(sizeof(LogLayout));
	ListCell *cell;
	int field;

	*layout = (LogLayout){reader, table, palloc(sizeof(LogField) * list_length(columns)),
						  .logged_count = list_length(logged_columns), .logs_whole_rows = true};
	foreach_ptr (SourceColumn, column, columns)
		if (log_layout_find(layout, column->original_name) < 0)
			layout->fields[layout->count++] = (LogField){column, .place = -1};
	foreach_ptr (const TableColumn, column, setup->columns)
		if ((field = log_layout_find(layout, column->name)) >= 0)
			layout->fields[field].generation = column->generation;
	foreach_ptr (const LoggedColumn, column, logged_columns)
	{
		if ((field = log_layout_find(layout, column->name)) < 0)
			continue;
		layout->fields[field].place = foreach_current_index(column);
		layout->fields[field].logged_type = column->type;
	}

	/* A message has the tag of the root's replica identity, but the values of the partition's. */
	for_each_from (cell, setup->parts, 1)
		layout->logs_whole_rows &= ((TablePart *) lfirst(cell))->logs_whole_rows ||
								   !((TablePart *) lfirst(cell))->has_rows_of_its_own;
	return layout;
}

static char *
bare_table_name(const LogLayout *layout)
{
	return ((TableName *) linitial(table_name_spellings(layout->table->sql_name)))->table;
}

static void
note_inputs(LogLayout *layout, const char *expression)
{
	Node *tree =
		source_parse_user_sql(layout->reader, "expression", psprintf("SELECT %s", expression));
	bool takes_whole_row = tree == NULL;

	foreach_node (ColumnRef, ref, tree ? user_sql_find(tree, T_ColumnRef) : NIL)
	{
		Node *name = llast(ref->fields);
		int field = IsA(name, String) ? log_layout_find(layout, strVal(name)) : -1;

		if (field >= 0)
			layout->fields[field].feeds_computation = true;
		else
			takes_whole_row |=
				!IsA(name, String) || strcmp(strVal(name), bare_table_name(layout)) == 0;
	}
	for (int i = 0; i < layout->count; i++)
		layout->fields[i].feeds_computation |= takes_whole_row;
}

/* It is computed over a subquery, which has the table's name but no schema. */
static char *
filter_on_alias(const LogLayout *layout)
{
	const TableName *name = linitial(table_name_spellings(layout->table->sql_name));
	char *sql = psprintf("SELECT %s", layout->table->filter);
	Node *tree = source_parse_user_sql(layout->reader, "expression", sql);

	foreach_ptr (const ColumnRef, reference, tree ? user_sql_find(tree, T_ColumnRef) : NIL)
	{
		int count = list_length(reference->fields);

		if (count >= 3 && same_text(strVal(list_nth(reference->fields, count - 3)), name->schema) &&
			same_text(strVal(list_nth(reference->fields, count - 2)), name->table))
			user_sql_blank_qualifiers(sql, reference->location, count - 2);
	}
	return sql + strlen("SELECT ");
}

/* Once is_used is set for the fields that are read. */
void
log_layout_plan_computation(LogLayout *layout)
{
	if (layout->table->filter != NULL)
	{
		layout->filter = filter_on_alias(layout);
		note_inputs(layout, layout->filter);
	}
	for (int i = 0; i < layout->count; i++)
	{
		const LogField *field = &layout->fields[i];

		if (field->generation == NULL || !(field->is_used || field->feeds_computation))
			continue;
		layout->computed = lappend_int(layout->computed, i);
		note_inputs(layout, field->generation);
	}
	for (int i = 0; i < layout->count; i++)
	{
		layout->fields[i].feeds_computation &= layout->fields[i].generation == NULL;
		layout->fields[i].is_used |= layout->fields[i].feeds_computation;
	}
	layout->is_computing = layout->table->filter != NULL || layout->computed != NIL;
}

static ChangedRow
row_by_field(const LogLayout *layout, const LoggedRow *logged)
{
	ChangedRow row = {0};

	if (logged->values == NULL)
		return row;
	if (logged->count != layout->logged_count)
		report_bad_data(layout->reader->source);
	row.values = palloc0(sizeof(char *) * layout->count);
	for (int i = 0; i < layout->count; i++)
		if (layout->fields[i].is_used && layout->fields[i].place >= 0 &&
			layout->fields[i].generation == NULL)
			row.values[i] = logged->values[layout->fields[i].place];
	return row;
}

/* The old row has the whole of each value that it has at all. */
Change *
change_from_message(const LogLayout *layout, const LogMessage *message,
					LoggedTransaction transaction)
{
	Change *change = palloc(sizeof(Change));
	char **old_values;

	*change = (Change){message->kind, transaction, row_by_field(layout, &message->old_row),
					   message->old_row_is_whole && layout->logs_whole_rows,
					   row_by_field(layout, &message->new_row)};
	old_values = change->old_row.values;
	for (int i = 0; old_values != NULL && i < layout->count; i++)
	{
		if (old_values[i] == unchanged_value)
		{
			old_values[i] = NULL;
			change->old_row_is_whole = false;
		}
		if (change->new_row.values != NULL && change->new_row.values[i] == unchanged_value &&
			old_values[i] != NULL)
			change->new_row.values[i] = old_values[i];
	}
	return change;
}

static void
free_value(ChangedRow *row, int field)
{
	if (row->values == NULL || row->values[field] == NULL ||
		row->values[field] == unchanged_value || row->values[field] == undecodable_value)
		return;
	pfree(row->values[field]);
	row->values[field] = NULL;
}

/* Leaves only its key, which other changes may share, and the marks of unchanged values. */
void
change_free_values(const LogLayout *layout, Change *change)
{
	char **old_values = change->old_row.values;
	char **new_values = change->new_row.values;

	for (int i = 0; i < layout->count; i++)
	{
		if (list_member_int(layout->key, i))
			continue;
		if (old_values != NULL && new_values != NULL && old_values[i] == new_values[i])
			old_values[i] = NULL;
		free_value(&change->old_row, i);
		free_value(&change->new_row, i);
	}
}

/* A FROM item "s" with those fields of ChangedRows, in their types and under their own names. */
static char *
rows_as_sql(const LogLayout *layout, const List *fields, const List *rows)
{
	List *arrays = list_make1(psprintf("pg_catalog.generate_series(1, %d)", list_length(rows)));
	List *names = list_make1(PLACE_COLUMN);
	List *outputs = list_make1(PLACE_COLUMN);

	foreach_int (place, fields)
	{
		const SourceColumn *column = layout->fields[place].column;
		const char *name = quote_identifier(column->original_name);
		List *values = NIL;

		foreach_ptr (const ChangedRow, row, rows)
		{
			require_decoded(row->values[place]);
			values = lappend(values, row->values[place]);
		}
		arrays = lappend(arrays, psprintf("pg_catalog.unnest(%s::pg_catalog.text[])",
										  quote_literal_cstr(list_to_array_text(values))));
		names = lappend(names, pstrdup(name));
		outputs = lappend(outputs,
						  psprintf("%1$s::%2$s%3$s AS %1$s", name,
								   table_sql_name(&column->base_type_name),
								   column->collation.table
									   ? psprintf(" COLLATE %s", table_sql_name(&column->collation))
									   : ""));
	}
	return psprintf("(SELECT %s FROM ROWS FROM (%s) AS texts (%s))", join_strings(outputs, ", "),
					join_strings(arrays, ", "), join_strings(names, ", "));
}

static SourceColumn
column_of_alias(const LogField *field, const char *alias)
{
	SourceColumn column = *field->column;

	column.expression = psprintf("%s.%s", alias, quote_identifier(column.original_name));
	return column;
}

/* As the log prints it. */
static char *
printed(const LogField *field, const char *alias)
{
	return deparse_printed(column_of_alias(field, alias).expression);
}

static TextRows *
query_each_row(const LogLayout *layout, const char *sql, const List *rows)
{
	TextRows *result =
		reader_query(layout->reader, QUERY_DATA, psprintf("%s ORDER BY " PLACE_COLUMN, sql));

	if (result->nrows != list_length(rows))
		report_bad_data(layout->reader->source);
	return result;
}

/* outputs are SQL on a row "s", which is the one that the source now has for each change. */
static TextRows *
look_up_rows(const LogLayout *layout, const List *outputs, const List *changes)
{
	List *matches = NIL;
	List *rows = NIL;

	foreach_ptr (Change, change, changes)
		rows = lappend(rows, &change->new_row);
	foreach_int (column, layout->key)
	{
		SourceColumn stored = column_of_alias(&layout->fields[column], "s");

		matches = lappend(
			matches, deparse_compare(&stored, "=",
									 column_of_alias(&layout->fields[column], "k").expression));
	}
	if (matches != NIL && layout->table->left_out != NIL)
		matches = lappend(
			matches, psprintf("s.tableoid OPERATOR(pg_catalog.<>) ALL ('%s'::pg_catalog.oid[])",
							  oids_to_array_text(layout->table->left_out)));

	return query_each_row(
		layout,
		psprintf(
			"SELECT r.* FROM %s AS k LEFT JOIN LATERAL (SELECT %s FROM %s AS s WHERE %s LIMIT 1) AS r ON true",
			rows_as_sql(layout, layout->key, rows), join_strings(outputs, ", "),
			layout->table->sql_name, matches ? join_conditions(matches) : "false"),
		rows);
}

static List *
unchanged_fields(const LogLayout *layout, const List *changes)
{
	List *fields = NIL;

	foreach_ptr (const Change, change, changes)
		for (int i = 0; i < layout->count; i++)
			if (change->new_row.values[i] == unchanged_value)
				fields = list_append_unique_int(fields, i);
	return fields;
}

/*
 * About how many bytes changes_fetch_unchanged would get for each.  Most types must be
 * printed for that.
 */
int64 *
changes_measure_unchanged(const LogLayout *layout, const List *changes)
{
	int64 *sizes = palloc0(sizeof(int64) * list_length(changes));
	List *outputs = NIL;
	const TextRows *found;

	foreach_int (place, unchanged_fields(layout, changes))
	{
		const LogField *field = &layout->fields[place];
		Oid type = field->column->base_type;

		outputs =
			lappend(outputs, psprintf("pg_catalog.octet_length(%s)",
									  type == TEXTOID || type == VARCHAROID || type == BYTEAOID
										  ? column_of_alias(field, "s").expression
										  : printed(field, "s")));
	}
	found = look_up_rows(layout, outputs, changes);
	for (int row = 0; row < found->nrows; row++)
		for (int column = 0; column < found->ncolumns; column++)
			sizes[row] += rows_int(found, row, column);
	return sizes;
}

/*
 * Replaces their unchanged values with those that the source has now, or with NULL. Returns
 * whether all are sure to be right, since no later transaction has written their rows.
 */
bool
changes_fetch_unchanged(const LogLayout *layout, const List *changes)
{
	List *fields = unchanged_fields(layout, changes);
	List *outputs = list_make1("s.xmin");
	const TextRows *found;
	bool is_exact = true;

	foreach_int (place, fields)
		outputs = lappend(outputs, printed(&layout->fields[place], "s"));
	found = look_up_rows(layout, outputs, changes);

	foreach_ptr (Change, change, changes)
	{
		int row = foreach_current_index(change);

		change->is_gone = rows_text(found, row, 0) == NULL;
		is_exact &= rows_int(found, row, 0) == change->transaction.xid;
		foreach_int (place, fields)
			if (change->new_row.values[place] == unchanged_value)
				change->new_row.values[place] =
					rows_text(found, row, 1 + foreach_current_index(place));
	}
	return is_exact;
}

static char *
compute_sql(const LogLayout *layout, const List *rows)
{
	const char *alias = quote_identifier(bare_table_name(layout));
	List *outputs =
		list_make1(psprintf("%s IS NOT TRUE", layout->filter ? layout->filter : "true"));
	List *generations = list_make1("*");
	List *inputs = NIL;

	for (int i = 0; i < layout->count; i++)
		if (layout->fields[i].feeds_computation)
			inputs = lappend_int(inputs, i);
	foreach_int (place, layout->computed)
	{
		const LogField *field = &layout->fields[place];

		generations =
			lappend(generations, psprintf("%s AS %s", field->generation,
										  quote_identifier(field->column->original_name)));
		outputs = lappend(outputs, printed(field, alias));
	}
	return psprintf("SELECT %s FROM (SELECT %s FROM %s AS s) AS %s", join_strings(outputs, ", "),
					join_strings(generations, ", "), rows_as_sql(layout, inputs, rows), alias);
}

/* The generated columns and the filter, for each row that is whole. Their inputs must be known. */
void
changes_compute(const LogLayout *layout, const List *changes)
{
	List *rows = NIL;
	const TextRows *computed;

	foreach_ptr (Change, change, layout->is_computing ? changes : NIL)
	{
		if (change->old_row_is_whole)
			rows = lappend(rows, &change->old_row);
		if (change->new_row.values != NULL)
			rows = lappend(rows, &change->new_row);
	}
	if (rows == NIL)
		return;
	computed = query_each_row(layout, compute_sql(layout, rows), rows);

	foreach_ptr (ChangedRow, row, rows)
	{
		row->is_filtered_out = rows_bool(computed, foreach_current_index(row), 0);
		foreach_int (place, layout->computed)
			row->values[place] =
				rows_text(computed, foreach_current_index(row), 1 + foreach_current_index(place));
	}
}
