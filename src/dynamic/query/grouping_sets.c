/*
 * Translating GROUPING SETS, ROLLUP and CUBE into a UNION ALL of one OP_GROUP for each set.
 *
 * The query is first translated as if it were grouped by all keys at once.  That operation then
 * becomes the union, and keeps its columns, so that what reads it need not change.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "parser/parse_agg.h"
#include "utils/builtins.h"

#include "common/list.h"
#include "dynamic/query/translation.h"

#define MAX_SETS 64

static Node *
integer_of(int value)
{
	return (Node *) makeConst(INT4OID, -1, InvalidOid, sizeof(int32), Int32GetDatum(value), false,
							  true);
}

Node *
add_grouping_call(Level *level, GroupingFunc *call)
{
	if (level->query->groupingSets == NIL)
		return integer_of(0);
	level->grouping_calls =
		lappend(level->grouping_calls,
				make_column(level->translation, definition_of_type(INT4OID), (Node *) call));
	level->group->columns = lappend(level->group->columns, llast(level->grouping_calls));
	return var_of(llast(level->grouping_calls));
}

static int
grouping_bits(const GroupingFunc *call, const List *set)
{
	int bits = 0;

	foreach_int (reference, call->refs)
		bits = bits << 1 | !list_member_int(set, reference);
	return bits;
}

/* The keys past those of GROUP BY depend on a primary key that is in every set. */
static Operation *
make_group_of_set(const Level *level, const List *set)
{
	const List *clauses = level->query->groupClause;
	Operation *group = make_operation(OP_GROUP, list_copy(level->group->inputs));

	foreach_ptr (Column, key, level->group->keys)
		if (foreach_current_index(key) >= list_length(clauses) ||
			list_member_int(
				set, (int) list_nth_node(SortGroupClause, clauses, foreach_current_index(key))
						 ->tleSortGroupRef))
			add_key(level->translation, group, key);
	group->aggregates = level->group->aggregates;
	foreach_ptr (const Aggregate, aggregate, group->aggregates)
		group->columns = lappend(group->columns, aggregate->result);
	return group;
}

/* A plain cast of NULL would check the constraints of a domain. */
static Operation *
make_branch(const Level *level, const List *set)
{
	Operation *group = make_group_of_set(level, set);
	Operation *branch = make_operation(OP_SELECT, list_make1(group));

	foreach_ptr (const Column, column, level->group->columns)
	{
		NewColumn definition = column->definition;

		if (list_member_ptr(group->columns, column))
			add_computed(level->translation, branch, var_of(column));
		else if (list_member_ptr(level->grouping_calls, column))
			add_computed(level->translation, branch,
						 integer_of(grouping_bits((GroupingFunc *) column->expression, set)));
		else
		{
			definition.collation = InvalidOid;
			add_operation_column(
				level->translation, branch, definition,
				sql_template("(SELECT NULL::%s WHERE false)", column_type_sql(&definition)));
		}
	}
	return branch;
}

void
expand_sets(Level *level)
{
	const Query *query = level->query;
	List *sets = expand_grouping_sets(query->groupingSets, query->groupDistinct, -1);
	List *columns = NIL;
	List *branches = NIL;

	if (list_length(sets) > MAX_SETS)
		note_obstacle(level->translation, "more than " CppAsString2(MAX_SETS) " grouping sets");
	foreach_ptr (const List, set, list_truncate(sets, MAX_SETS))
		branches = lappend(branches, make_branch(level, set));
	foreach_ptr (const Column, column, level->group->columns)
	{
		columns = lappend(columns, palloc(sizeof(Column)));
		*(Column *) llast(columns) = (Column){column->definition, column->number};
	}
	*level->group = *make_union_all(branches);
	level->group->columns = columns;
}
