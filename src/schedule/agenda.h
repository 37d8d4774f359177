/*
 * When each stream of this database is due.  The scheduler and incsync.status both ask this.
 */
#ifndef INCSYNC_SCHEDULE_AGENDA_H
#define INCSYNC_SCHEDULE_AGENDA_H

#include "catalog/schedules.h"
#include "schedule/graph.h"
#include "schedule/timetable.h"

typedef struct AgendaItem
{
	GraphNode node;
	const StreamHealth *health;
	const Timetable *timetable; /* NULL without a valid schedule */
	const char *schedule_error;
	bool is_running;
	bool was_cut_off; /* its last run died without a word */
	int64 upstream_successes;

	TimestampTz due; /* as if it were neither paused nor held; NEVER if nothing calls for a run */
	const struct AgendaItem *waits_for;

	struct AgendaItem *head; /* its group, or else itself */
	bool is_in_round;		 /* it runs in its group's, and is no job of its own */
	bool is_continuous;		 /* at this time */

	TimestampTz verify_due; /* like due, for option verify_schedule */

	/* The first stream that feeds it, also through others, and is not being kept fresh; or NULL. */
	const struct AgendaItem *stale_upstream;

	/* Of a head. */
	bool has_copied_member;
	char *inconsistency; /* why option consistent does not hold now; or NULL */
} AgendaItem;

static inline bool
agenda_is_due(const AgendaItem *item, TimestampTz now)
{
	return item->due <= now && !item->health->is_paused && !item->health->is_held;
}

extern List *agenda_load(TimestampTz now);
extern List *agenda_of_round(const List *agenda, int32 head_id, TimestampTz now);

/* What keeps it from being fresh, to follow its name; or NULL. */
extern const char *agenda_staleness(const AgendaItem *item, TimestampTz now);

#endif
