/*
 * The expressions of a query that is to be refreshed incrementally.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_proc.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/syscache.h"

#include "common/error.h"
#include "common/names.h"
#include "dynamic/expressions.h"

/* Built-in and stable, but only because of settings that a refresh fixes. */
static const char *const depend_on_settings[] = {"anytextcat",
												 "array_to_json",
												 "array_to_string",
												 "concat",
												 "concat_ws",
												 "date",
												 "date_*",
												 "extract",
												 "format",
												 "interval_out",
												 "interval_pl_timestamptz",
												 "json*_agg",
												 "json*_build_*",
												 "row_to_json",
												 "textanycat",
												 "time",
												 "timestamp*",
												 "to_char",
												 "to_date",
												 "to_json*",
												 "to_timestamp",
												 "enum_out",
												 "array_out"};

void
refuse_construct(const char *construct)
{
	ereport_domain(
		ERROR, ERROR_NOT_INCREMENTAL,
		(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		 errmsg("the query cannot be refreshed incrementally, because it has %s", construct),
		 errhint("Rewrite it, or set refresh_mode to full or auto.")));
}

static bool
check_function(Oid function, void *unused)
{
	char volatility = func_volatile(function);
	const char *name = get_func_name(function);

	if (volatility == PROVOLATILE_IMMUTABLE)
		return false;

	/* An input function may be given 'now'. */
	if (volatility == PROVOLATILE_STABLE && !glob_matches("*_in", name) &&
		get_func_namespace(function) == PG_CATALOG_NAMESPACE)
		for (int i = 0; i < lengthof(depend_on_settings); i++)
			if (glob_matches(depend_on_settings[i], name))
				return false;
	refuse_construct(psprintf("the function %s, which is not immutable", name));
}

static bool
check_node(Node *node, void *unused)
{
	if (node == NULL)
		return false;
	if (IsA(node, SubLink))
		refuse_construct("a subquery outside FROM");
	if (IsA(node, SQLValueFunction))
		refuse_construct("CURRENT_DATE, CURRENT_USER or the like");
	if (IsA(node, GroupingFunc))
		refuse_construct("GROUPING");
	(void) check_functions_in_node(node, check_function, NULL);
	return expression_tree_walker(node, check_node, NULL);
}

/* A row's part in the result is taken back by working it out again. */
void
require_repeatable(Node *expression)
{
	(void) check_node(expression, NULL);
}

/* Its Vars are those of one relation, whose columns have these names (as Strings). */
char *
expression_sql(Node *expression, List *column_names)
{
	RangeTblEntry *entry = makeNode(RangeTblEntry);
	PlannedStmt *statement = makeNode(PlannedStmt);

	entry->rtekind = RTE_NAMEDTUPLESTORE;
	entry->eref = makeAlias("input", column_names);
	statement->rtable = list_make1(entry);
	return psprintf(
		"(%s)", deparse_expression(expression,
								   deparse_context_for_plan_tree(statement, list_make1("input")),
								   false, true));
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
