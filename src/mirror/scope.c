/*
 * Which objects of the source belong to a mirror, and reading them.
 *
 * They are the tables of its streams with their partitions and sequences, the views that read only
 * those, all else that a group's pattern covers, and whatever any of these needs.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "catalog/schedules.h"
#include "common/error.h"
#include "common/pattern.h"
#include "common/query.h"
#include "common/settings.h"
#include "mirror/internal.h"
#include "site/site.h"
#include "source/describe.h"
#include "source/state.h"

/* Only a pattern that has every table of a schema matches it. */
#define UNLIKELY_NAME "\x01"

/* Each reading takes one more step along what objects in other schemas need. */
#define MOST_READINGS 32

/* It lasts as long as the current memory context. */
Mirror *
mirror_open(const MirrorRequest *request)
{
	Mirror *mirror = palloc(sizeof(Mirror));

	*mirror = (Mirror){request, stream_reload(request->head->id), CurrentMemoryContext};
	return mirror;
}

/* Until role_leave, a definition means here what it has meant when it was printed. */
RoleSwitch
mirror_enter(const Mirror *mirror)
{
	RoleSwitch caller = stream_act_as_owner(mirror->head);

	(void) settings_push_fixed_text();
	settings_set("search_path", CATALOG_SEARCH_PATH);
	settings_set("standard_conforming_strings", "on");
	settings_set("quote_all_identifiers", "off");
	settings_set("transform_null_equals", "off");
	settings_set("check_function_bodies", "off");
	settings_set("client_min_messages", "warning");
	return caller;
}

static Reader *
open_source(const Mirror *mirror)
{
	return reader_open(stream_option(mirror->head, OPT_SOURCE), false);
}

void
mirror_read_outlines(Mirror *mirror)
{
	Reader *source = open_source(mirror);
	const TextRows *facts = reader_query(source, QUERY_CATALOG, "SELECT " MAY_IDENTIFY_SERVER);

	mirror->reads_own_place = site_is_read_by(stream_server(mirror->head), source);
	mirror->source_database = source_identity(source, rows_bool(facts, 0, 0));
	mirror->source_version = inventory_version(source);
	mirror->source_outline = inventory_read_outline(source);
	source->methods->close(source);
	place_describe(mirror);
	mirror->outline = inventory_read_outline(place_reader(mirror->head));
	records_load(mirror);
}

static bool
pattern_has(const Mirror *mirror, const char *schema, const char *name)
{
	return mirror->head->is_group &&
		   pattern_matches_table(stream_option(mirror->head, OPT_SOURCE_TABLE),
								 &(TableName){pstrdup(schema), pstrdup(name)});
}

static bool
is_excluded(const Mirror *mirror, const char *schema, const char *name)
{
	return pattern_list_matches(pattern_list_parse(stream_option(mirror->head, OPT_EXCLUDE_TABLES)),
								&(TableName){pstrdup(schema), pstrdup(name)});
}

bool
mirror_covers_name(const Mirror *mirror, const char *schema, const char *name)
{
	return pattern_has(mirror, schema, name) && !is_excluded(mirror, schema, name);
}

bool
mirror_covers_whole(const Mirror *mirror, const char *schema)
{
	return mirror_covers_name(mirror, schema, UNLIKELY_NAME);
}

/* Any of those in the list, which may be NULL for any at all. */
bool
mirror_covers_aspect(const Mirror *mirror, const char *aspects)
{
	if (aspects == NULL || option_is(&mirror->head->options, OPT_COPY_SCHEMA, "all"))
		return stream_copies_schema(mirror->head);
	foreach_ptr (const char, aspect, split_column_list(aspects))
		if (option_includes(&mirror->head->options, OPT_COPY_SCHEMA, aspect))
			return true;
	return false;
}

/* In the source's outline.  NULL if it has no such table. */
SchemaObject *
source_table_of(const Mirror *mirror, const Stream *stream)
{
	const char *name = stream_option(stream, OPT_SOURCE_TABLE);

	return name == NULL || stream->is_unchecked
			   ? NULL
			   : name_map_find(
					 mirror->source_outline->by_key,
					 psprintf("table %s", table_sql_name(linitial(table_name_spellings(name)))));
}

typedef struct Description
{
	const Mirror *mirror;
	Counterpart *counterpart;
} Description;

static void
describe(void *argument)
{
	const Description *description = argument;
	RoleSwitch caller = stream_act_as_owner(description->counterpart->stream);

	description->mirror->request->describe(description->counterpart);
	role_leave(caller);
}

/* A table that is between two members keeps its copy, and must not be given that of a neighbour. */
static bool
has_another_copy(const Mirror *mirror, const SchemaObject *table, const Stream *neighbour)
{
	if (!mirror_covers_name(mirror, table->schema, table->name))
		return false;
	foreach_ptr (const MirrorEntry, entry, mirror->entries)
		if (entry->is_followed && same_text(entry->source_id, table->id))
			return !same_text(entry->key, psprintf("table %s", stream_table_name(neighbour)));
	return false;
}

/* What is wrong with one that cannot be described, its own run will say. */
static void
add_counterpart(Mirror *mirror, Stream *stream)
{
	SchemaObject *table = source_table_of(mirror, stream);
	bool is_neighbour = stream_head_id(stream) != mirror->head->id;
	const StreamHealth *health;
	Counterpart *counterpart;

	if (table == NULL || table->counterpart != NULL || stream_table_name(stream) == NULL ||
		(is_neighbour && (stream_option(stream, OPT_QUERY) != NULL ||
						  stream_option(stream, OPT_SOURCE_TAG) != NULL ||
						  !option_is(&stream->options, OPT_WRITE_MODE, "merge") ||
						  has_another_copy(mirror, table, stream))))
		return;
	health = stream_health(stream->id);
	counterpart = table->counterpart = palloc(sizeof(Counterpart));
	*counterpart =
		(Counterpart){stream, is_neighbour, .is_loaded = !health->in_first_copy,
					  .is_untouched = health->fresh_as_of == DT_NOBEGIN && !health->has_pass};
	if (is_neighbour)
		return;
	counterpart->is_unreadable =
		catch_all_but_cancel(describe, &(Description){mirror, counterpart}) != NULL;
	mirror->counterparts = lappend(mirror->counterparts, counterpart);
}

static Counterpart *
nearest_counterpart(const SchemaObject *object)
{
	for (int depth = 0;
		 object->counterpart == NULL && object->reference != NULL && depth < DEEPEST_PARTITIONING;
		 depth++)
		object = object->reference;
	return object->counterpart;
}

static void
find_counterparts(Mirror *mirror)
{
	foreach_ptr (Stream, stream,
				 mirror->head->is_group ? streams_of_group(mirror->head)
										: list_make1(stream_reload(mirror->head->id)))
		add_counterpart(mirror, stream);
	foreach_ptr (Stream, stream, streams_of_same_source(mirror->head))
		add_counterpart(mirror, stream);
	foreach_ptr (SchemaObject, object, mirror->source_outline->objects)
	{
		/* A partition that has a stream of its own is a table like any other. */
		if (object->counterpart != NULL)
			object->reference = NULL;
	}
	foreach_ptr (SchemaObject, object, mirror->source_outline->objects)
		if (object->kind == KIND_TABLE)
			object->counterpart = nearest_counterpart(object);
}

/* A mirror that reads its own destination must not take up its own copies. */
static bool
is_own_copy(const Mirror *mirror, const SchemaObject *object)
{
	if (!mirror->reads_own_place)
		return false;
	foreach_ptr (const Counterpart, counterpart, mirror->counterparts)
		if (is_table_of_stream(object, counterpart->stream))
			return true;
	return name_map_find(mirror->entry_by_key, object->key) != NULL;
}

static bool
is_in_scope(const Mirror *mirror, const SchemaObject *object)
{
	const Counterpart *counterpart = nearest_counterpart(object);

	if (counterpart != NULL || object->reference != NULL)
		return counterpart != NULL && !counterpart->is_neighbour;
	if (is_own_copy(mirror, object))
		return false;
	if (object->kind == KIND_TABLE)
		return pattern_has(mirror, object->schema, object->name);
	if (object_is_relation(object))
		return mirror_covers_name(mirror, object->schema, object->name);
	if (object->kind == KIND_EXTENSION && same_text(object->name, "incsync"))
		return false;
	if (object->kind == KIND_EXTENSION || object->kind == KIND_OTHER)
		return object->extra != NULL && !same_text(object->extra, "pg_catalog") &&
			   mirror_covers_whole(mirror, object->extra);
	return object->kind != KIND_ROLE &&
		   mirror_covers_whole(mirror, object->kind == KIND_SCHEMA ? object->name : object->schema);
}

static bool
reads_only_chosen(const Mirror *mirror, const SchemaObject *view, NameMap *chosen)
{
	foreach_ptr (const SchemaObject, needed, view->needs)
		if (name_map_find(chosen, needed->id) == NULL ||
			(needed->kind == KIND_TABLE && needed->counterpart == NULL))
			return false;
	return view->needs != NIL && name_map_find(mirror->schemas, view->schema) != NULL &&
		   !is_own_copy(mirror, view) && !is_excluded(mirror, view->schema, view->name);
}

static List *
choose_originals(const Mirror *mirror)
{
	NameMap *ids = NULL;
	List *chosen = NIL;
	int count = 0;

	foreach_ptr (SchemaObject, object, mirror->source_outline->objects)
		if (is_in_scope(mirror, object) ||
			(object->kind == KIND_SCHEMA && name_map_find(mirror->schemas, object->name) != NULL))
		{
			chosen = lappend(chosen, object);
			(void) name_map_add(&ids, object->id, object);
		}
	while (list_length(chosen) > count)
	{
		CHECK_FOR_INTERRUPTS();
		count = list_length(chosen);
		foreach_ptr (SchemaObject, object, mirror->source_outline->objects)
			if ((object->kind == KIND_VIEW || object->kind == KIND_MATVIEW) &&
				name_map_find(ids, object->id) == NULL && reads_only_chosen(mirror, object, ids))
			{
				chosen = lappend(chosen, object);
				(void) name_map_add(&ids, object->id, object);
			}
	}
	return chosen;
}

/* Returns those of which it has only the names. */
static List *
read_with_needs(Mirror *mirror, List *chosen)
{
	Reader *source = open_source(mirror);
	List *unread = NIL;
	int count = -1;

	for (int reading = 0; list_length(chosen) > count && reading < MOST_READINGS; reading++)
	{
		count = list_length(chosen);
		mirror->originals = inventory_read(source, mirror->source_outline, chosen, &unread);
		foreach_ptr (SchemaObject, object, unread)
			if (object->kind != KIND_TABLE && object->kind != KIND_EXTENSION &&
				object->kind != KIND_OTHER)
				chosen = list_append_unique_ptr(chosen, object);
	}
	source->methods->close(source);
	return unread;
}

void
mirror_read_originals(Mirror *mirror)
{
	const List *unread;

	find_counterparts(mirror);
	choose_schemas(mirror);
	unread = read_with_needs(mirror, choose_originals(mirror));
	foreach_ptr (SchemaObject, object, mirror->originals->objects)
	{
		const SchemaObject *outlined =
			object->kind == KIND_TABLE ? name_map_find(mirror->source_outline->by_id, object->id)
									   : NULL;

		object->mirror = mirror;
		object->counterpart = outlined ? outlined->counterpart : NULL;
	}
	foreach_ptr (const SchemaObject, outlined, unread)
		((SchemaObject *) name_map_find(mirror->originals->by_id, outlined->id))->is_passive =
			outlined->kind != KIND_EXTENSION && outlined->kind != KIND_OTHER;
	translate_originals(mirror);
	exclude_originals(mirror);
	order_originals(mirror);
}
