/*
 * Keeping a group's members in step with the tables of its source, and waking streams that wait.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "catalog/schedules.h"
#include "common/document.h"
#include "common/error.h"
#include "common/namemap.h"
#include "common/pattern.h"
#include "dest/table/target.h"
#include "run/failure.h"
#include "run/member.h"
#include "run/run.h"
#include "run/schema.h"
#include "schedule/shmem.h"
#include "schema/create.h"
#include "source/describe.h"
#include "source/discover.h"
#include "stream/coverage.h"
#include "stream/define.h"
#include "stream/inherit.h"
#include "stream/kinds.h"
#include "stream/rediscover.h"
#include "stream/resolve.h"
#include "stream/succession.h"

#define ADDED "added"
#define APPEARED "appeared"
#define CHANGED "changed"
#define REMOVED "removed"
#define DROPPED "dropped"
#define FAILED "failed"
#define LEFT_OUT "left out"

#define DROPPED_DETAIL "its stream waits for it, and its copy stays"

typedef struct Search
{
	Stream *group;
	List *members;
	Succession *succession;
	Document *left_out; /* as saved */
	bool adopts_tables; /* that have rows, as destinations */
	bool starts_new_members;
	List *discoveries;
	List *absences; /* discoveries that are reported only once */
} Search;

typedef struct Candidate
{
	const Search *search;
	const BaseTable *table;
	Stream member;
	const Predecessor *predecessor; /* NULL unless it has settings */
	bool has_own_stream;
	bool has_no_key;
} Candidate;

static Discovery *
make_discovery(const char *stream, const char *table, const char *change, const char *detail)
{
	Discovery *discovery = palloc(sizeof(Discovery));

	*discovery = (Discovery){copy_text(stream), copy_text(table), change, copy_text(detail)};
	return discovery;
}

static Warning *
discovery_warning(const Discovery *discovery)
{
	Warning *warning = make_warning(
		psprintf("table %s %s%s%s%s", discovery->table,
				 same_text(discovery->change, APPEARED) || same_text(discovery->change, FAILED)
					 ? ""
					 : "was ",
				 discovery->change, discovery->detail ? ": " : "",
				 discovery->detail ? discovery->detail : ""),
		NULL);

	warning->is_routine = !same_text(discovery->change, DROPPED) &&
						  !same_text(discovery->change, LEFT_OUT) &&
						  !same_text(discovery->change, FAILED);
	return warning;
}

/* NULL if there are too few with that change. */
static Warning *
sum_up(const List *discoveries, const char *change, const char *hint)
{
	List *tables = NIL;
	List *remarks = NIL;
	Warning *warning = NULL;

	foreach_ptr (const Discovery, discovery, discoveries)
		if (same_text(discovery->change, change))
		{
			if (discovery->detail != NULL)
				remarks = lappend(remarks, psprintf("%s: %s", discovery->table, discovery->detail));
			tables = lappend(tables, unconstify(char *, discovery->table));
			warning = discovery_warning(discovery);
		}
	if (list_length(tables) <= FEW_MEMBERS)
		return NULL;
	warning->message = psprintf("%d tables were %s: %s and %d more", list_length(tables), change,
								join_strings(list_copy_head(tables, FEW_MEMBERS), ", "),
								list_length(tables) - FEW_MEMBERS);
	if (remarks != NIL)
		warning->message = psprintf("%s; %d with a remark, such as %s", warning->message,
									list_length(remarks), (char *) linitial(remarks));
	warning->hint = hint;
	return warning;
}

/* Many of a kind become one. */
List *
discovery_warnings(const List *discoveries)
{
	Warning *added = sum_up(
		discoveries, ADDED,
		"incsync.streams has the key and the cursor of each. Where the copies are tables, incsync_schema_diff shows what differs in them.");
	Warning *left_out = sum_up(discoveries, LEFT_OUT,
							   "For the reasons, see the group's left_out in incsync.streams.");
	List *warnings = list_delete_ptr(list_delete_ptr(list_make2(added, left_out), NULL), NULL);

	foreach_ptr (const Discovery, discovery, discoveries)
		if (!(added != NULL && same_text(discovery->change, ADDED)) &&
			!(left_out != NULL && same_text(discovery->change, LEFT_OUT)))
			warnings = lappend(warnings, discovery_warning(discovery));
	return warnings;
}

/* Otherwise anyone who may create a table at the source could overwrite its namesake here. */
static void
require_no_rows(const Stream *probe, const Stream *group)
{
	RoleSwitch caller = stream_act_as_owner(probe);
	Target *target = target_open(probe, AccessShareLock);

	if (!table_is_empty(&target->base))
		ereport(
			ERROR,
			(errcode(ERRCODE_DUPLICATE_TABLE),
			 errmsg("its destination %s already has rows", target->sql_name),
			 errhint(
				 "To merge into it, create a stream for the table, or run: SELECT incsync_alter_stream(%s, '{}');",
				 quote_literal_cstr(stream_name(group)))));
	target_close(target);
	role_leave(caller);
}

static bool
has_had_own_stream(const Search *search, const char *table)
{
	const char *reason = document_text(search->left_out, table);

	return same_text(reason, HAS_OWN_STREAM) || same_text(reason, HAD_OWN_STREAM);
}

/* Returns whether another stream copies the same table to the same place. */
static bool
look_at_destination(const Search *search, const Stream *member)
{
	RoleSwitch caller = stream_act_as_owner(member);
	Stream probe = *member;
	bool exists = destination_locate(&probe, stream_option(member, OPT_DESTINATION));
	List *others;

	role_leave(caller);
	if (!exists)
		return false;

	others = streams_sharing_destination(&probe);
	foreach_ptr (const Stream, other, others)
	{
		if (streams_do_the_same(&probe, other))
			return true;
		if (other->group_id == member->group_id)
			ereport(ERROR,
					(errcode(ERRCODE_DUPLICATE_TABLE),
					 errmsg("table %s has the same destination",
							stream_option(other, OPT_SOURCE_TABLE)),
					 errhint("Put {stream_schema} in the group's destination or source_tag.")));
	}

	if (others == NIL && !search->adopts_tables &&
		!mirror_follows_table(search->group->id, stream_table_name(&probe)) &&
		!has_had_own_stream(search, stream_option(member, OPT_SOURCE_TABLE)) &&
		!names_contain(member->overridden, option_name(OPT_DESTINATION)))
		require_no_rows(&probe, search->group);
	return false;
}

static const Predecessor *
predecessor_with_settings(const Search *search, const BaseTable *table)
{
	const Predecessor *predecessor = succession_find(search->succession, table);

	return predecessor != NULL && predecessor->settings != NULL ? predecessor : NULL;
}

static char *
describe_predecessor(const Predecessor *predecessor, const BaseTable *table)
{
	if (same_text(predecessor->name, table_sql_name(&table->name)))
		return "it has the settings of its former member";
	return psprintf(predecessor->is_parent ? "it has come from %s, and hides what that member does"
										   : "it was %s, and has the settings of that member",
					predecessor->name);
}

/* One that waits for the table under its old name, and whose own destination is now the new
 * member's. */
static void
remove_outgrown_member(const Candidate *candidate)
{
	const Stream *old =
		group_find_member(candidate->search->group->id, candidate->predecessor->name);

	if (old != NULL && stream_health(old->id)->table_missing &&
		same_text(stream_option(old, OPT_DESTINATION),
				  stream_option(&candidate->member, OPT_DESTINATION)) &&
		same_text(stream_option(old, OPT_SOURCE_TAG),
				  stream_option(&candidate->member, OPT_SOURCE_TAG)))
		remove_stream(stream_lock_and_reload(old));
}

static void
create_member(void *argument)
{
	Candidate *candidate = argument;
	const Stream *group = candidate->search->group;
	Stream *member = &candidate->member;
	bool all[OPTION_COUNT];

	memset(all, true, sizeof(all));
	all[OPT_OWNER] = false;
	*member = (Stream){.owner = group->owner, .group_id = group->id};
	member->options.values[OPT_SOURCE_TABLE] = table_sql_name(&candidate->table->name);
	member->compared_columns = candidate->has_no_key ? candidate->table->columns : NIL;
	if (candidate->predecessor != NULL)
		(void) member_take_settings(member, candidate->predecessor->settings);
	member_inherit(member, group, candidate->table->columns, all);
	if (candidate->predecessor != NULL)
	{
		(void) member_take_exclusions(member, candidate->predecessor->settings);
		remove_outgrown_member(candidate);
	}

	candidate->has_own_stream =
		stream_writes_table(member) && look_at_destination(candidate->search, member);
	if (candidate->has_own_stream)
		return;
	store_new_stream(member);
	if (candidate->predecessor != NULL)
		member_take_schedule(member, candidate->predecessor->settings);
	if (candidate->search->starts_new_members)
		schedule_request_run(member);
}

/* A mirror that left out a table for want of a key would be none. */
static ErrorData *
try_to_create_member(Candidate *candidate)
{
	ErrorData *error = catch_error(create_member, candidate);

	candidate->has_no_key = error != NULL && error_is(error, ERROR_MISSING_KEY) &&
							stream_copies_schema(candidate->search->group);
	return candidate->has_no_key ? catch_error(create_member, candidate) : error;
}

/* Not by remove_stream, since what that does at the source would not be rolled back. */
static void
replace_by_successor(void *argument)
{
	Candidate *candidate = argument;
	ErrorData *error;

	destinations_forget(list_make1(&candidate->member));
	stream_delete(&candidate->member);
	error = try_to_create_member(candidate);
	if (error != NULL)
		ReThrowError(error);
}

/* For check_successor. */
void
rehearse_successor(const Stream *member, List *columns)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "incsync successor", ALLOCSET_DEFAULT_SIZES);
	MemoryContext context = MemoryContextSwitchTo(scratch);
	const char *name = stream_option(member, OPT_SOURCE_TABLE);
	Search search = {stream_reload(member->group_id), .adopts_tables = true};
	BaseTable table = {*(TableName *) linitial(table_name_spellings(name)), .columns = columns};
	Predecessor predecessor = {name, member_settings(member)};

	rehearse(replace_by_successor,
			 &(Candidate){&search, &table, *member, predecessor.settings ? &predecessor : NULL});
	MemoryContextSwitchTo(context);
	MemoryContextDelete(scratch);
}

/* Whether the error says something about the table, rather than about the moment. */
static bool
error_leaves_table_out(const ErrorData *error)
{
	int category = ERRCODE_TO_CATEGORY(error->sqlerrcode);

	return !failure_is_transient(error) && category != ERRCODE_OPERATOR_INTERVENTION &&
		   category != ERRCODE_INSUFFICIENT_RESOURCES && category != ERRCODE_CONNECTION_EXCEPTION;
}

static char *
describe_new_member(const Candidate *candidate)
{
	const Stream *group = candidate->search->group;

	if (candidate->predecessor != NULL)
		return describe_predecessor(candidate->predecessor, candidate->table);
	if (candidate->has_no_key)
		return psprintf("it has no key, so it is compared as a whole when it has changed%s",
						stream_is_consistent(group) && !stream_is_consistent(&candidate->member)
							? ", and is no part of the consistent state"
							: "");
	if (!member_uses_fallback(group, candidate->table->columns))
		return NULL;
	return psprintf("it has no column %s, so its cursor is %s",
					stream_option(group, OPT_CURSOR_COLUMN),
					stream_option(&candidate->member, OPT_CURSOR_COLUMN));
}

static void
add_member(Search *search, const BaseTable *table)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "incsync member", ALLOCSET_DEFAULT_SIZES);
	MemoryContext context = MemoryContextSwitchTo(scratch);
	Candidate candidate = {search, table, .predecessor = predecessor_with_settings(search, table)};
	ErrorData *error = try_to_create_member(&candidate);
	const char *name = table_sql_name(&table->name);

	MemoryContextSwitchTo(context);
	if (error != NULL && !error_leaves_table_out(error))
		ReThrowError(error);

	/* Its former member may yet be changed so that it can be added. */
	if (error == NULL || candidate.predecessor == NULL)
		succession_note(search->succession, table, error == NULL && !candidate.has_own_stream);

	if (error != NULL)
		search->absences = lappend(
			search->absences,
			make_discovery(stream_name(search->group), name, LEFT_OUT,
						   error_is(error, ERROR_MISSING_KEY)
							   ? "it has no primary key, and the group no upsert_key that fits it"
							   : error_summary(error)));
	else if (candidate.has_own_stream)
		search->absences =
			lappend(search->absences,
					make_discovery(stream_name(search->group), name, LEFT_OUT, HAS_OWN_STREAM));
	else
		search->discoveries =
			lappend(search->discoveries, make_discovery(stream_name(&candidate.member), name, ADDED,
														describe_new_member(&candidate)));
	MemoryContextDelete(scratch);
}

static void
give_up_member(Search *search, const Stream *member)
{
	const char *table = stream_option(member, OPT_SOURCE_TABLE);

	if (group_covers(search->group, linitial(table_name_spellings(table))))
	{
		checkpoint_save_source_facts(member, &(SourceFacts){.table_missing = true});
		search->absences = lappend(
			search->absences, make_discovery(stream_name(member), table, DROPPED, DROPPED_DETAIL));
		return;
	}
	remove_stream(stream_lock_and_reload(member));
	search->discoveries = lappend(
		search->discoveries, make_discovery(stream_name(member), table, REMOVED,
											"the group no longer covers it, and its copy stays"));
}

static void
choose_cursor_again(void *argument)
{
	Candidate *candidate = argument;
	const Stream *before = stream_lock_and_reload(&candidate->member);
	bool none[OPTION_COUNT] = {0};

	candidate->member = *before;
	member_inherit(&candidate->member, candidate->search->group, candidate->table->columns, none);
	(void) store_changed_stream(before, &candidate->member);
}

/* If there is no other, the member's own runs go on saying what is wrong. */
static void
replace_cursor(Search *search, const Stream *member, const BaseTable *table)
{
	Candidate candidate = {search, table, *member};
	ErrorData *error = catch_error(choose_cursor_again, &candidate);
	const char *cursor = stream_option(&candidate.member, OPT_CURSOR_COLUMN);

	if (error != NULL && !error_leaves_table_out(error))
		ReThrowError(error);
	if (error == NULL)
		search->discoveries =
			lappend(search->discoveries,
					make_discovery(stream_name(member), table_sql_name(&table->name), CHANGED,
								   psprintf("it has lost column %s, so its cursor is %s",
											stream_option(member, OPT_CURSOR_COLUMN),
											cursor ? cursor : "none")));
}

static void
hand_on_settings(void *argument)
{
	Candidate *candidate = argument;
	const Stream *before = stream_lock_and_reload(&candidate->member);

	candidate->member = *before;
	if (member_take_settings(&candidate->member, candidate->predecessor->settings))
		(void) store_changed_stream(before, &candidate->member);
	if (member_take_exclusions(&candidate->member, candidate->predecessor->settings))
		stream_save_source_columns(&candidate->member);
	member_take_schedule(&candidate->member, candidate->predecessor->settings);
}

/* Another table may have taken the name.  If its settings do not fit, the member's runs refuse it.
 */
static void
update_member(Search *search, const Stream *member, const BaseTable *table)
{
	Candidate candidate = {search, table, *member, predecessor_with_settings(search, table)};
	ErrorData *error = candidate.predecessor ? catch_error(hand_on_settings, &candidate) : NULL;

	if (error != NULL && !error_leaves_table_out(error))
		ReThrowError(error);
	if (error == NULL)
		succession_note(search->succession, table, true);
	if (candidate.predecessor != NULL)
		search->discoveries =
			lappend(search->discoveries,
					make_discovery(
						stream_name(member), table_sql_name(&table->name), error ? FAILED : CHANGED,
						error ? psprintf("it was %s, whose settings do not fit: %s",
										 candidate.predecessor->name, error_summary(error))
							  : describe_predecessor(candidate.predecessor, table)));

	if (member_has_lost_cursor(error ? member : &candidate.member, table->columns))
		replace_cursor(search, member, table);
}

/* Whoever has named a table to keep it out has not meant only its name.  Returns whether it is such
 * a one. */
static bool
exclude_renamed_table(Search *search, const BaseTable *table)
{
	const Predecessor *predecessor = succession_find(search->succession, table);
	char *name = table_sql_name(&table->name);

	if (predecessor == NULL || same_text(predecessor->name, name) ||
		!group_keeps_out(search->group, search->left_out, predecessor->name))
		return false;

	group_exclude(search->group, name);
	search->discoveries = lappend(
		search->discoveries,
		make_discovery(
			stream_name(search->group), name, LEFT_OUT,
			psprintf("it %s %s, which the group did not copy, so it is now in exclude_tables",
					 predecessor->is_parent ? "has come from" : "was", predecessor->name)));
	return true;
}

static Discovery *
wake_stream(const Stream *stream, bool starts)
{
	checkpoint_save_source_facts(stream, &(SourceFacts){0});
	if (starts)
		schedule_request_run(stream);
	return make_discovery(stream_name(stream), stream_option(stream, OPT_SOURCE_TABLE), APPEARED,
						  NULL);
}

/* Save the absences, and report those that have begun or ended. */
static void
compare_absences(Search *search, const List *present)
{
	List *members = NIL;
	Document *previous = search->left_out;

	foreach_ptr (const Discovery, absence, search->absences)
		if (same_text(absence->change, DROPPED) &&
			group_find_member(search->group->id, absence->table) == NULL)
			search->absences = foreach_delete_current(search->absences, absence);

	foreach_ptr (const Discovery, discovery, search->absences)
		members = lappend(members, document_text_member(discovery->table, discovery->detail));
	group_save_left_out(search->group, document_object(members));

	foreach_ptr (Discovery, absence, search->absences)
		if (!same_text(absence->detail, document_text(previous, absence->table)) &&
			!same_text(absence->detail, HAS_OWN_STREAM))
			search->discoveries = lappend(search->discoveries, absence);
	foreach_ptr (const Stream, stream, present)
		if (document_text(previous, stream_option(stream, OPT_SOURCE_TABLE)) != NULL)
			search->discoveries =
				lappend(search->discoveries, wake_stream(stream, search->starts_new_members));
}

/* Members go first, since one may hold the destination of a new table. */
static List *
rediscover_group(const Stream *group, bool adopts_tables)
{
	Stream changed = *group;
	TableList source = group_list_source(group);
	Search search = {&changed, streams_of_group(group),
					 .left_out = document_parse(group_load_left_out(group)),
					 .adopts_tables = adopts_tables,
					 .starts_new_members = stream_health(group->id)->schedule != NULL};
	const PatternList *excluded = group_exclusions(group);
	NameMap *members = NULL;
	NameMap *found = NULL;
	List *new_tables = NIL;
	List *present = NIL;

	search.succession = succession_begin(group, search.members, &source);
	foreach_ptr (Stream, member, search.members)
		(void) name_map_add(&members, stream_option(member, OPT_SOURCE_TABLE), member);

	foreach_ptr (BaseTable, table, group_matching_tables(group, &source))
	{
		Stream *member = name_map_find(members, table_sql_name(&table->name));

		if (pattern_list_matches(excluded, &table->name) || exclude_renamed_table(&search, table))
			succession_note(search.succession, table, false);
		else if (member == NULL)
			new_tables = lappend(new_tables, table);
		else
		{
			present = lappend(present, member);
			update_member(&search, member, table);
		}
	}

	foreach_ptr (Stream, member, present)
		(void) name_map_add(&found, stream_name(member), member);
	foreach_ptr (const Stream, stream, search.members)
		if (name_map_find(found, stream_name(stream)) == NULL)
			give_up_member(&search, stream);
	changed.is_one_of_many = list_length(new_tables) > FEW_MEMBERS;
	foreach_ptr (const BaseTable, table, new_tables)
		add_member(&search, table);

	succession_end(search.succession);
	compare_absences(&search, present);
	return search.discoveries;
}

static List *
rediscover_table(const Stream *stream)
{
	RoleSwitch caller = stream_act_as_owner(stream);
	StreamPlan *plan = plan_connect(stream);
	bool exists =
		source_table_resolve(plan->reader, stream_option(stream, OPT_SOURCE_TABLE), true) != NULL;

	plan_close(plan);
	role_leave(caller);

	if (exists != stream_health(stream->id)->table_missing)
		return NIL;
	if (!exists)
	{
		checkpoint_save_source_facts(stream, &(SourceFacts){.table_missing = true});
		return list_make1(make_discovery(
			stream_name(stream), stream_option(stream, OPT_SOURCE_TABLE), DROPPED, DROPPED_DETAIL));
	}

	if (stream->is_unchecked)
		resolve_waiting_stream(stream);
	return list_make1(wake_stream(stream_reload(stream->id), true));
}

/* One of those without a table does for all that share its slot. */
static void
release_source(const Stream *stream)
{
	foreach_ptr (Stream, member,
				 stream->is_group ? streams_of_group(stream)
								  : list_make1(unconstify(Stream *, stream)))
		if (capture_of(member)->release_source != NULL && stream_health(member->id)->table_missing)
		{
			capture_of(member)->release_source(member);
			return;
		}
}

/* For a group, or a stream that waits for its table.  The caller holds its lock. */
List *
rediscover(const Stream *stream, bool adopts_tables)
{
	List *discoveries;

	if (stream->is_cut_over)
		return NIL;

	/* A renamed table must have taken its member along, or it would count as a new one. */
	if (stream_copies_schema(stream) && stream->is_group && streams_of_group(stream) != NIL)
		schema_follow_now(stream);
	discoveries =
		stream->is_group ? rediscover_group(stream, adopts_tables) : rediscover_table(stream);
	schema_follow_now(stream);
	release_source(stream);
	schedule_next_rediscovery(stream);
	launcher_wakeup_at_commit();
	return discoveries;
}

/* For RunRequest.update_definition.  To look for its tables is all that a group's own run does. */
Next
update_definition_for_run(Attempt *attempt)
{
	const Stream *stream = attempt->stream;

	if (stream->is_group && stream_health(stream->id)->rediscover_at <= GetCurrentTimestamp())
		run_report_each(attempt->run,
						discovery_warnings(rediscover(stream_reload(stream->id), false)));
	if (stream->is_group)
		return NEXT_NOTHING;
	if (!stream->is_unchecked)
		return NEXT_CHUNK;
	resolve_waiting_stream(stream);
	schema_follow_now(stream);
	return NEXT_ATTEMPT;
}
