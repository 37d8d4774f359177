/*
 * The stored rows of GROUP BY and DISTINCT, and how changes reach them.
 *
 * A stored row has the hash of its keys, the keys, its number of input rows, and each aggregate.
 * Count, sum and avg are stored as totals, which a change is added to.  Min and max are compared
 * with the values that come and go.  For any other, the rows of a changed group are read again.
 */
#include "postgres.h"

#include "utils/lsyscache.h"

#include "common/names.h"
#include "dynamic/groups.h"
#include "dynamic/query/expressions.h"
#include "dynamic/rows.h"
#include "dynamic/states.h"
#include "source/types.h"

/* A column that is the sum of something over the rows of a group. */
typedef struct Total
{
	char *name;
	Oid type;
	char *addend; /* SQL, for an input row with its weight */
} Total;

static List *
add_total(List *totals, char *name, Oid type, char *addend)
{
	Total *total = palloc(sizeof(Total));

	*total = (Total){name, type, addend};
	return lappend(totals, total);
}

/* NULL for one whose result is stored as it is. */
static const char *
operand_of(const Aggregate *aggregate)
{
	return aggregate->operand ? aggregate->operand->definition.name : NULL;
}

static bool
has_sum(const Aggregate *aggregate)
{
	return aggregate->arithmetic == BY_SUM || aggregate->arithmetic == BY_AVERAGE;
}

static bool
is_always_recomputed(const Operation *group)
{
	foreach_ptr (const Aggregate, aggregate, group->aggregates)
		if (aggregate->arithmetic == BY_RECOMPUTING)
			return true;
	return false;
}

/* Those of numeric, float and citext need not. */
static bool
equal_values_look_alike(const NewColumn *key)
{
	Oid type = getBaseType(key->type);

	if (type == TEXTOID || type == VARCHAROID)
		return OidIsValid(key->collation) && get_collation_isdeterministic(key->collation);
	return type_is_integer(type) || type_is_enum(type) || type == BOOLOID || type == DATEOID ||
		   type == TIMESTAMPOID || type == TIMESTAMPTZOID || type == UUIDOID;
}

/* A number for how a row's keys look, small enough to be summed. NULL if equal keys look alike. */
static char *
spelling_sql(const Operation *group)
{
	List *keys = NIL;

	foreach_ptr (Column, column, group->keys)
		if (!equal_values_look_alike(&column->definition))
			keys = lappend(keys, column);
	return keys ? psprintf("(incsync.row_hash(%s) >> 36)", row_of(column_names(keys))) : NULL;
}

/* In a sum of these, each scale has twelve digits to count its values in. */
static char *
unit_of_scale(const char *value)
{
	return psprintf("('1e' OPERATOR(pg_catalog.||) 12 * scale(%s))::numeric", value);
}

static List *
totals_of(const Operation *group)
{
	List *totals = add_total(NIL, "members", INT8OID, "w");
	const char *spelling = spelling_sql(group);

	if (spelling != NULL)
		totals = add_total(totals, "spellings", INT8OID, psprintf("%s * w", spelling));
	foreach_ptr (const Aggregate, aggregate, group->aggregates)
	{
		const char *operand = operand_of(aggregate);

		if (operand != NULL)
			totals = add_total(totals, psprintf("count_%s", operand), INT8OID,
							   psprintf("CASE WHEN %s IS NOT NULL THEN w END", operand));
		if (!has_sum(aggregate))
			continue;
		totals = add_total(totals, psprintf("sum_%s", operand), NUMERICOID,
						   psprintf("CASE w WHEN 1 THEN %1$s ELSE %1$s * w::numeric END", operand));
		if (aggregate->mixes_scales)
			totals = add_total(totals, psprintf("by_scale_%s", operand), NUMERICOID,
							   psprintf("%s * w::numeric", unit_of_scale(operand)));
		else
			totals = add_total(totals, psprintf("scales_%s", operand), INT8OID,
							   psprintf("scale(%s) * w", operand));
	}
	return totals;
}

static List *
stored_results(const Operation *group)
{
	List *columns = NIL;

	foreach_ptr (const Aggregate, aggregate, group->aggregates)
		if (aggregate->operand == NULL)
			columns = lappend(columns, aggregate->result);
	return columns;
}

static List *
group_state_columns(const Operation *group)
{
	List *columns = list_concat(list_make1(plain_column("hash", INT8OID)), group->keys);

	foreach_ptr (const Total, total, totals_of(group))
		columns = lappend(columns, plain_column(total->name, total->type));
	return list_concat(columns, stored_results(group));
}

static char *
result_sql(const Aggregate *aggregate)
{
	const NewColumn *result = &aggregate->result->definition;

	if (aggregate->operand == NULL)
		return pstrdup(result->name);
	if (aggregate->arithmetic == BY_COUNT)
		return psprintf("count_%s AS %s", operand_of(aggregate), result->name);
	return psprintf("CASE WHEN count_%1$s > 0 THEN sum_%1$s%2$s END AS %3$s", operand_of(aggregate),
					aggregate->arithmetic == BY_AVERAGE
						? psprintf(" / count_%s::numeric", operand_of(aggregate))
					: result->type == INT8OID ? "::bigint"
											  : "",
					result->name);
}

/* For rows with the columns of its state. */
char *
group_results_sql(const Operation *group, const char *from_item, int weight)
{
	List *items = NIL;

	foreach_ptr (const Column, key, group->keys)
		if (list_member_ptr(group->outputs, key))
			items = lappend(items, pstrdup(key->definition.name));
	foreach_ptr (const Aggregate, aggregate, group->aggregates)
		if (list_member_ptr(group->outputs, aggregate->result))
			items = lappend(items, result_sql(aggregate));
	return psprintf("SELECT %s FROM %s", select_list(items, psprintf("(%d)::bigint AS w", weight)),
					from_item);
}

/* NULL equals NULL. */
static char *
same_keys_sql(const Operation *group, const char *left, const char *right)
{
	List *keys = column_names(group->keys);

	return keys ? psprintf("record_eq(%s, %s)", row_of(prefixed(left, keys)),
						   row_of(prefixed(right, keys)))
				: pstrdup("true");
}

/* The hash, the keys, the totals and then more. */
static char *
totalled_sql(const Operation *group, const List *more, const char *from_item)
{
	List *keys = column_names(group->keys);
	List *items = list_concat(list_make1(psprintf("%s AS hash", hash_sql(keys))), keys);

	foreach_ptr (const Total, total, totals_of(group))
		items =
			lappend(items, psprintf("coalesce(sum(%s), 0)::%s AS %s", total->addend,
									total->type == INT8OID ? "bigint" : "numeric", total->name));
	return psprintf("SELECT %s FROM %s AS input GROUP BY %s",
					join_strings(list_concat(items, more), ", "), from_item,
					keys ? join_strings(keys, ", ") : "()");
}

static char *
computed_state_sql(const Operation *group, const char *from_item)
{
	return totalled_sql(group, column_items(stored_results(group)), from_item);
}

static const char *
compute_groups(Workspace *workspace, const Operation *group)
{
	return workspace_stage(workspace,
						   computed_state_sql(group, current_rows(linitial(group->inputs))));
}

/* What the changes of a group add up to, and what tells whether adding them is enough. */
static char *
changed_groups_sql(const Operation *group, const char *changes)
{
	List *more = NIL;

	foreach_ptr (const Aggregate, aggregate, group->aggregates)
	{
		if (has_sum(aggregate))
			more =
				lappend(more, psprintf("max(scale(%1$s)) FILTER (WHERE w < 0) AS lost_scale_%1$s",
									   operand_of(aggregate)));
		if (aggregate->arithmetic == BY_COMPARING)
			more = list_concat(more, column_items(list_make2(aggregate->gained, aggregate->lost)));
	}
	return totalled_sql(group, more, changes);
}

/*
 * Adding does not undo NaN or infinity.  Nor does it lower the scale of a sum, which is the
 * highest of any row's: if such a row has gone, the total of the scales may prove that another is
 * left.  That fails where most are lower, as with ELSE 0, so there each scale is counted.
 */
static char *
inexact_sum_sql(const Aggregate *aggregate)
{
	const char *operand = operand_of(aggregate);

	return psprintf(
		"count_%1$s > 0 AND (scale(sum_%1$s) IS NULL OR lost_scale_%1$s = scale(sum_%1$s) AND %2$s)",
		operand,
		aggregate->mixes_scales
			? psprintf("by_scale_%s < %s", operand, unit_of_scale(psprintf("sum_%s", operand)))
			: psprintf("scales_%1$s <= count_%1$s * (scale(sum_%1$s) - 1)", operand));
}

/*
 * Only the total of the spellings proves that a key looks as in all rows.  A maximum stands if it
 * beats every value that has gone.
 */
static char *
needs_recomputing_sql(const Operation *group)
{
	List *reasons = list_make1("members < 0");
	const char *spelling = spelling_sql(group);

	if (is_always_recomputed(group))
		return pstrdup("true");
	if (spelling != NULL)
		reasons = lappend(reasons, psprintf("spellings <> members * %s", spelling));
	foreach_ptr (const Aggregate, aggregate, group->aggregates)
	{
		if (aggregate->arithmetic == BY_COMPARING)
			reasons = lappend(
				reasons,
				psprintf(
					"pg_catalog.num_nulls(lost_%1$s) = 0 AND (%1$s %2$s lost_%1$s) IS NOT TRUE",
					aggregate->result->definition.name, aggregate->comparison));
		if (has_sum(aggregate))
			reasons = lappend(reasons, inexact_sum_sql(aggregate));
	}
	return psprintf("(%s) IS TRUE", join_strings(reasons, " OR "));
}

/* Each changed group with its new totals. */
static char *
merged_groups_sql(const Operation *group, const char *changes)
{
	List *keys = column_names(group->keys);
	List *items = list_concat(list_make2("s.ctid AS place", "d.hash"), prefixed("d.", keys));

	foreach_ptr (const Total, total, totals_of(group))
	{
		const char *count =
			psprintf("count%s", strchr(total->name, '_') ? strchr(total->name, '_') : "");

		items = lappend(
			items,
			!glob_matches("sum_*", total->name)
				? psprintf("coalesce(s.%1$s, 0) + d.%1$s AS %1$s", total->name)
				: psprintf(
					  "CASE WHEN coalesce(s.%2$s, 0) + d.%2$s = 0 THEN 0 ELSE coalesce(s.%1$s, 0) + d.%1$s END AS %1$s, lost_scale%3$s",
					  total->name, count, strchr(total->name, '_')));
	}
	foreach_ptr (const Aggregate, aggregate, group->aggregates)
		if (aggregate->arithmetic == BY_COMPARING)
			items = lappend(
				items,
				psprintf(
					"CASE WHEN pg_catalog.num_nulls(s.%1$s) = 1 OR gained_%1$s %2$s s.%1$s THEN gained_%1$s ELSE s.%1$s END AS %1$s, lost_%1$s",
					aggregate->result->definition.name, aggregate->comparison));
	return psprintf(
		"SELECT *, %s AS is_stale FROM (SELECT %s FROM (%s) AS d LEFT JOIN %s AS s ON s.hash = d.hash AND %s) AS merged",
		needs_recomputing_sql(group), join_strings(items, ", "), changed_groups_sql(group, changes),
		group->state, same_keys_sql(group, "s.", "d."));
}

/* Keys without NULL are found by their own operators, which can use the source's indexes. */
static char *
members_of(Workspace *workspace, const Operation *group, const char *stale)
{
	char *input = current_rows(linitial(group->inputs));
	List *keys = column_names(group->keys);
	List *matches = NIL;
	List *nulls = NIL;
	char *sql;

	if (keys == NIL)
		return input;
	foreach_ptr (char, name, keys)
	{
		matches = lappend(
			matches,
			psprintf("i.%1$s %2$s g.%1$s", name,
					 equality_sql(((Column *) list_nth(group->keys, foreach_current_index(name)))
									  ->definition.type)));
		nulls = lappend(nulls, psprintf("i.%s IS NOT DISTINCT FROM NULL", name));
	}
	sql = psprintf("SELECT * FROM %s AS i WHERE EXISTS (SELECT FROM %s AS g WHERE %s)", input,
				   stale, join_conditions(matches));
	stale = workspace_stage(
		workspace, psprintf("SELECT * FROM %s AS i WHERE %s", stale, join_strings(nulls, " OR ")));
	if (stale != NULL)
		sql = psprintf(
			"%s UNION ALL SELECT * FROM %s AS i WHERE (%s) AND EXISTS (SELECT FROM %s AS g WHERE g.hash = %s AND %s)",
			sql, input, join_strings(nulls, " OR "), stale, hash_sql(prefixed("i.", keys)),
			same_keys_sql(group, "i.", "g."));
	return psprintf("(%s)", sql);
}

/* Without keys there is one group, also of no rows. */
static const char *
stage_new_states(Workspace *workspace, const Operation *group, const char *merged)
{
	const char *exists = group->keys ? "members <> 0" : "true";
	const char *stale = workspace_stage(
		workspace, psprintf("SELECT * FROM %s WHERE is_stale AND %s", merged, exists));
	List *parts = NIL;

	if (stale != NULL && !state_has_more_rows(workspace, group, workspace_count(workspace, stale)))
		note_recomputed(workspace, linitial(group->inputs));
	if (!is_always_recomputed(group))
		parts = list_make1(psprintf("SELECT %s FROM %s WHERE NOT is_stale AND %s",
									join_strings(column_names(group_state_columns(group)), ", "),
									merged, exists));
	if (stale != NULL)
		parts = lappend(parts, computed_state_sql(group, members_of(workspace, group, stale)));
	return parts ? workspace_stage(workspace, join_strings(parts, " UNION ALL ")) : NULL;
}

static const char *
apply_to_groups(Workspace *workspace, const Operation *group, const char *changes)
{
	const char *merged = workspace_stage(workspace, merged_groups_sql(group, changes));
	const char *states = stage_new_states(workspace, group, merged);
	char *old =
		psprintf("%s WHERE ctid = ANY (ARRAY(SELECT place FROM %s WHERE place IS NOT NULL))",
				 group->state, merged);
	char *results = group_results_sql(group, old, -1);
	const char *own;

	if (states != NULL)
		results = psprintf("%s UNION ALL %s", results, group_results_sql(group, states, 1));
	own = workspace_stage_changes(workspace, results);
	workspace_write(workspace, psprintf("DELETE FROM %s", old));
	if (states != NULL)
		workspace_write(workspace, psprintf("INSERT INTO %s TABLE %s", group->state, states));
	return own;
}

const StateMethods group_methods = {group_state_columns, compute_groups, apply_to_groups};
