/*
 * The SQL function that runs a stream.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/memutils.h"

#include "api/arguments.h"
#include "catalog/locks.h"
#include "common/compat.h"
#include "common/query.h"
#include "common/settings.h"
#include "engine/run.h"
#include "worker/handoff.h"

PG_FUNCTION_INFO_V1(incsync_run);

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

static char *
run_in_this_transaction(const char *name, const char *options, const char *reason)
{
	Stream *stream = stream_get_locked(name);
	RunRecord record = {0};
	MemoryContext memory;
	MemoryContext context;
	char *result;

	/* An old snapshot would hide rows that the checkpoint then passes. */
	if (stream_option(stream, OPT_SOURCE) == NULL && IsolationUsesXactSnapshot())
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("stream \"%s\" reads this database, so it cannot run in a "
							   "transaction above READ COMMITTED",
							   name),
						errhint("Use BEGIN ISOLATION LEVEL READ COMMITTED, or call incsync_run "
								"outside a transaction block.")));

	options_apply(&stream->options, options, SCOPE_ONE_RUN);
	ereport(NOTICE, (errmsg("stream \"%s\" runs in this transaction, and commits or rolls back "
							"with it",
							name),
					 errdetail("%s", reason)));

	memory = AllocSetContextCreate(CurrentMemoryContext, "incsync run", ALLOCSET_DEFAULT_SIZES);
	context = MemoryContextSwitchTo(memory);
	result = run_stream(stream, GetUserNameFromId(GetUserId(), false), NULL, &record);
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
	char *options = options_json(fcinfo, 2);
	const char *reason;
	Stream *stream;

	begin_writing_call("incsync_run");
	refuse_if_given(optional_flag(fcinfo, 1), "overwrite");

	/* What is wrong with the call itself should leave no run record. */
	stream = stream_get(name);
	stream_require_owner(stream);
	options_apply(&stream->options, options, SCOPE_ONE_RUN);

	reason = reason_to_run_here(stream);
	return result_from_text(fcinfo, reason ? run_in_this_transaction(name, options, reason)
										   : run_in_worker(stream, options));
}
