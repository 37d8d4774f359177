/*
 * Having a worker make the change logs of a dynamic table, so that writers need not wait for it.
 *
 * A trigger locks its table until its transaction ends, and the caller's lasts until the dynamic
 * table is filled.  The worker's ends at once.  dynamic/log.c says why that is safe.  Whatever the
 * worker does not get done, the refresh does.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"

#include "common/compat.h"
#include "common/error.h"
#include "common/query.h"
#include "common/settings.h"
#include "dynamic/log.h"
#include "dynamic/plan.h"
#include "run/failure.h"
#include "worker/dispatch.h"
#include "worker/logs.h"

typedef struct Filling
{
	const Stream *(*define)(void *);
	void *argument;
	const Stream *stream;
	List *logs; /* for each, an array of its table's OID and then attribute numbers */
} Filling;

static void
list_missing_logs(Filling *filling)
{
	RoleSwitch caller = dynamic_act_as_owner(filling->stream);
	const Algebra *algebra = refresh_plan_open(filling->stream)->algebra;

	role_leave(caller);
	foreach_ptr (const Source, source, algebra ? algebra->sources : NIL)
	{
		List *numbers = list_make1(int_to_text(source->table));

		log_expect_reader(source->table);
		if (log_has_attributes(source->table, source->attributes) ||
			log_is_locked_here(source->table))
			continue;
		foreach_int (attribute, source->attributes)
			numbers = lappend(numbers, int_to_text(attribute));
		filling->logs = lappend(filling->logs, list_to_array_text(numbers));
	}
}

static void
fill_with_early_logs(void *argument)
{
	Filling *filling = argument;
	ErrorContextCallback callback;

	filling->stream = filling->define(filling->argument);
	if (filling->stream == NULL)
		return;
	stream_context_push(&callback, stream_name(filling->stream));
	if (!WORKER_NEEDS_LOGIN || role_can_login(filling->stream->owner))
		list_missing_logs(filling);
	stream_context_pop(&callback);
	if (filling->logs != NIL)
		tend_logs_in_worker(filling->stream, LOGS_PROVIDE, list_to_array_text(filling->logs));
	overwrite_here(stream_name(filling->stream));
}

/* define returns the dynamic table if it has to be filled.  A transaction block does all by itself.
 */
void
define_and_fill(const Stream *(*define)(void *), void *argument)
{
	Filling filling = {define, argument};
	ErrorData *error;

	if (IsTransactionBlock())
	{
		if ((filling.stream = define(argument)) != NULL)
			overwrite_here(stream_name(filling.stream));
		return;
	}
	error = catch_error(fill_with_early_logs, &filling);
	if (error == NULL)
		return;
	if (filling.logs != NIL)
		tend_logs_in_worker(filling.stream, LOGS_TIDY, list_to_array_text(filling.logs));
	ReThrowError(error);
}

/* In the worker.  It locks one table at a time. */
void
tend_logs(LogTask task, const char *logs)
{
	MemoryContext context = CurrentMemoryContext;

	foreach_ptr (const char, log, list_from_array_text(logs))
	{
		List *numbers = list_from_array_text(log);
		Oid source = atooid(linitial(numbers));
		List *attributes = NIL;

		foreach_ptr (const char, number, list_delete_first(numbers))
			attributes = lappend_int(attributes, pg_strtoint32(number));
		if (task == LOGS_PROVIDE)
			log_provide(source, attributes);
		else
			log_tidy(source, false);
		process_commit_transaction();
		process_begin_transaction();
		MemoryContextSwitchTo(context);
	}
}
