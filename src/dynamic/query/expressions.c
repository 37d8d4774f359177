/*
 * Expressions over the columns of operations, and their SQL.
 *
 * A Var's varattno is the number of a Column.  An expression may hold subqueries that read no
 * table, inside which such a Var has a varlevelsup.  What incsync itself adds to a query is a
 * template: a List of pieces of SQL and of expressions, which PostgreSQL's walkers can go through.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "nodes/plannodes.h"
#include "parser/parse_oper.h"
#include "rewrite/rewriteManip.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/syscache.h"

#include "common/names.h"
#include "dynamic/query/expressions.h"
#include "dynamic/query/repeatable.h"

/* No constant of a user has it. */
#define PIECE_TYPE INTERNALOID

typedef struct Descent
{
	Replacer replace;
	void (*visit)(const Var *, int, void *);
	void *context;
	int depth; /* in subqueries */
} Descent;

static List *
add_piece(List *parts, const char *text)
{
	return lappend(parts,
				   makeConst(PIECE_TYPE, -1, InvalidOid, -2, CStringGetDatum(text), false, false));
}

static List *
add_with_commas(List *parts, const List *expressions)
{
	foreach_ptr (Node, expression, expressions)
		parts = lappend(foreach_current_index(expression) > 0 ? add_piece(parts, ", ") : parts,
						expression);
	return parts;
}

/* %s takes SQL, %e an expression or a template, and %l a List of those.  It adds no parentheses. */
Node *
sql_template(const char *format, ...)
{
	List *parts = NIL;
	const char *mark;
	va_list arguments;

	va_start(arguments, format);
	for (; (mark = strchr(format, '%')) != NULL; format = mark + 2)
	{
		parts = add_piece(parts, pnstrdup(format, mark - format));
		if (mark[1] == 's')
			parts = add_piece(parts, va_arg(arguments, const char *));
		else if (mark[1] == 'e')
			parts = lappend(parts, va_arg(arguments, Node *));
		else
			parts = add_with_commas(parts, va_arg(arguments, const List *));
	}
	va_end(arguments);
	return (Node *) add_piece(parts, format);
}

static Node *
replace_node(Node *node, Descent *descent)
{
	Node *replacement = NULL;

	if (node == NULL)
		return NULL;
	if (IsA(node, Query))
	{
		descent->depth++;
		node = (Node *) query_tree_mutator((Query *) node, replace_node, descent, 0);
		descent->depth--;
		return node;
	}
	if (!IsA(node, Var))
		replacement = descent->replace(node, descent->context);
	else if (((Var *) node)->varlevelsup >= descent->depth)
	{
		Var outside = *(Var *) node;

		outside.varlevelsup -= descent->depth;
		replacement = copyObjectImpl(descent->replace((Node *) &outside, descent->context));
	}
	if (replacement == NULL)
		return expression_tree_mutator(node, replace_node, descent);
	if (descent->depth > 0)
	{
		replacement = copyObjectImpl(replacement);
		IncrementVarSublevelsUp(replacement, descent->depth, 0);
	}
	return replacement;
}

/* Returns a copy.  Of a subquery's Vars, replace sees those that point out of it, as from outside.
 */
Node *
replace_in(Node *expression, Replacer replace, void *context)
{
	return replace_node(expression, &(Descent){replace, .context = context});
}

static bool
visit_node(Node *node, Descent *descent)
{
	if (node == NULL)
		return false;
	if (IsA(node, Var) && ((Var *) node)->varlevelsup >= descent->depth)
		descent->visit((Var *) node, (int) ((Var *) node)->varlevelsup - descent->depth,
					   descent->context);
	if (!IsA(node, Query))
		return expression_tree_walker(node, visit_node, descent);
	descent->depth++;
	(void) query_tree_walker((Query *) node, visit_node, descent, 0);
	descent->depth--;
	return false;
}

/* Those that do not belong to a Query within it.  A Query's own are not visited either. */
void
visit_vars(Node *expression, void (*visit)(const Var *, int, void *), void *context)
{
	(void) visit_node(expression, &(Descent){.visit = visit, .context = context});
}

static void
add_number(const Var *var, int levels_up, void *numbers)
{
	*(Bitmapset **) numbers = bms_add_member(*(Bitmapset **) numbers, var->varattno);
}

Bitmapset *
columns_read(Node *expression)
{
	Bitmapset *numbers = NULL;

	visit_vars(expression, add_number, &numbers);
	return numbers;
}

bool
has_subquery(Node *expression)
{
	return checkExprHasSubLink(expression);
}

static bool
find_table(Node *node, Index *depth)
{
	const RangeTblEntry *entry = (RangeTblEntry *) node;
	bool is_found;

	if (node == NULL)
		return false;
	if (IsA(node, RangeTblEntry))
		return entry->rtekind == RTE_RELATION ||
			   (entry->rtekind == RTE_CTE && entry->ctelevelsup >= *depth &&
				!entry->self_reference);
	if (!IsA(node, Query))
		return expression_tree_walker(node, find_table, depth);
	(*depth)++;
	is_found = query_tree_walker((Query *) node, find_table, depth, QTW_EXAMINE_RTES_BEFORE);
	(*depth)--;
	return is_found;
}

/* Or views, or the CTEs of an outer query that it is no part of. */
bool
reads_tables(Query *query)
{
	return find_table((Node *) query, &(Index){0});
}

List *
conjuncts_of(Node *expression)
{
	List *conjuncts = NIL;

	check_stack_depth();
	if (!is_andclause(expression))
		return make_ands_implicit((Expr *) expression);
	foreach_ptr (Node, part, ((BoolExpr *) expression)->args)
		conjuncts = list_concat(conjuncts, conjuncts_of(part));
	return conjuncts;
}

/* One such as = or <, which is NULL exactly if one of its sides is. */
bool
is_comparison(const Node *expression)
{
	static const Oid estimators[] = {F_EQSEL,		F_NEQSEL,	   F_SCALARLTSEL,
									 F_SCALARLESEL, F_SCALARGTSEL, F_SCALARGESEL};
	const OpExpr *call = (const OpExpr *) expression;

	if (!IsA(expression, OpExpr) || list_length(call->args) != 2 || !op_strict(call->opno))
		return false;
	for (int i = 0; i < lengthof(estimators); i++)
		if (get_oprrest(call->opno) == estimators[i])
			return true;
	return false;
}

/* Whether it is a comparison of which one side reads only those columns, and the other none. */
bool
split_sides(const Node *comparison, const Bitmapset *columns, Node **inside, Node **outside)
{
	for (int side = 0; side < 2 && is_comparison(comparison); side++)
	{
		Bitmapset *read;

		*inside = list_nth(((const OpExpr *) comparison)->args, side);
		*outside = list_nth(((const OpExpr *) comparison)->args, 1 - side);
		read = columns_read(*inside);
		if (!bms_is_empty(read) && bms_is_subset(read, columns) &&
			!bms_overlap(columns_read(*outside), columns))
			return true;
	}
	return false;
}

/* For Vars of one relation, whose columns have these names (as Strings). */
List *
deparse_context_of(List *column_names)
{
	RangeTblEntry *entry = makeNode(RangeTblEntry);
	PlannedStmt *statement = makeNode(PlannedStmt);

	entry->rtekind = RTE_NAMEDTUPLESTORE;
	entry->eref = makeAlias("input", column_names);
	statement->rtable = list_make1(entry);
	return deparse_context_for_plan_tree(statement, list_make1("input"));
}

static char *
deparse(Node *expression, List *context)
{
	return deparse_expression(guard_casts(expression), context, false, true);
}

/* Inside a subquery a column is qualified, lest one of the user's has the same name. */
static char *
input_item(Node *expression)
{
	Bitmapset *read = columns_read(expression);
	List *names = NIL;

	for (int number = -1; (number = bms_next_member(read, number)) >= 0;)
		names = lappend(names, psprintf("c%d", number));
	return names ? psprintf("(SELECT %s) AS input", join_strings(names, ", ")) : NULL;
}

/* Without outer parentheses, if it is a function call or a template. */
char *
expression_sql(Node *expression, List *context)
{
	List *parts = NIL;

	if (IsA(expression, Const) && ((Const *) expression)->consttype == PIECE_TYPE)
		return DatumGetCString(((Const *) expression)->constvalue);
	if (IsA(expression, List))
	{
		foreach_ptr (Node, part, (List *) expression)
			parts = lappend(parts, expression_sql(part, context));
		return join_strings(parts, "");
	}
	if (has_subquery(expression) && input_item(expression) != NULL)
		return psprintf("(SELECT %s FROM %s)", deparse(expression, context),
						input_item(expression));
	return deparse(expression, context);
}

/* FROM items for all rows of a SubLink's query. */
char *
rows_sql(Node *link, List *context, const char *alias)
{
	const char *input = input_item(link);

	return psprintf("%s%s%s AS %s", input ? input : "", input ? ", LATERAL " : "",
					deparse(link, context), alias);
}

char *
operator_sql(Oid operator)
{
	HeapTuple tuple = SearchSysCache1(OPEROID, ObjectIdGetDatum(operator));
	Form_pg_operator form;
	char *sql;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for operator %u", operator);
	form = (Form_pg_operator) GETSTRUCT(tuple);
	sql = psprintf("OPERATOR(%s.%s)", quote_identifier(get_namespace_name(form->oprnamespace)),
				   NameStr(form->oprname));
	ReleaseSysCache(tuple);
	return sql;
}

/* The operator by which it is grouped. */
char *
equality_sql(Oid type)
{
	Oid equality;

	get_sort_group_operators(type, false, false, false, NULL, &equality, NULL, NULL);
	return OidIsValid(equality) ? operator_sql(equality) : pstrdup("=");
}
