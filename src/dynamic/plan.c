/*
 * How a dynamic table can be refreshed, as its tables are now.
 */
#include "postgres.h"

#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "common/error.h"
#include "common/query.h"
#include "dynamic/capture.h"
#include "dynamic/objects.h"
#include "dynamic/plan.h"
#include "dynamic/query/repeatable.h"
#include "dynamic/query/tables.h"
#include "dynamic/rows.h"

void
require_result_table(const Stream *stream)
{
	if (relation_sql_name(stream->destination) == NULL)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_TABLE),
						errmsg("dynamic table %s has been dropped",
							   stream_option(stream, OPT_DESTINATION)),
						errhint("Drop its stream too: SELECT incsync_drop_stream(%s);",
								quote_literal_cstr(stream_name(stream)))));
}

void
report_unbound(const Stream *stream, const DynamicRecord *record)
{
	char *hint = psprintf("SELECT incsync_run(%s, overwrite => true);",
						  quote_literal_cstr(stream_name(stream)));

	foreach_ptr (char, typed, record->sources)
		if (!OidIsValid(destination_find(typed)))
			ereport(ERROR,
					(errcode(ERRCODE_UNDEFINED_TABLE), errmsg("source table %s is missing", typed),
					 errhint("Create it, and run: %s", hint)));
	ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("something that the query reads has been dropped or changed"),
					errhint("To bind it to what has those names now, run: %s", hint)));
}

static void
translate_view(void *argument)
{
	RefreshPlan *plan = argument;

	plan->algebra = algebra_of_view(plan->view);
}

static void
choose_mode(RefreshPlan *plan)
{
	const Options *options = &plan->stream->options;
	ErrorData *error;

	if (option_is(options, OPT_REFRESH_MODE, "full"))
	{
		plan->why_full = "its refresh_mode is full";
		return;
	}
	error = catch_error(translate_view, plan);
	if (error != NULL && (!error_is(error, ERROR_NOT_INCREMENTAL) ||
						  option_is(options, OPT_REFRESH_MODE, "incremental")))
		ReThrowError(error);
	plan->why_full = error ? error->message : NULL;
	if (plan->algebra == NULL || plan->algebra->obstacles == NIL)
		return;
	if (option_is(options, OPT_REFRESH_MODE, "incremental"))
		refuse_constructs(plan->algebra->obstacles, missing_indexes(plan->algebra));
	plan->why_full = describe_obstacles(plan->algebra->obstacles);
	plan->refused = plan->algebra;
	plan->algebra = NULL;
}

static void
set_stamps_apart(ResultTable *table, const Algebra *algebra)
{
	const List *columns = table->columns;

	table->columns = NIL;
	foreach_ptr (Column, column, algebra->result)
	{
		char *name = list_nth(columns, foreach_current_index(column));

		if (list_member_ptr(algebra->stamps, column))
		{
			table->stamp_columns = lappend(table->stamp_columns, name);
			table->stamp_values = lappend(table->stamp_values, pstrdup(column->sql));
		}
		else
			table->columns = lappend(table->columns, name);
	}
	table->aliases = column_names(list_difference_ptr(algebra->result, algebra->stamps));
}

/* As the owner. */
RefreshPlan *
refresh_plan_open(const Stream *stream)
{
	RefreshPlan *plan = palloc(sizeof(RefreshPlan));
	const char *view = object_sql_name(stream->id, NULL, 0);

	require_result_table(stream);
	*plan = (RefreshPlan){stream, object_find(stream->id, NULL, 0)};
	if (OidIsValid(plan->view))
		LockRelationOid(plan->view, AccessShareLock);
	if (get_rel_relkind(plan->view) != RELKIND_VIEW)
		report_unbound(stream, dynamic_record_load(stream));

	plan->tables = lock_tables_read_by(plan->view, &plan->views);
	plan->result = binding_result_table(stream, plan->view);
	choose_mode(plan);
	plan->query_rows = psprintf(
		"(SELECT * FROM %s AS query(%s))", view,
		join_strings(plan->algebra ? column_names(plan->algebra->result) : plan->result.aliases,
					 ", "));
	if (plan->algebra != NULL)
	{
		capture_name_objects(stream, plan->algebra);
		set_stamps_apart(&plan->result, plan->algebra);
	}

	/* A refresh may need no other statement that checks the rights to what the query reads. */
	spi_query(psprintf("SELECT FROM %s WHERE false", view), 0, NULL);
	return plan;
}
