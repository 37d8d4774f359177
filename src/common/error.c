/*
 * Catching the error of a piece of work, and undoing that work.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/resowner.h"

#include "common/error.h"

/*
 * Do work in a subtransaction, and return its error or NULL.  What it allocates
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
	return error;
}

/* Tells apart errors that share a SQLSTATE, in any message language. */
bool
error_raised_by(const ErrorData *error, const char *function)
{
	return error->funcname != NULL && strcmp(error->funcname, function) == 0;
}

/* Message, detail and hint as one text. */
char *
error_summary(const ErrorData *error)
{
	return psprintf("%s%s%s%s%s", error->message ? error->message : "unknown error",
					error->detail ? "\nDETAIL: " : "", error->detail ? error->detail : "",
					error->hint ? "\nHINT: " : "", error->hint ? error->hint : "");
}
