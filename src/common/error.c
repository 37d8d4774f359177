/*
 * Catching the error of a piece of work, and telling what kind of error it is.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/snapshot.h"
#include "utils/resowner.h"

#include "common/error.h"
#include "common/excerpt.h"
#include "common/names.h"

#define ERROR_END_OF_REHEARSAL "incsync-rehearsed"

typedef struct Rehearsal
{
	void (*work)(void *);
	void *argument;
} Rehearsal;

/*
 * Do work in a subtransaction, and return its error, shortened, or NULL.  What it allocates
 * in the current memory context stays valid either way.
 */
ErrorData *
catch_error(void (*work)(void *), void *argument)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData *volatile error = NULL;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		work(argument);
		ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
	}
	PG_END_TRY();

	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;
	snapshot_take_again();
	if (error != NULL)
		(void) shorten_error(error);
	return error;
}

/* The same, for a caller that goes on after a failure, and must not after a cancel. */
ErrorData *
catch_all_but_cancel(void (*work)(void *), void *argument)
{
	ErrorData *error = catch_error(work, argument);

	if (error != NULL && error_is_cancel(error))
		ReThrowError(error);
	return error;
}

static void
work_and_fail(void *argument)
{
	const Rehearsal *rehearsal = argument;

	rehearsal->work(rehearsal->argument);
	ereport_domain(ERROR, ERROR_END_OF_REHEARSAL, (errmsg_internal("end of the rehearsal")));
}

/* Rolls the work back even if it succeeds.  Its error is passed on. */
void
rehearse(void (*work)(void *), void *argument)
{
	ErrorData *error = catch_error(work_and_fail, &(Rehearsal){work, argument});

	if (!error_is(error, ERROR_END_OF_REHEARSAL))
		ReThrowError(error);
}

bool
error_is(const ErrorData *error, const char *kind)
{
	return same_text(error->domain, kind);
}

/* The source's statement_timeout and the run's own timeout have the same SQLSTATE. */
bool
error_is_cancel(const ErrorData *error)
{
	return error->sqlerrcode == ERRCODE_QUERY_CANCELED && !error_is(error, ERROR_FROM_SOURCE) &&
		   !error_is(error, ERROR_FROM_DESTINATION) && !error_is(error, ERROR_TIMEOUT);
}

/* Whether the values of some row may have caused it: in a cast, a constraint, a trigger, or an
 * index that they are too large for. */
bool
error_is_of_data(const ErrorData *error)
{
	int category = ERRCODE_TO_CATEGORY(error->sqlerrcode);

	return category == ERRCODE_DATA_EXCEPTION ||
		   category == ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION ||
		   category == ERRCODE_CARDINALITY_VIOLATION || category == ERRCODE_PLPGSQL_ERROR ||
		   category == ERRCODE_WITH_CHECK_OPTION_VIOLATION ||
		   error->sqlerrcode == ERRCODE_PROGRAM_LIMIT_EXCEEDED;
}

/* Such a one depends on other rows too. */
bool
error_is_conflict(const ErrorData *error)
{
	return error->sqlerrcode == ERRCODE_UNIQUE_VIOLATION ||
		   error->sqlerrcode == ERRCODE_EXCLUSION_VIOLATION ||
		   error->sqlerrcode == ERRCODE_FOREIGN_KEY_VIOLATION;
}

/* For PostgreSQL's own errors, which we cannot mark, in any message language. */
bool
error_raised_by(const ErrorData *error, const char *core_function)
{
	return same_text(error->funcname, core_function);
}

/* Message, detail and hint as one text, shortened. */
char *
error_summary(const ErrorData *error)
{
	ErrorData brief = *error;

	(void) shorten_error(&brief);
	return psprintf("%s%s%s%s%s", brief.message ? brief.message : "unknown error",
					brief.detail ? "\nDETAIL: " : "", brief.detail ? brief.detail : "",
					brief.hint ? "\nHINT: " : "", brief.hint ? brief.hint : "");
}
