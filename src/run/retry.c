/*
 * How long a run may take, and how often it tries again after a transient error.
 */
#include "postgres.h"

#include "common/pg_prng.h"
#include "utils/timestamp.h"

#include "common/pause.h"
#include "run/continuous.h"
#include "run/driver.h"
#include "run/failure.h"
#include "run/members.h"
#include "run/retry.h"

#define FIRST_BACKOFF_MS 1000
#define LONGEST_BACKOFF_MS 60000

typedef struct Errand
{
	Run *run;
	void (*work)(void *);
	void *argument;
} Errand;

bool
run_may_retry(const Run *run, const ErrorData *error)
{
	return failure_is_transient(error) &&
		   run->faults < option_int(&run->stream->options, OPT_RETRIES) &&
		   !(run->request->mode.is_second_try && run->record->counts.chunks == 0 &&
			 !run->has_recovered);
}

/* Returns the pause.  The jitter keeps streams that failed together from coming back together. */
int64
run_announce_retry(Run *run, const ErrorData *error)
{
	int64 longest = Min((int64) FIRST_BACKOFF_MS << Min(run->faults, 10), LONGEST_BACKOFF_MS);
	int64 delay = (int64) pg_prng_uint64_range(&pg_global_prng_state, longest / 2, longest);

	run->faults++;
	run_warn(run, psprintf("retrying after: %s", error->message), NULL);
	ereport(NOTICE,
			(errmsg("stream \"%s\": retry %d of %s in %.1f s", stream_name(run->stream),
					run->faults, stream_option(run->stream, OPT_RETRIES), (double) delay / 1000),
			 error->detail ? errdetail_internal("%s", error->detail) : 0));
	return delay;
}

void
run_back_off(Run *run, int64 delay)
{
	progress_publish(&run->progress, run->stream->destination);
	if (run->request->host != NULL)
		run->request->host->between_batches();
	if (run->round == NULL || !run->round->is_continuous)
	{
		pause_for(delay);
		return;
	}

	/* Whoever wants it to end need wait for only one more try. */
	continuous_wait(run->round, delay);
	if (continuous_must_end(run->round))
		run->faults = (int) option_int(&run->stream->options, OPT_RETRIES);
}

/* Pauses, or else raises the error. */
void
run_retry_after(Run *run, ErrorData *error)
{
	if (!run_may_retry(run, error))
		ReThrowError(error);
	if (run->member != NULL)
		member_begin_record(run->member);
	run_commit(run, false);
	run_back_off(run, run_announce_retry(run, error));
}

void
run_work_in_time(Run *run, void (*work)(void *), void *argument)
{
	int64 limit = option_milliseconds(&run->stream->options, OPT_TIMEOUT);
	int64 spent = TimestampDifferenceMilliseconds(run->began_at, GetCurrentTimestamp());
	ErrorContextCallback callback;

	stream_context_push(&callback, stream_name(run->stream));
	if (!finish_within(limit > 0 ? Max(limit - spent, 1) : 0, work, argument))
		report_timeout(run->stream);
	stream_context_pop(&callback);
}

static void
do_errand_as_owner(void *argument)
{
	const Errand *errand = argument;
	RoleSwitch caller = stream_act_as_owner(errand->run->stream);

	errand->work(errand->argument);
	role_leave(caller);
}

static void
do_errand(void *argument)
{
	ErrorData *error;

	while ((error = catch_error(do_errand_as_owner, argument)) != NULL)
	{
		failure_explain(error, ((Errand *) argument)->run->stream, &(RowFocus){0});
		run_retry_after(((Errand *) argument)->run, error);
	}
}

/* For work at the source that is no attempt's.  It runs as the owner. */
void
run_with_retries(Run *run, void (*work)(void *), void *argument)
{
	run_work_in_time(run, do_errand, &(Errand){run, work, argument});
}
