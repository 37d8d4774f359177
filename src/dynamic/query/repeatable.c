/*
 * Whether an expression gives the same value whenever it is computed.
 *
 * A row's part in the result is taken back by working it out again, so it must.  The time is the
 * exception, since clock.c makes it an input like any other.
 */
#include "postgres.h"

#include "catalog/pg_namespace.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_func.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "common/compat.h"
#include "common/error.h"
#include "common/names.h"
#include "dynamic/query/expressions.h"
#include "dynamic/query/repeatable.h"

/* Built-in and stable, but only because of settings that a refresh fixes. */
static const char *const depend_on_settings[] = {
	"anytextcat", "array_out",		 "array_to_json",	 "array_to_string",
	"cash_out",	  "concat",			 "concat_ws",		 "convert_to",
	"date",		  "date_*",			 "enum_out",		 "extract",
	"format",	  "generate_series", "interval_out",	 "interval_pl_timestamptz",
	"json*_agg",  "json*_build_*",	 "make_timestamptz", "money",
	"numeric",	  "overlaps",		 "quote_literal",	 "quote_nullable",
	"range_out",  "record_out",		 "row_to_json",		 "textanycat",
	"time",		  "timestamp*",		 "to_char",			 "to_date",
	"to_json*",	  "to_number",		 "to_timestamp"};

typedef struct Inspection
{
	List *obstacles;
	bool enters_subqueries;
	bool may_depend_on_time;
} Inspection;

char *
describe_obstacles(const List *obstacles)
{
	return psprintf("the query cannot be refreshed incrementally, because it has %s",
					join_strings(obstacles, "; "));
}

/* indexes are statements. */
void
refuse_constructs(const List *obstacles, const List *indexes)
{
	ereport_domain(
		ERROR, ERROR_NOT_INCREMENTAL,
		(errcode(ERRCODE_FEATURE_NOT_SUPPORTED), errmsg("%s", describe_obstacles(obstacles)),
		 indexes
			 ? errdetail("A refresh would also need these indexes: %s", join_strings(indexes, " "))
			 : 0,
		 errhint("Rewrite it, or set refresh_mode to full or auto.")));
}

static void
add_obstacle(Inspection *inspection, const char *construct)
{
	inspection->obstacles = lappend(inspection->obstacles, pstrdup(construct));
}

static bool
is_builtin(Oid function)
{
	return get_func_namespace(function) == PG_CATALOG_NAMESPACE;
}

/* Like a cast, it reads each field from text. */
static bool
parses_json_into_row(Oid function)
{
	const char *name = get_func_name(function);

	return (glob_matches("json*_to_record*", name) ||
			glob_matches("json*_populate_record*", name)) &&
		   is_builtin(function);
}

static bool
check_function(Oid function, void *inspection)
{
	char volatility = func_volatile(function);
	const char *name = get_func_name(function);

	if (volatility == PROVOLATILE_IMMUTABLE ||
		(((Inspection *) inspection)->may_depend_on_time && parses_json_into_row(function)))
		return false;

	/* An input function may be given 'now'. */
	if (volatility == PROVOLATILE_STABLE && !glob_matches("*_in", name) && is_builtin(function))
		for (int i = 0; i < lengthof(depend_on_settings); i++)
			if (glob_matches(depend_on_settings[i], name))
				return false;
	add_obstacle(inspection, psprintf("the function %s, which is not immutable", name));
	return false;
}

/* The type of the values that the text of an array or a range has inside. */
static Oid
innermost_type(Oid type)
{
	Oid base = getBaseType(type);

	if (type_is_array(base))
		return innermost_type(get_element_type(base));
	return type_is_range(base) ? innermost_type(get_range_subtype(base)) : base;
}

static bool
understands_now(Oid type)
{
	Oid inner = innermost_type(type);
	TupleDesc fields =
		get_typtype(inner) == TYPTYPE_COMPOSITE ? lookup_rowtype_tupdesc_copy(inner, -1) : NULL;

	for (int i = 0; fields != NULL && i < fields->natts; i++)
		if (!TupleDescAttr(fields, i)->attisdropped &&
			understands_now(TupleDescAttr(fields, i)->atttypid))
			return true;
	return inner == DATEOID || inner == TIMEOID || inner == TIMESTAMPOID || inner == TIMESTAMPTZOID;
}

/* The cast of an array's elements has no SQL of its own, and so no place for a guard. */
static void
check_cast(const CoerceViaIO *cast, Inspection *inspection)
{
	Oid inner = innermost_type(cast->resulttype);
	Oid function;
	Oid io_param;
	bool is_varlena;

	getTypeOutputInfo(exprType((Node *) cast->arg), &function, &is_varlena);
	(void) check_function(function, inspection);
	if (understands_now(inner) ? inspection->may_depend_on_time && !IsA(cast->arg, CaseTestExpr)
							   : inner == INTERVALOID || inner == MONEYOID || type_is_enum(inner))
		return;
	getTypeInputInfo(inner, &function, &io_param);
	(void) check_function(function, inspection);
}

bool
reads_clock(const Node *node)
{
	Oid function = IsA(node, FuncExpr) ? ((const FuncExpr *) node)->funcid : InvalidOid;

	if (IsA(node, SQLValueFunction))
		return ((const SQLValueFunction *) node)->op <= SVFOP_LOCALTIMESTAMP_N;
	return function == F_NOW || function == F_TRANSACTION_TIMESTAMP ||
		   function == F_STATEMENT_TIMESTAMP;
}

/* These have no place in an operation, whatever their value. */
static void
check_form(Node *node, Inspection *inspection)
{
	if ((IsA(node, Aggref) && ((Aggref *) node)->agglevelsup > 0) ||
		(IsA(node, GroupingFunc) && ((GroupingFunc *) node)->agglevelsup > 0))
		add_obstacle(inspection, "an aggregate of an outer query inside a subquery");
	if (IsA(node, FieldSelect) && IsA(((FieldSelect *) node)->arg, Var) &&
		exprType((Node *) ((FieldSelect *) node)->arg) == RECORDOID)
		add_obstacle(inspection, "a field of a column of type record");
	if (is_json_aggregate(node))
		add_obstacle(inspection, "JSON_ARRAYAGG or JSON_OBJECTAGG");
}

static bool
check_node(Node *node, Inspection *inspection)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return inspection->enters_subqueries &&
			   query_tree_walker((Query *) node, check_node, inspection, 0);
	if (reads_clock(node) && inspection->may_depend_on_time)
		return false;
	if (inspection->may_depend_on_time)
		check_form(node, inspection);
	if (IsA(node, SQLValueFunction))
		add_obstacle(inspection, "CURRENT_USER or the like");
	if (IsA(node, TableSampleClause))
		add_obstacle(inspection, "TABLESAMPLE");
	if (is_mutable_json_query(node))
		add_obstacle(inspection, "an SQL/JSON function that is not immutable");
	if (IsA(node, CoerceViaIO))
		check_cast((CoerceViaIO *) node, inspection);
	else
		(void) check_functions_in_node(node, check_function, inspection);
	return expression_tree_walker(node, check_node, inspection);
}

/* As phrases.  It looks into subqueries only if it is given a Query. */
List *
obstacles_in(Node *expression)
{
	Inspection inspection = {NIL, expression != NULL && IsA(expression, Query), true};

	(void) check_node(expression, &inspection);
	return inspection.obstacles;
}

/* And on the views that it reads, which it does not look into. */
bool
depends_only_on_tables(Query *query)
{
	Inspection inspection = {NIL, true, false};

	(void) check_node((Node *) query, &inspection);
	return inspection.obstacles == NIL;
}

/* On that of its rows, as array_agg does. */
bool
depends_on_order(Oid aggregate)
{
	return !is_builtin(aggregate) || glob_matches("*agg*", get_func_name(aggregate));
}

static bool
find_clock(Node *node, void *unused)
{
	return node != NULL && (reads_clock(node) || expression_tree_walker(node, find_clock, NULL));
}

static bool
find_operand(Node *node, void *unused)
{
	return node != NULL &&
		   (IsA(node, Var) || IsA(node, SubLink) || IsA(node, Param) || IsA(node, Aggref) ||
			IsA(node, WindowFunc) || IsA(node, GroupingFunc) || IsA(node, CaseTestExpr) ||
			expression_tree_walker(node, find_operand, NULL));
}

/* Whether it is a value that depends on the time, and on nothing else. */
bool
is_clock_value(Node *node)
{
	return (IsA(node, FuncExpr) || IsA(node, OpExpr) || IsA(node, SQLValueFunction) ||
			IsA(node, CoerceViaIO)) &&
		   !find_operand(node, NULL) && find_clock(node, NULL) && !expression_returns_set(node) &&
		   get_typtype(exprType(node)) != TYPTYPE_PSEUDO;
}

static Expr *
guarded(Expr *text)
{
	Oid guard = LookupFuncName(list_make2(makeString("incsync"), makeString("require_timeless")), 1,
							   (Oid[]){TEXTOID}, false);

	return (Expr *) makeFuncExpr(guard, TEXTOID, list_make1(text), InvalidOid, InvalidOid,
								 COERCE_EXPLICIT_CALL);
}

static Expr *
cast_by_text(Expr *value, Oid type)
{
	CoerceViaIO *cast = makeNode(CoerceViaIO);

	*cast = (CoerceViaIO){cast->xpr, value, type, InvalidOid, COERCE_EXPLICIT_CAST, -1};
	return (Expr *) cast;
}

/* The document is the second argument, if there is one. */
static void
guard_document(Node *node, const List *field_types)
{
	const FuncExpr *call = (FuncExpr *) node;
	bool has_time = false;
	ListCell *document;

	if (!IsA(node, FuncExpr) || !parses_json_into_row(call->funcid))
		return;
	foreach_oid (type, field_types)
		has_time |= understands_now(type);
	document = list_nth_cell(call->args, Min(list_length(call->args) - 1, 1));
	if (has_time)
		lfirst(document) = cast_by_text(guarded(cast_by_text(lfirst(document), TEXTOID)),
										exprType(lfirst(document)));
}

static Node *
guard_cast(Node *node, void *unused)
{
	if (IsA(node, CoerceViaIO) && understands_now(((CoerceViaIO *) node)->resulttype))
		((CoerceViaIO *) node)->arg = guarded(((CoerceViaIO *) node)->arg);
	else if (IsA(node, RangeTblFunction))
		guard_document(((RangeTblFunction *) node)->funcexpr,
					   ((RangeTblFunction *) node)->funccoltypes);
	else if (IsA(node, FuncExpr))
		guard_document(node, list_make1_oid(exprType(node)));
	return NULL;
}

/* Makes a cast of text such as 'today' fail, after which the refresh runs the query as it is. */
Node *
guard_casts(Node *expression)
{
	return replace_in(copyObjectImpl(expression), guard_cast, NULL);
}
