/*
 * Writing the definitions of streams as SQL, which can be run any number of times.
 */
#include "postgres.h"

#include "commands/defrem.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "catalog/schedules.h"
#include "common/document.h"
#include "common/list.h"
#include "common/namemap.h"
#include "common/pattern.h"
#include "io/libpq/server.h"
#include "io/rest/catalog.h"
#include "io/s3/storage.h"
#include "schedule/graph.h"
#include "stream/kinds.h"
#include "stream/repeat.h"
#include "stream/script.h"

/* A stream, or a member of a group. */
typedef struct ScriptItem
{
	GraphNode node;
	const Stream *stream;
	struct ScriptItem *head;
	List *members;
	int depth; /* of a head: how many others feed it, one through the other */
} ScriptItem;

static const OptionId stream_arguments[] = {
	OPT_SOURCE, OPT_SOURCE_TABLE, OPT_DESTINATION, OPT_CURSOR_COLUMN, OPT_UPSERT_KEY,
	OPT_MODE,	OPT_LOOKBACK,	  OPT_QUERY,	   OPT_TRANSFORM,	  OPT_SCHEDULE};

/* Those that are set. It takes the name out. */
static char *
options_argument(Options *options)
{
	options->values[OPT_NAME] = NULL;
	options->values[OPT_IF_EXISTS] = "update";
	return quote_literal_cstr(options_to_json(options, SCOPE_ALL));
}

static char *
take_argument(Options *options, OptionId id, const char *name)
{
	const char *value = options->values[id];

	options->values[id] = NULL;
	return value ? psprintf(", %s => %s", name, quote_literal_cstr(value)) : "";
}

/* Without an owner, the script can be run by another role. */
static char *
creation_call(const Stream *stream)
{
	Options options = stream_definition(stream);
	bool is_dynamic = stream_is_dynamic(stream);
	List *arguments = list_make1(quote_literal_cstr(stream_name(stream)));

	if (stream->owner == GetUserId())
		options.values[OPT_OWNER] = NULL;
	for (int i = 0; i < lengthof(stream_arguments); i++)
		arguments =
			lappend(arguments, take_argument(&options, stream_arguments[i],
											 is_dynamic && stream_arguments[i] == OPT_SCHEDULE
												 ? "freshness"
												 : option_name(stream_arguments[i])));
	arguments = lappend(arguments,
						take_argument(&options, OPT_REFRESH_MODE, option_name(OPT_REFRESH_MODE)));
	return psprintf("incsync_create_%s(%s, options => %s);",
					is_dynamic ? "dynamic_table" : "stream", join_strings(arguments, ""),
					options_argument(&options));
}

/* A new group has no member for a table that is gone. */
static char *
if_it_exists(const Stream *stream)
{
	return stream->group_id != 0 && stream_health(stream->id)->table_missing
			   ? psprintf(" FROM incsync.streams WHERE name = %s",
						  quote_literal_cstr(stream_name(stream)))
			   : "";
}

/* NULL if it has nothing of its own. */
static char *
override_call(const Stream *member)
{
	Options options = stream_definition(member);
	bool has_any = false;

	for (OptionId id = 0; id < OPTION_COUNT; id++)
	{
		if (!option_has(id, OF_SCHEDULE) &&
			!names_contain(member->overridden,
						   option_name(option_has(id, OF_CALL) ? OPT_TRANSFORM : id)))
			options.values[id] = NULL;
		has_any |= options.values[id] != NULL;
	}
	return has_any ? psprintf("incsync_alter_stream(%s, %s)%s;",
							  quote_literal_cstr(stream_name(member)), options_argument(&options),
							  if_it_exists(member))
				   : NULL;
}

static char *
pause_call(const Stream *stream)
{
	return psprintf("incsync_pause(%s)%s;", quote_literal_cstr(stream_name(stream)),
					if_it_exists(stream));
}

/* No run may come between a group and what its members hide, so those are one statement. */
static char *
statement_of(const ScriptItem *head)
{
	bool is_paused = stream_health(head->stream->id)->is_paused;
	List *calls = list_make1(creation_call(head->stream));
	const char *tag = "$$";
	char *body;

	foreach_ptr (const ScriptItem, member, head->members)
	{
		char *call = override_call(member->stream);

		if (call != NULL)
			calls = lappend(calls, call);
		if (!is_paused && stream_health(member->stream->id)->is_paused)
			calls = lappend(calls, pause_call(member->stream));
	}
	if (is_paused)
		calls = lappend(calls, pause_call(head->stream));
	if (list_length(calls) == 1)
		return psprintf("SELECT %s", (char *) linitial(calls));
	body = join_strings(calls, "\n    PERFORM ");
	for (int number = 1; strstr(body, tag) != NULL; number++)
		tag = psprintf("$block%d$", number);
	return psprintf("DO %1$s BEGIN\n    PERFORM %2$s\nEND %1$s;", tag, body);
}

static char *
conninfo_value(const char *value)
{
	StringInfoData quoted;

	if (value[0] != '\0' && strpbrk(value, " \t\n\r\f\v'\\") == NULL)
		return pstrdup(value);
	initStringInfo(&quoted);
	for (; *value != '\0'; value++)
		appendStringInfo(&quoted, *value == '\'' || *value == '\\' ? "\\%c" : "%c", *value);
	return psprintf("'%s'", quoted.data);
}

/* It leaves one that exists alone, since that has its secrets. */
static char *
server_statement(const ServerKind *kind, const char *name)
{
	const ForeignServer *server = GetForeignServerByName(name, true);
	bool is_source = kind == &source_kind;
	List *parts = NIL;

	if (server == NULL || !server_is_ours(kind, server))
		return psprintf("-- Server %s must exist.", as_folder_name(name));
	foreach_node (DefElem, option, server_public_options(kind, server))
		parts =
			lappend(parts, is_source ? psprintf("%s=%s", option->defname,
												conninfo_value(defGetString(option)))
									 : document_text_member(option->defname, defGetString(option)));
	if (is_source)
		return psprintf("SELECT incsync_create_source(%s, %s, if_exists => 'skip');",
						quote_literal_cstr(name),
						quote_literal_cstr(parts ? join_strings(parts, " ") : "user=''"));
	return psprintf("SELECT incsync_create_%s(%s, %s);", kind->noun, quote_literal_cstr(name),
					quote_literal_cstr(document_object(
						lappend(parts, document_text_member("if_exists", "skip")))));
}

static int
compare_texts(const ListCell *left, const ListCell *right)
{
	return strcmp(lfirst(left), lfirst(right));
}

static List *
server_statements(const List *items)
{
	static const OptionId ids[] = {OPT_SOURCE, OPT_DESTINATION_SERVER, OPT_STORAGE, OPT_CATALOG};
	NameMap *seen = NULL;
	List *statements = NIL;

	foreach_ptr (ScriptItem, item, items)
		for (int i = 0; i < lengthof(ids); i++)
			if (stream_option(item->stream, ids[i]) != NULL &&
				name_map_add(&seen, stream_option(item->stream, ids[i]), item))
				statements =
					lappend(statements, server_statement(ids[i] == OPT_STORAGE	 ? &storage_kind
														 : ids[i] == OPT_CATALOG ? &catalog_kind
																				 : &source_kind,
														 stream_option(item->stream, ids[i])));
	list_sort(statements, compare_texts);
	return statements;
}

static int
compare_items(const ListCell *left, const ListCell *right)
{
	const ScriptItem *a = lfirst(left);
	const ScriptItem *b = lfirst(right);

	return a->depth != b->depth ? a->depth - b->depth
								: strcmp(stream_name(a->stream), stream_name(b->stream));
}

/* By rising id, so that a group comes before its members. One that matches brings its whole group.
 */
static List *
choose_items(const char *pattern)
{
	NameMap *heads = NULL;
	Bitmapset *chosen = NULL;
	List *items = NIL;

	foreach_ptr (const Stream, stream, streams_matching(pattern))
		chosen = bms_add_member(chosen, stream_head_id(stream));
	foreach_ptr (const Stream, stream, streams_matching("*"))
	{
		ScriptItem *item =
			bms_is_member(stream_head_id(stream), chosen) ? palloc(sizeof(ScriptItem)) : NULL;

		if (item == NULL)
			continue;
		(void) name_map_add(&heads, int_to_text(stream_head_id(stream)), item);
		*item = (ScriptItem){
			{stream->id}, stream, name_map_find(heads, int_to_text(stream_head_id(stream)))};
		if (item->head != item)
			item->head->members = lappend(item->head->members, item);
		items = lappend(items, item);
	}
	return items;
}

/* No catalog says which tables a filter reads, and to take a mere word for one only changes the
 * order. */
static void
add_tables_of_filter(ScriptItem *item, const List *items)
{
	const char *filter = stream_option(item->stream, OPT_WHERE);

	foreach_ptr (ScriptItem, other,
				 filter != NULL && stream_option(item->stream, OPT_SOURCE) == NULL &&
						 strstr(folded_name(filter), "select") != NULL
					 ? items
					 : NIL)
	{
		const char *table = OidIsValid(other->stream->destination)
								? get_rel_name(other->stream->destination)
								: NULL;

		if (table != NULL && strstr(folded_name(filter), folded_name(table)) != NULL)
			item->node.feeders = lappend(item->node.feeders, other);
	}
}

/* Groups may feed each other both ways, and then no depth would be final. */
static void
find_depths(const List *items, int most)
{
	const List *sorted = graph_sort(items);
	bool has_changed = true;

	foreach_ptr (ScriptItem, item, items)
		add_tables_of_filter(item, items);
	while (has_changed)
	{
		CHECK_FOR_INTERRUPTS();
		has_changed = false;
		foreach_ptr (const ScriptItem, item, sorted)
			foreach_ptr (const ScriptItem, feeder, item->node.feeders)
				if (feeder->head != item->head && feeder->head->depth >= item->head->depth &&
					feeder->head->depth < most)
				{
					item->head->depth = feeder->head->depth + 1;
					has_changed = true;
				}
	}
}

/* The order depends on no id, so that two databases with the same streams have the same script. */
List *
script_of_streams(const char *pattern)
{
	const List *items = choose_items(pattern);
	List *statements = server_statements(items);
	List *heads = NIL;

	foreach_ptr (ScriptItem, item, items)
		if (item->head == item)
			heads = lappend(heads, item);
	find_depths(items, list_length(heads));
	list_sort(heads, compare_items);
	foreach_ptr (ScriptItem, head, heads)
	{
		list_sort(head->members, compare_items);
		statements = lappend(statements, statement_of(head));
	}
	return statements;
}
