/*
 * The operations and columns that a query is translated into.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "dynamic/expressions.h"
#include "dynamic/translation.h"

#define MAX_COLUMNS 30000

Operation *
make_operation(OperationKind kind, List *inputs)
{
	Operation *operation = palloc(sizeof(Operation));

	*operation = (Operation){kind, inputs};
	return operation;
}

Column *
add_operation_column(Translation *translation, Operation *operation, NewColumn definition,
					 const char *sql)
{
	Column *column = palloc(sizeof(Column));

	if (get_typtype(definition.type) == TYPTYPE_PSEUDO)
		refuse_construct(psprintf("a column of type %s", format_type_be(definition.type)));
	if (list_length(translation->column_names) >= MAX_COLUMNS)
		refuse_construct("more than " CppAsString2(MAX_COLUMNS) " columns in all");
	definition.name = psprintf("c%d", list_length(translation->column_names) + 1);
	*column = (Column){definition, sql};
	translation->column_names =
		lappend(translation->column_names, makeString(pstrdup(definition.name)));
	operation->columns = lappend(operation->columns, column);
	return column;
}

NewColumn
definition_of(const Node *expression)
{
	return (NewColumn){.type = exprType(expression),
					   .typmod = exprTypmod(expression),
					   .collation = exprCollation(expression)};
}

/* For an expression over the columns of the tree. */
Column *
add_computed(Translation *translation, Operation *operation, Node *expression)
{
	return add_operation_column(translation, operation, definition_of(expression),
								expression_sql(expression, translation->column_names));
}

Node *
var_of(const Column *column)
{
	const NewColumn *definition = &column->definition;

	return (Node *) makeVar(1, (AttrNumber) pg_strtoint32(definition->name + 1), definition->type,
							definition->typmod, definition->collation, 0);
}
