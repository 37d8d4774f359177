/*
 * A stream's state in a word, and why it is not being kept fresh.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "miscadmin.h"
#include "utils/acl.h"

#include "common/names.h"
#include "schedule/shmem.h"
#include "schedule/status.h"

/* A run that is due normally starts within milliseconds. */
#define OVERDUE_AFTER (5 * USECS_PER_SEC)

/* A group has the last of these that it or any member has, but for paused, held and waiting. */
typedef enum State
{
	STATE_IS_WAITING,
	STATE_IS_OK,
	STATE_IS_NEW,
	STATE_IS_RUNNING,
	STATE_IS_FAILING,
	STATE_IS_PAUSED,
	STATE_IS_HELD
} State;

static const char *const state_names[] = {"waiting", "ok",	   "new", "running",
										  "failing", "paused", "held"};

static bool
is_failing(const AgendaItem *item)
{
	return item->health->failures > 0 || (item->was_cut_off && !item->health->is_group);
}

static bool
is_held(const AgendaItem *item)
{
	return item->health->is_held && (item->health->schedule != NULL ||
									 item->health->verify_schedule != NULL || item->due != NEVER);
}

/* Its last run could read nothing from the log. */
static bool
is_held_back(const StreamHealth *health)
{
	return health->awaits_parents && !health->has_pass;
}

static State
own_state(const AgendaItem *item)
{
	const StreamHealth *health = item->health;

	if (item->is_running)
		return STATE_IS_RUNNING;
	if (is_held(item) || health->is_paused)
		return is_held(item) ? STATE_IS_HELD : STATE_IS_PAUSED;
	if (is_failing(item))
		return STATE_IS_FAILING;
	if (health->table_missing || health->is_group || is_held_back(health))
		return STATE_IS_WAITING;
	return health->fresh_as_of == DT_NOBEGIN ? STATE_IS_NEW : STATE_IS_OK;
}

static char *
reason_not_started(const AgendaItem *item, TimestampTz now)
{
	const StreamHealth *health = item->health;
	const char *obstacle = launcher_obstacle();

	if (is_held(item))
		return "this database was restored or copied, so the stream is held until incsync_resume('*')";
	if (health->is_paused)
		return "it is paused until incsync_resume";
	if (item->schedule_error != NULL)
		return psprintf("its schedule cannot be used: %s", item->schedule_error);
	if (item->timetable == NULL && item->due == NEVER)
		return "it has no schedule";
	if (obstacle != NULL)
		return psprintf("no scheduler is running: %s", obstacle);
	if (item->timetable != NULL && timetable_is_closed(item->timetable, now))
		return "it is outside its window";
	if (item->due == NEVER && !item->is_continuous && item->node.feeders == NIL &&
		item->node.referenced == NIL)
		return "no stream feeds it, so its schedule never fires";
	if (item->is_running || (item->is_in_round && item->head->is_running) ||
		item->due > now - OVERDUE_AFTER)
		return NULL;
	if (item->waits_for == NULL)
		return "it is due, and waits for a worker or for a transaction that has used it";
	if (!has_privs_of_role(GetUserId(), item->waits_for->health->owner))
		return "it is due, and waits for another role's stream";
	return psprintf("it is due, and waits for stream \"%s\"", item->waits_for->health->name);
}

static char *
describe_upstream(const AgendaItem *upstream, TimestampTz now)
{
	if (!has_privs_of_role(GetUserId(), upstream->health->owner) &&
		!has_privs_of_role(GetUserId(), ROLE_PG_MONITOR))
		return psprintf("another role's upstream stream %s", agenda_staleness(upstream, now));
	return psprintf("upstream stream \"%s\" %s", upstream->health->name,
					agenda_staleness(upstream, now));
}

static List *
own_reasons(const AgendaItem *item, TimestampTz now)
{
	const StreamHealth *health = item->health;
	char *not_started = reason_not_started(item, now);
	List *reasons = not_started ? list_make1(not_started) : NIL;

	if (is_failing(item))
		reasons = lappend(reasons, item->was_cut_off ? "its last run was interrupted"
													 : "its last run failed: see last_error");
	if (health->table_missing)
		reasons =
			lappend(reasons, psprintf("source table %s does not exist", health->source_table));
	if (health->overwriting)
		reasons = lappend(reasons, "an overwrite is unfinished, which incsync_reset would abandon");
	else if (health->has_pass && health->in_first_copy)
		reasons = lappend(reasons, "its first copy is unfinished");
	if (is_held_back(health))
		reasons = lappend(reasons, "its next changes need newer rows of a referenced table");
	if (health->deletes_pending)
		reasons = lappend(reasons, "deleted rows stay while another stream's rows refer to them");
	if (item->stale_upstream != NULL)
		reasons = lappend(reasons, describe_upstream(item->stale_upstream, now));
	if (item->head->inconsistency != NULL)
		reasons =
			lappend(reasons, psprintf("it is not consistent, since %s", item->head->inconsistency));
	if (health->tables_left_out > 0)
		reasons = lappend(reasons,
						  psprintf("it leaves out %d of its tables: see incsync.streams.left_out",
								   health->tables_left_out));
	return reasons;
}

static State
add_members(const AgendaItem *group, const List *agenda, State state, List **reasons,
			TimestampTz now)
{
	int counts[lengthof(state_names)] = {0};
	bool is_explained = reason_not_started(group, now) != NULL;

	foreach_ptr (const AgendaItem, member, agenda)
	{
		const char *reason;

		if (member->health->group_id != group->health->id)
			continue;
		counts[own_state(member)]++;
		if (!is_explained && own_state(member) < STATE_IS_PAUSED &&
			(reason = reason_not_started(member, now)) != NULL)
		{
			*reasons = lappend(*reasons, psprintf("%s: %s", member->health->name, reason));
			is_explained = true;
		}
	}

	for (State each = 0; each < lengthof(state_names); each++)
	{
		bool is_trouble = each == STATE_IS_WAITING || each >= STATE_IS_FAILING;

		if (counts[each] > 0 && is_trouble && (each != state || each < STATE_IS_PAUSED))
			*reasons =
				lappend(*reasons, psprintf("%d of its members %s %s", counts[each],
										   counts[each] == 1 ? "is" : "are", state_names[each]));
		if (counts[each] > 0 && each <= STATE_IS_FAILING)
			state = Max(state, each);
	}
	return state;
}

/* Those of a stream, or of a group's members. */
static void
add_findings(StreamStatus *status, const AgendaItem *item, const List *agenda, List **reasons)
{
	const StreamHealth *unverified = NULL;
	TimestampTz verified_at = DT_NOEND;

	foreach_ptr (const AgendaItem, member,
				 item->health->is_group ? agenda : list_make1(unconstify(AgendaItem *, item)))
	{
		const StreamHealth *health = member->health;

		if ((member != item && member->head != item) || health->is_group)
			continue;
		status->rejected_rows += health->rejected_rows;
		if (!health->table_missing &&
			(health->verify_schedule == NULL || health->verify_scheduled_at != DT_NOBEGIN))
			verified_at = Min(verified_at, health->verified_at);
		if (unverified == NULL && health->verify_problem != NULL)
			unverified = health;
	}
	status->verified_at = verified_at == DT_NOEND ? DT_NOBEGIN : verified_at;
	if (status->rejected_rows > 0)
		*reasons = lappend(
			*reasons, psprintf(INT64_FORMAT " of its rows %s rejected: see incsync.rejected",
							   status->rejected_rows, status->rejected_rows == 1 ? "is" : "are"));
	if (unverified != NULL)
		*reasons =
			lappend(*reasons,
					psprintf("the last verification%s has failed: %s",
							 item->health->is_group ? psprintf(" of \"%s\"", unverified->name) : "",
							 unverified->verify_problem));
}

StreamStatus
stream_status(const AgendaItem *item, const List *agenda, TimestampTz now)
{
	List *reasons = own_reasons(item, now);
	State state = own_state(item);
	bool is_stopped = item->health->is_paused || item->health->is_held;
	StreamStatus status;

	if (item->health->is_group)
		state = add_members(item, agenda, state, &reasons, now);
	status = (StreamStatus){state_names[state], is_stopped ? NEVER : item->due,
							item->health->is_consistent && !item->health->table_missing &&
									item->head->inconsistency == NULL
								? item->head->health->consistent_at
								: DT_NOBEGIN};
	add_findings(&status, item, agenda, &reasons);
	status.reason = reasons ? join_strings(reasons, "; ") : NULL;
	return status;
}
