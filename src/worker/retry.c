/*
 * Reading the rejected rows of a stream or a group again.
 */
#include "postgres.h"

#include "capture/cursor/backfill.h"
#include "catalog/rejections.h"
#include "common/list.h"
#include "run/failure.h"
#include "schedule/graph.h"
#include "stream/kinds.h"
#include "worker/dispatch.h"
#include "worker/retry.h"
#include "worker/run_all.h"

typedef struct Retry
{
	GraphNode node;
	const Stream *stream;
	char *request; /* NULL if each run reads all rows */
} Retry;

static void
require_quarantine(const Stream *stream)
{
	if (stream_is_dynamic(stream) || !destination_of(stream)->compares_rows)
		refuse_stream(stream, "be retried",
					  "Only a stream that copies to a table has a quarantine.",
					  "Call incsync_run.");
}

/* Parents first. */
static List *
plan_retries(const Stream *stream)
{
	List *retries = NIL;

	foreach_ptr (const Stream, member,
				 stream->is_group ? streams_of_group(stream)
								  : list_make1(unconstify(Stream *, stream)))
	{
		if (stream->is_group && rejections_count(member) == 0)
			continue;
		retries = lappend(retries, palloc(sizeof(Retry)));
		*(Retry *) llast(retries) =
			(Retry){{member->id},
					member,
					capture_of(member)->reads_all_rows ? NULL : retry_request(member)};
	}
	return graph_sort(retries);
}

char *
retry_rejected_rows(const Stream *stream)
{
	const List *retries;
	List *run_ids = NIL;
	bool follows_log = false;
	char *result = NULL;

	require_quarantine(stream);
	retries = plan_retries(stream);
	foreach_ptr (const Retry, retry, retries)
		follows_log |= stream_follows_log(retry->stream);
	if (follows_log)
		(void) run_any(stream, "{\"max_run_rows\": null}");

	foreach_ptr (const Retry, retry, retries)
	{
		result = retry->request
					 ? run_one(retry->stream, &(RunMode){.is_backfill = true}, retry->request)
					 : run_any(retry->stream, "{}");
		run_ids = lappend(run_ids, int_to_text(strtoi64(result + strlen("("), NULL, 10)));
	}

	/* That brings it back in step. */
	if (retries != NIL && stream_is_consistent(stream))
		(void) run_any(stream, "{}");
	return stream->is_group ? run_records_sum(stream, 0, run_ids, NULL) : result;
}
