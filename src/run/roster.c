/*
 * Which members a round has, and taking their locks.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "catalog/locks.h"
#include "common/namemap.h"
#include "run/lifetime.h"
#include "run/members.h"
#include "run/roster.h"
#include "schedule/agenda.h"

/* The members that are due, each with what the scheduler would have told its run. */
static List *
scheduled_members(Round *round, const List *streams)
{
	TimestampTz now = GetCurrentTimestamp();
	NameMap *items = NULL;
	List *members = NIL;

	foreach_ptr (AgendaItem, item, agenda_of_round(agenda_load(now), round->head->stream->id, now))
		(void) name_map_add(&items, item->health->name, item);
	foreach_ptr (const Stream, stream, streams)
	{
		const AgendaItem *item = name_map_find(items, stream_name(stream));

		if (item == NULL)
			continue;
		members = lappend(members, member_create(round, stream));
		((Member *) llast(members))->request.mode.upstream_seen = item->upstream_successes;
		round->hands_off_copies |= !item->health->in_first_copy && list_length(streams) > 1;
	}
	return members;
}

/* The caller runs those that must take place in another process than this. */
static List *
asked_members(Round *round, const List *streams)
{
	const RunRequest *request = round->request;
	NameMap *ids = NULL;
	List *members = NIL;

	foreach_int (id, request->member_ids)
		(void) name_map_add(&ids, int_to_text(id), round);
	foreach_ptr (const Stream, stream, streams)
	{
		if (request->names_members &&
			(request->member_ids == NIL || (!stream_is_consistent(stream) &&
											name_map_find(ids, int_to_text(stream->id)) == NULL)))
			continue;
		if (stream_lasting_effect(stream) != NULL ? request->host == NULL : request->only_lasting)
			round_report(round, (RunReport){stream->id, .was_left = true});
		else
			members = lappend(members, member_create(round, stream));
	}
	return members;
}

static void
unlock_members(const List *members)
{
	foreach_ptr (Member, member, members)
	{
		if (member->is_locked)
			stream_unlock(member->node.stream_id, LOCK_STREAM, true);
		member->is_locked = false;
	}
}

/* One that is out of step may be making a copy, for hours. */
static bool
is_needed(const Round *round, const Stream *stream)
{
	const StreamHealth *health =
		stream_is_consistent(stream) ? stream_health_find(stream->id) : NULL;

	return health != NULL && (!round->request->mode.is_scheduled || health->is_in_step);
}

/*
 * Takes those of the locks that are free.  If a consistent round needs another, it waits for that
 * with none in hand, and returns false.
 */
static bool
lock_members(const Round *round, const List *streams, NameMap **locked)
{
	List *taken = NIL;

	foreach_ptr (Stream, stream, streams)
	{
		if (stream_try_lock_for_session(stream->id))
			taken = lappend(taken, stream);
		else if (is_needed(round, stream))
		{
			foreach_ptr (const Stream, other, taken)
				stream_unlock(other->id, LOCK_STREAM, true);
			stream_lock(stream->id, LOCK_STREAM, true);
			stream_unlock(stream->id, LOCK_STREAM, true);
			return false;
		}
	}
	foreach_ptr (Stream, stream, taken)
		(void) name_map_add(locked, int_to_text(stream->id), stream);
	return true;
}

/* A definition that was read before its lock was taken may be out of date. */
static void
take_locks(Round *round, const List *members)
{
	NameMap *locked = NULL;
	NameMap *current = NULL;

	if (round->request->host == NULL)
		foreach_ptr (Member, member, members)
			(void) name_map_add(&locked, int_to_text(member->node.stream_id),
								stream_lock_and_reload(member_stream(member)));
	else
		while (!lock_members(round, members_streams(members), &locked))
			;
	foreach_ptr (Stream, stream,
				 round->request->host != NULL && members != NIL
					 ? streams_of_group(round->head->stream)
					 : NIL)
		(void) name_map_add(&current, int_to_text(stream->id), stream);

	foreach_ptr (Member, member, members)
	{
		const char *id = int_to_text(member->node.stream_id);
		const Stream *stream = name_map_find(round->request->host ? current : locked, id);
		bool is_locked = name_map_find(locked, id) != NULL;

		member->is_locked = is_locked && round->request->host != NULL;
		if (is_locked && stream != NULL)
		{
			member->request.is_one_of_many = list_length(members) > FEW_MEMBERS;
			run_prepare(&member->run, stream, &member->request, &member->record);
			member->run.round = round;
			member->run.member = member;
			round->members = lappend(round->members, member);
			continue;
		}
		unlock_members(list_make1(member));
		if (stream != NULL)
			round_report(round, (RunReport){stream->id, .was_left = true});
	}
}

static int
compare_members(const ListCell *left, const ListCell *right)
{
	return ((const Member *) lfirst(left))->node.stream_id -
		   ((const Member *) lfirst(right))->node.stream_id;
}

/* Parents first. */
void
roster_sort(Round *round)
{
	foreach_ptr (Member, member, round->members)
		member->node = (GraphNode){member->node.stream_id};
	list_sort(round->members, compare_members);
	round->members = graph_sort(round->members);
}

/* For a group, in the round's memory. */
void
roster_choose(Round *round)
{
	const List *streams = streams_of_group(round->head->stream);
	bool is_scheduled = round->request->mode.is_scheduled;

	take_locks(round,
			   is_scheduled ? scheduled_members(round, streams) : asked_members(round, streams));
	roster_sort(round);
	foreach_ptr (Member, member, round->members)
	{
		member->request.mode.has_peers = true;
		member->request.is_impatient = is_scheduled && list_length(round->members) > 1 &&
									   !stream_is_consistent(member_stream(member));
		member->request.mode.is_second_try |= member->request.is_impatient;
	}
}

void
roster_release(const Round *round)
{
	unlock_members(round->members);
}
