/*
 * Which options a member takes from its group.  A member stores their values, so
 * that it runs like any stream, and remembers which of them are its own.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "common/pattern.h"
#include "run/methods.h"
#include "source/cursor.h"
#include "stream/inherit.h"
#include "stream/kinds.h"

/* As SQL.  NULL if the table has no such column. */
static const char *
find_cursor(const char *typed, const List *columns)
{
	const char *name = find_typed_name(typed, lappend(list_copy(columns), XMIN_CURSOR));

	return name ? quote_identifier(name) : NULL;
}

bool
member_uses_fallback(const Stream *group, const List *columns)
{
	const char *named = stream_option(group, OPT_CURSOR_COLUMN);

	return named != NULL && find_cursor(named, columns) == NULL &&
		   capture_of(group)->follows_cursor;
}

static const char *
choose_cursor(const Stream *member, const Stream *group, const List *columns)
{
	const char *named = stream_option(group, OPT_CURSOR_COLUMN);
	const char *found = named ? find_cursor(named, columns) : NULL;

	if (found != NULL || !capture_of(member)->follows_cursor)
		return found;
	if (columns == NIL && member->id != 0)
		return stream_option(member, OPT_CURSOR_COLUMN);

	foreach_ptr (const char, typed, split_column_list(stream_option(group, OPT_FALLBACK_CURSOR)))
		if ((found = find_cursor(typed, columns)) != NULL)
			return found;
	ereport(ERROR,
			(errcode(ERRCODE_UNDEFINED_COLUMN),
			 errmsg("table %s has neither the cursor column of its group nor a fallback_cursor",
					stream_option(member, OPT_SOURCE_TABLE)),
			 errhint("End fallback_cursor with xmin, as in 'created_at, xmin'.")));
}

/* The group's is in the units of the group's cursor. */
static const char *
choose_lookback(const Stream *member, const Stream *group, const List *columns)
{
	const char *named = stream_option(group, OPT_CURSOR_COLUMN);

	if (named == NULL || !capture_of(member)->follows_cursor ||
		!same_text(find_cursor(named, columns), stream_option(member, OPT_CURSOR_COLUMN)))
		return NULL;
	return stream_option(group, OPT_LOOKBACK);
}

static const char *
choose_key(const Stream *group, const List *columns)
{
	const char *key = stream_option(group, OPT_UPSERT_KEY);

	foreach_ptr (const char, typed, key ? split_column_list(key) : NIL)
		if (find_typed_name(typed, columns) == NULL)
			return NULL;
	return key;
}

static const char *
inherited_value(const Stream *member, const Stream *group, OptionId id, const List *columns)
{
	const char *table = stream_option(member, OPT_SOURCE_TABLE);
	bool has_no_key = member->key_columns == NIL && member->compared_columns != NIL &&
					  option_is(&group->options, OPT_WRITE_MODE, "merge") &&
					  stream_writes_table(group);

	/* Neither a cursor nor the log tells which of several equal rows has changed. */
	if (has_no_key && id == OPT_MODE)
		return "full";
	if (has_no_key &&
		(option_has(id, OF_LOG) || (id == OPT_CONSISTENT && stream_follows_log(group))))
		return NULL;
	switch (id)
	{
		case OPT_NAME:
			return psprintf("%s/%s", stream_name(group), table);
		case OPT_DESTINATION:
			return template_expand(stream_option(group, id), stream_name(group),
								   linitial(table_name_spellings(table)));
		case OPT_SOURCE_TAG:
			return stream_option(group, id)
					   ? template_expand_text(stream_option(group, id), stream_name(group),
											  linitial(table_name_spellings(table)))
					   : NULL;
		case OPT_CURSOR_COLUMN:
			return choose_cursor(member, group, columns);
		case OPT_LOOKBACK:
			return choose_lookback(member, group, columns);
		case OPT_UPSERT_KEY:
			return choose_key(group, columns);
		default:
			return group->options.values[id];
	}
}

/* It numbers its revisions by itself. */
static void
inherit_transform(Stream *member, const Stream *group)
{
	member->reload = group->reload;
	if (group->transform == NULL)
		member->transform = NULL;
	else if (member->transform == NULL || !revisions_are_alike(member->transform, group->transform))
	{
		member->transform = palloc(sizeof(Revision));
		*member->transform = *group->transform;
		member->transform->number = 0;
	}
}

static void
inherit_option(Stream *member, const Stream *group, OptionId id, const List *columns)
{
	if (names_contain(member->overridden, option_name(id)))
		return;
	member->options.values[id] = copy_text(inherited_value(member, group, id, columns));
	member->options.given[id] = true;
	if (id == OPT_TRANSFORM)
		inherit_transform(member, group);
}

bool
member_has_lost_cursor(const Stream *member, const List *columns)
{
	const char *cursor = stream_option(member, OPT_CURSOR_COLUMN);

	return cursor != NULL && columns != NIL && find_cursor(cursor, columns) == NULL &&
		   !names_contain(member->overridden, option_name(OPT_CURSOR_COLUMN));
}

/* changed has a flag for each option.  columns are the names of those of the member's table. */
void
member_inherit(Stream *member, const Stream *group, const List *columns, const bool *changed)
{
	member->is_one_of_many = group->is_one_of_many;
	for (OptionId id = 0; id < OPTION_COUNT; id++)
		if (changed[id] && id != OPT_SOURCE_TABLE && id != OPT_CURSOR_COLUMN &&
			id != OPT_LOOKBACK && !option_has(id, OF_GROUP | OF_SCHEDULE))
			inherit_option(member, group, id, columns);

	/* These depend on the mode, and the second on the first. */
	if (changed[OPT_CURSOR_COLUMN] || changed[OPT_FALLBACK_CURSOR] || changed[OPT_MODE] ||
		changed[OPT_LOOKBACK] || member_has_lost_cursor(member, columns))
	{
		inherit_option(member, group, OPT_CURSOR_COLUMN, columns);
		inherit_option(member, group, OPT_LOOKBACK, columns);
	}
}

/* Make the given options the member's own, or for those that were reset the group's again. */
void
member_override(Stream *member, const Stream *group, const List *columns)
{
	const Options given = member->options;
	List *overridden = NIL;

	for (OptionId id = 0; id < OPTION_COUNT; id++)
	{
		if (given.given[id] &&
			(id == OPT_NAME || id == OPT_OWNER || id == OPT_SOURCE || id == OPT_SOURCE_TABLE))
			ereport(ERROR,
					(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					 errmsg("a member of group \"%s\" cannot have its own %s", stream_name(group),
							option_name(id)),
					 errhint("Change it for the group, or create a stream for this table.")));

		if (given.given[id] ? given.values[id] != NULL && !option_has(id, OF_SCHEDULE | OF_CALL)
							: names_contain(member->overridden, option_name(id)))
			overridden = lappend(overridden, pstrdup(option_name(id)));
	}

	member->overridden = overridden;
	member_inherit(member, group, columns, given.given);
}
