/*
 * The changes of a join, from those of its inputs.
 *
 * - An inner join multiplies weights, and distributes over sums.  With A and B as they are now, and
 *   a and b their changes, it has changed by A B - (A - a)(B - b), which is a B + A b - a b.  For
 *   more inputs there is a term for each subset of the changed ones, and the signs alternate.
 * - A semi join depends on whether a row has partners.  Its partners before are its partners now,
 *   less the weights of the changes that match it, which tells if it has lost or gained its first.
 * - An outer join is the inner one plus the rows without a partner.
 *
 * "changes" is a list with the name of each input's staged changes, or NULL for none.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"
#include "utils/timestamp.h"

#include "common/error.h"
#include "common/names.h"
#include "dynamic/joins.h"
#include "dynamic/rows.h"
#include "dynamic/states.h"

/* A join of n changed inputs has 2^n - 1 terms. */
#define MAX_CHANGED_INPUTS 6

/* Planning more than these may take longer than a rebuild. */
#define FEW_TERMS 7

typedef struct Join
{
	Workspace *workspace;
	const Operation *operation;
	List *changes;
	List *unchanged; /* for each input, rows to use in place of its current ones, or NULL */
	List *hints;	 /* SQL that holds for the changes of its second input */
} Join;

void
give_up_for_rebuild(const char *reason)
{
	ereport_domain(ERROR, ERROR_REBUILD_IS_QUICKER,
				   (errcode(ERRCODE_STATEMENT_TOO_COMPLEX), errmsg("%s", reason)));
}

/* The bits of subset say which of the changed inputs are replaced by their changes. */
static char *
join_term(const Join *join, uint32 subset)
{
	List *factors = list_make1(pg_popcount32(subset) % 2 ? "1" : "-1");
	List *from_items = NIL;
	bool is_replaced = false;

	Assert(subset != 0);
	foreach_ptr (const char, rows, join->changes)
	{
		int input = foreach_current_index(rows);

		is_replaced = rows != NULL && (subset & 1);
		subset >>= rows != NULL;
		if (is_replaced)
			factors = lappend(factors, psprintf("i%d.w", input));
		from_items =
			lappend(from_items, input_item(join->operation, input,
										   is_replaced ? rows : list_nth(join->unchanged, input)));
	}
	return projected_sql(join->operation, join_strings(factors, " * "), from_items,
						 is_replaced ? join->hints : NIL);
}

static void
require_quick_planning(Workspace *workspace, const List *terms)
{
	TimestampTz began_at = GetCurrentTimestamp();

	if (workspace->rebuild_ms == 0 || list_length(terms) <= FEW_TERMS)
		return;
	(void) workspace_number(workspace,
							psprintf("SELECT 1 FROM (%s) AS term LIMIT 0", (char *) llast(terms)));
	if ((double) (GetCurrentTimestamp() - began_at) / 1000 * list_length(terms) >
		workspace->rebuild_ms / 2)
		give_up_for_rebuild("so many tables of one join have changed that this is quicker");
}

static List *
inner_join_terms(const Join *join)
{
	List *terms = NIL;
	int changed = 0;

	foreach_ptr (const char, rows, join->changes)
		changed += rows != NULL;
	if (changed > MAX_CHANGED_INPUTS && join->workspace->snapshot != NULL)
		give_up_for_rebuild(
			"more than " CppAsString2(MAX_CHANGED_INPUTS) " tables of one join have changed");
	for (uint32 subset = 1; subset < 1U << Min(changed, MAX_CHANGED_INPUTS); subset++)
		terms = lappend(terms, join_term(join, subset));
	require_quick_planning(join->workspace, terms);
	return terms;
}

/* One value of a changed row, as subqueries, which the planner can use as bounds of an index scan.
 */
static char *
value_sql(const Operation *row, const List *names, const char *changes, bool is_new)
{
	List *items = NIL;

	foreach_ptr (const Column, column, row->outputs)
		items = lappend(items, psprintf("(SELECT %s FROM %s WHERE w %c 0) AS %s",
										column->definition.name, changes, is_new ? '>' : '<',
										(char *) list_nth(names, foreach_current_index(column))));
	return psprintf("(SELECT %s)", join_strings(items, ", "));
}

/* The current rows that pass for one value of the bound, and not for the other. */
static List *
crossing_terms(const Join *join, const Bound *bound, bool is_new)
{
	const Operation *row = list_nth(join->operation->inputs, bound->input);
	const char *changes = list_nth(join->changes, bound->input);
	List *from_items = list_make1(
		psprintf("%s AS twins", value_sql(row, column_names(bound->twins), changes, !is_new)));
	List *terms = NIL;

	for (int input = 0; input < list_length(join->changes); input++)
		from_items = lappend(
			from_items, input_item(join->operation, input,
								   input == bound->input
									   ? value_sql(row, column_names(row->outputs), changes, is_new)
									   : list_nth(join->unchanged, input)));
	foreach_ptr (const Column, crossing, bound->crossings)
		terms = lappend(terms, projected_sql(join->operation, is_new ? "1::bigint" : "-1::bigint",
											 from_items, list_make1(pstrdup(crossing->sql))));
	return terms;
}

/* Each bound in turn is taken back to its old value, at which the other terms then see it. */
static List *
bound_terms(Join *join)
{
	List *terms = NIL;

	foreach_ptr (const Bound, bound, join->operation->bounds)
	{
		const Operation *row = list_nth(join->operation->inputs, bound->input);
		ListCell *changes = list_nth_cell(join->changes, bound->input);

		if (lfirst(changes) == NULL)
			continue;
		terms = list_concat(terms, crossing_terms(join, bound, true));
		terms = list_concat(terms, crossing_terms(join, bound, false));
		lfirst(list_nth_cell(join->unchanged, bound->input)) =
			value_sql(row, column_names(row->outputs), lfirst(changes), false);
		lfirst(changes) = NULL;
	}
	return terms;
}

/* Its changed rows, and the rows that may have gained or lost a partner. */
static const char *
stage_candidates(const Join *join, int side)
{
	const char *own = list_nth(join->changes, side);
	const char *other = list_nth(join->changes, 1 - side);
	List *parts = NIL;

	if (own != NULL)
		parts = lappend(parts, psprintf("SELECT *, true AS is_change FROM %s", own));
	if (other != NULL)
		parts = lappend(
			parts,
			psprintf(
				"SELECT *, false AS is_change FROM %s WHERE EXISTS (SELECT FROM %s WHERE %s)",
				input_item(join->operation, side, NULL), other,
				join_conditions(list_concat_copy(join->operation->conditions_sql, join->hints))));
	return workspace_stage(join->workspace,
						   psprintf("SELECT *, row_number() OVER () AS id FROM (%s) AS candidates",
									join_strings(parts, " UNION ALL ")));
}

/*
 * A FROM item with the rows of one side that have changed, or whose is_matched has, and a weight.
 * The former count with their partners before.  NULL if there can be none.
 */
static char *
matching_item(const Join *join, int side)
{
	const char *candidates = stage_candidates(join, side);
	const char *other_changes = list_nth(join->changes, 1 - side);
	const char *condition = join_conditions(join->operation->conditions_sql);
	char *partners;

	if (candidates == NULL)
		return NULL;
	partners = psprintf("SELECT id, 1::bigint AS has, 1::bigint AS had FROM %s, %s WHERE %s",
						candidates, input_item(join->operation, 1 - side, NULL), condition);
	if (other_changes != NULL)
		partners = psprintf("%s UNION ALL SELECT id, 0, -other.w FROM %s, %s AS other WHERE %s",
							partners, candidates, other_changes, condition);
	return psprintf(
		"(SELECT kept.*, outcome.* FROM %s AS kept LEFT JOIN (SELECT id, sum(has) > 0::numeric AS has, sum(had) > 0::numeric AS had FROM (%s) AS each_partner GROUP BY id)"
		" AS partners USING (id), LATERAL (VALUES (had IS TRUE, CASE WHEN is_change THEN kept.w ELSE -1 END), (has IS TRUE, (NOT is_change)::integer))"
		" AS outcome (is_matched, weight) WHERE weight <> 0 AND (is_change OR has <> had)) AS matching",
		candidates, partners);
}

/* The NULLs come from a join, since a cast would check the constraints of a domain. */
static List *
unmatched_terms(const Join *join)
{
	List *terms = NIL;

	for (int side = 0; side < 2; side++)
	{
		char *matching = join->operation->keeps_unmatched[side] ? matching_item(join, side) : NULL;

		if (matching != NULL)
			terms =
				lappend(terms, outputs_sql(join->operation, "weight",
										   psprintf("%s LEFT JOIN %s ON false WHERE NOT is_matched",
													matching,
													input_item(join->operation, 1 - side, NULL))));
	}
	return terms;
}

static List *
semi_join_terms(const Join *join)
{
	const Operation *operation = join->operation;
	char *matching = matching_item(join, 0);

	if (matching == NULL)
		return NIL;
	return list_make1(outputs_sql(
		operation, "weight",
		operation->columns
			? psprintf("(SELECT *, is_matched AS %s FROM %s) AS marked",
					   (char *) linitial(column_names(operation->columns)), matching)
			: psprintf("%s WHERE %sis_matched", matching, operation->keeps_matched ? "" : "NOT ")));
}

static List *
usable_hints(Workspace *workspace, const Operation *join, const char *changes)
{
	if (join->hints == NIL || changes == NULL ||
		workspace_number(
			workspace, psprintf("SELECT 1 FROM %s WHERE pg_catalog.num_nulls(%s) > 0 LIMIT 1",
								changes, join_strings(column_names(join->hint_columns), ", "))) > 0)
		return NIL;
	return join->hints_sql;
}

/* Returns the name of its net changes, or NULL. */
const char *
stage_join_changes(Workspace *workspace, const Operation *operation, const List *changes)
{
	Join join = {workspace, operation, list_copy(changes), NIL,
				 usable_hints(workspace, operation, llast(changes))};
	bool changes_all_rows = false;
	const char *staged;
	List *terms;

	while (list_length(join.unchanged) < list_length(changes))
		join.unchanged = lappend(join.unchanged, NULL);
	terms = bound_terms(&join);
	foreach_ptr (const Operation, input, operation->inputs)
		changes_all_rows |=
			input->is_single_row && list_nth(join.changes, foreach_current_index(input));
	if (operation->kind == OP_SEMI_JOIN)
		terms = semi_join_terms(&join);
	else
		terms = list_concat(list_concat(terms, inner_join_terms(&join)), unmatched_terms(&join));
	if (terms == NIL)
		return NULL;

	staged = workspace_stage_changes(workspace, join_strings(terms, " UNION ALL "));
	if (changes_all_rows && workspace->last_rows >= FEW_ROWS)
		note_recomputed(workspace, operation);
	return staged;
}
