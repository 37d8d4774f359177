/*
 * SQL functions that look at streams and change nothing.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "api/arguments.h"
#include "api/entry.h"
#include "capture/log/status.h"
#include "catalog/version.h"
#include "common/settings.h"
#include "run/failure.h"
#include "run/progress.h"
#include "schedule/status.h"
#include "stream/inspect.h"

#define DEFAULT_PREVIEW_ROWS 10

/* Return the rows that produce makes, as its owner, for the stream or each member of the group. */
static Datum
inspect_stream(FunctionCallInfo fcinfo, void (*produce)(FunctionCallInfo, const Stream *))
{
	ErrorContextCallback callback;
	RoleSwitch caller;
	Stream *stream;

	begin_reading_call();
	stream = stream_get(required_text(fcinfo, 0, "stream"));
	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);

	foreach_ptr (Stream, member, streams_meant_by(stream))
	{
		stream_context_push(&callback, stream_name(member));
		caller = stream_act_as_owner(member);
		produce(fcinfo, member);
		role_leave(caller);
		stream_context_pop(&callback);
	}
	return (Datum) 0;
}

static void
return_findings(FunctionCallInfo fcinfo, const Stream *stream, const List *findings)
{
	foreach_ptr (const Finding, finding, findings)
	{
		bool is_of_group = strcmp(optional_text(fcinfo, 0), stream_name(stream)) != 0;

		return_text_row(
			fcinfo,
			(const char *[]){finding->check, finding_ok(finding),
							 is_of_group ? psprintf("%s: %s", stream_name(stream), finding->detail)
										 : finding->detail});
	}
}

static void
produce_validation(FunctionCallInfo fcinfo, const Stream *stream)
{
	return_findings(fcinfo, stream, validate_stream(stream));
}

static void
produce_cursor_checks(FunctionCallInfo fcinfo, const Stream *stream)
{
	return_findings(fcinfo, stream, check_stream_cursor(stream));
}

static void
produce_explanation(FunctionCallInfo fcinfo, const Stream *stream)
{
	foreach_ptr (char, line, explain_stream(stream))
		return_text_row(fcinfo, (const char *[]){line});
}

static void
produce_preview(FunctionCallInfo fcinfo, const Stream *stream)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	int max_rows = PG_ARGISNULL(1) ? DEFAULT_PREVIEW_ROWS : PG_GETARG_INT32(1);

	if (max_rows < 0)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("max_rows must not be negative"),
				 errhint("Give the number of rows to show.")));
	preview_stream(
		stream, &(PreviewRequest){max_rows,
								  optional_flag(fcinfo, 2)
									  ? required_revision(optional_text(fcinfo, 0), NEWEST_REVISION)
									  : NULL,
								  result->setResult, result->setDesc});
}

SQL_FUNCTION(incsync_validate)
{
	return inspect_stream(fcinfo, produce_validation);
}

SQL_FUNCTION(incsync_check_cursor)
{
	return inspect_stream(fcinfo, produce_cursor_checks);
}

SQL_FUNCTION(incsync_explain)
{
	return inspect_stream(fcinfo, produce_explanation);
}

SQL_FUNCTION(incsync_preview)
{
	return inspect_stream(fcinfo, produce_preview);
}

static void
return_progress(FunctionCallInfo fcinfo, const Progress *progress)
{
	Forecast forecast = progress_forecast(progress);

	return_text_row(
		fcinfo, (const char *[]){
					int_to_text(progress->stream_id),
					int_to_text(progress->run_id),
					int_to_text(progress->pid),
					value_to_fixed_text(TimestampTzGetDatum(progress->started_at), TIMESTAMPTZOID),
					int_to_text(progress->chunks),
					int_to_text(progress->rows_read),
					progress->rows_estimated > 0 ? int_to_text(progress->rows_estimated) : NULL,
					forecast.percent >= 0 ? int_to_text(forecast.percent) : NULL,
					int_to_text(forecast.rows_per_second),
					forecast.seconds_left >= 0 ? int_to_text(forecast.seconds_left) : NULL,
				});
}

static bool
may_see_streams_of(Oid owner)
{
	return has_privs_of_role(GetUserId(), ROLE_PG_MONITOR) || has_privs_of_role(GetUserId(), owner);
}

SQL_FUNCTION(incsync_active_runs)
{
	InitMaterializedSRF(fcinfo, 0);
	foreach_ptr (const Progress, progress, progress_of_all_runs())
		if (may_see_streams_of((Oid) progress->owner))
			return_progress(fcinfo, progress);
	return (Datum) 0;
}

static char *
time_or_null(TimestampTz time)
{
	return TIMESTAMP_NOT_FINITE(time)
			   ? NULL
			   : value_to_fixed_text(TimestampTzGetDatum(time), TIMESTAMPTZOID);
}

SQL_FUNCTION(incsync_agenda)
{
	TimestampTz now = GetCurrentTimestamp();
	const char *version = mismatched_version();
	List *agenda;

	InitMaterializedSRF(fcinfo, 0);
	if (version != NULL)
	{
		const char *reason = psprintf(VERSIONS_DIFFER ". " UPDATE_HINT, version);

		foreach_int (id, visible_stream_ids())
			return_text_row(fcinfo, (const char *[]){int_to_text(id), "held", NULL, reason, "false",
													 NULL, NULL, NULL});
		return (Datum) 0;
	}

	agenda = agenda_load(now);
	foreach_ptr (const AgendaItem, item, agenda)
	{
		StreamStatus status;

		if (!may_see_streams_of(item->health->owner))
			continue;
		status = stream_status(item, agenda, now);
		return_text_row(fcinfo, (const char *[]){int_to_text(item->health->id), status.state,
												 time_or_null(status.next_run_at), status.reason,
												 bool_to_text(item->was_cut_off),
												 time_or_null(status.consistent_at),
												 int_to_text(status.rejected_rows),
												 time_or_null(status.verified_at)});
	}
	return (Datum) 0;
}

SQL_FUNCTION(incsync_slot_states)
{
	MemoryContext connections =
		AllocSetContextCreate(CurrentMemoryContext, "incsync slots", ALLOCSET_DEFAULT_SIZES);
	List *inquiries = NIL;
	MemoryContext context;

	InitMaterializedSRF(fcinfo, 0);
	context = MemoryContextSwitchTo(connections);
	foreach_ptr (const Stream, stream, mismatched_version() == NULL ? streams_with_slots() : NIL)
	{
		SlotReport report;

		if (!may_see_streams_of(stream->owner))
			continue;
		report = log_report_slot(stream, &inquiries);
		return_text_row(
			fcinfo,
			(const char *[]){int_to_text(stream->id),
							 report.retained_bytes >= 0 ? int_to_text(report.retained_bytes) : NULL,
							 report.warning});
	}
	MemoryContextSwitchTo(context);
	MemoryContextDelete(connections);
	return (Datum) 0;
}

/* For any role, since a stream that reads this database may have no other rights in it. */
SQL_FUNCTION(incsync_is_destination)
{
	PG_RETURN_BOOL(table_is_destination(PG_GETARG_OID(0)));
}
