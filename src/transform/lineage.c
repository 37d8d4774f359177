/*
 * How the rows of a transform come from those of its input.
 *
 * Each must come from one input row alone.  Then the transform of a table is that of its
 * batches put together, wherever they are cut.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"

#include "source/types.h"
#include "transform/lineage.h"
#include "transform/transform.h"

typedef struct TracedQuery
{
	const Query *query;
	Lineage lineage;
} TracedQuery;

typedef struct Tracer
{
	List *queries; /* that are being traced, innermost first */
	List *traced;  /* of TracedQuery, since a WITH query may be read many times */
} Tracer;

static Lineage trace_query(Tracer *tracer, Query *query);

static void
refuse(const char *construct)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_FEATURE_NOT_SUPPORTED), errmsg("a transform cannot have %s", construct),
		 errdetail(
			 "It sees the incoming rows batch by batch, so its answer would depend on where the batches end."),
		 errhint(
			 "Copy the rows as they are, and compute this in a dynamic table or a view over the destination.")));
}

static Lineage
trace_entry(Tracer *tracer, const RangeTblEntry *entry)
{
	if (entry->rtekind == RTE_SUBQUERY)
		return trace_query(tracer, entry->subquery);
	/* The parser sorts WITH queries so that this one has been traced, in its own scope. */
	if (entry->rtekind == RTE_CTE)
		foreach_ptr (const CommonTableExpr, with,
					 ((Query *) list_nth(tracer->queries, (int) entry->ctelevelsup))->cteList)
			if (strcmp(with->ctename, entry->ctename) == 0 && !with->cterecursive)
				return trace_query(tracer, (Query *) with->ctequery);
	return (Lineage){.reads_input = entry->rtekind == RTE_NAMEDTUPLESTORE};
}

static Lineage
combine(Lineage left, Lineage right)
{
	return (Lineage){left.reads_input || right.reads_input, left.may_filter || right.may_filter,
					 true};
}

static Lineage
join(JoinType type, Lineage left, Lineage right)
{
	Lineage joined = combine(left, right);

	if (left.reads_input && right.reads_input)
		refuse("a join of " INPUT_NAME " with itself");
	if ((left.reads_input && (type == JOIN_RIGHT || type == JOIN_FULL)) ||
		(right.reads_input && (type == JOIN_LEFT || type == JOIN_FULL)))
		refuse("an outer join that keeps rows without a match in " INPUT_NAME);
	joined.may_filter |= type == JOIN_INNER;
	return joined;
}

static Lineage
unite(const SetOperationStmt *operation, Lineage left, Lineage right)
{
	if ((left.reads_input || right.reads_input) &&
		(operation->op != SETOP_UNION || !operation->all))
		refuse("UNION without ALL, INTERSECT or EXCEPT over " INPUT_NAME);
	if (left.reads_input != right.reads_input)
		refuse("a branch of UNION ALL that does not read " INPUT_NAME);
	return combine(left, right);
}

/* For a part of the innermost query's FROM clause or set operation. */
static Lineage
trace_rows(Tracer *tracer, const Node *node)
{
	const Query *query = linitial(tracer->queries);
	const JoinExpr *pair = (const JoinExpr *) node;
	const SetOperationStmt *operation = (const SetOperationStmt *) node;
	Lineage lineage = {0};

	check_stack_depth();
	if (IsA(node, RangeTblRef))
		return trace_entry(tracer, rt_fetch(((const RangeTblRef *) node)->rtindex, query->rtable));
	if (IsA(node, JoinExpr))
		return join(pair->jointype, trace_rows(tracer, pair->larg), trace_rows(tracer, pair->rarg));
	if (IsA(node, SetOperationStmt))
		return unite(operation, trace_rows(tracer, operation->larg),
					 trace_rows(tracer, operation->rarg));

	foreach_ptr (Node, from, query->jointree->fromlist)
	{
		Lineage item = trace_rows(tracer, from);

		lineage = foreach_current_index(from) == 0 ? item : join(JOIN_INNER, lineage, item);
	}
	lineage.may_filter |= query->jointree->quals != NULL;
	return lineage;
}

static bool
check_subqueries(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (!IsA(node, Query))
		return expression_tree_walker(node, check_subqueries, context);
	if (trace_query(context, (Query *) node).reads_input)
		refuse("a subquery that looks at other rows of " INPUT_NAME);
	return false;
}

static void
check_clauses(const Query *query)
{
	if (query->hasAggs || query->groupClause != NIL || query->groupingSets != NIL ||
		query->havingQual != NULL)
		refuse("an aggregate or GROUP BY over " INPUT_NAME);
	if (query->hasWindowFuncs)
		refuse("a window function over " INPUT_NAME);
	if (query->distinctClause != NIL)
		refuse("DISTINCT over " INPUT_NAME);
	if (query->limitCount != NULL || query->limitOffset != NULL)
		refuse("LIMIT or OFFSET over " INPUT_NAME);
}

/* The argument of a cast that keeps different values different, or NULL. */
static Node *
faithfully_cast_value(Node *node)
{
	const CoerceViaIO *via_text = (const CoerceViaIO *) node;
	const FuncExpr *call = (const FuncExpr *) node;

	if (IsA(node, RelabelType) && exprType(node) == TEXTOID)
		return (Node *) ((RelabelType *) node)->arg;
	if (IsA(node, CoerceViaIO) && via_text->resulttype == TEXTOID &&
		(type_is_integer(exprType((Node *) via_text->arg)) ||
		 exprType((Node *) via_text->arg) == UUIDOID))
		return (Node *) via_text->arg;
	if (IsA(node, FuncExpr) && call->funcformat != COERCE_EXPLICIT_CALL &&
		list_length(call->args) == 1 && type_is_integer(call->funcresulttype) &&
		type_is_integer(exprType(linitial(call->args))))
		return linitial(call->args);
	return NULL;
}

static int
origin_of(Tracer *tracer, Node *value)
{
	const Query *query = linitial(tracer->queries);
	const RangeTblEntry *entry;
	const Var *variable;
	List *origins;

	while (faithfully_cast_value(value) != NULL)
		value = faithfully_cast_value(value);
	variable = (const Var *) value;
	if (!IsA(value, Var) || variable->varlevelsup != 0 || variable->varattno <= 0 ||
		query->setOperations != NULL)
		return 0;

	entry = rt_fetch(variable->varno, query->rtable);
	if (entry->rtekind == RTE_NAMEDTUPLESTORE)
		return variable->varattno;
	origins = trace_entry(tracer, entry).origins;
	return variable->varattno <= list_length(origins)
			   ? list_nth_int(origins, variable->varattno - 1)
			   : 0;
}

static Lineage
trace_innermost_query(Tracer *tracer, Query *query)
{
	Lineage lineage;

	foreach_ptr (const CommonTableExpr, with, query->cteList)
		if (trace_query(tracer, (Query *) with->ctequery).reads_input && with->cterecursive)
			refuse("a recursive query over " INPUT_NAME);
	(void) query_tree_walker(query, check_subqueries, tracer,
							 QTW_IGNORE_RC_SUBQUERIES | QTW_IGNORE_JOINALIASES);

	lineage =
		trace_rows(tracer, query->setOperations ? query->setOperations : (Node *) query->jointree);
	if (lineage.reads_input)
		check_clauses(query);
	lineage.may_filter |= query->hasTargetSRFs;
	lineage.may_repeat |= query->hasTargetSRFs;
	lineage.origins = NIL;
	foreach_node (TargetEntry, entry, query->targetList)
		lineage.origins = lappend_int(lineage.origins, origin_of(tracer, (Node *) entry->expr));
	return lineage;
}

static TracedQuery *
find_traced(const Tracer *tracer, const Query *query)
{
	foreach_ptr (TracedQuery, known, tracer->traced)
		if (known->query == query)
			return known;
	return NULL;
}

static Lineage
trace_query(Tracer *tracer, Query *query)
{
	TracedQuery *traced = find_traced(tracer, query);

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (traced != NULL)
		return traced->lineage;

	traced = palloc(sizeof(TracedQuery));
	tracer->queries = lcons(query, tracer->queries);
	*traced = (TracedQuery){query, trace_innermost_query(tracer, query)};
	tracer->queries = list_delete_first(tracer->queries);
	tracer->traced = lappend(tracer->traced, traced);
	return traced->lineage;
}

/* Raises an error unless each of its rows comes from one input row. */
Lineage
lineage_of_transform(Query *query)
{
	Tracer tracer = {0};
	Lineage lineage = trace_query(&tracer, query);

	if (!lineage.reads_input)
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg("the transform does not read " INPUT_NAME),
			 errhint(
				 "Select from the incoming rows, as in: SELECT id, lower(email) AS email FROM " INPUT_NAME)));
	return lineage;
}
