/*
 * Queries that depend on the time.
 *
 * The time is treated as a table of one row, which each refresh updates.  Its columns are the
 * largest expressions that depend on nothing else, so that current_date - 7 changes once a day.
 *
 * When such a row changes, the rule for joins takes out all rows and adds them again.  Where only
 * conditions read the row, all but those near a bound cancel, and are not computed in the first
 * place.  That serves an uncorrelated scalar subquery too.
 *
 * A column that is just now() would change in every row.  It is left out of the algebra, and
 * filled in as a row is written.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"

#include "common/names.h"
#include "dynamic/query/repeatable.h"
#include "dynamic/query/translation.h"

typedef struct Clock
{
	Translation *translation;
	Operation *row;
} Clock;

typedef struct Twins
{
	const List *originals;
	const List *twins;
} Twins;

/* The present time, also if it is rounded or in another zone. */
static bool
is_stamp(Node *node)
{
	const FuncExpr *call = (FuncExpr *) node;

	if (!is_clock_value(node) ||
		(exprType(node) != TIMESTAMPOID && exprType(node) != TIMESTAMPTZOID))
		return false;
	if (reads_clock(node))
		return true;
	if (!IsA(node, FuncExpr))
		return false;
	if (call->funcformat == COERCE_EXPLICIT_CAST || call->funcformat == COERCE_IMPLICIT_CAST)
		return is_stamp(linitial(call->args));
	return same_text(get_func_name(call->funcid), "timezone") && is_stamp(llast(call->args));
}

static Node *
stamp_of_inputs(const Operation *operation, int number)
{
	foreach_ptr (const Operation, input, operation->inputs)
		if (find_column(visible_columns(input), number) != NULL &&
			!(operation->kind == OP_OUTER_JOIN &&
			  operation->keeps_unmatched[1 - foreach_current_index(input)]))
			return stamp_of(input, number);
	return NULL;
}

static Node *
stamp_of_branches(const Operation *all, int place)
{
	Node *first = NULL;

	foreach_ptr (const List, branch, all->branches)
	{
		Node *stamp = stamp_of(list_nth(all->inputs, foreach_current_index(branch)),
							   ((Column *) list_nth(branch, place))->number);

		if (stamp == NULL || (first != NULL && !equal(stamp, first)))
			return NULL;
		first = stamp;
	}
	return first;
}

/* If the column is the present time in every row, returns that expression.  Else NULL. */
Node *
stamp_of(const Operation *operation, int number)
{
	check_stack_depth();
	foreach_ptr (const Column, column, operation->columns)
	{
		if (column->number != number || list_member_ptr(operation->keys, column))
			continue;
		if (operation->kind == OP_UNION_ALL)
			return stamp_of_branches(operation, foreach_current_index(column));
		if (operation->kind != OP_SELECT)
			return NULL;
		if (IsA(column->expression, Var))
			return stamp_of_inputs(operation, ((Var *) column->expression)->varattno);
		return is_stamp(column->expression) ? column->expression : NULL;
	}
	return stamp_of_inputs(operation, number);
}

static Node *
read_from_clock(Node *node, void *argument)
{
	const Clock *clock = argument;

	if (!is_clock_value(node))
		return NULL;
	foreach_ptr (const Column, column, clock->row->columns)
		if (equal(column->expression, node))
			return var_of(column);
	return var_of(add_computed(clock->translation, clock->row, node));
}

/* The constant inputs of an OP_SELECT read its clock.  They may not have changes of their own. */
static void
add_clock(Translation *translation, Operation *operation)
{
	Clock clock = {translation, make_operation(OP_CLOCK, NIL)};

	replace_in_operation(operation, read_from_clock, &clock);
	foreach_ptr (Operation, input, operation->kind == OP_SELECT ? operation->inputs : NIL)
		foreach_ptr (Operation, part, operation_is_constant(input) ? operations_under(input) : NIL)
			replace_in_operation(part, read_from_clock, &clock);
	if (clock.row->columns == NIL)
		return;
	clock.row->is_single_row = true;
	if (operation->kind == OP_SELECT)
		operation->inputs = lcons(clock.row, operation->inputs);
	else
		linitial(operation->inputs) =
			make_passing(list_make2(clock.row, linitial(operation->inputs)));
}

static Node *
note_clock(Node *node, void *is_found)
{
	*(bool *) is_found |= reads_clock(node);
	return NULL;
}

static bool
depends_on_time(Operation *top)
{
	bool is_found = false;

	foreach_ptr (Operation, part, operations_under(top))
		replace_in_operation(part, note_clock, &is_found);
	return is_found;
}

/*
 * Readers come before their inputs.  A constant operation that depends on the time may have several
 * readers, so it gets its clock in place, unless it reads the inputs before it, and so has one.
 */
void
add_clocks(Translation *translation, Operation *root)
{
	List *operations = operations_under(root);

	for (int i = list_length(operations) - 1; i >= 0; i--)
	{
		Operation *operation = list_nth(operations, i);

		if (operation_is_constant(operation) && operation != root)
			continue;
		foreach_ptr (Operation, input, operation->inputs)
		{
			if ((operation->kind == OP_SELECT && foreach_current_index(input) > 0) ||
				!operation_is_constant(input) || !depends_on_time(input))
				continue;
			(void) move_down(input);
			add_clock(translation, input);
		}
		add_clock(translation, operation);
	}
}

static Node *
twin_for(Node *node, void *argument)
{
	const Twins *twins = argument;

	foreach_ptr (const Column, original, IsA(node, Var) ? twins->originals : NIL)
		if (original->number == ((Var *) node)->varattno)
			return var_of(list_nth(twins->twins, foreach_current_index(original)));
	return NULL;
}

/*
 * A condition that holds for one value may be false or NULL for the other.  NOT of a comparison is
 * another, so an index finds the rows between the two.  It is NULL only if the other value is.
 */
static Bound *
make_bound(Translation *translation, const Operation *select, int place)
{
	const Operation *row = list_nth(select->inputs, place);
	Bound *bound = palloc0(sizeof(Bound));
	Node *earlier_hold = sql_template("true");

	bound->input = place;
	foreach_ptr (const Column, column, row->outputs)
		bound->twins = lappend(bound->twins, make_column(translation, column->definition, NULL));
	foreach_ptr (Node, condition, select->conditions)
	{
		Node *twin = replace_in(condition, twin_for, &(Twins){row->outputs, bound->twins});
		Node *value;
		Node *other;

		if (!bms_overlap(columns_read(condition), numbers_of(row->outputs)))
			continue;
		if (!split_sides(twin, numbers_of(bound->twins), &value, &other))
			value = twin;
		bound->crossings =
			list_concat(bound->crossings,
						list_make2(make_column(translation, definition_of_type(BOOLOID),
											   sql_template("%e AND NOT (%e)", earlier_hold, twin)),
								   make_column(translation, definition_of_type(BOOLOID),
											   sql_template("%e AND pg_catalog.num_nulls(%e) = 1",
															earlier_hold, value))));
		earlier_hold = sql_template("%e AND (%e)", earlier_hold, twin);
	}
	return bound;
}

/* Once the outputs are known. */
void
find_bounds(Translation *translation, Operation *select)
{
	Bitmapset *passed_on = numbers_of(select->outputs);

	foreach_ptr (const Column, column, select->columns)
		passed_on = bms_join(passed_on, columns_read(column->expression));
	foreach_ptr (Operation, input, select->inputs)
		if (operation_is_constant(input))
			passed_on = bms_join(passed_on, columns_read_under(input));
	foreach_ptr (const Operation, input, select->inputs)
		if (input->is_single_row && !bms_overlap(passed_on, numbers_of(input->outputs)))
			select->bounds = lappend(select->bounds,
									 make_bound(translation, select, foreach_current_index(input)));
}
