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
#include "dynamic/rows.h"
#include "dynamic/tables.h"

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

	plan->tables = lock_tables_read_by(plan->view);
	plan->result = binding_result_table(stream, plan->view);
	choose_mode(plan);
	if (plan->algebra != NULL)
	{
		capture_name_objects(stream, plan->algebra);
		plan->result.aliases = column_names(output_columns(plan->algebra->root));

		/* No other statement needs the rights to the views that the query reads. */
		spi_query(psprintf("SELECT FROM %s WHERE false", view), 0, NULL);
	}
	plan->query_rows =
		psprintf("(SELECT * FROM %s AS query(%s))", view, join_strings(plan->result.aliases, ", "));
	return plan;
}
