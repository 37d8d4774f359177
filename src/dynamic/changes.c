/*
 * Working out the changes of a query's result from those of its tables.
 *
 * A change is a row with a weight: 1 for an insert, -1 for a delete, and one of each for an update.
 * A table is the sum of its rows with weight 1, so that the table after a change is the table
 * before plus its changes.  algebra.c has made the query a tree of a few operations, and each has a
 * rule that gives its own changes from those of its inputs:
 *
 * - A filter, a projection and UNION ALL treat each row by itself, so they apply to the changes as
 *   they do to rows.
 * - An inner join multiplies weights, and distributes over sums.  With A and B as they are now, and
 *   a and b their changes, it has changed by A B - (A - a)(B - b), which is a B + A b - a b.  For
 *   more inputs there is a term for each subset of the changed ones, and the signs alternate.
 * - An outer join is the inner one plus its unmatched rows.  A row's partners before are its
 *   partners now, less the weights of the changes that match it, which tells if it has
 *   lost or gained its first.
 * - GROUP BY and DISTINCT store their groups.  A group that a change reaches gives its old row with
 *   weight -1, and its new one with 1: see groups.c.
 *
 * Each rule is exact, so by induction the root's changes turn the old result into the new.  They
 * are added up by row, so that what cancels is not written.  No rule needs a table as it was, which
 * no snapshot could show.  All that they need is that the tables and the changes are of one moment,
 * and refresh.c sees to that by reading both under one snapshot.
 *
 * Each function returns the name of staged rows, or NULL for no changes.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/pg_bitutils.h"

#include "common/names.h"
#include "dynamic/changes.h"
#include "dynamic/groups.h"
#include "dynamic/rows.h"

/* A join of n changed inputs has 2^n - 1 terms. */
#define MAX_CHANGED_INPUTS 6

static const char *changes_of(Workspace *workspace, const Operation *operation);

static const char *
stage_union(Workspace *workspace, const List *terms)
{
	return terms ? workspace_stage(workspace, join_strings(terms, " UNION ALL ")) : NULL;
}

/* The bits of subset say which of the changed inputs are replaced by their changes. */
static char *
join_term(const Operation *join, const List *changes, uint32 subset)
{
	List *factors = list_make1(pg_popcount32(subset) % 2 ? "1" : "-1");
	List *from_items = NIL;

	Assert(subset != 0 && list_length(changes) == list_length(join->inputs));
	for (int i = 0; i < list_length(changes); i++)
	{
		const char *rows = list_nth(changes, i);
		bool is_replaced = rows != NULL && (subset & 1);

		subset >>= rows != NULL;
		if (is_replaced)
			factors = lappend(factors, psprintf("i%d.w", i));
		from_items = lappend(
			from_items,
			psprintf("%s AS i%d", is_replaced ? rows : current_rows(list_nth(join->inputs, i)), i));
	}
	return projected_sql(join, join_strings(factors, " * "), from_items);
}

/* A B - (A - a)(B - b) is a B + A b - a b, and likewise for more inputs. */
static List *
inner_join_terms(const Workspace *workspace, const Operation *join, const List *changes)
{
	List *terms = NIL;
	int changed = 0;

	foreach_ptr (const char, rows, changes)
		changed += rows != NULL;
	if (changed > MAX_CHANGED_INPUTS && workspace->snapshot != NULL)
		ereport(ERROR,
				(errcode(ERRCODE_STATEMENT_TOO_COMPLEX),
				 errmsg("more than %d tables of one join have changed", MAX_CHANGED_INPUTS)));
	for (uint32 subset = 1; subset < 1U << Min(changed, MAX_CHANGED_INPUTS); subset++)
		terms = lappend(terms, join_term(join, changes, subset));
	return terms;
}

/* Its changed rows, and the rows that may have gained or lost a partner. */
static const char *
stage_candidates(Workspace *workspace, const Operation *join, int side, const List *changes)
{
	const Operation *kept = list_nth(join->inputs, side);
	const char *own = list_nth(changes, side);
	const char *other = list_nth(changes, 1 - side);
	List *parts = NIL;

	if (own != NULL)
		parts = lappend(parts, psprintf("SELECT *, true AS is_change FROM %s", own));
	if (other != NULL)
		parts = lappend(
			parts,
			psprintf(
				"SELECT *, false AS is_change FROM %s AS kept WHERE EXISTS (SELECT FROM %s WHERE %s)",
				current_rows(kept), other, join_conditions(join->conditions)));
	return workspace_stage(workspace,
						   psprintf("SELECT *, row_number() OVER () AS id FROM (%s) AS candidates",
									join_strings(parts, " UNION ALL ")));
}

/* The NULLs come from a join, since a cast would check the constraints of a domain. */
static List *
padded_with_nulls(const Operation *join, int side)
{
	List *items = NIL;

	for (int input = 0; input < 2; input++)
	{
		foreach_ptr (Column, output, output_columns(list_nth(join->inputs, input)))
		{
			const NewColumn *column = &output->definition;

			items = lappend(items, input == side ? pstrdup(column->name)
												 : psprintf("padding.%s", column->name));
		}
	}
	return items;
}

/*
 * A changed row counts if it had no partner, and a current one if it has lost or gained
 * its first.
 */
static char *
unmatched_term(const Operation *join, int side, const List *changes, const char *candidates)
{
	const char *condition = join_conditions(join->conditions);
	const char *other_rows = current_rows(list_nth(join->inputs, 1 - side));
	const char *other_changes = list_nth(changes, 1 - side);
	char *partners =
		psprintf("SELECT id, 1::bigint AS has, 1::bigint AS had FROM %s, %s AS other WHERE %s",
				 candidates, other_rows, condition);

	if (other_changes != NULL)
		partners = psprintf("%s UNION ALL SELECT id, 0, -other.w FROM %s, %s AS other WHERE %s",
							partners, candidates, other_changes, condition);
	return psprintf(
		"SELECT * FROM (SELECT %s FROM %s AS kept LEFT JOIN (SELECT id, sum(has)::bigint AS has, sum(had)::bigint AS had FROM (%s) AS each_partner GROUP BY id)"
		" AS partners USING (id) LEFT JOIN %s AS padding ON false) AS unmatched WHERE w <> 0",
		select_list(
			padded_with_nulls(join, side),
			"CASE WHEN is_change THEN kept.w * (coalesce(had, 0) = 0)::integer"
			" ELSE (coalesce(has, 0) = 0)::integer - (coalesce(had, 0) = 0)::integer END AS w"),
		candidates, partners, other_rows);
}

static List *
unmatched_terms(Workspace *workspace, const Operation *join, const List *changes)
{
	List *terms = NIL;

	for (int side = 0; side < 2; side++)
	{
		const char *candidates =
			join->keeps_unmatched[side] ? stage_candidates(workspace, join, side, changes) : NULL;

		if (candidates != NULL)
			terms = lappend(terms, unmatched_term(join, side, changes, candidates));
	}
	return terms;
}

static const char *
changes_of(Workspace *workspace, const Operation *operation)
{
	List *changes = NIL;
	List *terms = NIL;
	bool has_changed = false;

	check_stack_depth();
	if (operation->kind == OP_TABLE && operation->source->changes != NULL)
		return workspace_stage(
			workspace,
			projected_sql(operation, "w", list_make1(pstrdup(operation->source->changes))));
	foreach_ptr (const Operation, input_operation, operation->inputs)
	{
		changes = lappend(changes, copy_text(changes_of(workspace, input_operation)));
		has_changed |= llast(changes) != NULL;
	}
	if (!has_changed)
		return NULL;
	if (operation->kind == OP_GROUP)
		return group_apply(workspace, operation, linitial(changes));
	if (operation->kind != OP_UNION_ALL)
		return stage_union(workspace, list_concat(inner_join_terms(workspace, operation, changes),
												  unmatched_terms(workspace, operation, changes)));
	foreach_ptr (const char, rows, changes)
		if (rows != NULL)
			terms = lappend(terms, union_branch_sql(operation, foreach_current_index(rows), rows));
	return stage_union(workspace, terms);
}

/* From those of the sources. Brings the stored groups up to date, and returns the net changes. */
const char *
stage_changes(Workspace *workspace, const Algebra *algebra)
{
	const char *changes = changes_of(workspace, algebra->root);

	return changes ? workspace_stage(workspace,
									 net_changes_sql(column_names(output_columns(algebra->root)),
													 psprintf("TABLE %s", changes)))
				   : NULL;
}
