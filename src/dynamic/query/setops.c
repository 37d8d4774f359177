/*
 * Translating UNION, EXCEPT and INTERSECT.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"

#include "common/list.h"
#include "dynamic/query/translation.h"

/* The caller adds a column for each of the inputs' own. */
Operation *
make_union_all(List *inputs)
{
	Operation *all = make_operation(OP_UNION_ALL, inputs);

	foreach_ptr (const Operation, input, inputs)
		all->branches = lappend(all->branches, list_copy(input->columns));
	return all;
}

static Operation *
unite(Translation *translation, const SetOperationStmt *written, List *sides)
{
	Operation *both = make_union_all(sides);

	for (int i = 0; i < list_length(written->colTypes); i++)
		add_operation_column(translation, both,
							 (NewColumn){.type = list_nth_oid(written->colTypes, i),
										 .typmod = list_nth_int(written->colTypmods, i),
										 .collation = list_nth_oid(written->colCollations, i)},
							 NULL);
	return both;
}

static Operation *
with_side(Translation *translation, Operation *rows, bool is_left)
{
	Operation *select = make_projection(translation, rows, rows->columns);

	add_computed(translation, select, makeBoolConst(is_left, false));
	return select;
}

/* Each distinct row is a group, which counts how often either side has it. */
static Operation *
compare_sides(Translation *translation, const SetOperationStmt *written, const List *sides)
{
	Operation *left = with_side(translation, linitial(sides), true);
	Operation *both = unite(translation, written,
							list_make2(left, with_side(translation, lsecond(sides), false)));
	Operation *group =
		make_distinct(translation, make_projection(translation, both, both->columns));
	Node *is_left =
		var_of(add_operation_column(translation, both, definition_of_type(BOOLOID), NULL));
	Node *in_left = var_of(add_count(translation, group, is_left));
	Node *in_right = var_of(add_count(translation, group, sql_template("NOT %e", is_left)));
	Node *copies = sql_template(written->op == SETOP_INTERSECT ? "least(%e, %e)"
								: written->all				   ? "%e - %e"
															   : "least(%e, 1) - %e",
								in_left, in_right);
	Operation *select = make_passing(list_make1(group));

	select->conditions = list_make1(sql_template("%e > 0", copies));
	if (written->all)
		add_operation_column(translation, select, definition_of_type(INT8OID),
							 sql_template("generate_series(1::bigint, %e)", copies))
			->returns_set = true;
	return make_projection(translation, select, group->keys);
}

Operation *
translate_set_operation(Level *level, Node *node)
{
	const SetOperationStmt *written = (const SetOperationStmt *) node;
	Operation *both;
	List *sides;

	check_stack_depth();
	if (IsA(node, RangeTblRef))
		return translate_relation(level, NULL, ((RangeTblRef *) node)->rtindex);
	sides = list_make1(translate_set_operation(level, written->larg));
	sides = lappend(sides, translate_set_operation(level, written->rarg));
	if (written->op != SETOP_UNION)
		return compare_sides(level->translation, written, sides);
	both = unite(level->translation, written, sides);
	return written->all ? both : make_distinct(level->translation, both);
}
