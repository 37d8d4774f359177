/*
 * Translating window functions into OP_WINDOW, of which a SELECT has one for each PARTITION BY.
 *
 * A column's SQL builds on the window "part", which has the operation's keys.  So decorrelate.c can
 * add keys later.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "common/list.h"
#include "dynamic/query/repeatable.h"
#include "dynamic/query/translation.h"

typedef struct Partitioning
{
	List *expressions; /* resolved */
	Operation *window;
	Operation *input; /* an OP_SELECT, for what the window reads */
} Partitioning;

/* ORDER BY with a leading space, or nothing. */
Node *
order_template(const List *clauses, const List *values)
{
	List *items = NIL;

	foreach_node (SortGroupClause, clause, clauses)
		items = lappend(items, sql_template("%e USING %s NULLS %s",
											list_nth(values, foreach_current_index(clause)),
											operator_sql(clause->sortop),
											clause->nulls_first ? "FIRST" : "LAST"));
	return items ? sql_template(" ORDER BY %l", items) : sql_template("");
}

Operation *
make_window(Operation *input)
{
	return make_operation(OP_WINDOW, list_make1(input));
}

/* For a call such as rank().  Returns a Var. */
Node *
add_window_count(Translation *translation, Operation *window, const char *call, Node *order)
{
	return var_of(add_operation_column(translation, window, definition_of_type(INT8OID),
									   sql_template("%s OVER (part%e)", call, order)));
}

/* In place.  Unlike OP_LIMIT, a window can do that for each of many keys. */
void
limit_by_window(Translation *translation, Operation *limit)
{
	const Operation *written = move_down(limit);
	Operation *window = make_window(linitial(written->inputs));
	Node *place = add_window_count(translation, window, "row_number()", written->order);

	limit->inputs = list_make1(window);
	limit->conditions = list_make1(sql_template(
		"%e > %s AND %e <= %s", place, psprintf(INT64_FORMAT, written->offset),
		written->with_ties ? add_window_count(translation, window, "rank()", written->order)
						   : place,
		psprintf(INT64_FORMAT, written->count > 0 ? written->offset + written->count : 0)));
}

static List *
resolve_clauses(Level *level, const List *clauses)
{
	List *resolved = NIL;

	foreach_node (SortGroupClause, clause, clauses)
		resolved = lappend(resolved, resolve_output(level, get_sortgroupclause_expr(
															   clause, level->query->targetList)));
	return resolved;
}

/* Equal expressions get one column, so that functions of one window see tied rows in one order. */
static Column *
column_for(Level *level, Operation *input, Node *resolved)
{
	Node *attached = attach(level, input, resolved);

	if (expression_returns_set(attached))
		note_obstacle(level->translation, "a set-returning function in the definition of a window");
	if (IsA(attached, Var) && bms_is_member(((Var *) attached)->varattno, input_numbers(input)))
		return find_column(visible_columns(input), ((Var *) attached)->varattno);
	foreach_ptr (Column, column, input->columns)
		if (equal(column->expression, attached))
			return column;
	return add_computed(level->translation, input, attached);
}

static const Partitioning *
partitioning_of(Level *level, Operation *select, const WindowClause *clause)
{
	List *expressions = resolve_clauses(level, clause->partitionClause);
	Partitioning *added;

	foreach_ptr (const Partitioning, known, level->windows)
		if (equal(known->expressions, expressions))
			return known;
	added = palloc(sizeof(Partitioning));
	added->expressions = expressions;
	added->input = make_passing(list_make1(take_rows(select)));
	added->window = make_window(added->input);
	select->inputs = list_make1(added->window);
	foreach_ptr (Node, expression, expressions)
		add_key(level->translation, added->window, column_for(level, added->input, expression));
	level->windows = lappend(level->windows, added);
	return added;
}

static Node *
frame_edge(Level *level, Operation *input, Node *offset, bool is_current, bool is_preceding)
{
	const char *direction = is_preceding ? "PRECEDING" : "FOLLOWING";

	if (offset == NULL)
		return is_current ? sql_template("CURRENT ROW") : sql_template("UNBOUNDED %s", direction);
	offset = attach_as_input(level, input, resolve(level, offset));
	if (!bms_is_empty(columns_read(offset)))
		note_obstacle(level->translation, "a window frame of no fixed size");
	return sql_template("(%e) %s", offset, direction);
}

static Node *
frame_of(Level *level, Operation *input, const WindowClause *clause)
{
	int options = clause->frameOptions;

	if (!(options & FRAMEOPTION_NONDEFAULT))
		return sql_template("");
	return sql_template(
		" %s BETWEEN %e AND %e EXCLUDE %s",
		options & FRAMEOPTION_ROWS	  ? "ROWS"
		: options & FRAMEOPTION_RANGE ? "RANGE"
									  : "GROUPS",
		frame_edge(
			level, input, clause->startOffset, options & FRAMEOPTION_START_CURRENT_ROW,
			options & (FRAMEOPTION_START_UNBOUNDED_PRECEDING | FRAMEOPTION_START_OFFSET_PRECEDING)),
		frame_edge(level, input, clause->endOffset, options & FRAMEOPTION_END_CURRENT_ROW,
				   options & FRAMEOPTION_END_OFFSET_PRECEDING),
		options & FRAMEOPTION_EXCLUDE_CURRENT_ROW ? "CURRENT ROW"
		: options & FRAMEOPTION_EXCLUDE_GROUP	  ? "GROUP"
		: options & FRAMEOPTION_EXCLUDE_TIES	  ? "TIES"
												  : "NO OTHERS");
}

static Node *
call_of(Level *level, Operation *input, const WindowFunc *call)
{
	Node *filter = attach_as_input(level, input, (Node *) call->aggfilter);
	Node *function =
		call->winstar
			? sql_template("%s(*)", quote_qualified_identifier(
										get_namespace_name(get_func_namespace(call->winfnoid)),
										get_func_name(call->winfnoid)))
			: (Node *) makeFuncExpr(call->winfnoid, call->wintype,
									(List *) attach_as_input(level, input, (Node *) call->args),
									call->wincollid, call->inputcollid, COERCE_EXPLICIT_CALL);

	return filter ? sql_template("%e FILTER (WHERE %e)", function, filter) : function;
}

static const WindowClause *
clause_of(const Level *level, const WindowFunc *call)
{
	foreach_node (WindowClause, clause, level->query->windowClause)
		if (clause->winref == call->winref)
			return clause;
	elog(ERROR, "could not find window %u", call->winref);
}

Node *
attach_window(Level *level, Operation *select, const WindowFunc *call)
{
	const WindowClause *clause = clause_of(level, call);
	const Partitioning *partitioning = partitioning_of(level, select, clause);
	List *order = NIL;

	if (level->has_ordered_input && clause->orderClause == NIL &&
		(!call->winagg || depends_on_order(call->winfnoid) ||
		 (clause->frameOptions & FRAMEOPTION_ROWS)))
		note_obstacle(level->translation,
					  "a window without ORDER BY, over a subquery or view with one");
	foreach_ptr (Node, expression, resolve_clauses(level, clause->orderClause))
		order = lappend(order, column_for(level, partitioning->input, expression));
	return var_of(add_operation_column(
		level->translation, partitioning->window, definition_of((const Node *) call),
		sql_template("%e OVER (part%e%e)", call_of(level, partitioning->input, call),
					 order_template(clause->orderClause, vars_of(order)),
					 frame_of(level, partitioning->input, clause))));
}
