/*
 * Keeping change logs from growing without bound.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "catalog/schedules.h"
#include "dynamic/backlog.h"
#include "dynamic/log.h"
#include "dynamic/log_rows.h"
#include "dynamic/query/tables.h"
#include "dynamic/workspace.h"

/* A logged row costs several times what a source row does in a rebuild. */
#define REBUILD_FRACTION 0.2

/* Whether computing all rows is likely to be quicker. */
bool
backlog_is_large(const List *readers)
{
	foreach_ptr (const LogReader, reader, readers)
	{
		int64 limit = Max((int64) (REBUILD_FRACTION * estimate_rows(reader->source)), FEW_ROWS);

		if (log_may_have(reader->source, limit) && log_count_pending(reader, limit) >= limit)
			return true;
	}
	return false;
}

/*
 * Gives up the stream's position, and truncates the logs that no one else needs.  Writers may wait
 * from here on, so the caller commits at once, with a reason to rebuild.
 */
void
backlog_discard(const Stream *stream)
{
	readers_save_position(stream->id, NULL);
	foreach_ptr (const LogReader, reader, readers_of_stream(stream->id))
		if (log_may_have(reader->source, FEW_ROWS))
			(void) log_try_to_truncate(reader->source);
}

static bool
logs_exceed(const List *readers, int64 limit)
{
	bool may_exceed = false;
	int64 count = 0;

	foreach_ptr (const LogReader, reader, readers)
		may_exceed |= log_may_have(reader->source, limit / list_length(readers));
	foreach_ptr (const LogReader, reader, may_exceed ? readers : NIL)
		count += log_count_pending(reader, limit + 1 - count);
	return count > limit;
}

/* The option that its changes have passed, or OPTION_COUNT. */
static OptionId
limit_passed(const Stream *stream, const List *readers)
{
	int64 retention = option_milliseconds(&stream->options, OPT_CHANGE_RETENTION);

	if (retention > 0 &&
		stream_health(stream->id)->fresh_as_of < GetCurrentTimestamp() - retention * 1000 &&
		logs_exceed(readers, 0))
		return OPT_CHANGE_RETENTION;
	return logs_exceed(readers, option_int(&stream->options, OPT_MAX_PENDING_CHANGES))
			   ? OPT_MAX_PENDING_CHANGES
			   : OPTION_COUNT;
}

/* For the scheduler, which holds the stream's lock. */
void
backlog_enforce_limits(void *stream_id)
{
	const Stream *stream = stream_reload(*(int32 *) stream_id);
	const List *readers = readers_of_stream(stream->id);
	OptionId limit = limit_passed(stream, readers);
	DynamicRecord *record;

	if (limit == OPTION_COUNT)
		return;
	record = dynamic_record_load(stream);
	record->why_rebuild = psprintf("its change log passed %s and was dropped", option_name(limit));
	dynamic_record_save(stream, record);
	backlog_discard(stream);
}

/* For the scheduler.  Without it, only a refresh deletes from a log, and only a drop tidies up. */
void
backlog_clean_log(void *source)
{
	log_trim(*(Oid *) source);
	log_tidy(*(Oid *) source, false);
}
