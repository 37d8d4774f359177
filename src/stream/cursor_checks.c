/*
 * Checking how well a cursor column finds changes.  A weakness is never an error.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "utils/builtins.h"

#include "capture/cursor/guarantee.h"
#include "capture/cursor/pass.h"
#include "source/deparse.h"
#include "source/describe.h"
#include "stream/inspect.h"
#include "stream/kinds.h"

#define RECENT_ROWS 10000

/* Past this size, recent rows are looked for only where indexes lead. */
#define LARGEST_SCANNED_TABLE 5000000

static Finding *
problem_from_warning(const char *check, const Warning *warning)
{
	return make_finding(check, VERDICT_PROBLEM,
						psprintf("%s. %s", warning->message, warning->hint));
}

static Finding *
check_type(const Cursor *cursor)
{
	const SourceColumn *column = cursor->column;
	const char *remark;
	Verdict verdict = VERDICT_PROBLEM;

	if (cursor_misses_repeated_hour(cursor))
		remark = psprintf("holds local time, and clocks go back in time zone %s, so rows of the "
						  "repeated hour are missed. Set lookback to '1 hour', or use timestamptz",
						  cursor->time_zone);
	else if (column->base_type == DATEOID)
		remark = "makes every run read the last day again. A timestamptz column is cheaper";
	else if (cursor->kind == CURSOR_OTHER)
		remark = "works only if each new value sorts after all earlier ones, which random values "
				 "do not. Otherwise use a timestamptz column";
	else
	{
		verdict = VERDICT_OK;
		remark = cursor->kind == CURSOR_TIME
					 ? "suits a cursor"
					 : "suits a cursor; an update is seen only if it raises it";
	}
	return make_finding("type", verdict, psprintf("%s %s", column->type_label, remark));
}

static Finding *
check_nulls(const StreamPlan *plan, const CursorMarks *marks)
{
	if (marks->has_nulls)
		return problem_from_warning("nulls", warn_of_null_cursors(plan));
	return make_finding("nulls", VERDICT_OK, "no row has a NULL cursor");
}

static Finding *
check_index(const StreamPlan *plan)
{
	const SourceTable *table = plan->table;
	const char *name = quote_identifier(plan->cursor->column->original_name);

	if (plan->cursor->column->number == 0)
		return make_finding(
			"index", VERDICT_UNKNOWN,
			psprintf("the query computes %s. Index the column or expression behind it", name));
	if (table->kind == RELKIND_VIEW || table->kind == RELKIND_FOREIGN_TABLE)
		return make_finding(
			"index", VERDICT_UNKNOWN,
			psprintf("%s has no indexes of its own. Index %s in the table behind it",
					 table->sql_name, name));
	if (source_column_is_indexed(plan->reader, table, plan->cursor->column))
		return make_finding("index", VERDICT_OK, psprintf("%s is indexed", name));
	return make_finding("index", VERDICT_PROBLEM,
						psprintf("%s has no index, so every run scans the table. At the source, "
								 "run: CREATE INDEX %sON %s (%s);",
								 name,
								 table->kind == RELKIND_PARTITIONED_TABLE ? "" : "CONCURRENTLY ",
								 table->sql_name, name));
}

/* The cursor and the age of the writing transaction, for rows that may be recent. */
static char *
candidate_rows(const StreamPlan *plan)
{
	const SourceColumn *cursor = plan->cursor->column;
	char *all = psprintf("SELECT %s AS value, pg_catalog.age(s.xmin) AS age FROM %s WHERE %s",
						 deparse_value(cursor), deparse_from(plan->table),
						 deparse_null_test(cursor, false));
	const SourceColumn *key =
		plan->table->primary_key ? linitial(plan->table->primary_key) : cursor;

	if (plan->table->estimated_rows <= LARGEST_SCANNED_TABLE)
		return all;
	return psprintf("(%s ORDER BY %s DESC LIMIT %d) UNION (%s ORDER BY %s DESC LIMIT %d)", all,
					deparse_value(cursor), RECENT_ROWS, all, deparse_value(key), RECENT_ROWS);
}

/* A row is out of order if an older transaction wrote a higher cursor value. */
static Finding *
check_order(const StreamPlan *plan)
{
	char kind = plan->table->kind;
	TextRows *rows;

	if ((kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE) || !plan->table->shows_xmin)
		return make_finding("order", VERDICT_UNKNOWN,
							"only a table shows the order in which its rows were written");

	rows = reader_query(
		plan->reader, QUERY_DATA,
		psprintf("SELECT pg_catalog.count(*), pg_catalog.count(*) FILTER"
				 " (WHERE rank OPERATOR(pg_catalog.<) earlier) FROM"
				 " (SELECT rank, pg_catalog.max(rank) OVER (ORDER BY age DESC"
				 "   GROUPS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS earlier FROM"
				 "  (SELECT age, pg_catalog.dense_rank() OVER (ORDER BY value) AS rank FROM"
				 "   (SELECT * FROM (%s) c WHERE age OPERATOR(pg_catalog.>=) 0 AND %s"
				 "    ORDER BY age LIMIT %d) recent) ranked) compared",
				 candidate_rows(plan), cursor_safe_condition(plan->cursor, "c.value"),
				 RECENT_ROWS));

	if (rows_int(rows, 0, 1) == 0)
		return make_finding(
			"order", VERDICT_OK,
			psprintf("the %s most recent rows are in order", rows_text(rows, 0, 0)));
	return make_finding(
		"order", VERDICT_PROBLEM,
		psprintf("%s of the %s most recent rows are out of order: each has a lower "
				 "cursor than a row written before it. A run in between misses it, "
				 "unless its value was taken in its own transaction. Set lookback to "
				 "the largest such delay, or use a column that the source sets",
				 rows_text(rows, 0, 1), rows_text(rows, 0, 0)));
}

static Finding *
check_future(const StreamPlan *plan, const CursorMarks *marks)
{
	if (marks->largest != NULL && !marks->largest_is_safe)
		return problem_from_warning("future", warn_of_unsafe_cursors(plan, marks));
	return make_finding("future", VERDICT_OK, "no value is in the future or infinite");
}

/* A list of Finding. */
List *
check_stream_cursor(const Stream *stream)
{
	StreamPlan *plan = stream_open_plan(stream);
	List *findings = NIL;

	if (cursor_has_values(plan->cursor))
	{
		CursorMarks marks = cursor_read_marks(plan->cursor, NULL);

		findings = list_make5(check_type(plan->cursor), check_nulls(plan, &marks),
							  check_index(plan), check_order(plan), check_future(plan, &marks));
	}
	findings = lappend(findings, judge_guarantee(plan));

	plan_close(plan);
	return findings;
}
