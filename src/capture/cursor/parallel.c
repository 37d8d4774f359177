/*
 * Running the ranges of a pass in several workers.
 *
 * Whoever gets a range's lock reads it.  Helpers are only ever a help: one that does not start, or
 * fails, leaves its range to the leader, which then meets the same error and deals with it.  So the
 * leader goes through the ranges twice: it takes those that are free, and then waits for each.
 *
 * A range of rows has its position in incsync.ranges.  A range of partitions needs none, since
 * those that are written are no longer pending.
 */
#include "postgres.h"

#include "capture/cursor/parallel.h"
#include "capture/cursor/pass.h"
#include "capture/cursor/split.h"
#include "catalog/files.h"
#include "catalog/locks.h"
#include "run/helpers.h"
#include "source/state.h"

#define LARGE_PASS_ROWS 100000

struct Ranges
{
	Attempt *attempt;
	int count;
	List *bounds; /* between ranges of partitions; NIL for ranges of rows */
	int helpers;
	int turn; /* the next range to try, or that plus count to wait for */

	bool has_current;
	Range current;
	Pass part; /* the pass, as far as it is in that range */
};

static bool
is_automatic(const Stream *stream)
{
	return option_is(&stream->options, OPT_PARALLEL, "auto");
}

/* With the leader. Only a run that commits its chunks and has no limit on them can have helpers. */
static int
count_workers(const Run *run)
{
	if (run->request->host == NULL || run->joint != NULL || run->request->mode.is_backfill ||
		stream_option(run->stream, OPT_MAX_RUN_ROWS) != NULL)
		return 1;
	return stream_count_workers(run->stream);
}

/* That are worth more than one worker. */
static int64
fewest_rows(const Stream *stream)
{
	return is_automatic(stream)
			   ? LARGE_PASS_ROWS
			   : Min(LARGE_PASS_ROWS, 2 * option_int(&stream->options, OPT_CHUNK_ROWS));
}

/* For the leader, which cuts a new pass if that is large. */
Ranges *
ranges_begin(Attempt *attempt)
{
	const Stream *stream = attempt->stream;
	Ranges ranges = {attempt};
	int workers = count_workers(attempt->run);

	if (workers > 1 && stream_keeping(stream) == KEEP_PARTITIONS)
		ranges.bounds = partitions_cut_pending(stream, workers, fewest_rows(stream));
	else if (workers > 1)
		workers = split_pass(attempt, workers, fewest_rows(stream));
	if (ranges.bounds == NIL && attempt->checkpoint->pass->split == NULL)
		return NULL;
	ranges.count = ranges.bounds ? list_length(ranges.bounds) + 1 : ranges_count(stream);
	ranges.helpers = Min(workers, ranges.count) - 1;
	return memcpy(palloc(sizeof(Ranges)), &ranges, sizeof(Ranges));
}

/* One address may lead to several servers, of which a standby may lag. */
static char *
describe_server(const StreamPlan *plan)
{
	const SourceState *state = source_state_observe(plan->reader, plan->table);

	return psprintf("%s %s", state->premises.identity, state->started_at);
}

/* They are told all that they cannot load. */
static void
start_helpers(const Ranges *ranges)
{
	const Attempt *attempt = ranges->attempt;
	Reader *reader = attempt->plan->reader;
	const Provenance *provenance = &attempt->plan->provenance;
	char *snapshot =
		reader->holds_snapshot
			? rows_required(reader_query(reader, QUERY_CATALOG, "SELECT pg_export_snapshot()"), 0,
							0)
			: NULL;

	run_start_helpers(
		attempt->run, ranges->helpers,
		list_concat(list_make3(document_text_member("pass", attempt->checkpoint->pass->started_at),
							   document_text_member("ranges", int_to_text(ranges->count)),
							   document_texts_member("bounds", ranges->bounds)),
					list_make4(document_text_member("snapshot", snapshot),
							   document_text_member("server", describe_server(attempt->plan)),
							   document_text_member("valid_from", provenance->valid_from),
							   document_text_member("is_first_copy",
													int_to_text(provenance->is_first_copy)))));
	ereport(stream_notice_level(attempt->stream),
			(errmsg("stream \"%s\": reading %d ranges with up to %d workers",
					stream_name(attempt->stream), ranges->count, ranges->helpers + 1)));
}

/*
 * The leader keeps its lock of the table as long as its snapshot. Behind DDL that waits for that,
 * a helper would wait for the leader, and the leader for its range.
 */
static void
share_snapshot(const StreamPlan *plan, const char *snapshot)
{
	remote_reader_adopt_snapshot(plan->reader, snapshot);
	(void) reader_query(
		plan->reader, QUERY_DATA,
		psprintf("SET LOCAL lock_timeout = 1; SELECT FROM %s LIMIT 0", plan->table->sql_name));
}

/* For a helper, as a run would that resumes the pass.  It gives up if that finds a change. */
Ranges *
ranges_join(Attempt *attempt)
{
	Document *work = attempt->run->assignment;
	StreamPlan *plan = attempt->plan;
	Ranges *ranges = palloc(sizeof(Ranges));

	attempt->checkpoint = pass_prepare(plan, &(PassRequest){0});
	if (!same_text(attempt->checkpoint->pass->started_at, document_text(work, "pass")) ||
		!same_text(describe_server(plan), document_text(work, "server")))
		return NULL;

	plan->provenance =
		pass_provenance(attempt->stream, attempt->checkpoint, attempt->run->record->id);
	plan->provenance.valid_from = document_text(work, "valid_from");
	plan->provenance.is_first_copy = document_number(work, "is_first_copy") != 0;
	if (document_text(work, "snapshot") != NULL)
		share_snapshot(plan, document_text(work, "snapshot"));
	*ranges =
		(Ranges){attempt, (int) document_number(work, "ranges"), document_texts(work, "bounds")};
	return ranges;
}

/* A leader without helpers has the ranges to itself, and may be in a user's session. */
static bool
needs_locks(const Ranges *ranges)
{
	return ranges->helpers > 0 || ranges->attempt->run->assignment != NULL;
}

static void
give_up_range(Ranges *ranges)
{
	LOCKTAG tag = lock_tag(LOCK_RANGE, ranges->current.number, ranges->attempt->stream->id);

	if (ranges->has_current && needs_locks(ranges))
		(void) LockRelease(&tag, ExclusiveLock, true);
	ranges->has_current = false;
}

/* Waiting is on the lock, so that the deadlock detector sees it. */
static void
try_range(Ranges *ranges, int number, bool waits)
{
	const Attempt *attempt = ranges->attempt;
	LOCKTAG tag = lock_tag(LOCK_RANGE, number, attempt->stream->id);
	MemoryContext context;

	if (needs_locks(ranges) && waits)
		lock_acquire_patiently(&tag, ExclusiveLock, true);
	else if (needs_locks(ranges) && !lock_try_for_session(&tag))
		return;

	ranges->has_current = true;
	ranges->current = (Range){number};
	ranges->part = *attempt->checkpoint->pass;
	context = MemoryContextSwitchTo(attempt->memory);
	if (ranges->bounds != NIL)
	{
		ranges->current.from = number > 0 ? list_nth(ranges->bounds, number - 1) : NULL;
		ranges->current.to = number < ranges->count - 1 ? list_nth(ranges->bounds, number) : NULL;
	}
	else
	{
		ranges->current = range_load(attempt->stream, number);
		split_narrow_pass(attempt->plan, &ranges->current, &ranges->part);
	}
	MemoryContextSwitchTo(context);
}

/* Points the chunk at an unfinished range.  Returns false if this worker has none left. */
bool
ranges_choose(Ranges *ranges, Chunk *chunk)
{
	int turns = ranges->helpers > 0 ? 2 * ranges->count : ranges->count;

	if (ranges->turn == 0 && ranges->helpers > 0)
		start_helpers(ranges);
	for (; !ranges->has_current || ranges->current.is_done; ranges->turn++)
	{
		give_up_range(ranges);
		if (ranges->turn == turns)
			return false;
		try_range(ranges, ranges->turn % ranges->count, ranges->turn >= ranges->count);
	}
	chunk->range = &ranges->current;
	chunk->pass = &ranges->part;
	return true;
}

void
ranges_save_position(Ranges *ranges, const Chunk *chunk)
{
	Range *range = &ranges->current;

	Assert(ranges->has_current && chunk->range == range);
	range->order = ranges->part.order;
	range->position = ranges->part.position;
	range->is_done = chunk->is_last;
	range->rows_read += chunk->counts.read;
	range->destination_has_rows = ranges->attempt->checkpoint->destination_has_rows;
	if (ranges->bounds == NIL)
		range_save(ranges->attempt->stream, range);
}

/*
 * No helper is left when it returns.  Once the leader is done, the pass ends with an empty
 * chunk.
 */
void
ranges_end(Ranges *ranges, bool are_done)
{
	const Attempt *attempt = ranges->attempt;

	give_up_range(ranges);
	if (ranges->helpers > 0)
		attempt->run->request->host->stop_helpers(are_done);
	if (!are_done || attempt->run->assignment != NULL || ranges->bounds != NIL)
		return;
	ranges_delete(attempt->stream);
	attempt->checkpoint->pass->conditions = list_make1("false");
}
