/*
 * Making the second input of a join independent of the first.
 *
 * A correlated subquery has other rows for each outer row.  The rules for changes need one set of
 * rows for all of them, and join conditions that pick each outer row's share.  There are two ways
 * to get there.
 *
 * Lifting moves the conditions that read the outer row up into the join.  They pass filters and the
 * kept side of a join as they are.  They pass a GROUP BY or a window only if they are equalities,
 * whose inner side becomes one more key.  This serves most queries.
 *
 * Otherwise the subquery is computed for each value in its domain: the distinct values of the outer
 * columns that it reads, which are stored.  The domain is joined in at the lowest operations that
 * need it, and its columns are carried up through all above, as keys wherever there are any.
 * Values are matched by their image, since NULL must match NULL, and 1.0 may not give what 1.00
 * does.  A domain is also better than new keys where the outer query picks a few rows, since only
 * their groups are then kept.
 *
 * A subquery is decorrelated before the one around it, whose outer columns it treats as constants.
 */
#include "postgres.h"

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "common/list.h"
#include "dynamic/query/translation.h"

typedef struct Correlation
{
	Translation *translation;
	Bitmapset *outer;  /* the numbers of the first input's columns */
	List *parameters;  /* those of its Columns that are read */
	Operation *domain; /* whose columns are the image, and then the parameters */
	bool is_selective; /* the domain is likely to be small */
} Correlation;

typedef struct Substitution
{
	const Correlation *correlation;
	Operation *operation;
	const List *carried;
} Substitution;

static bool
reads_outer(const Correlation *correlation, Node *expression)
{
	return bms_overlap(columns_read(expression), correlation->outer);
}

static void
mark_correlated(const Correlation *correlation, Operation *top)
{
	List *operations = operations_under(top);

	foreach_ptr (Operation, operation, operations)
	{
		operation->readers = 0;
		operation->carried = NIL;
		operation->is_correlated = bms_overlap(columns_read_by(operation), correlation->outer);
		foreach_ptr (Operation, input, operation->inputs)
		{
			operation->is_correlated |= input->is_correlated;
			input->readers++;
		}
		operation->is_single_row &= !operation->is_correlated;
	}
	foreach_ptr (Operation, operation, operations)
	{
		if (operation->is_correlated && operation->kind == OP_LIMIT)
		{
			limit_by_window(correlation->translation, operation);
			mark_correlated(correlation, top);
			return;
		}
	}
}

/* By its form alone, since a dynamic table is rebuilt whenever the answer changes. */
static bool
picks_few_rows(const Operation *operation)
{
	check_stack_depth();
	if (operation->kind == OP_SEMI_JOIN && !operation->keeps_unmatched[0])
		return true;
	foreach_ptr (const OpExpr, condition,
				 operation->kind == OP_SELECT ? operation->conditions : NIL)
		if (is_comparison((const Node *) condition) && get_oprrest(condition->opno) == F_EQSEL &&
			IsA(strip_implicit_coercions(lsecond(condition->args)), Const))
			return true;
	foreach_ptr (const Operation, input, operation_is_stored(operation) ? NIL : operation->inputs)
		if ((operation->kind == OP_SELECT ||
			 (operation->kind != OP_UNION_ALL && foreach_current_index(input) == 0)) &&
			picks_few_rows(input))
			return true;
	return false;
}

static Correlation
correlation_of(Translation *translation, const Operation *left, Operation *right)
{
	Correlation correlation = {translation, numbers_of(visible_columns(left))};
	Bitmapset *read = columns_read_under(right);

	foreach_ptr (Column, column, visible_columns(left))
		if (bms_is_member(column->number, read))
			correlation.parameters = lappend(correlation.parameters, column);
	correlation.is_selective = picks_few_rows(left);
	foreach_ptr (const Column, parameter, correlation.parameters)
		correlation.is_selective &= can_be_key(parameter);
	mark_correlated(&correlation, right);
	return correlation;
}

static bool
is_deterministic(Oid collation)
{
	return !OidIsValid(collation) || get_collation_isdeterministic(collation);
}

/* If the rows that it lets through are one group by its inner side, returns that.  Else NULL. */
static Node *
key_of(const Correlation *correlation, Node *condition)
{
	const OpExpr *equality = (OpExpr *) condition;
	const TypeCacheEntry *type;
	Node *inner;
	Node *outer;

	if (!split_sides(condition, correlation->outer, &outer, &inner))
		return NULL;
	type = lookup_type_cache(exprType(inner), TYPECACHE_HASH_OPFAMILY | TYPECACHE_EQ_OPR);
	return OidIsValid(type->hash_opf) && op_in_opfamily(equality->opno, type->hash_opf) &&
				   (equality->inputcollid == exprCollation(inner) ||
					(is_deterministic(equality->inputcollid) &&
					 is_deterministic(exprCollation(inner))))
			   ? inner
			   : NULL;
}

/* It lets all rows through, or none. */
static bool
is_only_of_outer(const Correlation *correlation, Node *condition)
{
	return bms_is_subset(columns_read(condition), correlation->outer);
}

static bool
can_lift(const Correlation *correlation, const Operation *operation, bool is_below_keys)
{
	check_stack_depth();
	if (!operation->is_correlated)
		return true;
	if (operation->readers > 1 || operation_is_constant(operation) ||
		operation->kind == OP_UNION_ALL || (operation->kind == OP_GROUP && operation->keys == NIL))
		return false;
	if (operation_is_stored(operation))
		return !correlation->is_selective &&
			   can_lift(correlation, linitial(operation->inputs), true);

	foreach_ptr (const Column, column, operation->columns)
		if (reads_outer(correlation, column->expression))
			return false;
	foreach_ptr (Node, condition, operation->conditions)
		if (reads_outer(correlation, condition) &&
			(operation->kind != OP_SELECT ||
			 (is_below_keys && !is_only_of_outer(correlation, condition) &&
			  key_of(correlation, condition) == NULL)))
			return false;
	foreach_ptr (const Operation, input, operation->inputs)
	{
		int side = foreach_current_index(input);
		bool is_optional =
			operation->kind == OP_SEMI_JOIN
				? side == 1
				: operation->kind == OP_OUTER_JOIN && operation->keeps_unmatched[1 - side];

		if (is_optional ? input->is_correlated : !can_lift(correlation, input, is_below_keys))
			return false;
	}
	return true;
}

static Node *
expose_var(Node *node, void *argument)
{
	const Substitution *exposure = argument;

	if (!IsA(node, Var) || bms_is_member(((Var *) node)->varattno, exposure->correlation->outer))
		return NULL;
	return var_of(add_computed(exposure->correlation->translation, exposure->operation,
							   copyObjectImpl(node)));
}

static void
require_known_if_empty(Translation *translation, const Operation *group)
{
	foreach_ptr (const Aggregate, aggregate, group->aggregates)
		if (!aggregate->is_known_if_empty)
			note_obstacle(
				translation,
				psprintf("the aggregate %s in a correlated subquery without GROUP BY",
						 get_func_name(((Aggref *) aggregate->result->expression)->aggfnoid)));
}

static void
lift_through_keys(const Correlation *correlation, Operation *stored, const List *conditions)
{
	Operation *input = make_passing(stored->inputs);

	stored->inputs = list_make1(input);
	foreach_ptr (OpExpr, condition, conditions)
	{
		Node *inner = key_of(correlation, (Node *) condition);
		Column *key;

		if (is_only_of_outer(correlation, (Node *) condition))
			continue;
		key = add_computed(correlation->translation, input, inner);
		add_key(correlation->translation, stored, key);
		lfirst(list_nth_cell(condition->args, inner == linitial(condition->args) ? 0 : 1)) =
			var_of(key);
	}
}

/* Returns the conditions, over the columns that the operation shows. */
static List *
lift(const Correlation *correlation, Operation *operation)
{
	List *lifted = NIL;

	if (!operation->is_correlated)
		return NIL;
	foreach_ptr (Operation, input, operation->inputs)
		lifted = list_concat(lifted, lift(correlation, input));
	foreach_ptr (Node, condition, operation->conditions)
	{
		if (!reads_outer(correlation, condition))
			continue;
		lifted = lappend(lifted, condition);
		operation->conditions = foreach_delete_current(operation->conditions, condition);
	}
	if (operation_is_stored(operation))
		lift_through_keys(correlation, operation, lifted);
	else if (!operation->passes_inputs_on)
		return (List *) replace_in((Node *) lifted, expose_var,
								   &(Substitution){correlation, operation});
	return lifted;
}

/* Each use of the domain has names of its own. */
static Operation *
use_domain(const Correlation *correlation)
{
	Operation *use = make_projection(correlation->translation, correlation->domain,
									 correlation->domain->columns);

	use->carried = list_copy(use->columns);
	return use;
}

static Node *
same_image(const Column *left, const Column *right)
{
	return (Node *) make_opclause(ByteaEqualOperator, BOOLOID, false, (Expr *) var_of(left),
								  (Expr *) var_of(right), InvalidOid, InvalidOid);
}

static void
require_same_value(Operation *join, const Operation *left, const Operation *right)
{
	join->conditions =
		lappend(join->conditions, same_image(linitial(left->carried), linitial(right->carried)));
}

static Node *
carried_for(Node *node, void *argument)
{
	const Substitution *substitution = argument;

	foreach_ptr (const Column, parameter,
				 IsA(node, Var) ? substitution->correlation->parameters : NIL)
		if (parameter->number == ((Var *) node)->varattno)
			return var_of(list_nth(substitution->carried, foreach_current_index(parameter) + 1));
	return NULL;
}

/* Its constant inputs may read what it reads. */
static void
substitute(const Correlation *correlation, Operation *operation, const List *carried)
{
	Substitution substitution = {correlation, operation, carried};

	replace_in_operation(operation, carried_for, &substitution);
	foreach_ptr (Operation, input, operation->inputs)
		if (input->is_correlated && operation_is_constant(input))
			substitute(correlation, input, carried);
}

static Operation *push(const Correlation *correlation, Operation *operation);

static void
push_into_select(const Correlation *correlation, Operation *select)
{
	Operation *first = select->inputs ? linitial(select->inputs) : NULL;

	if (first != NULL && first->is_correlated && !operation_is_constant(select))
		linitial(select->inputs) = first = push(correlation, first);
	else
		select->inputs = lcons(first = use_domain(correlation), select->inputs);
	foreach_ptr (Operation, input, select->inputs)
		if (input != first && input->is_correlated && !operation_is_constant(input))
			require_same_value(select, first, push(correlation, input));
	substitute(correlation, select, first->carried);

	foreach_ptr (Column, column, first->carried)
		select->carried = lappend(
			select->carried, select->passes_inputs_on
								 ? column
								 : add_computed(correlation->translation, select, var_of(column)));
}

static void
push_into_join(const Correlation *correlation, Operation *join)
{
	int kept = join->kind == OP_OUTER_JOIN && !join->keeps_unmatched[0] ? 1 : 0;
	bool is_full = join->keeps_unmatched[0] && join->keeps_unmatched[1];
	Operation *own = push(correlation, list_nth(join->inputs, kept));
	Operation *other = list_nth(join->inputs, 1 - kept);

	if (is_full || other->is_correlated)
		require_same_value(join, own, other = push(correlation, other));
	join->inputs = kept == 0 ? list_make2(own, other) : list_make2(other, own);
	substitute(correlation, join, own->carried);
	join->carried = own->carried;
	if (!is_full)
		return;

	(void) move_down(join);
	join->is_correlated = true;
	foreach_ptr (const Column, column, own->carried)
		join->carried = lappend(
			join->carried,
			add_operation_column(
				correlation->translation, join, column->definition,
				sql_template("coalesce(%e, %e)", var_of(column),
							 var_of(list_nth(other->carried, foreach_current_index(column))))));
}

static void
push_into_union(const Correlation *correlation, Operation *all)
{
	for (int i = 0; i < list_length(all->inputs); i++)
	{
		Operation *input = push(correlation, list_nth(all->inputs, i));

		lfirst(list_nth_cell(all->inputs, i)) = input;
		lfirst(list_nth_cell(all->branches, i)) =
			list_concat(list_nth(all->branches, i), input->carried);
	}
	foreach_ptr (const Column, column, correlation->domain->columns)
		all->carried = lappend(all->carried, add_operation_column(correlation->translation, all,
																  column->definition, NULL));
}

/* Aggregates without GROUP BY have a row also for a value that has no input. */
static void
push_into_stored(const Correlation *correlation, Operation *stored)
{
	Operation *input = push(correlation, linitial(stored->inputs));
	bool always_has_row = stored->kind == OP_GROUP && stored->keys == NIL;
	Operation *values;
	Operation *group;

	stored->inputs = list_make1(input);
	stored->carried = input->carried;
	foreach_ptr (Column, column, input->carried)
		if (stored->kind == OP_GROUP || foreach_current_index(column) == 0)
			add_key(correlation->translation, stored, column);
	if (!always_has_row)
		return;

	require_known_if_empty(correlation->translation, stored);
	values = use_domain(correlation);
	group = move_down(stored);
	*stored = *make_left_join(values, group);
	require_same_value(stored, values, group);
	stored->carried = values->carried;
	stored->is_correlated = true;
}

/* Returns an operation that has its rows for each value.  A correlated one is changed in place. */
static Operation *
push(const Correlation *correlation, Operation *operation)
{
	check_stack_depth();
	if (!operation->is_correlated)
	{
		operation = make_passing(list_make1(operation));
		push_into_select(correlation, operation);
	}
	else if (operation->carried != NIL)
		return operation;
	else if (operation_is_constant(operation))
	{
		(void) move_down(operation);
		operation->is_correlated = true;
		push_into_select(correlation, operation);
	}
	else if (operation->kind == OP_SELECT)
		push_into_select(correlation, operation);
	else if (operation->kind == OP_UNION_ALL)
		push_into_union(correlation, operation);
	else if (operation_is_stored(operation))
		push_into_stored(correlation, operation);
	else
		push_into_join(correlation, operation);
	return operation;
}

/* No index of a source finds a row by its image, so equalities come along as hints. */
static void
join_by_domain(Correlation *correlation, Operation *join)
{
	Translation *translation = correlation->translation;
	Operation *left = make_passing(list_make1(linitial(join->inputs)));
	Column *image = add_operation_column(
		translation, left, definition_of_type(BYTEAOID),
		sql_template("incsync.row_image(ROW(%l))", vars_of(correlation->parameters)));
	Operation *right;

	foreach_ptr (const Column, parameter, correlation->parameters)
		if (!can_be_key(parameter))
		{
			note_obstacle(
				translation,
				psprintf(
					"a subquery that reads an outer column of type %s, which has no hash function",
					format_type_be(parameter->definition.type)));
			return;
		}
	correlation->domain = make_distinct(
		translation,
		make_projection(translation, left, lcons(image, list_copy(correlation->parameters))));
	right = push(correlation, lsecond(join->inputs));
	join->inputs = list_make2(left, right);
	join->conditions = lappend(join->conditions, same_image(image, linitial(right->carried)));
	join->hint_columns = list_copy_tail(right->carried, 1);
	foreach_ptr (const Column, parameter, correlation->parameters)
		join->hints = lappend(
			join->hints,
			sql_template("%e %s %e", var_of(parameter), equality_sql(parameter->definition.type),
						 var_of(list_nth(join->hint_columns, foreach_current_index(parameter)))));
}

/* For any join of two inputs.  The second keeps its columns. */
void
decorrelate(Translation *translation, Operation *join)
{
	Operation *right = lsecond(join->inputs);
	Correlation correlation = correlation_of(translation, linitial(join->inputs), right);

	if (can_lift(&correlation, right, false))
		join->conditions = list_concat(join->conditions, lift(&correlation, right));
	else
		join_by_domain(&correlation, join);
}

/*
 * Aggregates without GROUP BY or HAVING give one row for each outer row.  So the outer rows can
 * take the place of a domain: they are left-joined to the groups, and the subquery's expressions
 * are computed above that.  If this returns true, right has become all that, and passes left on.
 */
bool
join_aggregates(Translation *translation, Operation *left, Operation *right)
{
	Operation *group = list_length(right->inputs) == 1 ? linitial(right->inputs) : NULL;
	Correlation correlation;
	Operation *join;

	if (right->kind != OP_SELECT || right->conditions != NIL || group == NULL ||
		group->kind != OP_GROUP || group->keys != NIL)
		return false;
	foreach_ptr (const Column, column, right->columns)
		if (column->returns_set)
			return false;
	correlation = correlation_of(translation, left, right);
	if ((group->is_correlated && correlation.is_selective) ||
		!can_lift(&correlation, linitial(group->inputs), true))
		return false;
	require_known_if_empty(translation, group);
	join = make_left_join(left, group);
	join->conditions = lift(&correlation, group);
	right->inputs = list_make1(join);
	right->passes_inputs_on = true;
	return true;
}
