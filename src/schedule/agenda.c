/*
 * When each stream of this database is due.
 *
 * No due time is stored.  Each follows from the schedule and from when the stream last ran,
 * so any number of missed ticks makes one run, and an edit counts from its commit.
 */
#include "postgres.h"

#include "catalog/locks.h"
#include "common/error.h"
#include "common/namemap.h"
#include "common/names.h"
#include "common/query.h"
#include "schedule/agenda.h"
#include "schedule/shmem.h"

/* So that a continuous job that ends at once does not spin. */
#define RESTART_CONTINUOUS_AFTER USECS_PER_SEC

#define LOOK_AT_CONTINUOUS_AFTER (2 * USECS_PER_SEC)

/* How long a stream may wait for a worker before those that read it are told. */
#define STALE_AFTER USECS_PER_MINUTE

static void
parse_schedule(void *argument)
{
	AgendaItem *item = argument;

	item->timetable = timetable_parse(item->health->schedule, item->health->schedule_options);
}

/* A restore checks no schedule, and a time zone can vanish.  Neighbours often share theirs. */
static void
find_timetable(AgendaItem *item, const AgendaItem *previous)
{
	const StreamHealth *health = item->health;
	ErrorData *error;

	if (health->schedule == NULL)
		return;

	if (previous != NULL && same_text(previous->health->schedule, health->schedule) &&
		same_text(previous->health->schedule_options, health->schedule_options))
	{
		item->timetable = previous->timetable;
		item->schedule_error = previous->schedule_error;
		return;
	}

	error = catch_error(parse_schedule, item);
	if (error != NULL && error->sqlerrcode != ERRCODE_INVALID_PARAMETER_VALUE)
		ReThrowError(error);
	item->schedule_error = error ? error->message : NULL;
}

/* A run that has ended since the health was read has let go of its lock too, so look again. */
static void
find_activity(AgendaItem *item)
{
	item->is_running = stream_is_locked(item->health->id, LOCK_RUNNING);
	if (!item->is_running && same_text(item->health->last_status, "running"))
	{
		const StreamHealth *again = stream_health_find(item->health->id);

		if (again == NULL)
			return;
		item->was_cut_off = same_text(again->last_status, "running") &&
							again->last_started_at == item->health->last_started_at;
		item->is_running = same_text(again->last_status, "running") && !item->was_cut_off;
		item->health = again;
	}
}

static bool
last_run_was(const AgendaItem *item, const char *status)
{
	return same_text(item->was_cut_off ? "interrupted" : item->health->last_status, status);
}

static TimestampTz
next_tick(const AgendaItem *item, TimestampTz now)
{
	const StreamHealth *health = item->health;
	TimestampTz anchor = health->schedule_changed_at;
	TimestampTz tick;

	/* The clock has been set back. */
	if (health->last_scheduled_at > now + USECS_PER_MINUTE)
		return now;

	tick = timetable_next(item->timetable, anchor, Max(anchor, health->last_scheduled_at));
	if (tick <= now && timetable_is_closed(item->timetable, now))
		return timetable_next(item->timetable, anchor, now);
	return tick;
}

/* Whether the last run has left work that does not wait for a tick. */
static bool
has_unfinished_work(const AgendaItem *item)
{
	const StreamHealth *health = item->health;
	bool was_interrupted = last_run_was(item, "interrupted");

	if (health->wants_run)
		return true;
	if (health->table_missing)
		return false;
	if (item->timetable != NULL &&
		(was_interrupted || (health->has_pass && last_run_was(item, "succeeded"))))
		return true;

	/* A restart has come between two members of a group's round. */
	if (health->last_status == NULL && item->head != item)
		return last_run_was(item->head, "interrupted") &&
			   item->head->health->last_started_at < launcher_started_at();
	return health->in_first_copy && (health->has_pass || was_interrupted) &&
		   !last_run_was(item, "cancelled") && health->last_started_at < launcher_started_at();
}

/* As soon as its window allows.  Until then, it ranks by how long it has been idle. */
static void
call_for_run(AgendaItem *item, TimestampTz now)
{
	TimestampTz due = Max(item->health->last_finished_at, item->health->schedule_changed_at);

	if (item->timetable != NULL && timetable_is_closed(item->timetable, now))
		due = timetable_next_open(item->timetable, now);
	else if (due > now || due == DT_NOBEGIN)
		due = now;
	item->due = Min(item->due, due);
}

static void
follow_upstream(AgendaItem *item, TimestampTz now)
{
	foreach_ptr (const AgendaItem, upstream,
				 list_concat_copy(item->node.feeders, item->node.referenced))
		item->upstream_successes += upstream->health->successes;
	if (item->upstream_successes == item->health->upstream_seen && !last_run_was(item, "failed"))
		return;

	if (timetable_next_open(item->timetable, now) == now)
		call_for_run(item, now);
	else
		item->due = Min(item->due, timetable_next_open(item->timetable, now));
}

/* It ranks behind whatever it has made room for. */
static void
go_on_continuously(AgendaItem *item, TimestampTz now)
{
	const StreamHealth *job = (item->is_in_round ? item->head : item)->health;
	TimestampTz opening = timetable_next_open(item->timetable, now);
	TimestampTz due = Max(job->last_finished_at, job->schedule_changed_at);

	if (job->last_started_at != DT_NOBEGIN && !(item->is_in_round ? item->head : item)->is_running)
		due = Max(due, job->last_started_at + RESTART_CONTINUOUS_AFTER);
	if (!item->health->table_missing)
		item->due =
			Min(item->due, opening > now ? opening : Min(due, now + RESTART_CONTINUOUS_AFTER));
}

static void
find_own_due_time(AgendaItem *item, TimestampTz now)
{
	const StreamHealth *health = item->health;

	item->due = NEVER;
	if (health->is_group ? item->timetable != NULL : health->table_missing && health->group_id == 0)
		item->due = health->rediscover_at == DT_NOBEGIN ? now : health->rediscover_at;
	if (health->is_group)
		return;

	/* Finding the table starts its first copy. */
	if (item->due != NEVER && item->timetable != NULL &&
		timetable_is_closed(item->timetable, Max(item->due, now)))
		item->due = timetable_next_open(item->timetable, Max(item->due, now));
	if (item->timetable != NULL)
		item->due = Min(item->due, next_tick(item, now));
	if (item->timetable != NULL && timetable_follows_upstream(item->timetable))
		follow_upstream(item, now);
	if (item->timetable != NULL && timetable_is_continuous(item->timetable))
		go_on_continuously(item, now);
	if (!item->is_running && has_unfinished_work(item))
		call_for_run(item, now);
}

static bool
is_stopped_for_parents(const AgendaItem *item)
{
	return item->health->awaits_parents && item->health->has_pass &&
		   last_run_was(item, "succeeded");
}

/*
 * A child may need newer rows of its parent, or may have let go of rows that the parent
 * must delete.
 */
static void
call_for_parents(const AgendaItem *child, TimestampTz now)
{
	foreach_ptr (AgendaItem, parent, child->node.referenced)
	{
		TimestampTz started_at = parent->health->last_started_at;

		if (parent->timetable != NULL &&
			((is_stopped_for_parents(child) && started_at < child->health->last_finished_at) ||
			 (parent->health->deletes_pending && started_at < child->health->last_deleted_at)))
			call_for_run(parent, now);
	}
}

/* A stream waits for one pass of each parent at most, and not for one that fails. */
static const AgendaItem *
find_parent_to_wait_for(const AgendaItem *item, TimestampTz now)
{
	const StreamHealth *own = item->health;
	bool follows_upstream = item->timetable != NULL && timetable_follows_upstream(item->timetable);
	TimestampTz since = is_stopped_for_parents(item)
							? own->last_finished_at
							: Max(own->last_started_at, own->schedule_changed_at);

	foreach_ptr (
		const AgendaItem, parent,
		list_concat_copy(item->node.referenced, follows_upstream ? item->node.feeders : NIL))
	{
		const StreamHealth *health = parent->health;
		bool has_had_its_turn = health->fresh_as_of > since ||
								(health->failures > 0 && health->last_finished_at > since);

		if (item->is_in_round && parent->is_in_round && parent->head == item->head)
		{
			if (parent->waits_for != NULL && agenda_is_due(parent, now))
				return parent->waits_for;
		}
		else if ((parent->is_running || agenda_is_due(parent, now)) && !has_had_its_turn)
			return parent;
	}
	return NULL;
}

static void
plan_verification(void *argument)
{
	AgendaItem *item = argument;
	const StreamHealth *health = item->health;
	const Timetable *timetable = timetable_in_zone_of(health->verify_schedule, item->timetable);
	TimestampTz last = Max(health->verify_scheduled_at, health->verify_active_at);

	if (timetable_is_continuous(timetable))
		item->verify_due = last + RESTART_CONTINUOUS_AFTER;
	else if (timetable_follows_upstream(timetable))
		item->verify_due = health->fresh_as_of > last ? health->fresh_as_of : NEVER;
	else
		item->verify_due = timetable_next(timetable, health->verify_scheduled_at, last);
}

/* It keeps to the window of the stream's runs, which says when the source may be read. */
static void
find_verify_time(AgendaItem *item, TimestampTz now)
{
	const StreamHealth *health = item->health;

	item->verify_due = NEVER;
	if (health->verify_schedule == NULL || health->verify_scheduled_at == DT_NOBEGIN ||
		health->table_missing)
		return;

	/* Only a row that was edited by hand has a bad one. */
	if (!health->in_first_copy)
		(void) catch_all_but_cancel(plan_verification, item);

	/* A continuous job has no end that would bring a new plan. */
	if (item->verify_due == NEVER && item->is_continuous)
		item->verify_due = now + LOOK_AT_CONTINUOUS_AFTER;
	if (item->verify_due != NEVER && item->timetable != NULL &&
		timetable_is_closed(item->timetable, Max(item->verify_due, now)))
		item->verify_due = timetable_next_open(item->timetable, Max(item->verify_due, now));
}

const char *
agenda_staleness(const AgendaItem *item, TimestampTz now)
{
	const StreamHealth *health = item->health;

	if (health->failures > 0 || item->was_cut_off)
		return "is failing";
	if (item->is_running || (item->is_in_round && item->head->is_running))
		return NULL;
	if (item->is_in_round && item->head->health->failures > 0)
		return "is in a failing group";
	if (health->is_paused || (health->is_held && health->schedule != NULL))
		return health->is_paused ? "is paused" : "is held";
	if (health->table_missing)
		return "waits for its source table";
	if (item->timetable == NULL)
		return "has no schedule";
	return item->due < now - STALE_AFTER ? "is overdue" : NULL;
}

/* One without a schedule is no news to another that has none. */
static void
find_stale_upstream(AgendaItem *item, TimestampTz now)
{
	foreach_ptr (const AgendaItem, feeder, item->node.feeders)
	{
		bool is_stale =
			agenda_staleness(feeder, now) != NULL &&
			(item->timetable != NULL || feeder->timetable != NULL || feeder->health->failures > 0);

		if (item->stale_upstream == NULL)
			item->stale_upstream = is_stale ? feeder : feeder->stale_upstream;
	}
	if (item->head->stale_upstream == NULL && item->stale_upstream != NULL &&
		item->stale_upstream->head != item->head)
		item->head->stale_upstream = item->stale_upstream;
}

/* NULL if it gives no cause to doubt that its group is consistent. */
static char *
find_inconsistency(const StreamHealth *health)
{
	const char *name = health->name;

	if (!health->is_consistent || health->is_group || health->table_missing)
		return NULL;
	if (health->keeps_deleted_rows)
		return psprintf("stream \"%s\" keeps deleted rows", name);
	if (health->rejected_rows > 0)
		return psprintf("stream \"%s\" has rejected rows", name);
	if (health->has_gaps)
		return psprintf("stream \"%s\" may miss rows: see incsync_check_cursor", name);
	if (health->in_first_copy)
		return psprintf("stream \"%s\" has yet to finish a copy", name);
	return health->is_in_step ? NULL
							  : psprintf("stream \"%s\" has yet to catch up in a round", name);
}

/* The items are by rising id, so that a group comes before its members. */
static void
find_heads(const List *items)
{
	NameMap *groups = NULL;

	foreach_ptr (AgendaItem, item, items)
	{
		const StreamHealth *health = item->health;
		AgendaItem *group =
			health->group_id != 0 ? name_map_find(groups, int_to_text(health->group_id)) : NULL;

		if (health->is_group)
			(void) name_map_add(&groups, int_to_text(health->id), item);
		item->head = group ? group : item;
		item->head->has_copied_member |= group != NULL && !health->in_first_copy;
		if (item->head->inconsistency == NULL)
			item->head->inconsistency = find_inconsistency(health);
	}
}

/* A copy may take hours, and so is a job of its own unless no other member would wait for it. */
static bool
runs_in_round(const AgendaItem *item)
{
	const StreamHealth *health = item->health;

	if (item->head == item || item->head->timetable == NULL ||
		(health->has_own_schedule && !health->is_consistent))
		return false;
	return !item->head->has_copied_member || !(health->in_first_copy || health->wants_run);
}

/* All streams, whoever owns them, parents first. */
List *
agenda_load(TimestampTz now)
{
	List *items = NIL;

	foreach_ptr (StreamHealth, health, health_of_all_streams())
	{
		AgendaItem *item = palloc0(sizeof(AgendaItem));

		item->health = health;
		item->node.stream_id = item->health->id;
		find_activity(item);
		find_timetable(item, items ? llast(items) : NULL);
		items = lappend(items, item);
	}

	find_heads(items);
	items = graph_sort(items);
	foreach_ptr (AgendaItem, child, items)
	{
		child->is_in_round = runs_in_round(child);
		child->is_continuous =
			child->timetable != NULL && timetable_is_continuous(child->timetable) &&
			timetable_next_open(child->timetable, now) == now &&
			(child->head == child || child->is_in_round || child->health->has_own_schedule);
		find_own_due_time(child, now);
		call_for_parents(child, now);
	}
	foreach_ptr (AgendaItem, item, items)
	{
		if (!item->is_running)
			item->due = Max(item->due, item->health->retry_at);
		if (item->is_in_round && !item->head->is_running)
			item->due = Max(item->due, item->head->health->retry_at);
		if (!item->is_continuous && !(item->is_in_round && item->health->is_consistent))
			item->waits_for = find_parent_to_wait_for(item, now);
		find_verify_time(item, now);
		find_stale_upstream(item, now);
	}
	return items;
}

/* The items that a scheduled round of the group or stream should have now, parents first. */
List *
agenda_of_round(const List *agenda, int32 head_id, TimestampTz now)
{
	List *members = NIL;
	bool is_any_due = false;

	foreach_ptr (AgendaItem, item, agenda)
	{
		bool is_due = agenda_is_due(item, now) && item->waits_for == NULL;

		if (item->health->is_group ||
			(item->is_in_round ? item->head->health->id : item->health->id) != head_id)
			continue;
		is_any_due |= is_due;
		if (is_due || (item->health->is_consistent && !item->health->table_missing))
			members = lappend(members, item);
	}
	return is_any_due ? members : NIL;
}
