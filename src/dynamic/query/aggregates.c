/*
 * Translating GROUP BY, DISTINCT and aggregates into the operation that stores groups.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_aggregate.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_oper.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "common/list.h"
#include "dynamic/query/repeatable.h"
#include "dynamic/query/translation.h"

bool
can_be_key(const Column *column)
{
	Oid equality;
	bool is_hashable;

	get_sort_group_operators(column->definition.type, false, false, false, NULL, &equality, NULL,
							 &is_hashable);
	return OidIsValid(equality) && is_hashable &&
		   OidIsValid(lookup_type_cache(column->definition.type, TYPECACHE_HASH_EXTENDED_PROC)
						  ->hash_extended_proc);
}

/* To an OP_GROUP or an OP_WINDOW. */
void
add_key(Translation *translation, Operation *operation, Column *column)
{
	if (!can_be_key(column))
		note_obstacle(translation, psprintf("groups by type %s, which has no hash function",
											format_type_be(column->definition.type)));
	operation->keys = lappend(operation->keys, column);
	if (operation->kind == OP_GROUP)
		operation->columns =
			list_insert_nth(operation->columns, list_length(operation->keys) - 1, column);
}

/* By the input's own columns. */
Operation *
make_distinct(Translation *translation, Operation *input)
{
	Operation *group = make_operation(OP_GROUP, list_make1(input));

	if (input->columns == NIL)
		note_obstacle(translation, "a set operation of no columns");
	foreach_ptr (Column, column, input->columns)
		add_key(translation, group, column);
	return group;
}

static Operation *
rows_to_group(const Level *level)
{
	return linitial(level->group->inputs);
}

/* Its subqueries see the rows, not the groups. */
static Node *
attach_to_rows(Level *level, Node *resolved, Node *(*how)(Level *, Operation *, Node *) )
{
	bool is_after_grouping = level->is_after_grouping;
	Node *attached;

	level->is_after_grouping = false;
	attached = how(level, rows_to_group(level), resolved);
	level->is_after_grouping = is_after_grouping;
	return attached;
}

Node *
add_grouping(Level *level, Node *expression)
{
	add_key(level->translation, level->group,
			add_computed(level->translation, rows_to_group(level),
						 attach_to_rows(level, expression, attach)));
	level->key_expressions = lappend(level->key_expressions, expression);
	return var_of(llast(level->group->keys));
}

static bool
is_count(const Aggref *call)
{
	return call->aggfnoid == F_COUNT_ || call->aggfnoid == F_COUNT_ANY ||
		   call->aggfnoid == F_REGR_COUNT;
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

/* Both may be NULL. */
static Column *
add_operand(Translation *translation, Operation *rows, Arithmetic arithmetic, Node *value,
			Node *filter)
{
	/* IS NULL would look inside a row value. */
	Node *operand = value == NULL ? sql_template("1")
					: arithmetic == BY_COUNT
						? sql_template("NULLIF(pg_catalog.num_nonnulls(%e), 0)", value)
						: sql_template("(%e)::numeric", value);

	return add_operation_column(
		translation, rows, definition_of_type(arithmetic == BY_COUNT ? INT4OID : NUMERICOID),
		filter ? sql_template("CASE WHEN %e THEN %e END", filter, operand) : operand);
}

/* The group's input is an OP_SELECT, by which filter is computed, unless it is NULL. */
Column *
add_count(Translation *translation, Operation *group, Node *filter)
{
	Aggregate *count = palloc0(sizeof(Aggregate));

	count->arithmetic = BY_COUNT;
	count->is_known_if_empty = true;
	count->operand = add_operand(translation, linitial(group->inputs), BY_COUNT, NULL, filter);
	count->result = add_operation_column(translation, group, definition_of_type(INT8OID), NULL);
	group->aggregates = lappend(group->aggregates, count);
	return count->result;
}

static bool
has_choice(Node *node, void *unused)
{
	return node != NULL &&
		   (IsA(node, CaseExpr) || IsA(node, CoalesceExpr) || IsA(node, MinMaxExpr) ||
			expression_tree_walker(node, has_choice, NULL));
}

static void
add_total(Level *level, Aggregate *aggregate, const Aggref *call)
{
	Node *value = call->args ? (Node *) linitial_node(TargetEntry, call->args)->expr : NULL;
	Node *filter = attach_to_rows(level, (Node *) call->aggfilter, attach);

	value = attach_to_rows(level, value, attach);
	aggregate->mixes_scales = exprType(value) == NUMERICOID && has_choice(value, NULL);
	aggregate->operand =
		add_operand(level->translation, rows_to_group(level), aggregate->arithmetic, value, filter);
	aggregate->result = add_operation_column(level->translation, level->group,
											 definition_of((const Node *) call), NULL);
}

/* The direct arguments of an ordered-set aggregate are of the group, not of a row. */
static Node *
check_direct_argument(Node *node, void *argument)
{
	const Level *level = argument;

	if (IsA(node, SubLink) || reads_clock(node) ||
		(IsA(node, Var) && find_column(level->group->keys, ((Var *) node)->varattno) == NULL))
		note_obstacle(level->translation,
					  "an ordered-set aggregate whose arguments are not constants or keys");
	return IsA(node, SubLink) ? node : NULL;
}

static Column *
over_changes(const Column *result, const char *prefix, const char *sign)
{
	Column *column = memcpy(palloc(sizeof(Column)), result, sizeof(Column));
	Aggref *call = copyObjectImpl(result->expression);
	Node *filter = call->aggfilter ? (Node *) call->aggfilter : makeBoolConst(true, false);

	call->aggfilter = NULL;
	column->definition.name = psprintf("%s_%s", prefix, result->definition.name);
	column->expression = sql_template("%e FILTER (WHERE w %s 0 AND (%e))", call, sign, filter);
	return column;
}

/* An aggregate with a sort operator returns the value that comes first by it. */
static void
add_stored_aggregate(Level *level, Aggregate *aggregate, const Aggref *call, Oid sort_operator)
{
	Aggref copy = *call;
	Aggref *rewritten;

	if (level->has_ordered_input && call->aggorder == NIL && !OidIsValid(sort_operator) &&
		depends_on_order(call->aggfnoid))
		note_obstacle(level->translation, "an aggregate over a subquery or view with ORDER BY");
	copy.aggdirectargs = NIL;
	rewritten = (Aggref *) attach_to_rows(level, (Node *) &copy, attach_as_input);
	rewritten->aggdirectargs = (List *) replace_in(
		resolve_groups((Node *) call->aggdirectargs, level), check_direct_argument, level);
	if (level->query->groupingSets != NIL &&
		!bms_is_empty(columns_read((Node *) rewritten->aggdirectargs)))
		note_obstacle(level->translation, "an ordered-set aggregate of a grouping set's key");
	aggregate->result = add_computed(level->translation, level->group, (Node *) rewritten);
	if (!OidIsValid(sort_operator))
		return;
	aggregate->arithmetic = BY_COMPARING;
	aggregate->comparison = operator_sql(sort_operator);
	aggregate->gained = over_changes(aggregate->result, "gained", ">");
	aggregate->lost = over_changes(aggregate->result, "lost", "<");
}

static Aggregate *
add_aggregate(Level *level, Aggref *call)
{
	HeapTuple tuple = SearchSysCache1(AGGFNOID, ObjectIdGetDatum(call->aggfnoid));
	Aggregate *aggregate = palloc0(sizeof(Aggregate));
	Oid sort_operator;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for aggregate %u", call->aggfnoid);
	sort_operator = ((Form_pg_aggregate) GETSTRUCT(tuple))->aggsortop;
	ReleaseSysCache(tuple);

	aggregate->is_known_if_empty =
		OidIsValid(sort_operator) || (get_func_namespace(call->aggfnoid) == PG_CATALOG_NAMESPACE &&
									  call->aggkind != AGGKIND_HYPOTHETICAL);
	aggregate->arithmetic = arithmetic_of(call);
	if (aggregate->arithmetic == BY_RECOMPUTING)
		add_stored_aggregate(level, aggregate, call, sort_operator);
	else
		add_total(level, aggregate, call);
	level->group->aggregates = lappend(level->group->aggregates, aggregate);
	level->aggregate_expressions = lappend(level->aggregate_expressions, call);
	return aggregate;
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

/* In a correlated subquery, the one group of no rows is not stored, and an outer join fills in. */
static Node *
result_of(Level *level, Aggref *call)
{
	CoalesceExpr *or_zero = makeNode(CoalesceExpr);
	const Aggregate *aggregate = NULL;

	foreach_ptr (Node, known, level->aggregate_expressions)
		if (equal(call, known))
			aggregate = list_nth(level->group->aggregates, foreach_current_index(known));
	if (aggregate == NULL)
		aggregate = add_aggregate(level, call);
	if (!is_count(call) || level->outer == NULL)
		return standing_for((Node *) call, var_of(aggregate->result));
	or_zero->coalescetype = INT8OID;
	or_zero->args =
		list_make2(var_of(aggregate->result), makeConst(INT8OID, -1, InvalidOid, sizeof(int64),
														Int64GetDatum(0), false, FLOAT8PASSBYVAL));
	return (Node *) or_zero;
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
	if (IsA(node, Aggref))
		return result_of(level, (Aggref *) node);
	if (IsA(node, GroupingFunc))
		return add_grouping_call(level, (GroupingFunc *) node);

	/* Unless it is of an outer query, it depends on a primary key that is grouped by. */
	if (IsA(node, Var) &&
		bms_is_member(((Var *) node)->varattno, input_numbers(rows_to_group(level))))
		return add_grouping(level, node);
	return expression_tree_mutator(node, resolve_groups, level);
}
