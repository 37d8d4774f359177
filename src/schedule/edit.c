/*
 * Setting and removing a stream's schedule.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "catalog/dependencies.h"
#include "catalog/mirrors.h"
#include "catalog/pushes.h"
#include "catalog/schedules.h"
#include "schedule/edit.h"
#include "schedule/shmem.h"
#include "schedule/timetable.h"

void
schedule_check(const char *schedule, const char *options_json)
{
	timetable_require_firing(timetable_parse(schedule, options_json));
}

static void
remark_on_schedule(const Stream *stream)
{
	const StreamHealth *health = stream_health(stream->id);

	if (health->is_held)
		ereport(
			WARNING,
			(errmsg("stream \"%s\" is held, since this database was restored or copied",
					stream_name(stream)),
			 errhint("To let the scheduler run its streams, run: SELECT incsync_resume('*');")));
	else if (health->is_paused)
		ereport(NOTICE,
				(errmsg("stream \"%s\" stays paused until incsync_resume", stream_name(stream))));
	if (timetable_follows_upstream(timetable_parse(health->schedule, health->schedule_options)) &&
		!stream->is_group && !stream_has_parent(stream, false))
		ereport(WARNING,
				(errmsg("no stream feeds stream \"%s\", so its schedule does not fire yet",
						stream_name(stream)),
				 errhint("Schedule upstream is for a stream that reads another's destination.")));
}

static void
require_own_pace(const Stream *stream, const char *action)
{
	if (stream->group_id != 0 && stream_is_consistent(stream))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("stream \"%s\" cannot %s, since its group is consistent",
							   stream_name(stream), action),
						errdetail("The members of such a group move together."),
						errhint("Do that for the group, or give the table a stream of its own.")));
}

/* For a member whose group is becoming consistent. */
void
schedule_require_none_of_its_own(const Stream *member)
{
	const StreamHealth *health = stream_health(member->id);

	if (health->has_own_schedule)
		require_own_pace(member, "have a schedule of its own");
	if (health->is_paused && !stream_health(member->group_id)->is_paused)
		require_own_pace(member, "be paused by itself");
}

/* For schedule continuous. */
void
require_rows_to_wait_for(const Stream *stream)
{
	bool is_dynamic = option_is(&stream->options, OPT_MODE, DYNAMIC_MODE);

	if (is_dynamic || (option_is(&stream->options, OPT_MODE, "full") &&
					   option_is(&stream->options, OPT_WRITE_MODE, "append")))
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("stream \"%s\" cannot have schedule continuous, since it %s",
						stream_name(stream),
						is_dynamic ? "is a dynamic table" : "appends a snapshot on each run"),
				 errhint("Give it an interval, or upstream.")));
}

/* After a change of either.  A member may have its group's. */
void
schedule_check_fit(const Stream *stream)
{
	const StreamHealth *health = stream_health(stream->id);

	if (health->schedule != NULL &&
		timetable_is_continuous(timetable_parse(health->schedule, health->schedule_options)))
		require_rows_to_wait_for(stream);
}

/* Replaces any that it has. */
void
schedule_set(const Stream *stream, const Options *options)
{
	schedule_check(option_text(options, OPT_SCHEDULE), options_to_json(options, SCOPE_SCHEDULE));
	require_own_pace(stream, "have a schedule of its own");

	stream_require_worker_owner(stream);
	schedule_save(stream, options);
	schedule_check_fit(stream);
	remark_on_schedule(stream);
}

void
schedule_unset(const Stream *stream)
{
	if (!schedule_delete(stream))
		ereport(NOTICE,
				(errmsg("stream \"%s\" has no schedule of its own, skipping", stream_name(stream)),
				 stream->group_id != 0
					 ? errhint("To stop one member of a group, use incsync_pause.")
					 : 0));
	launcher_wakeup_at_commit();
}

/* Apply those of a stream's given options that belong to its schedule. */
void
schedule_merge(const Stream *stream, const Options *changes)
{
	Options options = {0};

	if (!options_any_given(changes, SCOPE_SCHEDULE))
		return;

	(void) schedule_load(stream, &options);
	for (OptionId id = 0; id < OPTION_COUNT; id++)
		if (changes->given[id] && option_has(id, OF_SCHEDULE))
			options.values[id] = changes->values[id];

	if (options.values[OPT_SCHEDULE] != NULL)
		schedule_set(stream, &options);
	else if (changes->given[OPT_SCHEDULE])
		schedule_unset(stream);
	else
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("stream \"%s\" has no schedule for a timezone or window to apply to",
						stream_name(stream)),
				 errhint("Give it one too. For the time zone of a cursor, use cursor_timezone.")));
}

/* Its runs will undo what the application has written, so a wildcard is not enough.  Returns
 * whether it has. */
static bool
end_cut_over(const Stream *stream, const char *pattern)
{
	if (stream->group_id != 0 || !same_text(pattern, stream_name(stream)))
	{
		if (stream->group_id == 0 || same_text(pattern, stream_name(stream)))
			ereport(
				NOTICE,
				(errmsg("stream \"%s\" has been cut over, and stays paused", stream_name(stream)),
				 errhint("To let it run again, run: SELECT incsync_resume(%s);",
						 quote_literal_cstr(stream_name(stream_reload(stream_head_id(stream)))))));
		return false;
	}
	foreach_ptr (const Stream, member, stream->is_group ? streams_of_group(stream) : NIL)
		stream_save_cut_over(member, false);
	stream_save_cut_over(stream, false);

	/* The cut-over has made objects that may be in the way of rows. */
	mirror_state_forget_version(stream->id);
	return true;
}

void
pause_streams(const char *pattern, bool is_paused)
{
	List *streams = streams_matching(pattern);
	List *groups = NIL;

	if (streams == NIL)
		ereport(NOTICE, (errmsg("none of your streams matches \"%s\"", pattern)));

	foreach_ptr (const Stream, stream, streams)
	{
		if (!is_paused && stream->is_cut_over && !end_cut_over(stream, pattern))
			continue;
		if (stream->is_group)
			groups = lappend_int(groups, stream->id);
		if (is_paused && !list_member_int(groups, stream->group_id))
			require_own_pace(stream, "be paused by itself");
		schedule_set_paused(stream, is_paused, list_member_int(groups, stream->group_id));
		if (is_paused)
			continue;

		schedule_release(stream);
		push_take_back(stream);
		if (stream->group_id != 0 && !list_member_int(groups, stream->group_id) &&
			stream_health(stream->id)->is_paused)
			ereport(NOTICE,
					(errmsg("stream \"%s\" stays paused with its group", stream_name(stream))));
	}
	launcher_wakeup_at_commit();
}
