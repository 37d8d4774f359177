/*
 * Option if_exists: what a call that is repeated would change.
 *
 * A stream stores each name in its canonical spelling, and to be given an option again has effects
 * of its own: it accepts the source's columns, or ends the guard of a hidden one. So a value is
 * compared with the stored one as the user would type that, without a look at the source.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "catalog/schedules.h"
#include "common/list.h"
#include "common/pattern.h"
#include "io/libpq/server.h"
#include "io/store/location.h"
#include "run/failure.h"
#include "stream/kinds.h"
#include "stream/repeat.h"

Options
stream_definition(const Stream *stream)
{
	Options options = stream->options;

	(void) schedule_load(stream, &options);
	memset(options.given, false, sizeof(options.given));
	options.values[OPT_OWNER] =
		role_exists(stream->owner) ? pstrdup(role_sql_name(stream->owner)) : NULL;
	if (!stream->is_group && stream_table_name(stream) != NULL)
		options.values[OPT_DESTINATION] = stream_table_name(stream);
	if (stream->transform != NULL)
	{
		options.values[OPT_TRANSFORM_SEARCH_PATH] = stream->transform->search_path;
		options.values[OPT_TRANSFORM_TIMEZONE] = stream->transform->time_zone;
	}
	if (stream_is_dynamic(stream))
		options.values[OPT_MODE] = options.values[OPT_DESTINATION] = NULL;
	return options;
}

/* A name without a schema is taken to mean the table that it has meant before. */
static bool
names_table(const char *typed, const char *stored)
{
	const TableName *table = linitial(table_name_spellings(stored));

	foreach_ptr (const TableName, name, table_name_spellings(typed))
		if (same_text(name->table, table->table) &&
			(name->schema == NULL || same_text(name->schema, table->schema)))
			return true;
	return false;
}

static bool
names_columns(const char *typed, const char *stored)
{
	const List *given = split_column_list(typed);
	const List *names = split_column_list(stored);
	bool are_same = list_length(given) == list_length(names);

	foreach_ptr (const char, name, are_same ? names : NIL)
		are_same &=
			find_typed_name(list_nth(given, foreach_current_index(name)),
							list_make1(unquote(name) ? unquote(name) : pstrdup(name))) != NULL;
	return are_same;
}

static const TableName *
source_name(const Stream *stream)
{
	const char *table = stream_option(stream, OPT_SOURCE_TABLE);

	return table ? linitial(table_name_spellings(table)) : palloc0(sizeof(TableName));
}

static bool
names_destination(const Stream *stream, const char *typed, const char *stored)
{
	if (stream->is_group)
		return typed == NULL && same_text(stored, psprintf("%s." TABLE_VARIABLE,
														   quote_identifier(stream_name(stream))));
	if (typed == NULL)
		typed = stream_name(stream);
	else if (is_url(typed) || is_template(typed))
		typed = template_expand(typed, stream_name(stream), source_name(stream));
	if (is_url(typed) || is_url(stored))
		return is_url(typed) && same_text(location_parse(typed)->url, stored);
	return names_table(typed, stored);
}

/* For two values whose texts differ. typed may be NULL. */
static bool
means_the_same(const Stream *stream, OptionId id, const char *typed, const char *stored)
{
	/* These are taken from the session once. */
	if (typed == NULL && (id == OPT_OWNER || id == OPT_SEARCH_PATH || id == OPT_QUERY_TIMEZONE ||
						  option_has(id, OF_CALL)))
		return true;
	if (stored == NULL || (typed == NULL && id != OPT_DESTINATION))
		return false;
	switch (id)
	{
		case OPT_OWNER:
			return role_lookup(typed) == stream->owner;
		case OPT_SOURCE:
		case OPT_DESTINATION_SERVER:
			return same_text(server_get(&source_kind, typed)->servername, stored);
		case OPT_SOURCE_TABLE:
			return stream->is_group
					   ? !pattern_has_schema(typed) &&
							 same_text(llast(split_outside_quotes(stored, '.')), trim_spaces(typed))
					   : !is_table_pattern(typed) && names_table(typed, stored);
		case OPT_DESTINATION:
			return names_destination(stream, typed, stored);
		case OPT_CURSOR_COLUMN:
		case OPT_UPSERT_KEY:
		case OPT_PARTITION_COLUMN:
			return !stream->is_group && names_columns(typed, stored);
		case OPT_SOURCE_TAG:
			return !stream->is_group &&
				   same_text(template_expand_text(typed, stream_name(stream), source_name(stream)),
							 stored);
		default:
			return false;
	}
}

/* Also where one side spells out the default. A member's own value differs from the same one of its
 * group. */
static bool
differs(const Stream *stream, const Options *stored, const Options *wanted, OptionId id)
{
	Options unchanged = *wanted;

	if (stream->group_id != 0 && !option_has(id, OF_SCHEDULE | OF_CALL) &&
		names_contain(stream->overridden, option_name(id)) != (wanted->values[id] != NULL))
		return true;
	if (stream->group_id != 0 && wanted->values[id] == NULL && !option_has(id, OF_SCHEDULE))
		return false;
	unchanged.values[id] = stored->values[id];
	return !same_text(option_text(&unchanged, id), option_text(wanted, id)) &&
		   !means_the_same(stream, id, wanted->values[id], stored->values[id]);
}

bool
reduce_changes(const Stream *stream, Options *options)
{
	const Options stored = stream_definition(stream);
	Options wanted = stored;
	bool *given = options->given;
	bool has_transform = given[OPT_TRANSFORM];
	bool any_differs = false;

	for (OptionId id = 0; id < OPTION_COUNT; id++)
		if (given[id])
			wanted.values[id] = options->values[id];
	for (OptionId id = 0; id < OPTION_COUNT; id++)
		given[id] = given[id] && id != OPT_IF_EXISTS && differs(stream, &stored, &wanted, id);

	/* A revision has its text and its settings. */
	given[OPT_TRANSFORM] |=
		has_transform && (given[OPT_TRANSFORM_SEARCH_PATH] || given[OPT_TRANSFORM_TIMEZONE]);
	given[OPT_TRANSFORM_SEARCH_PATH] = given[OPT_TRANSFORM_TIMEZONE] = given[OPT_TRANSFORM];

	/* SQL that is given anew would take that of the session. */
	given[OPT_SEARCH_PATH] |= options->values[OPT_SEARCH_PATH] != NULL &&
							  (given[OPT_QUERY] || given[OPT_WHERE] || given[OPT_OWNER]);
	for (OptionId id = 0; id < OPTION_COUNT; id++)
		any_differs |= given[id];
	return any_differs;
}

bool
reduce_definition(const Stream *stream, Options *options, bool is_dynamic)
{
	bool *given = options->given;
	bool any_differs;

	if (stream_is_dynamic(stream) != is_dynamic || stream->group_id != 0)
		refuse_stream(stream, "be updated by this call",
					  stream->group_id != 0 ? "It is a member of a group."
					  : is_dynamic			? "It is no dynamic table."
											: "It is a dynamic table.",
					  "Drop it first, or choose another name.");
	memset(given, true, sizeof(options->given));
	any_differs = reduce_changes(stream, options);

	/* What the name of a folder says of its files is read only with that. */
	given[OPT_DESTINATION] |= !stream->is_group && is_url(options->values[OPT_DESTINATION]) &&
							  (given[OPT_FORMAT] || given[OPT_COMPRESSION]);
	return any_differs;
}
