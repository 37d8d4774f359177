/*
 * What a user has set on a member of a group, which belongs to its table and not to that table's
 * name.
 *
 * A transform or a column list may hide a secret, and must not be lost when the table is renamed,
 * or leaves the group for a while.  So a group remembers the OID of each table, and keeps the
 * settings of a member that is removed.  stream/succession.c hands them on.  Until it has, no
 * member reads a table that has come by its name from one that hid something.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "utils/builtins.h"

#include "catalog/schedules.h"
#include "common/document.h"
#include "common/namemap.h"
#include "common/pattern.h"
#include "run/member.h"
#include "source/selection.h"
#include "source/state.h"

static const OptionId hiding_options[] = {OPT_QUERY,		   OPT_TRANSFORM, OPT_COLUMNS,
										  OPT_EXCLUDE_COLUMNS, OPT_WHERE,	  OPT_MASK,
										  OPT_ROW_SECURITY};

static List *
schedule_members(const Stream *member)
{
	Options schedule = {0};
	List *members = NIL;

	(void) schedule_load(member, &schedule);
	for (OptionId id = 0; id < OPTION_COUNT; id++)
		if (schedule.values[id] != NULL)
			members = lappend(members, document_text_member(option_name(id), schedule.values[id]));

	if (stream_health(member->id)->is_paused && !stream_health(member->group_id)->is_paused)
		members = lappend(members, document_text_member("paused", "1"));
	return members;
}

/* Its own options by their names, and what else they depend on. */
char *
member_settings(const Stream *member)
{
	List *members = schedule_members(member);

	for (OptionId id = 0; id < OPTION_COUNT; id++)
		if (names_contain(member->overridden, option_name(id)))
			members =
				lappend(members, document_text_member(option_name(id), member->options.values[id]));

	if (member->transform != NULL && names_contain(member->overridden, option_name(OPT_TRANSFORM)))
		members = list_concat(
			members,
			list_make2(
				document_text_member("transform_search_path", member->transform->search_path),
				document_text_member("transform_timezone", member->transform->time_zone)));
	if (member->excluded_columns != NIL)
		members = list_concat(
			members, list_make3(document_texts_member("excluded_columns", member->excluded_columns),
								document_text_member("masked_by", stream_option(member, OPT_MASK)),
								document_text_member("excluded_by",
													 stream_option(member, OPT_EXCLUDE_COLUMNS))));
	return members ? document_object(members) : NULL;
}

/* Those that hide something.  May be NULL. */
static char *
hiding_settings(const char *settings)
{
	static const char *const companions[] = {"transform_search_path", "transform_timezone"};
	Document *document = document_parse(settings);
	List *members = NIL;

	for (int i = 0; i < lengthof(hiding_options); i++)
		if (document_text(document, option_name(hiding_options[i])) != NULL)
			members = lappend(
				members,
				document_text_member(option_name(hiding_options[i]),
									 document_text(document, option_name(hiding_options[i]))));
	for (int i = 0; members != NIL && i < lengthof(companions); i++)
		members = lappend(
			members, document_text_member(companions[i], document_text(document, companions[i])));
	return members ? document_object(members) : NULL;
}

/* A part has only what hides its table's rows. */
char *
known_table_settings(int32 group_id, const KnownTable *known)
{
	const Stream *member = known->settings ? NULL : group_find_member(group_id, known->name);
	char *settings = member ? member_settings(member) : known->settings;

	return known->is_part && settings != NULL ? hiding_settings(settings) : settings;
}

/* By its name and not by a wildcard, or for a stream of its own.  table is SQL. */
bool
group_keeps_out(const Stream *group, Document *left_out, const char *table)
{
	const char *excluded = stream_option(group, OPT_EXCLUDE_TABLES);

	foreach_ptr (char, typed, excluded ? split_column_list(excluded) : NIL)
		if (*typed != '\0' && !is_table_pattern(typed) &&
			pattern_matches_table(typed, linitial(table_name_spellings(table))))
			return true;
	return same_text(document_text(left_out, table), HAS_OWN_STREAM);
}

/* In addition to its own, as options that are given.  Returns whether any is new to it.  Saves
 * nothing. */
bool
member_take_settings(Stream *member, const char *settings)
{
	Document *document = document_parse(settings);
	bool is_changed = false;

	for (OptionId id = 0; id < OPTION_COUNT; id++)
	{
		char *value =
			option_has(id, OF_SCHEDULE | OF_CALL) ? NULL : document_text(document, option_name(id));

		if (value == NULL || (same_text(value, member->options.values[id]) &&
							  names_contain(member->overridden, option_name(id))))
			continue;
		is_changed = true;
		options_set(&member->options, id, value);
		if (!names_contain(member->overridden, option_name(id)))
			member->overridden = lappend(list_copy(member->overridden), pstrdup(option_name(id)));
	}

	if (document_text(document, "transform_search_path") != NULL &&
		member->options.given[OPT_TRANSFORM])
	{
		member->transform = palloc(sizeof(Revision));
		*member->transform = (Revision){0, member->options.values[OPT_TRANSFORM],
										document_text(document, "transform_search_path"),
										document_text(document, "transform_timezone")};
	}

	return is_changed;
}

/* For a member that has all its options, so that a column which was renamed meanwhile does not
 * begin to flow.  Returns whether it has any. */
bool
member_take_exclusions(Stream *member, const char *settings)
{
	Document *document = document_parse(settings);
	List *exclusions = document_texts(document, "excluded_columns");

	if (!same_text(document_text(document, "excluded_by"),
				   stream_option(member, OPT_EXCLUDE_COLUMNS)))
		exclusions = selection_forget(exclusions, false);
	if (!same_text(document_text(document, "masked_by"), stream_option(member, OPT_MASK)))
		exclusions = selection_forget(exclusions, true);
	if (exclusions != NIL)
		member->excluded_columns = exclusions;
	return exclusions != NIL;
}

/* Once it is stored. */
void
member_take_schedule(const Stream *member, const char *settings)
{
	Document *document = document_parse(settings);
	Options schedule = {0};

	for (OptionId id = 0; id < OPTION_COUNT; id++)
		if (option_has(id, OF_SCHEDULE))
			schedule.values[id] = document_text(document, option_name(id));

	if (schedule.values[OPT_SCHEDULE] != NULL)
		schedule_save(member, &schedule);
	if (document_number(document, "paused") != 0)
		schedule_set_paused(member, true, false);
}

/* One that the settings hide something with, and the member lacks; or OPTION_COUNT. */
static OptionId
revealing_option(const Stream *member, const char *settings)
{
	for (int i = 0; settings != NULL && i < lengthof(hiding_options); i++)
	{
		const char *value = document_text(document_parse(settings), option_name(hiding_options[i]));

		if (value != NULL && !same_text(value, stream_option(member, hiding_options[i])))
			return hiding_options[i];
	}
	return OPTION_COUNT;
}

static void
require_nothing_revealed(const StreamPlan *plan, const KnownTable *former)
{
	Stream member = *plan->stream;
	const Stream *group = stream_reload(member.group_id);
	const char *settings = known_table_settings(member.group_id, former);
	OptionId option = revealing_option(&member, settings);
	bool was_kept_out =
		!same_text(former->name, stream_option(&member, OPT_SOURCE_TABLE)) &&
		group_keeps_out(group, document_parse(group_load_left_out(group)), former->name);

	if (option != OPTION_COUNT || was_kept_out)
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 was_kept_out
				 ? errmsg("source table %s was renamed from %s, which the group does not copy",
						  stream_option(&member, OPT_SOURCE_TABLE), former->name)
				 : errmsg("source table %s was renamed from %s, whose member has its own option %s",
						  stream_option(&member, OPT_SOURCE_TABLE), former->name,
						  option_name(option)),
			 errdetail("This stream might copy what was meant to be hidden."),
			 errhint(
				 "To have the group follow the new name, run: SELECT * FROM incsync_rediscover(%s);",
				 quote_literal_cstr(stream_name(group)))));
	if (settings != NULL && member_take_exclusions(&member, settings))
		selection_require_exclusions_hold(plan->table, member.excluded_columns);
}

static void
require_partition_stays_hidden(const Stream *member, const KnownTable *former)
{
	const char *settings = known_table_settings(member->group_id, former);
	OptionId option = revealing_option(member, settings);

	if (option != OPTION_COUNT)
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg("source table %s has a partition from %s, whose member has its own option %s",
					stream_option(member, OPT_SOURCE_TABLE), former->name, option_name(option)),
			 errdetail("This stream might copy what was meant to be hidden."),
			 errhint("Reset that option there, or run: %s",
					 stream_alter_command(
						 member, option,
						 document_text(document_parse(settings), option_name(option))))));
}

/* Saves those that are new to it, so that one which is detached keeps what hides its rows.  Returns
 * whether there were any. */
static bool
check_partitions(const StreamPlan *plan, const KnownTable *own, const List *candidates)
{
	NameMap *settled = NULL;
	List *unknown = NIL;

	foreach_ptr (KnownTable, known, candidates)
	{
		if (known->oid == own->oid || !same_text(known->database, own->database))
			continue;
		if (known->is_part && known->settings == NULL && same_text(known->name, own->name))
			(void) name_map_add(&settled, int_to_text(known->oid), known);
		else
			require_partition_stays_hidden(plan->stream, known);
	}
	foreach_oid (oid, plan->table->relations)
	{
		if (oid == own->oid || name_map_find(settled, int_to_text(oid)) != NULL)
			continue;
		unknown = lappend(unknown, palloc(sizeof(KnownTable)));
		*(KnownTable *) llast(unknown) =
			(KnownTable){oid, own->database, own->name, .is_part = true};
	}
	if (unknown != NIL)
		known_tables_save(plan->stream->group_id, unknown);
	return unknown != NIL;
}

/* Before any stream copies a row.  Returns whether it has written, which must commit before it goes
 * on. */
bool
member_check_table(const StreamPlan *plan)
{
	const Stream *member = plan->stream;
	KnownTable own = {plan->table->oid, .name = member->options.values[OPT_SOURCE_TABLE]};
	bool has_partitions = plan->table->kind == RELKIND_PARTITIONED_TABLE;
	const KnownTable *former = NULL;
	List *candidates;
	int settled = 0;

	if (member->group_id == 0 || plan->table->is_query)
		return false;
	candidates = known_tables_find(member->group_id, has_partitions ? plan->table->relations
																	: list_make1_oid(own.oid));
	foreach_ptr (const KnownTable, known, candidates)
		settled += same_text(known->name, own.name) && known->is_part == (known->oid != own.oid) &&
				   known->settings == NULL;
	if (settled >= (has_partitions ? list_length(plan->table->relations) : 1))
		return false;

	own.database = source_identity(plan->reader, plan->table->may_identify_server);
	foreach_ptr (const KnownTable, known, candidates)
		if (known->oid == own.oid && same_text(known->database, own.database))
			former = known;
	if (former == NULL)
		known_tables_save(member->group_id, list_make1(&own));
	else
		require_nothing_revealed(plan, former);
	return (has_partitions && check_partitions(plan, &own, candidates)) || former == NULL;
}
