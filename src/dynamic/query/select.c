/*
 * Translating one SELECT, clause by clause.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"

#include "common/compat.h"
#include "common/list.h"
#include "dynamic/query/repeatable.h"
#include "dynamic/query/translation.h"

/* A view or CTE counts each time that it is used, so a short query can have very many. */
#define MAX_SELECTS 100

/* No table has more, and sums of such numbers cannot overflow. */
#define ALL_ROWS (PG_INT64_MAX / 8)

void
count_selects(Translation *translation, int count)
{
	translation->selects += count;
	if (translation->selects > MAX_SELECTS)
		refuse_constructs(lappend(translation->algebra.obstacles,
								  "more than " CppAsString2(MAX_SELECTS) " SELECTs"),
						  NIL);
}

/* Returns the OP_SELECT of the clauses that follow. */
static Operation *
add_groups(Level *level, Operation *rows)
{
	Query *query = level->query;
	Operation *select;

	level->group = make_operation(OP_GROUP, list_make1(rows));
	foreach_node (SortGroupClause, clause, query->groupClause)
		(void) add_grouping(level,
							resolve(level, get_sortgroupclause_expr(clause, query->targetList)));
	level->is_after_grouping = true;
	select = make_operation(OP_SELECT, list_make1(level->group));
	add_subquery_conditions(
		level, select,
		add_plain_conditions(level, select, resolve_output(level, query->havingQual)));
	return select;
}

/* A grouping set makes even a constant key NULL. */
static Node *
resolve_entry(Level *level, const TargetEntry *entry)
{
	foreach_node (SortGroupClause, clause,
				  level->query->groupingSets ? level->query->groupClause : NIL)
		if (clause->tleSortGroupRef == entry->ressortgroupref)
			return var_of(list_nth(level->group->keys, foreach_current_index(clause)));
	return resolve_output(level, (Node *) entry->expr);
}

/* A window stores what is computed after it, and a stored row type keeps its table from changing.
 */
static List *
compute_before_windows(Level *level, Operation *select)
{
	bool applies =
		level->query->hasWindowFuncs && level->whole_rows != NULL && level->group == NULL;
	List *values = NIL;

	foreach_node (TargetEntry, entry, level->query->targetList)
	{
		Node *value = (Node *) entry->expr;

		if (applies && !entry->resjunk && !contain_window_function(value) &&
			!expression_returns_set(value))
		{
			value = attach(level, select, resolve(level, value));
			values = lappend(
				values, compute_below(level->translation, select, definition_of(value), value));
		}
		else
			values = lappend(values, NULL);
	}
	return values;
}

/* Sets columns to one for each entry of the target list, or to NULL for one that is of no use. */
static Operation *
translate_select(Level *level, bool is_sorted, List **columns)
{
	Query *query = level->query;
	Operation *select = make_operation(OP_SELECT, NIL);
	List *early;

	add_from_clause(level, select);
	if (query->hasAggs || query->groupClause != NIL || query->groupingSets != NIL ||
		query->havingQual != NULL)
		select = add_groups(level, select);
	early = compute_before_windows(level, select);
	foreach_node (TargetEntry, entry, query->targetList)
	{
		Node *value = list_nth(early, foreach_current_index(entry));
		bool orders = get_sortgroupref_clause_noerr(
						  entry->ressortgroupref,
						  list_concat_copy(query->sortClause, query->distinctClause)) != NULL;

		if (value == NULL &&
			(!entry->resjunk ||
			 (orders && (is_sorted || expression_returns_set((Node *) entry->expr)))))
			value = attach(level, select, resolve_entry(level, entry));
		*columns =
			lappend(*columns, value ? add_computed(level->translation, select, value) : NULL);
	}
	if (query->groupingSets != NIL)
		expand_sets(level);
	return select;
}

static List *
columns_of_clauses(const Query *query, const List *clauses, const List *columns)
{
	List *found = NIL;

	foreach_node (SortGroupClause, clause, clauses)
		found =
			lappend(found, list_nth(columns,
									get_sortgroupclause_tle(clause, query->targetList)->resno - 1));
	return found;
}

static Node *
order_of(const Level *level, const List *columns, const char *construct)
{
	const Query *query = level->query;

	if (query->sortClause == NIL && level->has_ordered_input)
		note_obstacle(level->translation,
					  psprintf("%s without ORDER BY, over a subquery or view with one", construct));
	return order_template(query->sortClause,
						  vars_of(columns_of_clauses(query, query->sortClause, columns)));
}

static Operation *
add_distinct_on(const Level *level, Operation *rows, const List *columns)
{
	Operation *window = make_window(rows);
	Operation *first = make_passing(list_make1(window));

	foreach_ptr (Column, key,
				 columns_of_clauses(level->query, level->query->distinctClause, columns))
		add_key(level->translation, window, key);
	first->conditions = list_make1(
		sql_template("%e = 1", add_window_count(level->translation, window, "row_number()",
												order_of(level, columns, "DISTINCT ON"))));
	return first;
}

static int64
row_count_of(Translation *translation, Node *expression, int64 if_null)
{
	const Const *count = (Const *) eval_const_expressions(NULL, expression);

	if (count == NULL || (IsA(count, Const) && count->constisnull))
		return if_null;
	if (IsA(count, Const) && DatumGetInt64(count->constvalue) >= 0)
		return Min(DatumGetInt64(count->constvalue), ALL_ROWS);
	note_obstacle(translation, "a LIMIT or OFFSET that is not a fixed number");
	return if_null;
}

/* Still without its input and order.  NULL if all rows are wanted. */
static Operation *
make_limit(Translation *translation, const Query *query)
{
	Operation *limit = make_operation(OP_LIMIT, NIL);

	limit->offset = row_count_of(translation, query->limitOffset, 0);
	limit->count = row_count_of(translation, query->limitCount, ALL_ROWS);
	limit->with_ties = query->limitOption == LIMIT_OPTION_WITH_TIES;
	return limit->offset > 0 || limit->count < ALL_ROWS ? limit : NULL;
}

static Operation *
without_junk(const Level *level, Operation *rows, const List *columns)
{
	List *wanted = NIL;

	foreach_node (TargetEntry, entry, level->query->targetList)
		if (!entry->resjunk)
			wanted = lappend(wanted, list_nth(columns, entry->resno - 1));
	if (!rows->passes_inputs_on && list_length(rows->columns) == list_length(wanted))
		return rows;
	return make_projection(level->translation, rows, wanted);
}

/* The result's columns are those of the query, and it passes no others on. */
Operation *
translate_query(Translation *translation, Level *outer, Query *query)
{
	int entries = list_length(query->rtable) + 1;
	Level level = {translation,
				   outer,
				   query,
				   palloc0(sizeof(Operation *) * entries),
				   palloc0(sizeof(List *) * entries),
				   find_whole_rows(query)};
	Operation *limit = make_limit(translation, query);
	List *columns = NIL;
	Operation *rows;

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	count_selects(translation, 1);
	if (query->rowMarks != NIL)
		note_obstacle(translation, "FOR UPDATE or FOR SHARE");

	if (query->setOperations != NULL)
	{
		rows = translate_set_operation(&level, query->setOperations);
		columns = list_copy(rows->columns);
	}
	else
		rows = translate_select(&level, limit != NULL || query->hasDistinctOn, &columns);
	if (query->hasDistinctOn)
		rows = add_distinct_on(&level, rows, columns);
	else if (query->distinctClause != NIL)
		rows = make_distinct(translation, rows);
	if (limit != NULL)
	{
		limit->inputs = list_make1(rows);
		limit->order = order_of(&level, columns, "LIMIT");
		rows = limit;
	}
	translation->ordered_selects += query->sortClause != NIL;
	return without_junk(&level, rows, columns);
}
