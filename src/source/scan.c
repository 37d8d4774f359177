/*
 * Reading a slice of a source table in a fixed order, from a saved position on.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "source/deparse.h"
#include "source/mask.h"
#include "source/scan.h"

struct Scan
{
	Reader *reader;
	ScanRequest request;
	ScanLayout layout;
	List *steps;	/* SQL conditions of the queries still to run */
	bool is_in_tie; /* the first of those is the walk */
	bool query_is_open;
	int64 rows;
	int64 rows_before_query;
	List *position;
	Batch *batch; /* that is being filled */
};

static ScanField *
add_field(ScanLayout *layout, const SourceColumn *column, bool as_text)
{
	ScanField *field = palloc0(sizeof(ScanField));

	field->column = column;
	field->as_text = as_text;
	layout->fields = lappend(layout->fields, field);
	return field;
}

static int
find_or_add_field(ScanLayout *layout, const SourceColumn *column)
{
	foreach_ptr (const ScanField, field, layout->fields)
		if (strcmp(deparse_column(field->column), deparse_column(column)) == 0 &&
			field->conversion == NULL)
			return foreach_current_index(field);
	add_field(layout, column, true);
	return list_length(layout->fields) - 1;
}

static void
add_typed_field(Scan *scan, const SourceColumn *column, const FormData_pg_attribute *wanted)
{
	bool is_direct = column->mask == NULL && scan->reader->methods->sends_directly(
												 column, wanted->atttypid, wanted->atttypmod);
	ScanField *field = add_field(&scan->layout, column, !is_direct);

	field->is_masked = column->mask != NULL;
	field->conversion =
		column_is_replaced(column) ? "NULL::pg_catalog.text"
		: column_is_hashed(column)
			? deparse_printed(deparse_column(column))
			: deparse_conversion(column, getBaseType(wanted->atttypid), scan->reader->writers_zone);
}

/* Has the text of the last field come as it is, or as its bytes. */
static void
leave_field_raw(const Scan *scan, bool as_bytes)
{
	ScanField *field = llast(scan->layout.fields);
	const char *value = field->conversion ? field->conversion : deparse_column(field->column);
	const char *text =
		field->as_text ? deparse_as_text(field->column, value) : deparse_printed(value);

	*field = (ScanField){
		field->column, !as_bytes,
		as_bytes ? psprintf("pg_catalog.convert_to(%s, pg_catalog.getdatabaseencoding())", text)
				 : text};
}

static void
build_layout(Scan *scan)
{
	const ScanRequest *request = &scan->request;
	ScanLayout *layout = &scan->layout;
	int nraw = request->raw_for ? request->raw_for->nread : 0;

	layout->shape = request->shape;
	layout->from_clause = deparse_from(request->table);

	for (int i = 0; i < request->shape->nread; i++)
	{
		Form_pg_attribute wanted = TupleDescAttr(request->shape->columns, i);
		const SourceColumn *column = source_column_find(request->table, NameStr(wanted->attname));

		if (i < nraw)
		{
			add_typed_field(scan, column, TupleDescAttr(request->raw_for->columns, i));
			leave_field_raw(scan, wanted->atttypid == BYTEAOID);
		}
		else if (i < nraw + request->nprinted)
			add_field(layout, column, true)->conversion = deparse_printed(deparse_column(column));
		else
			add_typed_field(scan, column, wanted);
	}

	foreach_ptr (const SourceColumn, candidate, request->order)
		layout->position_fields =
			lappend_int(layout->position_fields, find_or_add_field(layout, candidate));
}

/* Nothing is sent to the source before scan_next_batch. */
Scan *
scan_create(Reader *reader, const ScanRequest *request)
{
	Scan *scan = palloc0(sizeof(Scan));
	const SourceColumn *first = request->after ? linitial(request->order) : NULL;

	scan->reader = reader;
	scan->request = *request;
	scan->position = request->after;
	build_layout(scan);

	scan->steps = list_make1(request->after ? deparse_after(request->order, request->after) : NULL);

	if (request->walks_tie && request->after != NIL)
		scan->steps = list_make2(
			deparse_after(list_copy_tail(request->order, 1), list_copy_tail(request->after, 1)),
			deparse_compare(first, ">", deparse_literal(first, linitial(request->after))));
	scan->is_in_tie = request->walks_tie;

	/* These sort last, and deparse_after leaves them out. */
	if (first != NULL && linitial(request->after) != NULL && !first->not_null)
		scan->steps = lappend(scan->steps, deparse_null_test(first, true));
	return scan;
}

/* Completes a SELECT ... FROM. */
static char *
limited_rows(const Scan *scan, const char *select)
{
	const ScanRequest *request = &scan->request;
	List *conditions = list_copy(request->conditions);
	List *order = request->order;
	char *sql;

	/* COALESCE hides the first column's index, and makes the planner expect many rows. */
	if (scan->is_in_tie)
	{
		conditions =
			lappend(conditions,
					deparse_compare(linitial(order), "=",
									deparse_literal(linitial(order), linitial(request->after))));
		conditions = list_make1(psprintf("COALESCE(%s, false)", join_conditions(conditions)));
		order = list_copy_tail(order, 1);
	}

	if (linitial(scan->steps) != NULL)
		conditions = lappend(conditions, linitial(scan->steps));
	sql = psprintf("%s WHERE %s", select, join_conditions(conditions));
	if (order != NIL)
		sql = psprintf("%s ORDER BY %s", sql, deparse_order(order));
	if (request->max_rows != ALL_ROWS)
		sql = psprintf("%s FETCH FIRST " INT64_FORMAT " ROWS %s", sql,
					   request->max_rows - scan->rows, request->order ? "WITH TIES" : "ONLY");
	return sql;
}

/* Rows that tie even in tie_order go by their hash, so that each read has the same order. */
static char *
sql_with_ordered_ties(const Scan *scan)
{
	const ScanRequest *request = &scan->request;
	List *order = list_concat_copy(request->order, request->tie_order);
	List *content = NIL;
	List *outputs = NIL;
	char *inner;

	foreach_ptr (const char, name, shape_read_names(request->shape))
		if (source_column_find(request->table, name)->expression == NULL)
			content = lappend(content, source_column_find(request->table, name));
	foreach_ptr (const SourceColumn, column,
				 list_concat(list_concat_copy(order, content),
							 request->nprinted > 0 ? request->table->columns : NIL))
		if ((column->expression == NULL || list_member_ptr(order, column)) &&
			!names_contain(outputs, deparse_column(column)))
			outputs = lappend(outputs, deparse_column(column));
	inner = limited_rows(
		scan, psprintf("SELECT %s FROM %s", join_strings(outputs, ", "), scan->layout.from_clause));
	return psprintf("%s ORDER BY %s%s%s",
					deparse_select(&scan->layout, psprintf("(%s) AS s", inner)),
					deparse_order(order), order ? ", " : "", deparse_row_hash(content));
}

/* The next query.  WITH TIES makes the position exact even if the order is not unique. */
char *
scan_sql(const Scan *scan)
{
	if (scan->request.orders_ties)
		return sql_with_ordered_ties(scan);
	return limited_rows(scan, deparse_select(&scan->layout, scan->layout.from_clause));
}

static void
fill_batch(void *argument)
{
	Scan *scan = argument;
	const ReaderMethods *methods = scan->reader->methods;

	while (scan->batch->nrows == 0)
	{
		if (!scan->query_is_open)
		{
			if (scan->steps == NIL || scan->rows >= scan->request.max_rows)
				return;
			methods->start_scan(scan->reader, &scan->layout, scan_sql(scan));
			scan->steps = list_delete_first(scan->steps);
			scan->is_in_tie = false;
			scan->rows_before_query = scan->rows;
		}
		scan->query_is_open = methods->read_batch(scan->reader, scan->batch);
		scan->rows += scan->batch->nrows;
		if (!scan->query_is_open && scan->rows > scan->rows_before_query)
			scan->position = methods->last_position(scan->reader);
	}
}

/* Refill batch. Returns false when there are no more rows. */
bool
scan_next_batch(Scan *scan, Batch *batch)
{
	batch_clear(batch);
	scan->batch = batch;
	reader_work(scan->reader, batch->focus, fill_batch, scan);
	return batch->nrows > 0;
}

ScanLayout *
scan_layout_of_texts(const SourceTable *table, const RowShape *shape)
{
	ScanLayout *layout = palloc(sizeof(ScanLayout));

	*layout = (ScanLayout){shape};
	foreach_ptr (const char, name, shape_read_names(shape))
	{
		const SourceColumn *column = source_column_find(table, name);

		add_field(layout, column, true)->is_masked = column->mask != NULL;
	}
	return layout;
}

/* After the last batch: whether it was the slice that ended, not max_rows. */
bool
scan_reached_end(const Scan *scan)
{
	return scan->rows < scan->request.max_rows;
}

/* After the last batch: where the next scan goes on. */
List *
scan_position(const Scan *scan)
{
	return scan->position;
}

const ScanLayout *
scan_layout(const Scan *scan)
{
	return &scan->layout;
}

/* A saved position keeps its meaning for as long as this stays the same. */
char *
order_signature(const List *order)
{
	List *parts = NIL;

	foreach_ptr (const SourceColumn, column, order)
		parts = lappend(parts, psprintf("%s %s", quote_identifier(column->name),
										source_column_ordering(column)));
	return join_strings(parts, ", ");
}
