/*
 * Mending a destination that no transaction can write.
 */
#include "postgres.h"

#include "capture/cursor/backfill.h"
#include "catalog/locks.h"
#include "stream/kinds.h"
#include "worker/dispatch.h"
#include "worker/repair.h"
#include "worker/run_all.h"

#define TO_THE_END "{\"max_run_rows\": null}"

/* Only the rows that differ are written.  The last run looks for extra ones. */
static void
merge_all_rows(const Stream *stream)
{
	char *request = repair_request(stream);

	if (stream_follows_log(stream))
		(void) run_any(stream, TO_THE_END);
	(void) run_one(stream, &(RunMode){.is_backfill = true, .is_repair = true}, request);
	(void) run_any(stream, TO_THE_END);
}

int64
repair_by_run(const Stream *stream, const Verification *before)
{
	Verification after;

	if (verification_differences(before) == before->rejected)
		return 0;
	if (destination_of(stream)->compares_rows)
		merge_all_rows(stream);
	else if (stream_keeping(stream) == KEEP_PARTITIONS)
		(void) run_one(stream, &(RunMode){.is_backfill = true}, BACKFILL_ALL_ROWS);
	else
		(void) run_one(stream, &(RunMode){.overwrite = true}, "{}");
	after = verify_stream(stream_lock_and_reload(stream), VERIFY_DELIVERED_ROWS);
	stream_unlock(stream->id, LOCK_STREAM, false);
	after.extra = Min(after.extra, before->extra);
	return Max(verification_differences(before) - verification_differences(&after), 0);
}
