/*
 * Putting the expressions of a query in terms of the columns of operations: see translation.h.
 */
#include "postgres.h"

#include "access/relation.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "common/compat.h"
#include "common/names.h"
#include "dynamic/query/repeatable.h"
#include "dynamic/query/translation.h"

typedef struct Attachment
{
	Level *level;
	Operation *operation;
} Attachment;

static void
note_whole_row(const Var *var, int levels_up, void *indexes)
{
	if (levels_up == 0 && var->varattno == 0)
		*(Bitmapset **) indexes = bms_add_member(*(Bitmapset **) indexes, var->varno);
}

static bool
note_whole_rows(Node *node, Bitmapset **indexes)
{
	visit_vars(node, note_whole_row, indexes);
	return false;
}

Bitmapset *
find_whole_rows(Query *query)
{
	Bitmapset *indexes = NULL;

	(void) query_tree_walker(query, note_whole_rows, &indexes, 0);
	return indexes;
}

/* What the source's view calls it. */
static char *
read_attribute(Translation *translation, Source *source, AttrNumber attribute)
{
	if (attribute_is_virtual(source->table, attribute))
		note_obstacle(translation, "a virtual generated column");
	foreach_int (known, source->attributes)
		if (known == attribute)
			return psprintf("v%d", foreach_current_index(known) + 1);
	source->attributes = lappend_int(source->attributes, attribute);
	return psprintf("v%d", list_length(source->attributes));
}

static char *
read_whole_row(Translation *translation, Source *source, Oid type)
{
	Relation relation = relation_open(source->table, AccessShareLock);
	List *names = NIL;

	for (int i = 0; i < RelationGetNumberOfAttributes(relation); i++)
		if (!TupleDescAttr(RelationGetDescr(relation), i)->attisdropped)
			names = lappend(names, read_attribute(translation, source, (AttrNumber) (i + 1)));
	relation_close(relation, NoLock);
	return psprintf("ROW(%s)::%s", join_strings(names, ", "), format_type_be_qualified(type));
}

static Column *
table_column(Translation *translation, Operation *table, const Var *var)
{
	Column *added;

	foreach_ptr (Column, column, table->columns)
		if (column->attribute == var->varattno)
			return column;
	added = add_operation_column(
		translation, table, definition_of((const Node *) var),
		sql_template("%s", var->varattno == 0
							   ? read_whole_row(translation, table->source, var->vartype)
							   : read_attribute(translation, table->source, var->varattno)));
	added->attribute = var->varattno;
	return added;
}

/* Whatever its varlevelsup, it is taken to be of this level. */
static Node *
resolve_own_var(Level *level, const Var *var)
{
	const RangeTblEntry *entry = rt_fetch(var->varno, level->query->rtable);
	Operation *relation = level->relations[var->varno];
	const List *columns = level->columns[var->varno];

	if (var->varattno < 0 || (var->varattno == 0 && entry->rtekind == RTE_JOIN))
	{
		note_obstacle(level->translation,
					  var->varattno < 0 ? "a system column" : "the whole row of a join");
		return (Node *) makeNullConst(var->vartype, var->vartypmod, var->varcollid);
	}
	if (entry->rtekind == RTE_JOIN)
		return resolve(level, list_nth(entry->joinaliasvars, var->varattno - 1));
	if (relation == NULL)
		elog(ERROR, "range table entry %d is read before it is translated", var->varno);
	if (relation->kind == OP_TABLE)
		return var_of(table_column(level->translation, relation, var));
	return var_of(var->varattno == 0 ? llast(columns) : list_nth(columns, var->varattno - 1));
}

/* For a Var inside a subquery, which sees the groups of an outer query if that has them yet. */
static Node *
resolve_from_inside(Node *node, void *innermost)
{
	Level *level = innermost;
	Node *resolved;

	if (!IsA(node, Var))
		return NULL;
	for (Index up = 0; up < ((Var *) node)->varlevelsup; up++)
		level = level->outer;
	resolved = resolve_own_var(level, (Var *) node);
	return level->is_after_grouping ? resolve_groups(resolved, level) : resolved;
}

static Node *
resolve_vars(Node *node, Level *level)
{
	if (node == NULL || !IsA(node, Var))
		return expression_tree_mutator(node, resolve_vars, level);
	return ((Var *) node)->varlevelsup > 0 ? resolve_from_inside(node, level)
										   : resolve_own_var(level, (Var *) node);
}

static void
note_obstacles_in(const Level *level, Node *node)
{
	foreach_ptr (const char, obstacle, obstacles_in(node))
		note_obstacle(level->translation, obstacle);
}

/* It leaves the queries of SubLinks as they are. */
Node *
resolve(Level *level, Node *expression)
{
	Node *flat = flatten_grouping(level->query, expression);

	note_obstacles_in(level, flat);
	return resolve_vars(flat, level);
}

/* For the clauses that follow GROUP BY, if there is one. */
Node *
resolve_output(Level *level, Node *expression)
{
	Node *resolved = resolve(level, expression);

	return level->group ? resolve_groups(resolved, level) : resolved;
}

/* For a subquery that reads no table, and so stays a Query. */
Node *
resolve_within(Level *level, Query *subquery)
{
	note_obstacles_in(level, (Node *) subquery);
	return replace_in((Node *) subquery, resolve_from_inside, level);
}

/* A subquery in the ON of an outer join is computed by the side that it reads. */
static Operation *
side_for(Level *level, Operation *join, const SubLink *link)
{
	Bitmapset *read =
		bms_join(columns_read(replace_in(link->subselect, resolve_from_inside, level)),
				 columns_read(link->testexpr));
	bool reads_left = bms_overlap(read, numbers_of(visible_columns(linitial(join->inputs))));
	bool reads_right = bms_overlap(read, numbers_of(visible_columns(lsecond(join->inputs))));
	ListCell *side = list_nth_cell(join->inputs, reads_right ? 1 : 0);

	if (reads_left && reads_right)
		note_obstacle(level->translation, "a subquery that reads both sides of an outer join");
	return lfirst(side) = make_passing(list_make1(lfirst(side)));
}

static Node *
attach_node(Node *node, Attachment *attachment)
{
	Level *level = attachment->level;
	Operation *operation = attachment->operation;
	SubLink *link;

	if (node != NULL && IsA(node, WindowFunc))
		return attach_window(level, operation, (WindowFunc *) node);
	node = expression_tree_mutator(node, attach_node, attachment);
	if (node == NULL || !IsA(node, SubLink))
		return node;

	link = (SubLink *) node;
	if (reads_tables((Query *) link->subselect))
		return attach_subquery(
			level, operation->kind == OP_SELECT ? operation : side_for(level, operation, link),
			link);
	link->subselect = resolve_within(level, (Query *) link->subselect);
	return node;
}

/* The operation is an OP_SELECT or an OP_OUTER_JOIN. */
Node *
attach(Level *level, Operation *operation, Node *resolved)
{
	Node *attached = attach_node(resolved, &(Attachment){level, operation});

	if (expression_returns_set(attached) && has_subquery(attached))
		note_obstacle(level->translation,
					  "a set-returning function and a subquery in one expression");
	return attached;
}

static Node *
pass_operand_on(Node *node, Attachment *attachment)
{
	Operation *select = attachment->operation;

	if (node == NULL || !(IsA(node, Var) || IsA(node, SubLink) || is_clock_value(node)))
		return expression_tree_mutator(node, pass_operand_on, attachment);
	if (IsA(node, Var) && select->passes_inputs_on &&
		bms_is_member(((Var *) node)->varattno, input_numbers(select)))
		return node;
	return var_of(add_computed(attachment->level->translation, select, node));
}

/* For an expression of the stored operation that reads select.  It then reads only its columns. */
Node *
attach_as_input(Level *level, Operation *select, Node *resolved)
{
	return pass_operand_on(attach(level, select, resolved), &(Attachment){level, select});
}

/* Returns the other conjuncts.  Those come last, so that their subqueries serve fewer rows. */
List *
add_plain_conditions(Level *level, Operation *select, Node *resolved)
{
	List *others = NIL;

	foreach_ptr (Node, conjunct, conjuncts_of(resolved))
	{
		if (has_subquery(conjunct))
			others = lappend(others, conjunct);
		else
			select->conditions = lappend(select->conditions, conjunct);
	}
	return others;
}

void
add_subquery_conditions(Level *level, Operation *select, const List *conjuncts)
{
	List *others = NIL;

	foreach_ptr (Node, conjunct, conjuncts)
		if (!filter_by_subquery(level, select, conjunct))
			others = lappend(others, conjunct);
	foreach_ptr (Node, conjunct, others)
	{
		Node *attached = attach(level, select, conjunct);

		select->conditions = lappend(select->conditions, attached);
	}
}
