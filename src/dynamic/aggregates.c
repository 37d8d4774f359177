/*
 * Translating GROUP BY, DISTINCT and aggregates into the operation that stores groups.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_oper.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/typcache.h"

#include "dynamic/algebra.h"
#include "dynamic/expressions.h"
#include "dynamic/translation.h"

static void
add_key(Operation *group, Column *column)
{
	Oid equality;
	bool is_hashable;

	get_sort_group_operators(column->definition.type, false, false, false, NULL, &equality, NULL,
							 &is_hashable);
	if (!OidIsValid(equality) || !is_hashable ||
		!OidIsValid(lookup_type_cache(column->definition.type, TYPECACHE_HASH_EXTENDED_PROC)
						->hash_extended_proc))
		refuse_construct(psprintf("groups by type %s, which has no hash function",
								  format_type_be(column->definition.type)));
	group->keys = lappend(group->keys, column);
	group->equalities = lappend(group->equalities, operator_sql(equality));
	group->columns = list_insert_nth(group->columns, list_length(group->keys) - 1, column);
}

Operation *
make_group(Translation *translation, Operation *input)
{
	Operation *group = make_operation(OP_GROUP, list_make1(input));

	translation->algebra.groups = lappend(translation->algebra.groups, group);
	return group;
}

Operation *
make_distinct(Translation *translation, Operation *input)
{
	Operation *group = make_group(translation, input);

	if (input->columns == NIL)
		refuse_construct("UNION of no columns");
	foreach_ptr (Column, column, input->columns)
		add_key(group, column);
	return group;
}

Node *
add_grouping(Level *level, Node *expression)
{
	add_key(level->group,
			add_computed(level->translation, linitial(level->group->inputs), expression));
	level->key_expressions = lappend(level->key_expressions, expression);
	return var_of(llast(level->group->keys));
}

static Arithmetic
arithmetic_of(const Aggref *call)
{
	if (call->aggdistinct != NIL)
		return BY_RECOMPUTING;
	switch (call->aggfnoid)
	{
		case F_COUNT_:
		case F_COUNT_ANY:
			return BY_COUNT;
		case F_SUM_INT2:
		case F_SUM_INT4:
		case F_SUM_INT8:
		case F_SUM_NUMERIC:
			return BY_SUM;
		case F_AVG_INT2:
		case F_AVG_INT4:
		case F_AVG_INT8:
		case F_AVG_NUMERIC:
			return BY_AVERAGE;
		default:
			return BY_RECOMPUTING;
	}
}

static const char *
add_operand(Level *level, const Aggref *call, Arithmetic arithmetic)
{
	List *names = level->translation->column_names;
	const char *sql =
		call->args ? expression_sql((Node *) linitial_node(TargetEntry, call->args)->expr, names)
				   : "1";

	/* IS NULL would look inside a row value. */
	if (arithmetic == BY_COUNT && call->args != NIL)
		sql = psprintf("NULLIF(pg_catalog.num_nonnulls(%s), 0)", sql);
	if (arithmetic != BY_COUNT)
		sql = psprintf("%s::numeric", sql);
	if (call->aggfilter != NULL)
		sql = psprintf("CASE WHEN %s THEN %s END", expression_sql((Node *) call->aggfilter, names),
					   sql);
	return add_operation_column(
			   level->translation, linitial(level->group->inputs),
			   (NewColumn){.type = arithmetic == BY_COUNT ? INT4OID : NUMERICOID, .typmod = -1},
			   sql)
		->definition.name;
}

/* For an aggregate that reads the rows of its group again. */
static Node *
pass_vars_on(Node *node, Level *level)
{
	if (node != NULL && IsA(node, Var))
		return var_of(add_computed(level->translation, linitial(level->group->inputs), node));
	return expression_tree_mutator(node, pass_vars_on, level);
}

/* The direct arguments of an ordered-set aggregate are of the group, not of a row. */
static Column *
add_recomputed(Level *level, const Aggref *call)
{
	Aggref copy = *call;
	Aggref *rewritten;

	if (level->has_ordered_input && call->aggorder == NIL)
		refuse_construct("an aggregate over a subquery or view with ORDER BY");
	copy.aggdirectargs = NIL;
	rewritten = (Aggref *) pass_vars_on((Node *) &copy, level);
	rewritten->aggdirectargs = (List *) resolve_groups((Node *) call->aggdirectargs, level);
	return add_computed(level->translation, level->group, (Node *) rewritten);
}

static Node *
add_aggregate(Level *level, Aggref *call)
{
	Aggregate *aggregate = palloc0(sizeof(Aggregate));

	aggregate->arithmetic = arithmetic_of(call);
	if (aggregate->arithmetic == BY_RECOMPUTING)
		aggregate->result = add_recomputed(level, call);
	else
	{
		aggregate->operand = add_operand(level, call, aggregate->arithmetic);
		aggregate->result = add_operation_column(level->translation, level->group,
												 definition_of((Node *) call), NULL);
	}
	level->group->aggregates = lappend(level->group->aggregates, aggregate);
	level->aggregate_expressions = lappend(level->aggregate_expressions, call);
	return var_of(aggregate->result);
}

static bool
has_collate(Node *node, void *unused)
{
	return node != NULL &&
		   (IsA(node, CollateExpr) || expression_tree_walker(node, has_collate, NULL));
}

/* The collation of a column is implicit, and so gives way where that of the expression did not. */
static Node *
standing_for(Node *expression, Node *var)
{
	CollateExpr *collate = makeNode(CollateExpr);

	collate->arg = (Expr *) var;
	collate->collOid = exprCollation(expression);
	return OidIsValid(collate->collOid) && has_collate(expression, NULL) ? (Node *) collate : var;
}

/* The same expression over the columns of the group. */
Node *
resolve_groups(Node *node, Level *level)
{
	if (node == NULL)
		return NULL;
	foreach_ptr (Node, key, level->key_expressions)
		if (equal(node, key) && !IsA(node, Const))
			return standing_for(node,
								var_of(list_nth(level->group->keys, foreach_current_index(key))));
	foreach_ptr (Node, call, level->aggregate_expressions)
	{
		const Aggregate *aggregate =
			list_nth(level->group->aggregates, foreach_current_index(call));

		if (equal(node, call))
			return standing_for(node, var_of(aggregate->result));
	}
	if (IsA(node, Aggref))
		return standing_for(node, add_aggregate(level, (Aggref *) node));

	/* It depends on a primary key that is grouped by. */
	if (IsA(node, Var))
		return add_grouping(level, node);
	return expression_tree_mutator(node, resolve_groups, level);
}
