/*
 * Making operations and their columns, and looking through them.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"

#include "common/names.h"
#include "dynamic/query/repeatable.h"
#include "dynamic/query/translation.h"

#define MAX_COLUMNS 30000

/* The translation goes on as best it can, so that the user learns of all at once. */
void
note_obstacle(Translation *translation, const char *construct)
{
	if (!names_contain(translation->algebra.obstacles, construct))
		translation->algebra.obstacles =
			lappend(translation->algebra.obstacles, pstrdup(construct));
}

Operation *
make_operation(OperationKind kind, List *inputs)
{
	Operation *operation = palloc(sizeof(Operation));

	*operation = (Operation){kind, inputs};
	operation->passes_inputs_on =
		kind == OP_OUTER_JOIN || kind == OP_SEMI_JOIN || kind == OP_WINDOW || kind == OP_LIMIT;
	return operation;
}

/* Without inputs, it has one row of no columns. */
Operation *
make_passing(List *inputs)
{
	Operation *select = make_operation(OP_SELECT, inputs);

	select->passes_inputs_on = true;
	return select;
}

Operation *
make_left_join(Operation *left, Operation *right)
{
	Operation *join = make_operation(OP_OUTER_JOIN, list_make2(left, right));

	join->keeps_unmatched[0] = true;
	return join;
}

/* Only those columns, under new names. */
Operation *
make_projection(Translation *translation, Operation *input, const List *columns)
{
	Operation *select = make_operation(OP_SELECT, list_make1(input));

	foreach_ptr (const Column, column, columns)
		add_computed(translation, select, var_of(column));
	return select;
}

/* Returns a copy, and turns the original into an OP_SELECT that passes that on to its readers. */
Operation *
move_down(Operation *operation)
{
	Operation *copy = memcpy(palloc(sizeof(Operation)), operation, sizeof(Operation));

	*operation = *make_passing(list_make1(copy));
	return copy;
}

/* The rows that it has so far.  The caller gives it a new input, which is made of them. */
Operation *
take_rows(Operation *select)
{
	Operation *rows = make_passing(select->inputs);

	rows->conditions = select->conditions;
	select->inputs = select->conditions = NIL;
	return list_length(rows->inputs) == 1 && rows->conditions == NIL ? linitial(rows->inputs)
																	 : rows;
}

Column *
make_column(Translation *translation, NewColumn definition, Node *expression)
{
	Column *column = palloc(sizeof(Column));
	int number = list_length(translation->column_names) + 1;

	if (number > MAX_COLUMNS)
		refuse_constructs(lappend(translation->algebra.obstacles,
								  "more than " CppAsString2(MAX_COLUMNS) " columns in all"),
						  NIL);
	definition.name = psprintf("c%d", number);
	*column = (Column){definition, number, expression};
	column->returns_set = expression_returns_set(expression);
	translation->column_names =
		lappend(translation->column_names, makeString(pstrdup(definition.name)));
	return column;
}

Column *
add_operation_column(Translation *translation, Operation *operation, NewColumn definition,
					 Node *expression)
{
	operation->columns =
		lappend(operation->columns, make_column(translation, definition, expression));
	return llast(operation->columns);
}

/* Not for a template, which has no type. */
Column *
add_computed(Translation *translation, Operation *operation, Node *expression)
{
	return add_operation_column(translation, operation, definition_of(expression), expression);
}

/* Returns a Var for an expression over the rows that select has so far, from a new input. */
Node *
compute_below(Translation *translation, Operation *select, NewColumn definition, Node *expression)
{
	Operation *below = make_passing(list_make1(take_rows(select)));

	select->inputs = list_make1(below);
	return var_of(add_operation_column(translation, below, definition, expression));
}

NewColumn
definition_of(const Node *expression)
{
	return (NewColumn){.type = exprType(expression),
					   .typmod = exprTypmod(expression),
					   .collation = exprCollation(expression)};
}

NewColumn
definition_of_type(Oid type)
{
	return (NewColumn){.type = type, .typmod = -1};
}

Node *
var_of(const Column *column)
{
	const NewColumn *definition = &column->definition;

	return (Node *) makeVar(1, (AttrNumber) column->number, definition->type, definition->typmod,
							definition->collation, 0);
}

List *
vars_of(const List *columns)
{
	List *vars = NIL;

	foreach_ptr (const Column, column, columns)
		vars = lappend(vars, var_of(column));
	return vars;
}

/* Those that its readers may refer to. */
List *
visible_columns(const Operation *operation)
{
	List *columns = NIL;

	check_stack_depth();
	foreach_ptr (const Operation, input, operation->passes_inputs_on ? operation->inputs : NIL)
		if (operation->kind != OP_SEMI_JOIN || foreach_current_index(input) == 0)
			columns = list_concat(columns, visible_columns(input));
	return list_concat(columns, operation->columns);
}

Bitmapset *
numbers_of(const List *columns)
{
	Bitmapset *numbers = NULL;

	foreach_ptr (const Column, column, columns)
		numbers = bms_add_member(numbers, column->number);
	return numbers;
}

/* Those that its own expressions may refer to.  Any other is of an outer query. */
Bitmapset *
input_numbers(const Operation *operation)
{
	Bitmapset *numbers = NULL;

	foreach_ptr (const Operation, input, operation->inputs)
		numbers = bms_join(numbers, numbers_of(visible_columns(input)));
	return numbers;
}

Column *
find_column(const List *columns, int number)
{
	foreach_ptr (Column, column, columns)
		if (column->number == number)
			return column;
	return NULL;
}

static void
collect_operations(Operation *operation, List **found)
{
	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (list_member_ptr(*found, operation))
		return;
	foreach_ptr (Operation, input, operation->inputs)
		collect_operations(input, found);
	*found = lappend(*found, operation);
}

/* Each once, after its inputs, and so itself last. */
List *
operations_under(Operation *operation)
{
	List *found = NIL;

	collect_operations(operation, &found);
	return found;
}

bool
operation_is_stored(const Operation *operation)
{
	return operation->kind >= OP_GROUP;
}

/* It has no changes of its own.  So as an input of OP_SELECT, it may read the inputs before it. */
bool
operation_is_constant(const Operation *operation)
{
	check_stack_depth();
	if (operation->kind == OP_TABLE || operation_is_stored(operation))
		return false;
	foreach_ptr (const Operation, input, operation->inputs)
		if (!operation_is_constant(input))
			return false;
	return true;
}

Bitmapset *
columns_read_by(const Operation *operation)
{
	Bitmapset *read =
		bms_join(numbers_of(list_concat_copy(operation->keys, operation->hint_columns)),
				 columns_read((Node *) list_make4(operation->conditions, operation->hints,
												  operation->rows, operation->order)));

	/* The keys of a group are columns of its input, and computed there. */
	foreach_ptr (const Column, column, operation->columns)
		if (!list_member_ptr(operation->keys, column))
			read = bms_join(read, columns_read(column->expression));
	foreach_ptr (const Aggregate, aggregate, operation->aggregates)
		if (aggregate->operand != NULL)
			read = bms_add_member(read, aggregate->operand->number);
	foreach_ptr (const List, branch, operation->branches)
		read = bms_join(read, numbers_of(branch));
	return read;
}

Bitmapset *
columns_read_under(Operation *operation)
{
	Bitmapset *read = NULL;

	foreach_ptr (const Operation, part, operations_under(operation))
		read = bms_join(read, columns_read_by(part));
	return read;
}

/* Stored operations are left out: they read nothing but columns of their inputs. */
void
replace_in_operation(Operation *operation, Replacer replace, void *context)
{
	if (operation_is_stored(operation))
		return;
	operation->conditions = (List *) replace_in((Node *) operation->conditions, replace, context);
	operation->rows = replace_in(operation->rows, replace, context);
	foreach_ptr (Column, column, operation->kind == OP_SELECT ? operation->columns : NIL)
		column->expression = replace_in(column->expression, replace, context);
}
