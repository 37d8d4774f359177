/*
 * Translating subqueries in expressions into joins.
 *
 * EXISTS is a semi join, and so is x op ANY (y), whose comparison joins the conditions.  That is
 * NULL where no y makes it true and some y makes it NULL, which takes a second semi join.  ALL is
 * NOT ANY of the opposite.  A scalar subquery is a left join to at most one row.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"

#include "common/list.h"
#include "dynamic/query/translation.h"

typedef enum Wanted
{
	WANT_TRUE,	/* only the rows for which it is */
	WANT_FALSE, /* the same */
	WANT_VALUE
} Wanted;

/* Only whether it has rows matters, so that its columns need not be logged. */
static Query *
without_targets(Query *query)
{
	const Const *count = (Const *) eval_const_expressions(NULL, query->limitCount);
	Query *bare;

	if (query->setOperations != NULL || query->hasAggs || query->groupingSets != NIL ||
		query->havingQual != NULL || query->hasTargetSRFs || query->limitOffset != NULL ||
		(count != NULL && (!IsA(count, Const) || DatumGetInt64(count->constvalue) <= 0)))
		return query;
	bare = memcpy(palloc(sizeof(Query)), query, sizeof(Query));
	bare->targetList = bare->groupClause = bare->distinctClause = bare->sortClause = NIL;
	bare->windowClause = NIL;
	bare->hasDistinctOn = false;
	bare->limitCount = NULL;
	return bare;
}

/* Its order means nothing to the outer query. */
static Operation *
translate_link(Level *level, const SubLink *link)
{
	int ordered_selects = level->translation->ordered_selects;
	Query *query = (Query *) link->subselect;
	Operation *rows =
		translate_query(level->translation, level,
						link->subLinkType == EXISTS_SUBLINK ? without_targets(query) : query);

	level->translation->ordered_selects = ordered_selects;
	return rows;
}

static bool
is_correlated(const Operation *select, Operation *rows)
{
	return bms_overlap(columns_read_under(rows), input_numbers(select));
}

/* The Params of a nested SubLink are its own. */
static Node *
fill_in_params(Node *node, List *values)
{
	if (node != NULL && IsA(node, Param) && ((Param *) node)->paramkind == PARAM_SUBLINK)
		return list_nth(values, ((Param *) node)->paramid - 1);
	return node != NULL && IsA(node, SubLink)
			   ? node
			   : expression_tree_mutator(node, fill_in_params, values);
}

static void
add_single_row(Operation *select, Operation *row)
{
	row->is_single_row = true;
	select->inputs = lappend(select->inputs, row);
}

/* Returns -1 unless it is known. */
static int64
most_rows_of(const Operation *rows)
{
	if (rows->kind == OP_GROUP && rows->keys == NIL)
		return 1;
	if (rows->kind == OP_LIMIT && !rows->with_ties)
		return rows->count;
	foreach_ptr (const Column, column, rows->columns)
		if (column->returns_set)
			return -1;
	return rows->kind == OP_SELECT && list_length(rows->inputs) == 1
			   ? most_rows_of(linitial(rows->inputs))
			   : -1;
}

static bool
always_has_a_row(const Operation *rows)
{
	if (rows->kind == OP_SELECT && rows->conditions == NIL && list_length(rows->inputs) == 1)
		return always_has_a_row(linitial(rows->inputs));
	return rows->kind == OP_GROUP && rows->keys == NIL;
}

/* Sets count to a Var for how many there are. */
static Operation *
first_of(Translation *translation, Operation *rows, Node **count)
{
	Operation *window = make_window(rows);
	Operation *first = make_passing(list_make1(window));

	*count = add_window_count(translation, window, "count(*)", sql_template(""));
	first->conditions = list_make1(sql_template(
		"%e = 1", add_window_count(translation, window, "row_number()", sql_template(""))));
	return first;
}

/* Returns Vars for the values.  Where count is above one, PostgreSQL raises its usual error. */
static List *
add_checked(Translation *translation, Operation *select, const List *values, Node *count)
{
	List *checked = NIL;

	foreach_ptr (Node, value, values)
		checked = lappend(
			checked, var_of(add_operation_column(
						 translation, select, definition_of(value),
						 sql_template("(SELECT %e FROM generate_series(1::bigint, %e) AS each_row)",
									  value, count))));
	return checked;
}

/* Returns an expression for each column of its row. */
static List *
attach_scalar(Translation *translation, Operation *select, Operation *rows)
{
	List *values = vars_of(rows->columns);
	bool is_dependent = is_correlated(select, rows);
	Node *count = NULL;
	Operation *join;
	Operation *checking;

	if (most_rows_of(rows) < 0 || most_rows_of(rows) > 1)
		rows = first_of(translation, rows, &count);
	join = make_left_join(is_dependent ? take_rows(select) : make_passing(NIL), rows);
	if (!is_dependent && always_has_a_row(rows))
		join = rows;
	else if (is_dependent && join_aggregates(translation, linitial(join->inputs), rows))
	{
		/* In the outer expression they are computed only if that needs them, as in a CASE. */
		for (int i = 0; i < list_length(values); i++)
			lfirst(list_nth_cell(values, i)) = ((Column *) list_nth(rows->columns, i))->expression;
		join = linitial(rows->inputs);
	}
	else if (is_dependent)
		decorrelate(translation, join);

	checking = make_passing(list_make1(join));
	if (count != NULL)
		values = add_checked(translation, checking, values, count);
	if (is_dependent)
		select->inputs = list_make1(checking);
	else
		add_single_row(select, checking);
	return values;
}

/* A count is cheaper to keep than a join in which every row is a partner of every other. */
static Node *
attach_uncorrelated_exists(Translation *translation, Operation *select, Operation *rows)
{
	Operation *group = make_operation(OP_GROUP, list_make1(make_passing(list_make1(rows))));
	Operation *answer = make_operation(OP_SELECT, list_make1(group));

	add_single_row(select, answer);
	return var_of(add_operation_column(
		translation, answer, definition_of_type(BOOLOID),
		sql_template("coalesce(%e, 0) > 0", var_of(add_count(translation, group, NULL)))));
}

/* It becomes the input of select. */
static Operation *
add_semi_join(Translation *translation, Operation *select, Operation *rows, Wanted wanted)
{
	Operation *join = make_operation(OP_SEMI_JOIN, list_make2(take_rows(select), rows));

	join->keeps_matched = wanted != WANT_FALSE;
	join->keeps_unmatched[0] = wanted != WANT_TRUE;
	if (wanted == WANT_VALUE)
		add_operation_column(translation, join, definition_of_type(BOOLOID), NULL);
	select->inputs = list_make1(join);
	return join;
}

/* Returns a Var for whether a row has a partner. */
static Node *
add_mark(Translation *translation, Operation *select, Operation *rows, List *conditions)
{
	Operation *join = add_semi_join(translation, select, rows, WANT_VALUE);

	join->conditions = conditions;
	return var_of(linitial(join->columns));
}

/* Where the test is made of comparisons, sets the lists to their sides. */
static bool
split_test(Node *test, const Operation *rows, List **inner, List **outer)
{
	const Bitmapset *columns = numbers_of(visible_columns(rows));

	foreach_ptr (Node, comparison, conjuncts_of(test))
	{
		Node *inside;
		Node *outside;

		if (!split_sides(comparison, columns, &inside, &outside))
			return false;
		*inner = lappend(*inner, inside);
		*outer = lappend(*outer, outside);
	}
	return *inner != NIL;
}

/*
 * Returns a template for whether the test is NULL for some row of the subquery.  match is its semi
 * join, still without the test.  If that has no conditions, looking for NULLs among all pairs
 * would take long, so the few rows that have one are picked first.
 */
static Node *
attach_unknown(Translation *translation, Operation *select, const Operation *match, Node *test)
{
	Operation *rows = lsecond(match->inputs);
	Node *is_null = sql_template("(%e) IS NULL", test);
	List *inner = NIL;
	List *outer = NIL;
	Operation *nullness;
	Node *mark;

	if (match->conditions != NIL || !split_test(test, rows, &inner, &outer))
	{
		mark = add_mark(translation, select, rows, lappend(list_copy(match->conditions), is_null));
		((Operation *) linitial(select->inputs))->hints = match->hints;
		((Operation *) linitial(select->inputs))->hint_columns = match->hint_columns;
		return mark;
	}
	if (list_length(inner) > 1)
	{
		mark = add_mark(translation, select, rows,
						list_make2(sql_template("pg_catalog.num_nulls(%l) > 0", inner), is_null));
		return sql_template(
			"%e OR %e", mark,
			add_mark(translation, select, rows,
					 list_make2(sql_template("pg_catalog.num_nulls(%l) > 0", outer), is_null)));
	}
	nullness = make_operation(OP_SELECT, list_make1(rows));
	mark = var_of(add_operation_column(translation, nullness, definition_of_type(BOOLOID),
									   sql_template("pg_catalog.num_nulls(%l) > 0", inner)));
	return add_mark(translation, select, make_distinct(translation, nullness),
					list_make1(sql_template("%e OR pg_catalog.num_nulls(%l) > 0", mark, outer)));
}

/* For EXISTS and ANY, or NOT ALL.  Returns its value if that is wanted. */
static Node *
attach_quantified(Level *level, Operation *select, const SubLink *link, Wanted wanted)
{
	Translation *translation = level->translation;
	Operation *rows = translate_link(level, link);
	Node *test = fill_in_params(link->testexpr, vars_of(rows->columns));
	Node *unknown = NULL;
	Operation *match;

	if (link->subLinkType == ALL_SUBLINK)
		test = negate_clause(test);
	if (test == NULL && !is_correlated(select, rows))
	{
		Node *exists = attach_uncorrelated_exists(translation, select, rows);

		if (wanted != WANT_VALUE)
			select->conditions =
				lappend(select->conditions, wanted == WANT_TRUE ? exists : negate_clause(exists));
		return exists;
	}
	match = add_semi_join(translation, select, rows, wanted);
	decorrelate(translation, match);
	if (test != NULL && wanted != WANT_TRUE)
		unknown = attach_unknown(translation, select, match, test);
	match->conditions = list_concat(match->conditions, conjuncts_of(test));

	if (wanted == WANT_FALSE && unknown != NULL)
		select->conditions = list_make1(sql_template("NOT (%e)", unknown));
	if (wanted != WANT_VALUE)
		return NULL;
	if (unknown == NULL)
		return var_of(linitial(match->columns));
	return compute_below(translation, select, definition_of_type(BOOLOID),
						 sql_template("CASE WHEN %e THEN true WHEN NOT (%e) THEN false END",
									  var_of(linitial(match->columns)), unknown));
}

/* Its testexpr is attached already.  Returns an expression for its value. */
Node *
attach_subquery(Level *level, Operation *select, const SubLink *link)
{
	List *values;

	switch (link->subLinkType)
	{
		case EXISTS_SUBLINK:
		case ANY_SUBLINK:
			return attach_quantified(level, select, link, WANT_VALUE);
		case ALL_SUBLINK:
			return negate_clause(attach_quantified(level, select, link, WANT_VALUE));
		case EXPR_SUBLINK:
		case ROWCOMPARE_SUBLINK:
			values = attach_scalar(level->translation, select, translate_link(level, link));
			return link->testexpr ? fill_in_params(link->testexpr, values) : linitial(values);
		default:
			note_obstacle(level->translation, "ARRAY of a subquery");
			(void) translate_link(level, link);
			return (Node *) makeNullConst(exprType((const Node *) link), -1,
										  exprCollation((const Node *) link));
	}
}

/* A conjunct that is just such a subquery makes a join that filters, which the planner does well.
 */
bool
filter_by_subquery(Level *level, Operation *select, Node *conjunct)
{
	bool is_negated = is_notclause(conjunct);
	Node *operand = is_negated ? (Node *) get_notclausearg(conjunct) : conjunct;
	SubLink link;

	if (!IsA(operand, SubLink))
		return false;
	link = *(SubLink *) operand;
	if ((link.subLinkType != EXISTS_SUBLINK && link.subLinkType != ANY_SUBLINK &&
		 link.subLinkType != ALL_SUBLINK) ||
		!reads_tables((Query *) link.subselect))
		return false;
	link.testexpr = attach(level, select, link.testexpr);
	(void) attach_quantified(level, select, &link,
							 is_negated != (link.subLinkType == ALL_SUBLINK) ? WANT_FALSE
																			 : WANT_TRUE);
	return true;
}
