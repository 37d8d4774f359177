/*
 * Translating FROM and WHERE.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_relation.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteManip.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "common/compat.h"
#include "common/names.h"
#include "dynamic/query/tables.h"
#include "dynamic/query/translation.h"

/* All uses of a CTE share its operations, and so agree on which of tied rows it has. */
typedef struct TranslatedCte
{
	const CommonTableExpr *cte;
	Operation *rows; /* NULL while it is being translated */
	int selects;
	int ordered_selects;
} TranslatedCte;

static Operation *
translate_table(Translation *translation, const RangeTblEntry *entry)
{
	Operation *table = make_operation(OP_TABLE, NIL);
	Algebra *algebra = &translation->algebra;

	foreach_ptr (const char, obstacle, obstacles_to_capture(entry))
		note_obstacle(translation, obstacle);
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

	if (RelationIsSecurityView(relation))
		note_obstacle(translation,
					  psprintf("the security_barrier view %s", relation_sql_name(view)));
	relation_close(relation, NoLock);
	foreach_ptr (const char, obstacle, obstacles_to_naming(view))
		note_obstacle(translation, obstacle);
	translation->algebra.views = list_append_unique_oid(translation->algebra.views, view);
	return translate_query(translation, NULL, view_query(view));
}

static List *
vars_of_entry(const RangeTblEntry *entry)
{
	List *vars;

	expand_entry(unconstify(RangeTblEntry *, entry), &vars);
	return vars;
}

/* Without a query, it stands in for what cannot be translated. */
static Operation *
make_rows(Translation *translation, const RangeTblEntry *entry, Node *query)
{
	Operation *rows = make_operation(OP_ROWS, NIL);
	SubLink *link = makeNode(SubLink);

	link->subLinkType = EXPR_SUBLINK;
	link->subselect = query;
	rows->rows = (Node *) link;
	foreach_ptr (Node, var, vars_of_entry(entry))
		add_operation_column(translation, rows, definition_of(var), NULL);
	return rows;
}

/* The arguments are computed by select, and seen from a query of their own. */
static Node *
resolve_arguments(Level *level, Operation *select, Node *arguments)
{
	Node *resolved = copyObjectImpl(attach(level, select, resolve(level, arguments)));

	IncrementVarSublevelsUp(resolved, 1, 0);
	return resolved;
}

/* SELECT * FROM it, which PostgreSQL knows how to print. */
static Query *
select_all_from(RangeTblEntry *entry)
{
	RangeTblRef *reference = makeNode(RangeTblRef);
	Query *query = makeNode(Query);

	entry->lateral = false;
	entry->inFromCl = true;
	reference->rtindex = 1;
	query->commandType = CMD_SELECT;
	query->rtable = list_make1(entry);
	query->jointree = makeFromExpr(list_make1(reference), NULL);
	foreach_ptr (Expr, var, vars_of_entry(entry))
		query->targetList = lappend(
			query->targetList,
			makeTargetEntry(var, (AttrNumber) (foreach_current_index(var) + 1), "value", false));
	return query;
}

/* Or VALUES. */
static Operation *
translate_function(Level *level, Operation *select, const RangeTblEntry *original)
{
	RangeTblEntry *entry = copyObjectImpl(original);

	foreach_node (RangeTblFunction, function, entry->functions)
		function->funcexpr = resolve_arguments(level, select, function->funcexpr);
	entry->values_lists = (List *) resolve_arguments(level, select, (Node *) entry->values_lists);
	entry->tablefunc = (TableFunc *) resolve_arguments(level, select, (Node *) entry->tablefunc);
	return make_rows(level->translation, entry, (Node *) select_all_from(entry));
}

static void
note_outer_var(const Var *var, int levels_up, void *is_found)
{
	*(bool *) is_found = true;
}

/* One that reads nothing but itself, such as a series of dates, is a constant.  Else NULL. */
static Operation *
translate_recursion(Level *level, const RangeTblEntry *original, const CommonTableExpr *cte)
{
	RangeTblEntry *entry = copyObjectImpl(original);
	bool reads_more = reads_tables(castNode(Query, cte->ctequery));
	Query *query;

	visit_vars(cte->ctequery, note_outer_var, &reads_more);
	if (reads_more)
		return NULL;
	entry->ctelevelsup = 0;
	query = select_all_from(entry);
	query->cteList = list_make1(copyObjectImpl(cte));
	query->hasRecursive = true;
	return make_rows(level->translation, entry, resolve_within(level, query));
}

/* As an OP_SELECT, it shows which of its columns are just the time. */
static bool
is_only_values(const Query *query)
{
	return query->jointree->fromlist == NIL && query->setOperations == NULL && !query->hasAggs &&
		   !query->hasWindowFuncs && !query->hasSubLinks && query->groupClause == NIL &&
		   query->groupingSets == NIL && query->havingQual == NULL &&
		   query->distinctClause == NIL && query->limitCount == NULL && query->limitOffset == NULL;
}

static Operation *
translate_subquery(Level *level, const RangeTblEntry *entry, Query *query)
{
	return reads_tables(query) || is_only_values(query)
			   ? translate_query(level->translation, level, query)
			   : make_rows(level->translation, entry, resolve_within(level, query));
}

static bool
reads_outer_query(Operation *rows)
{
	Bitmapset *unknown = columns_read_under(rows);

	foreach_ptr (const Operation, part, operations_under(rows))
		unknown = bms_del_members(unknown, numbers_of(part->columns));
	return !bms_is_empty(unknown);
}

/*
 * Each use gets names of its own.  A CTE that reads an outer query, or nothing, is translated anew
 * for each, since it will be changed to suit its place.
 */
static Operation *
share_cte(Level *level, const RangeTblEntry *entry, const CommonTableExpr *cte)
{
	Translation *translation = level->translation;
	TranslatedCte *first;

	foreach_ptr (const TranslatedCte, known, translation->ctes)
	{
		if (known->cte != cte)
			continue;
		if (known->rows == NULL)
			return make_rows(translation, entry, NULL);
		count_selects(translation, known->selects);
		translation->ordered_selects += known->ordered_selects;
		return make_projection(translation, known->rows, known->rows->columns);
	}
	first = palloc(sizeof(TranslatedCte));
	*first = (TranslatedCte){cte, NULL, -translation->selects, -translation->ordered_selects};
	translation->ctes = lappend(translation->ctes, first);
	first->rows = translate_query(translation, level, castNode(Query, cte->ctequery));
	if (reads_outer_query(first->rows) || operation_is_constant(first->rows))
		translation->ctes = list_delete_ptr(translation->ctes, first);
	first->selects += translation->selects;
	first->ordered_selects += translation->ordered_selects;
	return make_projection(translation, first->rows, first->rows->columns);
}

static Operation *
translate_cte(Level *level, const RangeTblEntry *entry)
{
	for (Index up = 0; up < entry->ctelevelsup; up++)
		level = level->outer;
	foreach_ptr (const CommonTableExpr, cte, level->query->cteList)
	{
		Query *query = castNode(Query, cte->ctequery);
		Operation *constant;

		if (strcmp(cte->ctename, entry->ctename) != 0)
			continue;
		if (cte->cterecursive && !entry->self_reference &&
			(constant = translate_recursion(level, entry, cte)) != NULL)
			return constant;
		if (cte->cterecursive)
			note_obstacle(level->translation, "WITH RECURSIVE");
		if (cte->cterecursive || (cte->cterefcount > 1 && reads_tables(query)))
			return share_cte(level, entry, cte);
		return translate_subquery(level, entry, query);
	}
	elog(ERROR, "could not find CTE \"%s\"", entry->ctename);
}

/* The type of a subquery's row has no name, and takes those of its fields from a query. */
static Operation *
with_whole_row(Translation *translation, Operation *relation, RangeTblEntry *entry)
{
	Operation *select = make_projection(translation, relation, relation->columns);
	Var *whole = makeWholeRowVar(entry, 1, 0, false);
	List *fields = NIL;

	foreach_ptr (const Column, column, relation->columns)
		fields = lappend(fields,
						 sql_template("%e AS %s", var_of(column),
									  quote_identifier(strVal(list_nth(
										  entry->eref->colnames, foreach_current_index(column))))));
	add_operation_column(
		translation, select, definition_of((Node *) whole),
		whole->vartype == RECORDOID
			? sql_template("(SELECT (whole.*)::record FROM (SELECT %l) AS whole)", fields)
			: sql_template("ROW(%l)::%s", vars_of(relation->columns),
						   format_type_be_qualified(whole->vartype)));
	return select;
}

/* select is the one that it will be an input of. */
Operation *
translate_relation(Level *level, Operation *select, int index)
{
	RangeTblEntry *entry = rt_fetch(index, level->query->rtable);
	Operation *relation;

	if (entry->rtekind == RTE_SUBQUERY)
		relation = translate_subquery(level, entry, entry->subquery);
	else if (entry->rtekind == RTE_CTE)
		relation = translate_cte(level, entry);
	else if (entry->rtekind != RTE_RELATION)
		relation = translate_function(level, select, entry);
	else if (entry->relkind == RELKIND_VIEW)
		relation = translate_view(level->translation, entry->relid);
	else
		relation = translate_table(level->translation, entry);

	if (relation->kind != OP_TABLE && bms_is_member(index, level->whole_rows))
		relation = with_whole_row(level->translation, relation, entry);
	level->columns[index] = list_copy(relation->columns);

	/* A function's row type may have dropped columns. */
	foreach_ptr (const String, name, entry->rtekind == RTE_FUNCTION ? entry->eref->colnames : NIL)
		if (name->sval[0] == '\0')
			level->columns[index] =
				list_insert_nth(level->columns[index], foreach_current_index(name), NULL);
	return level->relations[index] = relation;
}

/* The one input that has all of those columns that any has, unless it may read others itself. */
static ListCell *
find_supplier(const Operation *select, const Bitmapset *columns)
{
	Bitmapset *wanted = bms_intersect(columns, input_numbers(select));
	ListCell *cell;

	foreach (cell, select->inputs)
		if (!operation_is_constant(lfirst(cell)) &&
			bms_is_subset(wanted, numbers_of(visible_columns(lfirst(cell)))))
			return cell;
	return NULL;
}

static Operation *
join_laterally(Translation *translation, Operation *left, Operation *right)
{
	Operation *join = make_passing(list_make2(left, right));

	if (join_aggregates(translation, left, right))
		return right;
	decorrelate(translation, join);
	return join;
}

static void
add_input(Translation *translation, Operation *select, Operation *input)
{
	Bitmapset *read = select->inputs ? columns_read_under(input) : NULL;
	ListCell *supplier;

	if (operation_is_constant(input) || !bms_overlap(read, input_numbers(select)))
		select->inputs = lappend(select->inputs, input);
	else if ((supplier = find_supplier(select, read)) != NULL)
		lfirst(supplier) = join_laterally(translation, lfirst(supplier), input);
	else
	{
		Operation *join = join_laterally(translation, take_rows(select), input);

		select->inputs = list_make1(join);
	}
}

/* For LEFT JOIN LATERAL.  A constant side is joined to one empty row, once for each on the left. */
static Operation *
make_independent(Translation *translation, Operation *join)
{
	Operation *left = linitial(join->inputs);
	Operation *right = lsecond(join->inputs);

	if (!bms_overlap(columns_read_under(right), numbers_of(visible_columns(left))))
		return join;
	if (operation_is_constant(right))
	{
		linitial(join->inputs) = make_passing(NIL);
		return make_passing(list_make2(left, join));
	}
	if (join->conditions == NIL && join_aggregates(translation, left, right))
		return right;
	decorrelate(translation, join);
	return join;
}

static List *add_from_item(Level *level, Operation *select, Node *item);

static Operation *
translate_join_side(Level *level, Node *side)
{
	Operation *select = make_passing(NIL);

	add_subquery_conditions(level, select, add_from_item(level, select, side));
	return take_rows(select);
}

static Operation *
translate_outer_join(Level *level, const JoinExpr *written)
{
	Operation *left = translate_join_side(level, written->larg);
	Operation *join = make_left_join(left, translate_join_side(level, written->rarg));

	join->keeps_unmatched[0] = written->jointype != JOIN_RIGHT;
	join->keeps_unmatched[1] = written->jointype != JOIN_LEFT;
	join->conditions = conjuncts_of(attach(level, join, resolve(level, written->quals)));
	return make_independent(level->translation, join);
}

/*
 * Inner joins all go into one operation, so that the planner may order them.  Returns the
 * conditions that have subqueries.
 */
static List *
add_from_item(Level *level, Operation *select, Node *item)
{
	const JoinExpr *join = (const JoinExpr *) item;
	List *later;

	check_stack_depth();
	if (IsA(item, RangeTblRef) || join->jointype != JOIN_INNER)
	{
		add_input(level->translation, select,
				  IsA(item, RangeTblRef)
					  ? translate_relation(level, select, ((RangeTblRef *) item)->rtindex)
					  : translate_outer_join(level, join));
		return NIL;
	}
	later = add_from_item(level, select, join->larg);
	later = list_concat(later, add_from_item(level, select, join->rarg));
	return list_concat(later, add_plain_conditions(level, select, resolve(level, join->quals)));
}

/* With WHERE. */
void
add_from_clause(Level *level, Operation *select)
{
	const FromExpr *from = level->query->jointree;
	int ordered_selects = level->translation->ordered_selects;
	List *later = NIL;

	foreach_ptr (Node, item, from->fromlist)
		later = list_concat(later, add_from_item(level, select, item));
	level->has_ordered_input = level->translation->ordered_selects > ordered_selects;
	later = list_concat(later, add_plain_conditions(level, select, resolve(level, from->quals)));
	add_subquery_conditions(level, select, later);
}
