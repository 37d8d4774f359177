/*
 * SQL functions that run a stream, stop it, and verify its work.
 */
#include "postgres.h"

#include <signal.h>

#include "funcapi.h"
#include "utils/builtins.h"

#include "api/arguments.h"
#include "api/entry.h"
#include "capture/cursor/backfill.h"
#include "catalog/locks.h"
#include "catalog/schedules.h"
#include "common/query.h"
#include "common/settings.h"
#include "run/consistency.h"
#include "stream/inspect.h"
#include "worker/dispatch.h"
#include "worker/repair.h"
#include "worker/retry.h"
#include "worker/run_all.h"

static Datum
result_from_text(FunctionCallInfo fcinfo, const char *text)
{
	int level = settings_push_fixed_text();
	Datum result = value_from_text(text, get_fn_expr_rettype(fcinfo->flinfo));

	settings_pop(level);
	return result;
}

SQL_FUNCTION(incsync_run)
{
	char *name = required_text(fcinfo, 0, "stream");
	RunMode mode = {.overwrite = optional_flag(fcinfo, 1)};
	char *options = options_json(fcinfo, 2);
	Options checked = {0};
	Stream *stream;

	begin_writing_call("incsync_run");

	/* What is wrong with the call itself should leave no run record. */
	stream = stream_get(name);
	stream_require_owner(stream);
	options_apply(&checked, options, SCOPE_ONE_RUN);
	if (stream_is_consistent(stream))
		consistency_check_run_options(stream, &checked);

	if (!mode.overwrite)
		return result_from_text(fcinfo, run_any(stream, options));
	return result_from_text(fcinfo, stream->is_group ? run_group(stream, true, options)
													 : run_one(stream, &mode, options));
}

SQL_FUNCTION(incsync_run_all)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;

	begin_writing_call("incsync_run_all");
	InitMaterializedSRF(fcinfo, 0);
	foreach_ptr (const char, text,
				 run_all(required_text(fcinfo, 0, "pattern"), optional_flag(fcinfo, 1)))
	{
		HeapTupleHeader row = DatumGetHeapTupleHeader(result_from_text(fcinfo, text));
		HeapTupleData tuple = {.t_len = HeapTupleHeaderGetDatumLength(row), .t_data = row};

		tuplestore_puttuple(result->setResult, &tuple);
	}
	return (Datum) 0;
}

SQL_FUNCTION(incsync_backfill)
{
	Stream *stream;
	char *request;

	begin_writing_call("incsync_backfill");
	stream = stream_get(required_text(fcinfo, 0, "stream"));
	stream_require_owner(stream);
	request = backfill_request(stream, optional_value_as_text(fcinfo, 1),
							   optional_value_as_text(fcinfo, 2));
	return result_from_text(fcinfo, run_one(stream, &(RunMode){.is_backfill = true}, request));
}

SQL_FUNCTION(incsync_retry)
{
	Stream *stream;

	begin_writing_call("incsync_retry");
	stream = stream_get(required_text(fcinfo, 0, "stream"));
	stream_require_owner(stream);
	return result_from_text(fcinfo, retry_rejected_rows(stream));
}

SQL_FUNCTION(incsync_start)
{
	bool overwrite = optional_flag(fcinfo, 1);
	Stream *stream;

	begin_writing_call("incsync_start");
	stream = stream_get(required_text(fcinfo, 0, "stream"));
	if (!overwrite && stream_is_locked(stream->id, LOCK_RUNNING))
		ereport(NOTICE,
				(errmsg("stream \"%s\" is running already, skipping", stream_name(stream))));
	else
		start_in_worker(stream, overwrite);
	PG_RETURN_VOID();
}

/* Like pg_cancel_backend, but the right comes from owning the stream. */
SQL_FUNCTION(incsync_cancel)
{
	bool found = false;
	Stream *stream;

	begin_reading_call();
	stream = stream_get(required_text(fcinfo, 0, "stream"));
	foreach_ptr (const Stream, member, list_append_unique_ptr(streams_meant_by(stream), stream))
	{
		int32 id = member->id;
		int pid = stream_is_locked(id, LOCK_RUNNING) ? stream_running_pid(id) : 0;

		found |= pid != 0 && kill(pid, SIGINT) == 0;
	}
	PG_RETURN_BOOL(found);
}

static Datum
verification_row(FunctionCallInfo fcinfo, const Verification *result)
{
	char *texts[] = {int_to_text(result->source_rows),		 int_to_text(result->destination_rows),
					 int_to_text(result->missing),			 int_to_text(result->extra),
					 int_to_text(result->different),		 int_to_text(result->repaired),
					 list_to_array_text(result->sample_keys)};
	TupleDesc descriptor;

	if (get_call_result_type(fcinfo, NULL, &descriptor) != TYPEFUNC_COMPOSITE ||
		descriptor->natts != lengthof(texts))
		elog(ERROR, "incsync_verify has an unexpected result type");
	return HeapTupleGetDatum(BuildTupleFromCStrings(TupleDescGetAttInMetadata(descriptor), texts));
}

/* Keeps runs out meanwhile, since their writes would show as differences. */
static void
add_verification(Verification *total, const char *name, bool repair, bool is_of_group)
{
	const Stream *stream = stream_get_locked(name);
	Repair method = stream_repair_method(stream);
	Verification result;

	if (repair && method != REPAIR_BY_RUN)
		require_fresh_snapshots(stream);
	result = verify_stream(stream, repair ? VERIFY_AND_REPAIR : VERIFY_DELIVERED_ROWS);
	if (!repair || method == REPAIR_BY_RUN)
		stream_unlock(stream->id, LOCK_STREAM, false);
	if (repair && method == REPAIR_BY_RUN)
		result.repaired = repair_by_run(stream, &result);
	if (repair && method == REPAIR_BY_OVERWRITE && verification_differences(&result) > 0)
	{
		overwrite_here(name);
		result.repaired = verification_differences(&result);
	}

	if (result.rejected > 0)
		ereport(WARNING,
				(errmsg("stream \"%s\": its rejected rows count as missing: see incsync.rejected",
						name),
				 errhint("Mend the cause, and run: SELECT incsync_retry(%s);",
						 quote_literal_cstr(name))));
	total->source_rows += result.source_rows;
	total->destination_rows += result.destination_rows;
	total->missing += result.missing;
	total->extra += result.extra;
	total->different += result.different;
	total->repaired += result.repaired;
	foreach_ptr (char, key, result.sample_keys)
		total->sample_keys =
			lappend(total->sample_keys, is_of_group ? psprintf("%s: %s", name, key) : key);
}

SQL_FUNCTION(incsync_verify)
{
	bool repair = optional_flag(fcinfo, 1);
	Verification total = {0};
	Stream *stream;

	if (repair)
		begin_writing_call("incsync_verify with repair");
	else
		begin_reading_call();

	stream = stream_get(required_text(fcinfo, 0, "stream"));
	foreach_ptr (const Stream, member, streams_meant_by(stream))
		if (!stream->is_group || !stream_health(member->id)->table_missing)
			add_verification(&total, stream_name(member), repair, stream->is_group);
	return verification_row(fcinfo, &total);
}
