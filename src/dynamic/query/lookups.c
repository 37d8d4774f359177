/*
 * The columns by which a refresh looks for rows, and so wants an index on.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/relation.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "common/names.h"
#include "dynamic/query/tables.h"
#include "dynamic/query/translation.h"

/* 0 unless it is a column as it is. */
static int
number_of(const Node *expression)
{
	while (expression != NULL && IsA(expression, RelabelType))
		expression = (Node *) ((const RelabelType *) expression)->arg;
	return expression != NULL && IsA(expression, Var) ? ((const Var *) expression)->varattno : 0;
}

static void
add_to_lookup(List **lookups, const Operation *in, Column *column)
{
	Lookup *added;

	foreach_ptr (Lookup, lookup, *lookups)
	{
		if (lookup->in != in)
			continue;
		lookup->columns = list_append_unique_ptr(lookup->columns, column);
		return;
	}
	added = palloc(sizeof(Lookup));
	*added = (Lookup){in, list_make1(column)};
	*lookups = lappend(*lookups, added);
}

/* Follows a column down to where its values are kept.  A document is too long for an index. */
static void
trace(const Operation *operation, int number, List **lookups)
{
	Column *column = find_column(visible_columns(operation), number);
	bool is_own = list_member_ptr(operation->columns, column);

	check_stack_depth();
	if (column == NULL || operation->kind == OP_LIMIT)
		return;
	if ((operation->kind == OP_TABLE && column->attribute > 0 &&
		 column->definition.type != JSONBOID) ||
		(operation->kind == OP_GROUP && list_member_ptr(operation->keys, column)) ||
		(operation->kind == OP_WINDOW && !is_own))
		add_to_lookup(lookups, operation, column);
	else if (operation->kind == OP_UNION_ALL)
	{
		foreach_ptr (const Column, own, operation->columns)
			foreach_ptr (const List, branch, own == column ? operation->branches : NIL)
				trace(list_nth(operation->inputs, foreach_current_index(branch)),
					  ((Column *) list_nth(branch, foreach_current_index(own)))->number, lookups);
	}
	else if (!operation_is_stored(operation))
		foreach_ptr (const Operation, input, operation->inputs)
			trace(input, is_own ? number_of(column->expression) : number, lookups);
}

/* For the partners of the changed rows of one input, in another. */
static List *
lookups_between(const Operation *join, const Operation *changed, const Operation *searched)
{
	Bitmapset *known = numbers_of(changed->outputs);
	List *lookups = NIL;

	foreach_ptr (Node, condition, join->conditions)
	{
		Node *value;
		Node *column;

		if (split_sides(condition, known, &value, &column) &&
			(changed->is_single_row ||
			 op_mergejoinable(((OpExpr *) condition)->opno, exprType(column))))
			trace(searched, number_of(column), &lookups);
	}
	foreach_ptr (Node, hint, changed == llast(join->inputs) ? join->hints : NIL)
		trace(searched, bms_next_member(bms_difference(columns_read(hint), known), -1), &lookups);
	return lookups;
}

static List *
lookups_of_members(const Operation *group)
{
	List *lookups = NIL;

	foreach_ptr (const Aggregate, aggregate, group->aggregates)
		foreach_ptr (const Column, key, aggregate->operand == NULL ? group->keys : NIL)
			trace(linitial(group->inputs), key->number, &lookups);
	return lookups;
}

List *
find_lookups(const List *operations)
{
	List *lookups = NIL;

	foreach_ptr (const Operation, operation, operations)
	{
		CHECK_FOR_INTERRUPTS();
		lookups = list_concat(lookups, lookups_of_members(operation));
		foreach_ptr (const Operation, changed, operation->conditions ? operation->inputs : NIL)
			foreach_ptr (const Operation, searched, operation->inputs)
				if (searched != changed && !operation_is_constant(changed))
					lookups = list_concat(lookups, lookups_between(operation, changed, searched));
	}
	return lookups;
}

/* One that begins with any of the columns will do. */
static bool
is_indexed(Oid table, const List *names)
{
	Relation relation = relation_open(table, AccessShareLock);
	bool is_found = false;

	foreach_oid (index_id, RelationGetIndexList(relation))
	{
		Relation index = index_open(index_id, AccessShareLock);
		AttrNumber first = index->rd_index->indkey.values[0];

		is_found |= index->rd_index->indisvalid && RelationGetIndexPredicate(index) == NIL &&
					first > 0 && names_contain(names, get_attname(table, first, false));
		index_close(index, AccessShareLock);
	}
	relation_close(relation, NoLock);
	return is_found;
}

/* The statements that would make those of the sources. */
List *
missing_indexes(const Algebra *algebra)
{
	List *statements = NIL;

	foreach_ptr (const Lookup, lookup, algebra->lookups)
	{
		Oid table = lookup->in->source ? lookup->in->source->table : InvalidOid;
		bool is_missing = false;
		List *names = NIL;
		char *statement;

		if (!OidIsValid(table) || get_rel_relkind(table) == RELKIND_FOREIGN_TABLE)
			continue;
		foreach_ptr (const Column, column, lookup->columns)
			names = lappend(names, get_attname(table, column->attribute, false));
		foreach_oid (leaf_id, leaves_of(table))
			is_missing |= !is_indexed(leaf_id, names);
		statement =
			psprintf("CREATE INDEX ON %s (%s);", relation_sql_name(table), join_identifiers(names));
		if (is_missing && !names_contain(statements, statement))
			statements = lappend(statements, statement);
	}
	return statements;
}
