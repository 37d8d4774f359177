/*
 * Writing the table that users read, or one of stored rows.
 *
 * It has no key, so a row is found by its image, and a changed row is deleted and inserted.
 */
#include "postgres.h"

#include "common/names.h"
#include "common/settings.h"
#include "dynamic/result.h"
#include "dynamic/rows.h"

char *
result_hash_sql(const List *columns)
{
	return psprintf("incsync.row_hash(%s)", row_of(columns));
}

static int64
delete_rows(Workspace *workspace, const ResultTable *table, const char *places)
{
	return workspace_write(
		workspace,
		psprintf(
			"DELETE FROM %s AS t USING %s AS gone WHERE t.tableoid = gone.leaf AND t.ctid = gone.place",
			table->name, places));
}

static int64
insert_rows(Workspace *workspace, const ResultTable *table, const char *from_items)
{
	return workspace_write(
		workspace,
		psprintf("INSERT INTO %s (%s) SELECT %s FROM %s", table->name,
				 join_strings(list_concat_copy(table->columns, table->stamp_columns), ", "),
				 join_strings(list_concat_copy(table->aliases, table->stamp_values), ", "),
				 from_items));
}

/* Until the table is analyzed, the planner does not know how selective the hash is. */
static const char *
stage_places(Workspace *workspace, const ResultTable *table, const char *changes)
{
	List *stored = prefixed("t.", table->columns);
	List *gone = prefixed("gone.", table->aliases);
	int level = settings_push();
	const char *places;

	settings_set("enable_seqscan", "off");
	places = workspace_stage(
		workspace,
		psprintf(
			"SELECT copies.* FROM (SELECT * FROM %s WHERE w < 0 OFFSET 0) AS gone, LATERAL (SELECT t.tableoid AS leaf, t.ctid AS place FROM %s AS t"
			" WHERE %s = %s AND incsync.row_image(%s) = incsync.row_image(%s) LIMIT -gone.w) AS copies",
			changes, table->name, result_hash_sql(stored), result_hash_sql(gone), row_of(stored),
			row_of(gone)));
	settings_pop(level);
	return places;
}

void
result_apply(Workspace *workspace, const ResultTable *table, const char *changes, RunCounts *counts)
{
	const char *places = stage_places(workspace, table, changes);

	counts->deleted = places ? delete_rows(workspace, table, places) : 0;
	if (counts->deleted !=
		workspace_number(workspace, psprintf("SELECT -sum(w) FROM %s WHERE w < 0", changes)))
		ereport(ERROR, (errcode(ERRCODE_NO_DATA_FOUND),
						errmsg("%s lacks rows that the last refresh left in it", table->name)));
	counts->inserted = insert_rows(workspace, table,
								   psprintf("%s, generate_series(1::bigint, w) AS copy", changes));
}

/* The stored rows that are too many, with their places, and the rows that are missing. */
const char *
result_stage_differences(Workspace *workspace, const ResultTable *table, const char *rows)
{
	return workspace_stage(
		workspace,
		psprintf(
			"SELECT * FROM (SELECT *, sum(w) OVER image AS net, count(*) OVER image AS copies, row_number() OVER image AS copy"
			" FROM (SELECT %s FROM %s AS wanted UNION ALL SELECT %s FROM %s WHERE %s) AS both_sides"
			" WINDOW image AS (PARTITION BY incsync.row_image(%s) ORDER BY w ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)) AS compared"
			" WHERE copy <= -net OR copy > copies - net",
			select_list(table->aliases, "1 AS w, NULL::oid AS leaf, NULL::tid AS place"), rows,
			select_list(table->columns, "-1, tableoid, ctid"), table->name,
			table->condition ? table->condition : "true", row_of(table->aliases)));
}

void
result_write_differences(Workspace *workspace, const ResultTable *table, const char *differences,
						 RunCounts *counts)
{
	counts->deleted = delete_rows(
		workspace, table, psprintf("(SELECT leaf, place FROM %s WHERE w < 0)", differences));
	counts->inserted = insert_rows(workspace, table, psprintf("%s WHERE w > 0", differences));
}

/* It writes only the differences.  TRUNCATE would block readers, or show them an empty table. */
void
result_overwrite(Workspace *workspace, const ResultTable *table, const char *rows,
				 RunCounts *counts)
{
	const char *differences;

	if (workspace->snapshot != NULL &&
		workspace_number(workspace, psprintf("SELECT 1 FROM %s LIMIT 1", table->name)) == 0)
	{
		counts->read = counts->inserted =
			insert_rows(workspace, table, psprintf("%s AS wanted", rows));
		return;
	}
	differences = result_stage_differences(workspace, table, rows);
	if (differences != NULL)
		result_write_differences(workspace, table, differences, counts);
	counts->read = workspace_number(workspace, psprintf("SELECT count(*) FROM %s", table->name));
}
