/*
 * The stored rows of LIMIT and OFFSET, and how changes reach them.
 *
 * It stores the first rows of its input, with a reserve behind those that it shows.  Either these
 * are all the rows, or they are marked as cut, and no other row comes before the last of them.
 * Changes behind that last row are then of no interest.  One that ties with it is applied as far
 * as it can be, since any of tied rows will do; WITH TIES always stores all of them.  Only when the
 * reserve is used up is the input read again.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "common/names.h"
#include "dynamic/rows.h"
#include "dynamic/states.h"

#define SMALLEST_RESERVE 200

static const Operation *
input_of(const Operation *limit)
{
	return linitial(limit->inputs);
}

static List *
limit_columns(const Operation *limit)
{
	return list_concat_copy(input_of(limit)->outputs, list_make2(plain_column("is_shown", BOOLOID),
																 plain_column("is_cut", BOOLOID)));
}

static int64
rows_needed(const Operation *limit)
{
	return limit->offset + limit->count;
}

/* So that a refresh shows the same of tied rows as the last one, while nothing changes. */
static char *
total_order_sql(const Operation *limit)
{
	return psprintf("%s incsync.row_image(%s)",
					limit->order_sql[0] ? psprintf("%s,", limit->order_sql) : " ORDER BY",
					row_of(column_names(input_of(limit)->outputs)));
}

static const char *
stage_first_rows(Workspace *workspace, const Operation *limit, const char *from_item, bool is_cut)
{
	int64 capacity = 2 * rows_needed(limit) + SMALLEST_RESERVE;
	const char *first = workspace_stage(
		workspace, psprintf("SELECT * FROM %s%s FETCH FIRST " INT64_FORMAT " ROWS %s", from_item,
							limit->order_sql, capacity, limit->with_ties ? "WITH TIES" : "ONLY"));

	if (first == NULL)
		return NULL;
	is_cut |= workspace_count(workspace, first) >= capacity;
	if (!is_cut && workspace_count(workspace, first) >= FEW_ROWS)
		note_recomputed(workspace, input_of(limit));
	return workspace_stage(
		workspace,
		psprintf(
			"SELECT %s FROM %s WINDOW places AS (%s), ranks AS (%s)",
			select_list(
				column_names(input_of(limit)->outputs),
				psprintf("row_number() OVER places > " INT64_FORMAT " AND %s <= " INT64_FORMAT
						 " AS is_shown, %s AS is_cut",
						 limit->offset,
						 limit->with_ties ? "rank() OVER ranks" : "row_number() OVER places",
						 limit->count > 0 ? rows_needed(limit) : 0, is_cut ? "true" : "false")),
			first, total_order_sql(limit), limit->order_sql));
}

static const char *
compute_limit(Workspace *workspace, const Operation *limit)
{
	return stage_first_rows(workspace, limit, input_item(limit, 0, NULL), false);
}

/* The stored rows, with the changes that reach them. */
static const char *
stage_known_rows(Workspace *workspace, const Operation *limit, const char *changes, bool is_cut)
{
	char *both = psprintf(
		"(SELECT *, count(*) FILTER (WHERE is_stored) OVER (%s RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) AS stored_behind"
		" FROM (%s UNION ALL SELECT *, false FROM %s) AS each_row) AS placed%s",
		limit->order_sql,
		psprintf("SELECT %s FROM %s",
				 select_list(column_names(input_of(limit)->outputs),
							 "1::bigint AS w, true AS is_stored"),
				 limit->state),
		changes, is_cut ? " WHERE stored_behind > 0" : "");

	return workspace_stage_changes(workspace, outputs_sql(input_of(limit), "w", both));
}

static const char *
apply_to_limit(Workspace *workspace, const Operation *limit, const char *changes)
{
	bool is_cut = workspace_number(
		workspace, psprintf("SELECT is_cut::integer FROM %s LIMIT 1", limit->state));
	const char *known = stage_known_rows(workspace, limit, changes, is_cut);
	int64 count =
		known ? workspace_number(workspace, psprintf("SELECT sum(w) FROM %s WHERE w > 0", known))
			  : 0;
	const char *differences;

	if (is_cut && count < Max(rows_needed(limit), 1))
	{
		known = compute_limit(workspace, limit);
		note_recomputed(workspace, input_of(limit));
	}
	else if (known != NULL)
		known = stage_first_rows(
			workspace, limit,
			psprintf("(SELECT *, generate_series(1::bigint, w) AS copy FROM %s) AS known", known),
			is_cut);
	differences = state_replace(workspace, limit, "true", known);
	return differences ? workspace_stage_changes(
							 workspace, outputs_sql(limit, "w::bigint",
													psprintf("%s WHERE is_shown", differences)))
					   : NULL;
}

const StateMethods limit_methods = {limit_columns, compute_limit, apply_to_limit};
