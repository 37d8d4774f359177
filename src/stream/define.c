/*
 * Creating, changing and dropping streams and groups.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "capture/log/define.h"
#include "catalog/schedules.h"
#include "common/pattern.h"
#include "common/settings.h"
#include "run/consistency.h"
#include "run/failure.h"
#include "run/member.h"
#include "run/schema.h"
#include "schedule/edit.h"
#include "stream/coverage.h"
#include "stream/define.h"
#include "stream/dynamic.h"
#include "stream/inherit.h"
#include "stream/kinds.h"
#include "stream/rediscover.h"
#include "stream/remask.h"
#include "stream/resolve.h"

static bool
reads_pattern(const Stream *stream)
{
	const char *source_table = stream_option(stream, OPT_SOURCE_TABLE);

	return source_table != NULL && is_table_pattern(source_table);
}

static void
require_fitting_options(const Stream *stream)
{
	if (reads_pattern(stream) != stream->is_group)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("stream \"%s\" cannot change between one table and a pattern",
							   stream_name(stream)),
						errhint("Drop it, and create it anew.")));

	for (OptionId id = 0; id < OPTION_COUNT; id++)
		if (option_has(id, OF_DYNAMIC) && stream->options.values[id] != NULL)
			ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
							errmsg("option \"%s\" is for dynamic tables", option_name(id)),
							errhint("Leave it out, or use incsync_create_dynamic_table.")));
		else if (option_has(id, OF_GROUP) && !stream->is_group &&
				 stream->options.values[id] != NULL)
			ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
							errmsg("option \"%s\" is for groups, and stream \"%s\" is none",
								   option_name(id), stream_name(stream)),
							errhint("A group has a wildcard in its source_table, as in 'app.*'.")));
}

static void
report_members(const Stream *group, bool adopts_tables)
{
	foreach_ptr (const Warning, warning, discovery_warnings(rediscover(group, adopts_tables)))
		ereport(warning->is_routine ? NOTICE : WARNING,
				(errmsg("stream \"%s\": %s", stream_name(group), warning->message),
				 warning->hint ? errhint("%s", warning->hint) : 0));
	remark_on_mask_of_group(group);
	if (streams_of_group(group) == NIL)
		ereport(WARNING, (errmsg("group \"%s\" has no member yet", stream_name(group)),
						  errhint("incsync_discover lists the tables of its source.")));
}

/* Given as an option, a transform is a new revision that is published at once. */
static void
revise_transform(Stream *stream, const Options *call)
{
	const char *sql = stream_option(stream, OPT_TRANSFORM);
	Revision *revision = sql ? revision_of_session(sql) : NULL;

	if (revision != NULL && call->values[OPT_TRANSFORM_SEARCH_PATH] != NULL)
		revision->search_path = call->values[OPT_TRANSFORM_SEARCH_PATH];
	if (revision != NULL && call->values[OPT_TRANSFORM_TIMEZONE] != NULL)
		revision->time_zone = call->values[OPT_TRANSFORM_TIMEZONE];
	if (stream->options.given[OPT_TRANSFORM] &&
		!(revision && stream->transform && revisions_are_alike(revision, stream->transform)))
		stream->transform = revision;
}

void
define_stream(const Options *options)
{
	Stream stream = {.options = *options};
	Options call = options_take_call(&stream.options);

	memset(stream.options.given, true, sizeof(stream.options.given));
	stream.options.given[OPT_SEARCH_PATH] = options->given[OPT_SEARCH_PATH];
	stream.is_group = reads_pattern(&stream);
	require_fitting_options(&stream);
	revise_transform(&stream, &call);

	store_new_stream(&stream);
	if (stream.is_group)
		report_members(&stream, true);
	else
		schema_follow_now(&stream);
	schedule_merge(&stream, options);
}

/* By name.  Options that stand alone can be changed while the source is down. */
static NameMap *
tables_if_needed(const Stream *group, const Options *changes)
{
	NameMap *tables = NULL;

	foreach_ptr (BaseTable, table, options_stand_alone(changes) ? NIL : group_list_tables(group))
		(void) name_map_add(&tables, table_sql_name(&table->name), table);
	return tables;
}

/* Whether the user is saying, or confirming, which tables go where. */
static bool
chooses_tables(const Options *changes)
{
	return changes->given[OPT_SOURCE_TABLE] || changes->given[OPT_DESTINATION] ||
		   changes->given[OPT_EXCLUDE_TABLES] || !options_any_given(changes, SCOPE_STREAM);
}

/* All before any is changed, since one that runs may wait for the slot that they share. */
static List *
lock_members(const Stream *group)
{
	List *members = streams_of_group(group);
	ListCell *cell;

	foreach (cell, members)
		lfirst(cell) = stream_lock_and_reload(lfirst(cell));
	return members;
}

static void
pass_on_to_members(const Stream *group)
{
	NameMap *tables = tables_if_needed(group, &group->options);
	const List *members = lock_members(group);
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "incsync member", ALLOCSET_DEFAULT_SIZES);
	MemoryContext context = MemoryContextSwitchTo(scratch);
	int resets = 0;

	foreach_ptr (const Stream, before, members)
	{
		Stream after = *before;

		member_inherit(&after, group, member_columns(before, tables), group->options.given);
		after.is_one_of_many = list_length(members) > FEW_MEMBERS;
		if (options_any_given(&after.options, SCOPE_STREAM) ||
			!options_any_given(&group->options, SCOPE_STREAM))
			resets += store_changed_stream(before, &after);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(context);
	MemoryContextDelete(scratch);
	if (resets > 0 && list_length(members) > FEW_MEMBERS)
		ereport(NOTICE, (errmsg("stream \"%s\": the checkpoints of %d of its %d members were reset",
								stream_name(group), resets, list_length(members)),
						 errdetail("Their next runs read all rows again.")));
}

static void
apply_change(const Stream *before, Stream *after)
{
	bool is_only_schedule = options_any_given(&after->options, SCOPE_SCHEDULE) &&
							!options_any_given(&after->options, SCOPE_STREAM);

	if (stream_is_dynamic(before))
	{
		dynamic_redefine(before, after);
		return;
	}
	require_fitting_options(after);
	if (after->group_id != 0)
	{
		const Stream *group = stream_reload(after->group_id);

		member_override(after, group,
						member_columns(after, tables_if_needed(group, &after->options)));
	}

	(void) store_changed_stream(before, after);
	if (after->is_group && !is_only_schedule)
		pass_on_to_members(after);
	if (after->is_group && !options_stand_alone(&after->options))
		report_members(after, chooses_tables(&after->options));
	schedule_merge(after, &after->options);
	schedule_check_fit(after);
}

/*
 *   The caller holds the stream's lock.  Returns whether it must run the
 * stream with overwrite in this transaction, so that no one sees new columns before they are
 * filled.
 */
bool
redefine_stream(const Stream *before, const Options *changes)
{
	Stream after = *before;
	bool is_filled_anew;
	Options call;

	for (OptionId id = 0; id < OPTION_COUNT; id++)
	{
		after.options.given[id] = changes->given[id];
		if (changes->given[id])
			after.options.values[id] = changes->values[id];
	}
	call = options_take_call(&after.options);
	is_filled_anew = stream_is_dynamic(before) && !options_stand_alone(&after.options);
	revise_transform(&after, &call);
	apply_change(before, &after);
	return is_filled_anew;
}

/* The caller holds the stream's lock. */
void
publish_transform(const Stream *before, Revision *revision, bool reloads)
{
	Stream after = *before;

	options_set(&after.options, OPT_TRANSFORM, revision->sql);
	after.transform = revision;
	after.reload = reloads ? RELOAD_ALWAYS : RELOAD_NEVER;
	apply_change(before, &after);
}

static void
check_draft(const Stream *stream, Revision *revision)
{
	Stream drafted = *stream;
	ErrorContextCallback callback;
	RoleSwitch caller;

	if (stream->is_unchecked || stream_health(stream->id)->table_missing)
		return;
	drafted.transform = revision;
	stream_context_push(&callback, stream_name(stream));
	caller = stream_act_as_owner(stream);
	plan_close(stream_open_plan(&drafted));
	role_leave(caller);
	stream_context_pop(&callback);
}

/* Returns the number of the new revision.  The caller holds the stream's lock. */
int32
draft_transform(const Stream *stream, const char *sql)
{
	Options checked = {0};
	Revision *revision = revision_of_session(sql);

	options_set(&checked, OPT_TRANSFORM, sql);
	transform_check_syntax(sql);
	if (!stream->is_group)
		check_draft(stream, revision);
	foreach_ptr (const Stream, member, stream->is_group ? streams_of_group(stream) : NIL)
		if (!names_contain(member->overridden, option_name(OPT_TRANSFORM)))
			check_draft(member, revision);
	revision_insert(stream_name(stream), revision);
	return revision->number;
}

/* Or rediscovery would add it again. */
static void
exclude_from_group(const Stream *member)
{
	Stream *group = stream_lock_and_reload(stream_reload(member->group_id));
	const char *table = stream_option(member, OPT_SOURCE_TABLE);

	group_exclude(group, table);
	group_note_left_out(group->id, table, NULL);
	ereport(NOTICE,
			(errmsg("added %s to exclude_tables of group \"%s\"", table, stream_name(group))));
}

static void
remove_here(const Stream *stream)
{
	if (stream->group_id != 0)
		known_tables_keep_settings(stream, member_settings(stream));
	groups_follow_own_stream(stream, false);
	log_release(stream);
	stream_delete(stream);
}

/* With what it has made at its source. The caller holds the stream's lock. */
void
remove_stream(const Stream *stream)
{
	destinations_forget(list_make1(unconstify(Stream *, stream)));
	remove_here(stream);
}

/* The caller holds the stream's lock. */
void
drop_stream(const Stream *stream)
{
	List *members;

	if (stream_is_dynamic(stream))
		dynamic_drop(stream);
	if (stream->group_id != 0)
		exclude_from_group(stream);
	members = stream->is_group ? lock_members(stream) : NIL;
	consistency_warn_of_leaving(stream);
	foreach_ptr (const Stream, member, members)
		consistency_warn_of_leaving(member);
	destinations_forget(stream->is_group ? members : list_make1(unconstify(Stream *, stream)));
	foreach_ptr (const Stream, member, members)
		remove_here(member);
	remove_here(stream);
}
