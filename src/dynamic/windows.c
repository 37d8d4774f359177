/*
 * The stored rows of window functions, and how changes reach them.
 *
 * A stored row has the hash of its partition, the input's columns, and the functions' values.  So
 * a partition that has changed is computed from its stored rows and the changes, and no source is
 * read.  Partitions that share a hash are computed together, which does no harm.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "common/names.h"
#include "dynamic/rows.h"
#include "dynamic/states.h"

static const Operation *
input_of(const Operation *window)
{
	return linitial(window->inputs);
}

static List *
window_columns(const Operation *window)
{
	return lcons(plain_column("hash", INT8OID),
				 list_concat_copy(input_of(window)->outputs, window->columns));
}

static const char *
stage_partitions(Workspace *workspace, const Operation *window, const char *from_items)
{
	List *keys = column_names(window->keys);
	List *items =
		lcons(psprintf("%s AS hash", hash_sql(keys)), column_names(input_of(window)->outputs));

	return workspace_stage(
		workspace, psprintf("SELECT %s FROM %s WINDOW part AS (%s%s)",
							join_strings(list_concat(items, column_items(window->columns)), ", "),
							from_items, keys ? "PARTITION BY " : "", join_strings(keys, ", ")));
}

static const char *
compute_windows(Workspace *workspace, const Operation *window)
{
	return stage_partitions(workspace, window, input_item(window, 0, NULL));
}

static const char *
apply_to_windows(Workspace *workspace, const Operation *window, const char *changes)
{
	char *is_changed = psprintf("hash = ANY (ARRAY(SELECT DISTINCT %s FROM %s))",
								hash_sql(column_names(window->keys)), changes);
	const char *members = workspace_stage_changes(
		workspace,
		psprintf("%s WHERE %s UNION ALL TABLE %s",
				 outputs_sql(input_of(window), "1::bigint", window->state), is_changed, changes));
	const char *differences;

	if (members != NULL &&
		workspace_number(workspace, psprintf("SELECT 1 FROM %s WHERE w < 0 LIMIT 1", members)) > 0)
		ereport(ERROR, (errcode(ERRCODE_NO_DATA_FOUND),
						errmsg("%s lacks rows that the last refresh left in it", window->state)));
	if (members != NULL)
		members = stage_partitions(
			workspace, window,
			psprintf("(SELECT *, generate_series(1::bigint, w) AS copy FROM %s) AS members",
					 members));
	differences = state_replace(workspace, window, is_changed, members);
	if (workspace_count(workspace, members) >= FEW_ROWS &&
		!state_has_more_rows(workspace, window, workspace_count(workspace, members)))
		note_recomputed(workspace, window);
	return differences
			   ? workspace_stage_changes(workspace, outputs_sql(window, "w::bigint", differences))
			   : NULL;
}

const StateMethods window_methods = {window_columns, compute_windows, apply_to_windows};
