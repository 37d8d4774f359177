/*
 * SQL functions that run a stream, stop it, and verify its work.
 */
#include "postgres.h"

#include <signal.h>

#include "access/xact.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/memutils.h"

#include "api/arguments.h"
#include "catalog/locks.h"
#include "common/compat.h"
#include "common/query.h"
#include "common/settings.h"
#include "engine/run.h"
#include "engine/verify.h"
#include "worker/handoff.h"

PG_FUNCTION_INFO_V1(incsync_run);
PG_FUNCTION_INFO_V1(incsync_cancel);
PG_FUNCTION_INFO_V1(incsync_verify);

static bool
has_locked_destination(const Stream *stream)
{
	LOCKTAG tag;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, stream->destination);
	for (LOCKMODE mode = AccessShareLock; mode <= MaxLockMode; mode++)
		if (lock_is_held(&tag, mode))
			return true;
	return false;
}

/* Why a worker would not see what the caller sees, or would wait for it.  NULL if it is fine. */
static const char *
reason_to_run_here(const Stream *stream)
{
	if (IsTransactionBlock())
		return "It was called inside a transaction block.";
	if (TransactionIdIsValid(GetTopTransactionIdIfAny()))
		return "The calling statement has already written.";
	if (has_locked_destination(stream))
		return "The calling statement has locked the destination.";
	return NULL;
}

/* An old snapshot would hide rows that the checkpoint then passes. */
static void
require_fresh_snapshots(const Stream *stream)
{
	if (stream_option(stream, OPT_SOURCE) == NULL && IsolationUsesXactSnapshot())
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("stream \"%s\" reads this database, so it cannot run in a "
							   "transaction above READ COMMITTED",
							   stream_name(stream)),
						errhint("Use BEGIN ISOLATION LEVEL READ COMMITTED, or make the call "
								"outside a transaction block.")));
}

static char *
run_in_this_transaction(const char *name, bool overwrite, const char *options, const char *reason)
{
	Stream *stream = stream_get_locked(name);
	RunRequest request = {GetUserNameFromId(GetUserId(), false), overwrite};
	RunRecord record = {0};
	MemoryContext memory;
	MemoryContext context;
	char *result;

	require_fresh_snapshots(stream);
	options_apply(&stream->options, options, SCOPE_ONE_RUN);
	ereport(NOTICE, (errmsg("stream \"%s\" runs in this transaction, and commits or rolls back "
							"with it",
							name),
					 errdetail("%s", reason)));

	memory = AllocSetContextCreate(CurrentMemoryContext, "incsync run", ALLOCSET_DEFAULT_SIZES);
	context = MemoryContextSwitchTo(memory);
	result = run_stream(stream, &request, &record);
	MemoryContextSwitchTo(context);
	result = pstrdup(result);
	MemoryContextDelete(memory);
	return result;
}

static Datum
result_from_text(FunctionCallInfo fcinfo, const char *text)
{
	int level = settings_push_fixed_text();
	Datum result = value_from_text(text, get_fn_expr_rettype(fcinfo->flinfo));

	settings_pop(level);
	return result;
}

Datum
incsync_run(PG_FUNCTION_ARGS)
{
	char *name = required_text(fcinfo, 0, "stream");
	bool overwrite = optional_flag(fcinfo, 1);
	char *options = options_json(fcinfo, 2);
	const char *reason;
	Stream *stream;

	begin_writing_call("incsync_run");

	/* What is wrong with the call itself should leave no run record. */
	stream = stream_get(name);
	stream_require_owner(stream);
	options_apply(&stream->options, options, SCOPE_ONE_RUN);

	reason = reason_to_run_here(stream);
	return result_from_text(fcinfo, reason
										? run_in_this_transaction(name, overwrite, options, reason)
										: run_in_worker(stream, overwrite, options));
}

/* Like pg_cancel_backend, but the right comes from owning the stream. */
Datum
incsync_cancel(PG_FUNCTION_ARGS)
{
	int pid;

	begin_reading_call();
	pid = stream_running_pid(stream_get(required_text(fcinfo, 0, "stream"))->id);
	PG_RETURN_BOOL(pid != 0 && kill(pid, SIGINT) == 0);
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
Datum
incsync_verify(PG_FUNCTION_ARGS)
{
	bool repair = optional_flag(fcinfo, 1);
	Verification result;
	Stream *stream;

	if (repair)
		begin_writing_call("incsync_verify with repair");
	else
		begin_reading_call();

	stream = stream_get_locked(required_text(fcinfo, 0, "stream"));
	if (repair)
		require_fresh_snapshots(stream);
	result = verify_stream(stream, repair);
	if (!repair)
		stream_unlock(stream->id, LOCK_STREAM, false);
	return verification_row(fcinfo, &result);
}
