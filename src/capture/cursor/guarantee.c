/*
 * Judging whether a stream is sure to deliver rows that commit late.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "utils/builtins.h"

#include "capture/cursor/guarantee.h"
#include "capture/cursor/horizon.h"
#include "source/query.h"

static Finding *
verdict(Verdict outcome, const char *detail)
{
	return make_finding("gapless", outcome, detail);
}

/* What is left where the cursor alone does not do. */
static const char *
alternatives(const StreamPlan *plan)
{
	return plan->table->shows_xmin ? "use cursor_column xmin" : "use mode full";
}

static char *
known_gap(const StreamPlan *plan)
{
	const SourceTable *table = plan->table;
	const CursorSetter *setter = &plan->setter;
	char *otherwise =
		psprintf("Set a lookback longer than any transaction, or %s", alternatives(plan));

	if (setter->kind == SETTER_COPIED)
		return psprintf(
			"%s shows a copy of other rows, which arrive in any order, and hides their xmin. "
			"Read the copy itself, with SELECT on the whole table, or use mode full",
			table->sql_name);
	if (plan->cursor->kind == CURSOR_OTHER)
		return psprintf(
			"only timestamps, dates and numbers can be followed through open transactions. "
			"Choose such a column, or %s",
			alternatives(plan));
	if (table->reads_foreign)
		return psprintf("the transactions behind a foreign table cannot be seen. %s, or read that "
						"database as a source",
						otherwise);
	if (table->is_on_standby)
		return psprintf(
			"a standby cannot see the transactions of its primary. %s, or read the primary",
			otherwise);
	if (!table->may_list_transactions)
		return pstrdup("the reading role may not list open transactions. Grant it the default "
					   "access to pg_locks, pg_prepared_xacts and pg_stat_activity");
	if (setter->sequence_is_cached)
		return psprintf("sessions cache values of sequence %s, and use them out of order. At the "
						"source, run: ALTER SEQUENCE %s CACHE 1;",
						setter->sequence, setter->sequence);
	if (setter->sequence != NULL && !setter->sequence_only_rises)
		return psprintf("sequence %s descends or cycles. Choose another column, or %s",
						setter->sequence, alternatives(plan));
	if (cursor_misses_repeated_hour(plan->cursor))
		return psprintf(
			"local time falls below the checkpoint when clocks go back in time zone %s. "
			"Set lookback to '1 hour', or use timestamptz",
			plan->cursor->time_zone);
	return NULL;
}

static Finding *
judge_cursor(const StreamPlan *plan)
{
	const CursorSetter *setter = &plan->setter;
	const char *name;
	char *gap;

	if (plan->cursor->kind == CURSOR_XMIN)
		return verdict(VERDICT_OK, "xmin finds every insert and update, whenever it commits");
	if (horizon_follows_xids(plan))
		return verdict(VERDICT_OK,
					   psprintf("%s is a copy whose rows arrive in any order, so each run "
								"scans it, and finds them by xmin",
								plan->table->sql_name));

	gap = known_gap(plan);
	if (gap != NULL)
		return verdict(VERDICT_PROBLEM, gap);

	name = quote_identifier(plan->cursor->column->name);
	if (setter->closed_schema != NULL)
		return verdict(
			VERDICT_UNKNOWN,
			psprintf(
				"%s may be a stream's destination, whose rows arrive in any order. At the source, "
				"grant the reading role USAGE on schema %s",
				plan->table->sql_name, setter->closed_schema));
	if (plan->table->kind == RELKIND_VIEW)
		return verdict(
			VERDICT_UNKNOWN,
			psprintf("late commits are caught if %s comes from the one table behind the %s, and is "
					 "set in the writing transaction. For joins and aggregates, use mode full",
					 name, plan->table->is_query ? "query" : "view"));
	if (setter->kind == SETTER_UNKNOWN)
		return verdict(
			VERDICT_UNKNOWN,
			psprintf(
				"no default or trigger sets %s. Late commits are caught if writers take its value "
				"from the source's clock or a sequence, in the writing transaction. Otherwise set a lookback, or %s",
				name, alternatives(plan)));
	return verdict(VERDICT_OK, psprintf("%s sets %s, so a late commit is caught%s",
										setter->kind == SETTER_TRIGGER ? "a trigger"
										: setter->kind == SETTER_CLOCK ? "the source's clock"
																	   : "a sequence",
										name,
										plan->cursor->kind == CURSOR_TIME &&
												plan->cursor->column->base_type != TIMESTAMPTZOID
											? psprintf(", if all writers use time zone %s",
													   plan->cursor->time_zone)
											: ""));
}

/* What no cursor of the table can show, or NULL. */
static const char *
doubt_of_user_sql(const StreamPlan *plan)
{
	if (source_table_has_gap(plan->table, GAP_VALUE))
		return "late commits are caught if the query returns all rows from {" VALUE_VARIABLE
			   "} on. With {" RANGE_VARIABLE "}, incsync sees to that";
	if (plan->table->reads_distributed && cursor_has_values(plan->cursor))
		return "late commits are caught if they go through this node of Citus, and its clock or sequence sets the cursor. For writers on other nodes, set a lookback";
	if (plan->table->changes_unseen)
		return "the query or filter depends on the time or on other tables, so a row can change or begin to match without being written. To catch that, use mode full";
	if (plan->joined_tables != NIL)
		return "the transform joins other tables, and a change in those reaches a row only when that is read again. To read all, call incsync_reset, or use mode full";
	return NULL;
}

Finding *
judge_guarantee(const StreamPlan *plan)
{
	Finding *finding;

	if (plan->cursor->kind == CURSOR_NONE)
		return verdict(VERDICT_OK, "every run reads all rows");
	finding = plan->cursor->kind == CURSOR_LOG
				  ? verdict(VERDICT_OK, "the log has every change, in the order of commits")
				  : judge_cursor(plan);
	if (finding->verdict == VERDICT_OK && doubt_of_user_sql(plan) != NULL)
		return verdict(VERDICT_UNKNOWN, doubt_of_user_sql(plan));
	return finding;
}

SourceFacts *
source_facts(const StreamPlan *plan)
{
	SourceFacts *facts = palloc(sizeof(SourceFacts));

	*facts = (SourceFacts){
		false, finding_ok(judge_guarantee(plan)),
		list_union_oid(plan->table->is_in_this_database ? plan->table->relations : NIL,
					   plan->joined_tables)};
	return facts;
}
