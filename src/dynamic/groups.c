/*
 * The stored rows of GROUP BY and DISTINCT, and how changes reach them.
 *
 * A stored row has the hash of its keys, the keys, its number of input rows, and each aggregate.
 * Count, sum and avg are stored as totals, which a change is added to.
 */
#include "postgres.h"

#include "utils/lsyscache.h"

#include "common/names.h"
#include "dynamic/groups.h"
#include "dynamic/rows.h"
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

static List *
totals_of(const Operation *group)
{
	List *totals = add_total(NIL, "members", INT8OID, "w");
	const char *spelling = spelling_sql(group);

	if (spelling != NULL)
		totals = add_total(totals, "spellings", INT8OID, psprintf("%s * w", spelling));
	foreach_ptr (const Aggregate, aggregate, group->aggregates)
	{
		const char *operand = aggregate->operand;

		if (aggregate->arithmetic != BY_RECOMPUTING)
			totals = add_total(totals, psprintf("count_%s", operand), INT8OID,
							   psprintf("CASE WHEN %s IS NOT NULL THEN w END", operand));
		if (aggregate->arithmetic != BY_SUM && aggregate->arithmetic != BY_AVERAGE)
			continue;
		totals = add_total(totals, psprintf("sum_%s", operand), NUMERICOID,
						   psprintf("CASE w WHEN 1 THEN %1$s ELSE %1$s * w::numeric END", operand));
		totals = add_total(totals, psprintf("scales_%s", operand), INT8OID,
						   psprintf("scale(%s) * w", operand));
	}
	return totals;
}

static List *
recomputed_columns(const Operation *group)
{
	List *columns = NIL;

	foreach_ptr (const Aggregate, aggregate, group->aggregates)
		if (aggregate->arithmetic == BY_RECOMPUTING)
			columns = lappend(columns, aggregate->result);
	return columns;
}

List *
group_state_columns(const Operation *group)
{
	List *columns = list_concat(list_make1(plain_column("hash", INT8OID)), group->keys);

	foreach_ptr (const Total, total, totals_of(group))
		columns = lappend(columns, plain_column(total->name, total->type));
	return list_concat(columns, recomputed_columns(group));
}

static char *
result_sql(const Aggregate *aggregate)
{
	const NewColumn *result = &aggregate->result->definition;

	if (aggregate->arithmetic == BY_RECOMPUTING)
		return pstrdup(result->name);
	if (aggregate->arithmetic == BY_COUNT)
		return psprintf("count_%s AS %s", aggregate->operand, result->name);
	return psprintf("CASE WHEN count_%1$s > 0 THEN sum_%1$s%2$s END AS %3$s", aggregate->operand,
					aggregate->arithmetic == BY_AVERAGE
						? psprintf(" / count_%s::numeric", aggregate->operand)
					: result->type == INT8OID ? "::bigint"
											  : "",
					result->name);
}

/* For rows with the columns of its state. */
char *
group_results_sql(const Operation *group, const char *from_item, int weight)
{
	List *items = column_names(group->keys);

	foreach_ptr (const Aggregate, aggregate, group->aggregates)
		items = lappend(items, result_sql(aggregate));
	return psprintf("SELECT %s FROM %s", select_list(items, psprintf("(%d)::bigint AS w", weight)),
					from_item);
}

/* Equal keys have equal hashes, also if their images differ. */
static char *
hash_sql(const List *keys)
{
	return keys ? psprintf("hash_record_extended(%s, 0::bigint)", row_of(keys))
				: pstrdup("0::bigint");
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
	List *aggregates = NIL;

	foreach_ptr (const Column, column, recomputed_columns(group))
		aggregates =
			lappend(aggregates, psprintf("%s AS %s", column->sql, column->definition.name));
	return totalled_sql(group, aggregates, from_item);
}

void
group_rebuild(Workspace *workspace, const Operation *group)
{
	const char *rows = workspace_stage(
		workspace, computed_state_sql(group, current_rows(linitial(group->inputs))));

	workspace_write(workspace, psprintf("DELETE FROM %s", group->state));
	if (rows != NULL)
		workspace_write(workspace, psprintf("INSERT INTO %s TABLE %s", group->state, rows));
}

/* What the changes of a group add up to, and what tells whether adding them is enough. */
static char *
changed_groups_sql(const Operation *group, const char *changes)
{
	List *more = NIL;

	foreach_ptr (const Aggregate, aggregate, group->aggregates)
		if (aggregate->arithmetic == BY_SUM || aggregate->arithmetic == BY_AVERAGE)
			more =
				lappend(more, psprintf("max(scale(%1$s)) FILTER (WHERE w < 0) AS lost_scale_%1$s",
									   aggregate->operand));
	return totalled_sql(group, more, changes);
}

/*
 * Adding does not undo NaN or infinity.  Nor does it lower the scale of a sum, which is the
 * highest of any row's: if such a row has gone, only the total of the scales proves that
 * another is left.  Likewise, only the total of the spellings proves that a key looks as in all
 * rows.
 */
static char *
needs_recomputing_sql(const Operation *group)
{
	List *reasons = list_make1("members < 0");
	const char *spelling = spelling_sql(group);

	if (recomputed_columns(group) != NIL)
		return pstrdup("true");
	if (spelling != NULL)
		reasons = lappend(reasons, psprintf("spellings <> members * %s", spelling));
	foreach_ptr (const Aggregate, aggregate, group->aggregates)
		if (aggregate->arithmetic != BY_COUNT)
			reasons = lappend(
				reasons,
				psprintf(
					"count_%1$s > 0 AND (scale(sum_%1$s) IS NULL OR lost_scale_%1$s = scale(sum_%1$s)"
					" AND scales_%1$s <= count_%1$s * (scale(sum_%1$s) - 1))",
					aggregate->operand));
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
			total->type == INT8OID
				? psprintf("coalesce(s.%1$s, 0) + d.%1$s AS %1$s", total->name)
				: psprintf(
					  "CASE WHEN coalesce(s.%2$s, 0) + d.%2$s = 0 THEN 0 ELSE coalesce(s.%1$s, 0) + d.%1$s END AS %1$s, lost_scale%3$s",
					  total->name, count, strchr(total->name, '_')));
	}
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
			matches, psprintf("i.%1$s %2$s g.%1$s", name,
							  (char *) list_nth(group->equalities, foreach_current_index(name))));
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

	if (recomputed_columns(group) == NIL)
		parts = list_make1(psprintf("SELECT %s FROM %s WHERE NOT is_stale AND %s",
									join_strings(column_names(group_state_columns(group)), ", "),
									merged, exists));
	if (stale != NULL)
		parts = lappend(parts, computed_state_sql(group, members_of(workspace, group, stale)));
	return parts ? workspace_stage(workspace, join_strings(parts, " UNION ALL ")) : NULL;
}

/* Takes the changes of its input, and returns its own. */
const char *
group_apply(Workspace *workspace, const Operation *group, const char *changes)
{
	const char *merged = workspace_stage(workspace, merged_groups_sql(group, changes));
	const char *states = stage_new_states(workspace, group, merged);
	char *results = group_results_sql(
		group, psprintf("%s WHERE ctid IN (SELECT place FROM %s)", group->state, merged), -1);
	const char *own;

	if (states != NULL)
		results = psprintf("%s UNION ALL %s", results, group_results_sql(group, states, 1));
	own = workspace_stage(workspace, net_changes_sql(column_names(group->columns), results));
	workspace_write(workspace, psprintf("DELETE FROM %s WHERE ctid IN (SELECT place FROM %s)",
										group->state, merged));
	if (states != NULL)
		workspace_write(workspace, psprintf("INSERT INTO %s TABLE %s", group->state, states));
	return own;
}
