/*
 * Translating PostgreSQL's tree of a query into operations, or refusing it.
 */
#include "postgres.h"

#include "access/relation.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "common/compat.h"
#include "common/names.h"
#include "dynamic/algebra.h"
#include "dynamic/expressions.h"
#include "dynamic/tables.h"
#include "dynamic/translation.h"

/* A view or CTE counts each time that it is used, so a short query can have very many. */
#define MAX_SELECTS 100

static Operation *translate_query(Translation *translation, const Level *outer, Query *query);

static Column *
table_column(Translation *translation, Operation *table, const Var *var)
{
	Source *source = table->source;
	const char *name = NULL;

	if (attribute_is_virtual(source->table, var->varattno))
		refuse_construct("a virtual generated column");
	source->attributes = list_append_unique_int(source->attributes, var->varattno);
	foreach_int (attnum, source->attributes)
		if (attnum == var->varattno)
			name = psprintf("v%d", foreach_current_index(attnum) + 1);
	foreach_ptr (Column, column, table->columns)
		if (same_text(column->sql, name))
			return column;
	return add_operation_column(translation, table, definition_of((const Node *) var), name);
}

/* The same expression over the columns of the tree. */
static Node *
resolve_vars(Node *node, Level *level)
{
	const Var *var = (const Var *) node;
	const RangeTblEntry *entry;
	Operation *relation;

	if (node == NULL || !IsA(node, Var))
		return expression_tree_mutator(node, resolve_vars, level);
	if (var->varlevelsup > 0)
		refuse_construct("LATERAL");
	if (var->varattno <= 0)
		refuse_construct("a system column or a whole row");

	entry = rt_fetch(var->varno, level->query->rtable);
	if (entry->rtekind == RTE_JOIN)
	{
		require_repeatable(list_nth(entry->joinaliasvars, var->varattno - 1));
		return resolve_vars(list_nth(entry->joinaliasvars, var->varattno - 1), level);
	}
	relation = level->relations[var->varno];
	return var_of(relation->kind == OP_TABLE ? table_column(level->translation, relation, var)
											 : list_nth(relation->columns, var->varattno - 1));
}

static Node *
resolve(Level *level, Node *expression)
{
	require_repeatable(expression);
	return resolve_vars(flatten_grouping(level->query, expression), level);
}

static void
add_condition(const Level *level, Operation *operation, Node *resolved)
{
	if (resolved != NULL)
		operation->conditions = lappend(operation->conditions,
										expression_sql(resolved, level->translation->column_names));
}

static Operation *
translate_table(Algebra *algebra, const RangeTblEntry *entry)
{
	Operation *table = make_operation(OP_TABLE, NIL);

	require_capturable(entry);
	foreach_ptr (Source, source, algebra->sources)
		if (source->table == entry->relid)
			table->source = source;
	if (table->source == NULL)
	{
		table->source = palloc(sizeof(Source));
		*table->source = (Source){entry->relid, list_length(algebra->sources) + 1};
		algebra->sources = lappend(algebra->sources, table->source);
	}
	return table;
}

static Operation *
translate_view(Translation *translation, Oid view)
{
	Relation relation = relation_open(view, AccessShareLock);
	bool is_barrier = RelationIsSecurityView(relation);

	relation_close(relation, NoLock);
	if (is_barrier)
		refuse_construct(psprintf("the security_barrier view %s", relation_sql_name(view)));
	translation->algebra.views = list_append_unique_oid(translation->algebra.views, view);
	return translate_query(translation, NULL, view_query(view));
}

static Operation *
translate_cte(const Level *level, const RangeTblEntry *entry)
{
	for (Index up = 0; up < entry->ctelevelsup && level->outer != NULL; up++)
		level = level->outer;
	foreach_ptr (const CommonTableExpr, cte, level->query->cteList)
	{
		if (strcmp(cte->ctename, entry->ctename) != 0)
			continue;
		if (cte->cterecursive)
			refuse_construct("WITH RECURSIVE");
		return translate_query(level->translation, level, castNode(Query, cte->ctequery));
	}
	elog(ERROR, "could not find CTE \"%s\"", entry->ctename);
}

static Operation *
translate_relation(const Level *level, const RangeTblRef *reference)
{
	const RangeTblEntry *entry = rt_fetch(reference->rtindex, level->query->rtable);

	if (entry->rtekind == RTE_SUBQUERY)
		return translate_query(level->translation, level, entry->subquery);
	if (entry->rtekind == RTE_CTE)
		return translate_cte(level, entry);
	if (entry->rtekind != RTE_RELATION)
		refuse_construct(entry->rtekind == RTE_VALUES ? "VALUES" : "a function in FROM");
	return entry->relkind == RELKIND_VIEW ? translate_view(level->translation, entry->relid)
										  : translate_table(&level->translation->algebra, entry);
}

static Operation *translate_join_side(Level *level, Node *side);

/* Inner joins all go into one operation, so that the planner may order them. */
static void
add_from_item(Level *level, Operation *select, Node *item)
{
	const JoinExpr *join = (const JoinExpr *) item;
	Operation *joined = select;

	check_stack_depth();
	if (IsA(item, RangeTblRef))
	{
		Operation *relation = translate_relation(level, (RangeTblRef *) item);

		level->relations[((RangeTblRef *) item)->rtindex] = relation;
		select->inputs = lappend(select->inputs, relation);
		return;
	}
	if (join->jointype == JOIN_INNER)
	{
		add_from_item(level, select, join->larg);
		add_from_item(level, select, join->rarg);
	}
	else
	{
		joined = make_operation(OP_OUTER_JOIN, list_make1(translate_join_side(level, join->larg)));
		joined->inputs = lappend(joined->inputs, translate_join_side(level, join->rarg));
		joined->keeps_unmatched[0] = join->jointype != JOIN_RIGHT;
		joined->keeps_unmatched[1] = join->jointype != JOIN_LEFT;
		select->inputs = lappend(select->inputs, joined);
	}
	add_condition(level, joined, resolve(level, join->quals));
}

static Operation *
translate_join_side(Level *level, Node *side)
{
	Operation *select = make_operation(OP_SELECT, NIL);

	add_from_item(level, select, side);
	if (list_length(select->inputs) == 1)
		return linitial(select->inputs);
	select->passes_inputs_on = true;
	return select;
}

static Node *
resolve_output(Level *level, Node *expression)
{
	Node *resolved = resolve(level, expression);

	return level->group ? resolve_groups(resolved, level) : resolved;
}

static Operation *
translate_select(Level *level)
{
	Query *query = level->query;
	int ordered_selects = level->translation->ordered_selects;
	Operation *select = make_operation(OP_SELECT, NIL);

	foreach_ptr (Node, item, query->jointree->fromlist)
		add_from_item(level, select, item);
	add_condition(level, select, resolve(level, query->jointree->quals));

	if (query->hasAggs || query->groupClause != NIL || query->havingQual != NULL)
	{
		level->group = make_group(level->translation, select);
		level->has_ordered_input = level->translation->ordered_selects > ordered_selects;
		foreach_node (SortGroupClause, clause, query->groupClause)
			(void) add_grouping(
				level, resolve(level, get_sortgroupclause_expr(clause, query->targetList)));
		select = make_operation(OP_SELECT, list_make1(level->group));
		add_condition(level, select, resolve_output(level, query->havingQual));
	}
	foreach_node (TargetEntry, entry, query->targetList)
		if (!entry->resjunk)
			add_computed(level->translation, select, resolve_output(level, (Node *) entry->expr));
	return query->distinctClause ? make_distinct(level->translation, select) : select;
}

static Operation *
translate_set_operation(const Level *level, Node *node)
{
	const SetOperationStmt *operation = (const SetOperationStmt *) node;
	Operation *both;

	check_stack_depth();
	if (IsA(node, RangeTblRef))
		return translate_relation(level, (RangeTblRef *) node);
	if (operation->op != SETOP_UNION)
		refuse_construct(operation->op == SETOP_EXCEPT ? "EXCEPT" : "INTERSECT");

	both =
		make_operation(OP_UNION_ALL, list_make1(translate_set_operation(level, operation->larg)));
	both->inputs = lappend(both->inputs, translate_set_operation(level, operation->rarg));
	for (int i = 0; i < list_length(operation->colTypes); i++)
		add_operation_column(level->translation, both,
							 (NewColumn){.type = list_nth_oid(operation->colTypes, i),
										 .typmod = list_nth_int(operation->colTypmods, i),
										 .collation = list_nth_oid(operation->colCollations, i)},
							 NULL);
	return operation->all ? both : make_distinct(level->translation, both);
}

static void
require_known_clauses(const Query *query)
{
	if (query->hasWindowFuncs)
		refuse_construct("a window function");
	if (query->hasTargetSRFs)
		refuse_construct("a set-returning function");
	if (query->hasDistinctOn)
		refuse_construct("DISTINCT ON");
	if (query->groupingSets != NIL)
		refuse_construct("GROUPING SETS, ROLLUP or CUBE");
	if (query->limitCount != NULL || query->limitOffset != NULL)
		refuse_construct("LIMIT or OFFSET");
	if (query->rowMarks != NIL)
		refuse_construct("FOR UPDATE or FOR SHARE");
}

static Operation *
translate_query(Translation *translation, const Level *outer, Query *query)
{
	Level level = {translation, outer, query,
				   palloc0(sizeof(Operation *) * (list_length(query->rtable) + 1))};
	Operation *result;

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (++translation->selects > MAX_SELECTS)
		refuse_construct("more than " CppAsString2(MAX_SELECTS) " SELECTs");
	require_known_clauses(query);

	result = query->setOperations ? translate_set_operation(&level, query->setOperations)
								  : translate_select(&level);
	translation->ordered_selects += query->sortClause != NIL;
	return result;
}

/* Its SQL is for the search_path and the settings that are in force. */
Algebra *
algebra_of_view(Oid view)
{
	Translation *translation = palloc0(sizeof(Translation));

	translation->algebra.root = translate_view(translation, view);
	return &translation->algebra;
}
