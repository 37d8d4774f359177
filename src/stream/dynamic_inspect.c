/*
 * Explaining, checking and previewing a dynamic table.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "common/error.h"
#include "common/query.h"
#include "dynamic/log.h"
#include "dynamic/objects.h"
#include "dynamic/refresh.h"
#include "stream/dynamic.h"

static char *
describe_mode(const RefreshPlan *plan)
{
	return plan->algebra ? "incremental" : psprintf("full: %s", plan->why_full);
}

/* The statements are those for a change in every source. */
List *
dynamic_explain(const Stream *stream)
{
	RoleSwitch caller = dynamic_act_as_owner(stream);
	const RefreshPlan *plan = refresh_plan_open(stream);
	const char *why_rebuild = dynamic_record_load(stream)->why_rebuild;
	List *lines = list_make2(psprintf("Dynamic table: %s", plan->result.name),
							 psprintf("Refresh: %s", describe_mode(plan)));
	const Algebra *algebra = plan->algebra ? plan->algebra : plan->refused;
	Workspace listing = {0};

	if (plan->algebra != NULL && why_rebuild != NULL)
		lines =
			lappend(lines, psprintf("The next refresh computes all rows, because %s", why_rebuild));
	foreach_ptr (const char, statement, algebra ? missing_indexes(algebra) : NIL)
		lines = lappend(lines, psprintf("Missing index: %s", statement));
	foreach_ptr (const Source, source, plan->algebra ? plan->algebra->sources : NIL)
		lines = lappend(lines, psprintf("Changes of %s: in " OBJECT_SCHEMA ".%s",
										relation_sql_name(source->table), log_name(source->table)));
	(plan->algebra ? refresh_incrementally : refresh_from_query)(&listing, plan, &(RunCounts){0});
	role_leave(caller);
	return list_concat(lines, listing.statements);
}

static void
open_plan(void *argument)
{
	RefreshPlan *plan = argument;
	RoleSwitch caller = dynamic_act_as_owner(plan->stream);

	*plan = *refresh_plan_open(plan->stream);
	spi_query(psprintf("SELECT FROM %s AS query WHERE false", plan->query_rows), 0, NULL);
	role_leave(caller);
}

List *
dynamic_validate(const Stream *stream)
{
	RefreshPlan plan = {stream};
	ErrorData *error = catch_all_but_cancel(open_plan, &plan);

	return list_make1(error ? make_finding("query", VERDICT_PROBLEM, error_summary(error))
							: make_finding("query", VERDICT_OK,
										   psprintf("the refresh is %s", describe_mode(&plan))));
}

void
dynamic_preview(const Stream *stream, const PreviewRequest *request)
{
	RoleSwitch caller = dynamic_act_as_owner(stream);
	TextRows *rows;

	(void) refresh_plan_open(stream);
	rows = spi_query(psprintf("SELECT pg_catalog.to_jsonb(query.*) FROM %s AS query LIMIT %d",
							  object_sql_name(stream->id, NULL, 0), request->max_rows),
					 0, NULL);
	for (int row = 0; row < rows->nrows; row++)
		tuplestore_putvalues(request->output, request->descriptor,
							 (Datum[]){value_from_text(rows_text(rows, row, 0), JSONBOID)},
							 (bool[]){false});
	role_leave(caller);
}

/* The bytes of a row value tell how it was made, so those are compared as text. */
static const char *
stage_differences(Workspace *workspace, const RefreshPlan *plan)
{
	ResultTable table = {plan->result.name, NIL, plan->result.aliases};
	List *items = NIL;

	foreach_ptr (const char, name, plan->result.columns)
	{
		Oid type =
			get_atttype(plan->stream->destination,
						get_attnum(plan->stream->destination, linitial(name_spellings(name))));
		const char *cast =
			type_is_rowtype(type_is_array(type) ? get_element_type(type) : type) ? "::text" : "";

		table.columns = lappend(table.columns, psprintf("%s%s", name, cast));
		items = lappend(
			items, psprintf("%1$s%2$s AS %1$s",
							(char *) list_nth(table.aliases, foreach_current_index(name)), cast));
	}
	return result_stage_differences(
		workspace, &table,
		psprintf("(SELECT %s FROM %s AS query)", join_strings(items, ", "), plan->query_rows));
}

/* Without a key, a row that differs is both missing and extra. */
Verification
dynamic_verify(const Stream *stream)
{
	RoleSwitch caller = dynamic_act_as_owner(stream);
	const RefreshPlan *plan = refresh_plan_open(stream);
	Workspace workspace = workspace_open(GetLatestSnapshot());
	const char *differences = stage_differences(&workspace, plan);
	Verification result = {.destination_rows = workspace_number(
							   &workspace, psprintf("SELECT count(*) FROM %s", plan->result.name))};

	if (differences != NULL)
	{
		result.missing = workspace_number(
			&workspace, psprintf("SELECT count(*) FROM %s WHERE w > 0", differences));
		result.extra = workspace_number(
			&workspace, psprintf("SELECT count(*) FROM %s WHERE w < 0", differences));
	}
	result.source_rows = result.destination_rows + result.missing - result.extra;
	workspace_close(&workspace);
	role_leave(caller);
	return result;
}
