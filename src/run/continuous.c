/*
 * What a round does that goes on for as long as it may.
 *
 * It holds the locks of its streams, and so must notice whoever waits for one, or has changed the
 * agenda. Its only answer is to end: the scheduler then starts another, which finds things as they
 * now are.
 *
 * A member gets a record when it has work, and keeps that until it is idle, or for a minute.  In
 * between, a tick does what the end of a run would for the status and for the streams downstream.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "catalog/locks.h"
#include "common/namemap.h"
#include "common/pause.h"
#include "run/continuous.h"
#include "run/driver.h"
#include "run/members.h"
#include "run/quiet.h"
#include "run/schema.h"
#include "schedule/agenda.h"
#include "schedule/shmem.h"

#define LOOK_AT_LOCKS_EVERY_MS 50
#define BUSY_TICK_MS 1000
#define IDLE_TICK_MS 5000
#define LONGEST_BUSY_RECORD_MS 60000
#define LONGEST_RECORD_MS 3600000

/* Each batch adds at least one. */
#define SHORTEST_PAUSE_FOR_FILES_MS 10000
#define SHORTEST_PAUSE_MS 10

typedef struct Watch
{
	bool must_end;
	bool has_followers; /* some stream has schedule upstream */
	uint64 wakeups;
	TimestampTz locks_due;
	TimestampTz agenda_due;
	TimestampTz schema_due;
	TimestampTz ticked_at;
} Watch;

static Watch *
watch_of(Round *round)
{
	if (round->watch == NULL)
		round->watch = MemoryContextAllocZero(round->memory, sizeof(Watch));
	return round->watch;
}

static bool
is_any_lock_awaited(const Round *round)
{
	foreach_ptr (const Member, member, round->members)
		if (member->is_locked && stream_lock_is_awaited(member->node.stream_id))
			return true;
	return stream_lock_is_awaited(round->head->stream->id);
}

/* Whether the same members would be in a round that began now. */
static bool
agenda_still_holds(Round *round, TimestampTz now)
{
	const List *agenda = agenda_load(now);
	const List *present = members_present(round);
	int32 head_id = round->head->stream->id;
	NameMap *ids = NULL;
	int found = 0;
	int others = 0;

	round->watch->has_followers = false;
	foreach_ptr (const AgendaItem, item, agenda)
	{
		if (item->health->id == head_id &&
			(!item->is_continuous || item->health->is_paused || item->health->is_held ||
			 (item->health->is_group && item->due <= now)))
			return false;
		round->watch->has_followers |=
			item->timetable != NULL && timetable_follows_upstream(item->timetable);
		others += item->health->group_id == head_id;
	}

	foreach_ptr (Member, member, present)
		(void) name_map_add(&ids, int_to_text(member->node.stream_id), member);
	foreach_ptr (const AgendaItem, item, agenda_of_round(agenda, head_id, now))
		if (name_map_find(ids, int_to_text(item->health->id)) != NULL)
			found++;
		else if (!stream_is_locked(item->health->id, LOCK_STREAM))
			return false;

	/* One that is away may be back at any time. */
	round->watch->agenda_due =
		TimestampTzPlusMilliseconds(now, others > found ? BUSY_TICK_MS : IDLE_TICK_MS);
	return found == list_length(present);
}

static bool
schema_needs_round(Round *round, TimestampTz now)
{
	if (now < round->watch->schema_due)
		return false;
	round->watch->schema_due = TimestampTzPlusMilliseconds(now, IDLE_TICK_MS - BUSY_TICK_MS);
	return schema_has_work(round);
}

/* It is cheap enough to ask before each batch, so that none is written after a pause has committed.
 */
bool
continuous_must_end(Round *round)
{
	Watch *watch = watch_of(round);
	TimestampTz now = GetCurrentTimestamp();
	uint64 wakeups = launcher_wakeups();

	CHECK_FOR_INTERRUPTS();
	if (!watch->must_end && now >= watch->locks_due)
	{
		watch->must_end = round->request->host->must_yield() || is_any_lock_awaited(round);
		watch->locks_due = TimestampTzPlusMilliseconds(now, LOOK_AT_LOCKS_EVERY_MS);
	}
	if (!watch->must_end && (now >= watch->agenda_due || wakeups != watch->wakeups))
	{
		MemoryContext scratch =
			AllocSetContextCreate(CurrentMemoryContext, "incsync agenda", ALLOCSET_DEFAULT_SIZES);
		MemoryContext context = MemoryContextSwitchTo(scratch);

		watch->wakeups = wakeups;
		watch->must_end = members_present(round) == NIL || !agenda_still_holds(round, now) ||
						  schema_needs_round(round, now);
		MemoryContextSwitchTo(context);
		MemoryContextDelete(scratch);
		request_commit(round->request, false);
	}
	return watch->must_end;
}

bool
continuous_tick_is_due(const Round *round)
{
	int64 since = round->watch ? TimestampDifferenceMilliseconds(round->watch->ticked_at,
																 GetCurrentTimestamp())
							   : IDLE_TICK_MS;

	foreach_ptr (const Member, member, since >= BUSY_TICK_MS ? round->members : NIL)
		if (member_has_open_record(member) && record_changes(&member->record) > 0)
			return true;
	return since >= IDLE_TICK_MS;
}

/* One that cannot be quiet would have a new record on each turn. */
static bool
record_should_end(const Member *member, bool has_changed)
{
	int64 age =
		TimestampDifferenceMilliseconds(member->run.progress.started_at, GetCurrentTimestamp());

	if (has_changed)
		return age >= LONGEST_BUSY_RECORD_MS;
	return record_changes(&member->record) > 0 || member->standing.quiet != NULL ||
		   member->run.joint != NULL || !member->has_record || age >= LONGEST_RECORD_MS;
}

/* fresh_as_of is 0 while the members are catching up.  It commits. */
void
continuous_tick(Round *round, TimestampTz fresh_as_of)
{
	List *present = members_present(round);
	List *streams = members_streams(present);
	List *changed = NIL;
	bool has_news = false;

	quiet_complete_notes(round);
	foreach_ptr (Member, member, present)
	{
		bool has_changed = member_has_open_record(member) &&
						   record_changes(&member->record) > member->changes_at_tick;

		has_news |= has_changed;
		member->changes_at_tick = record_changes(&member->record);
		if (member_has_open_record(member) && record_should_end(member, has_changed))
			member_end_record(member);
		else if (has_changed)
			changed = lappend(changed, member);
	}
	if (round_is_of_group(round))
		streams = lappend(streams, unconstify(Stream *, round->head->stream));
	standings_save_fresh(streams, fresh_as_of, members_streams(changed));
	quiet_save_notes(round);
	if (has_news && watch_of(round)->has_followers)
		launcher_wakeup_at_commit();
	request_commit(round->request, false);
	round->head->has_recovered = true;
	watch_of(round)->ticked_at = GetCurrentTimestamp();
}

/* Ends early if the round must. */
void
continuous_wait(Round *round, int64 milliseconds)
{
	TimestampTz end = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), milliseconds);
	long left;

	request_commit(round->request, false);
	while (!continuous_must_end(round) &&
		   (left = TimestampDifferenceMilliseconds(GetCurrentTimestamp(), end)) > 0)
		pause_for(Min(left, LOOK_AT_LOCKS_EVERY_MS));
}

/* From one batch that has written to the next. */
int64
continuous_shortest_pause(const Round *round)
{
	foreach_ptr (const Member, member, round->members)
		if (!member->is_out && destination_publishes(member_stream(member)))
			return SHORTEST_PAUSE_FOR_FILES_MS;
	return SHORTEST_PAUSE_MS;
}
