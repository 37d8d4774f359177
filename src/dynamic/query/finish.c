/*
 * The passes that follow the translation of a query, and end with its SQL.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "common/names.h"
#include "dynamic/query/tables.h"
#include "dynamic/query/translation.h"

/* Each is a table, which a refresh locks. */
#define MAX_STORED 200

/* The SQL of an operation repeats that of its inputs, down to the stored ones. */
#define MAX_OPERATIONS_IN_SQL 2000

static bool
may_filter_first(const Operation *join, int side)
{
	const Operation *input = list_nth(join->inputs, side);

	if (input->is_single_row || operation_is_constant(input))
		return false;
	if (join->kind == OP_SELECT)
		return list_length(join->inputs) > 1;
	return join->kind == OP_SEMI_JOIN ? side == 1 : !join->keeps_unmatched[side];
}

/* The planner would too.  But this way a change that fails the filter makes no terms of the join.
 */
static void
filter_inputs_first(Operation *join)
{
	for (int side = 0; side < list_length(join->inputs) && join->conditions != NIL; side++)
	{
		Operation *filter = make_passing(list_make1(list_nth(join->inputs, side)));
		Bitmapset *own = input_numbers(filter);

		foreach_ptr (Node, condition, may_filter_first(join, side) ? join->conditions : NIL)
		{
			Bitmapset *read = columns_read(condition);

			if (bms_is_empty(read) || !bms_is_subset(read, own))
				continue;
			filter->conditions = lappend(filter->conditions, condition);
			join->conditions = foreach_delete_current(join->conditions, condition);
		}
		if (filter->conditions != NIL)
			lfirst(list_nth_cell(join->inputs, side)) = filter;
	}
}

/* A key that is the same in all rows makes no groups. */
static bool
is_of_no_use(const Operation *operation, const Column *column)
{
	if (bms_is_member(column->number, operation->needed) || column->returns_set)
		return false;
	if (operation->kind == OP_GROUP)
		return list_length(operation->keys) > 1 && list_member_ptr(operation->keys, column) &&
			   stamp_of(operation, column->number) != NULL;
	return operation->kind != OP_ROWS && operation->kind != OP_SEMI_JOIN;
}

static void
drop_unused_columns(Operation *operation)
{
	for (int i = list_length(operation->columns) - 1; i >= 0; i--)
	{
		Column *column = list_nth(operation->columns, i);
		ListCell *branch;

		if (!is_of_no_use(operation, column))
			continue;
		operation->columns = list_delete_nth_cell(operation->columns, i);
		operation->keys = list_delete_ptr(operation->keys, column);
		foreach (branch, operation->branches)
			lfirst(branch) = list_delete_nth_cell(lfirst(branch), i);
	}
}

/* The fewer columns a change has, the more likely it is to cancel. */
static void
choose_outputs(const Algebra *algebra, const List *operations)
{
	foreach_ptr (Operation, operation, operations)
		operation->needed = NULL;
	algebra->root->needed = numbers_of(list_difference_ptr(algebra->result, algebra->stamps));
	for (int i = list_length(operations) - 1; i >= 0; i--)
	{
		Operation *operation = list_nth(operations, i);
		Bitmapset *needed;

		CHECK_FOR_INTERRUPTS();
		drop_unused_columns(operation);
		needed = bms_union(columns_read_by(operation),
						   operation->passes_inputs_on ? operation->needed : NULL);
		foreach_ptr (Operation, input, operation->inputs)
			if (operation_is_constant(input))
				needed = bms_join(needed, columns_read_under(input));
		foreach_ptr (Operation, input, operation->inputs)
			input->needed = bms_add_members(input->needed, needed);
	}
	foreach_ptr (Operation, operation, operations)
	{
		operation->outputs = NIL;
		foreach_ptr (Column, column, visible_columns(operation))
			if (bms_is_member(column->number, operation->needed) ||
				(column->returns_set && operation->kind == OP_SELECT &&
				 list_member_ptr(operation->columns, column)))
				operation->outputs = lappend(operation->outputs, column);
	}
}

/* The table's rows are found by their other columns, so it needs one. */
static void
find_stamps(Algebra *algebra)
{
	ListCell *cell;

	foreach (cell, algebra->result)
	{
		const Column *column = lfirst(cell);
		Node *stamp = stamp_of(algebra->root, column->number);

		if (stamp == NULL || list_length(algebra->stamps) == list_length(algebra->result) - 1)
			continue;
		lfirst(cell) = palloc(sizeof(Column));
		*(Column *) lfirst(cell) = (Column){column->definition, column->number, stamp};
		algebra->stamps = lappend(algebra->stamps, lfirst(cell));
	}
}

static bool
fits_in_sql(const Operation *operation, int *room)
{
	check_stack_depth();
	foreach_ptr (const Operation, input, operation->inputs)
		if (--*room < 0 || (!operation_is_stored(input) && !fits_in_sql(input, room)))
			return false;
	return true;
}

static void
note_stored(Translation *translation, Operation *operation)
{
	Algebra *algebra = &translation->algebra;
	const Operation *input = operation->inputs ? linitial(operation->inputs) : NULL;

	algebra->stored = lappend(algebra->stored, operation);
	if (list_length(algebra->stored) > MAX_STORED)
		note_obstacle(translation, "more than " CppAsString2(MAX_STORED) " steps that store rows");
	foreach_ptr (const Column, column,
				 list_concat_copy(operation->columns,
								  operation->passes_inputs_on && input ? input->outputs : NIL))
		if (get_typtype(column->definition.type) == TYPTYPE_PSEUDO)
			note_obstacle(translation, psprintf("a value of type %s, which cannot be stored",
												format_type_be(column->definition.type)));
}

static void
deparse_columns(const List *columns, List *context)
{
	foreach_ptr (Column, column, columns)
		if (column != NULL && column->expression != NULL && column->sql == NULL)
			column->sql = expression_sql(column->expression, context);
}

static List *
deparse_conditions(const List *conditions, List *context)
{
	List *sql = NIL;

	foreach_ptr (Node, condition, conditions)
		sql = lappend(sql, psprintf("(%s)", expression_sql(condition, context)));
	return sql;
}

static void
deparse_operation(Operation *operation, List *context)
{
	List *names = NIL;

	deparse_columns(operation->columns, context);
	operation->conditions_sql = deparse_conditions(operation->conditions, context);
	operation->hints_sql = deparse_conditions(operation->hints, context);
	foreach_ptr (const Aggregate, aggregate, operation->aggregates)
		deparse_columns(list_make2(aggregate->gained, aggregate->lost), context);
	foreach_ptr (const Bound, bound, operation->bounds)
		deparse_columns(bound->crossings, context);
	if (operation->order != NULL)
		operation->order_sql = expression_sql(operation->order, context);
	if (operation->rows == NULL)
		return;
	foreach_ptr (const Column, column, operation->columns)
		names = lappend(names, pstrdup(column->definition.name));
	operation->rows_sql = rows_sql(
		operation->rows, context, names ? psprintf("made(%s)", join_strings(names, ", ")) : "made");
}

static void
arrange_operations(Translation *translation)
{
	Algebra *algebra = &translation->algebra;

	find_stamps(algebra);
	foreach_ptr (Operation, operation, operations_under(algebra->root))
		filter_inputs_first(operation);
	choose_outputs(algebra, operations_under(algebra->root));
	add_clocks(translation, algebra->root);
	algebra->operations = operations_under(algebra->root);
	choose_outputs(algebra, algebra->operations);
	foreach_ptr (Operation, operation, algebra->operations)
	{
		if (operation->kind == OP_SELECT && list_length(operation->inputs) > 1)
			find_bounds(translation, operation);
		if (operation_is_stored(operation))
			note_stored(translation, operation);
		if ((operation_is_stored(operation) || operation == algebra->root) &&
			!fits_in_sql(operation, &(int){MAX_OPERATIONS_IN_SQL}))
			note_obstacle(translation, "subqueries that are nested too deeply");
	}
	algebra->lookups = find_lookups(algebra->operations);
}

/* Its SQL is for the search_path and the settings that are in force. */
Algebra *
algebra_of_view(Oid view)
{
	Translation *translation = palloc0(sizeof(Translation));
	Algebra *algebra = &translation->algebra;
	List *context;

	algebra->views = list_make1_oid(view);
	algebra->root = translate_query(translation, NULL, view_query(view));
	algebra->result = list_copy(algebra->root->columns);
	arrange_operations(translation);
	if (algebra->obstacles != NIL)
		return algebra;

	context = deparse_context_of(translation->column_names);
	foreach_ptr (Operation, operation, algebra->operations)
		deparse_operation(operation, context);
	deparse_columns(algebra->stamps, context);
	return algebra;
}
