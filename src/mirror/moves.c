/*
 * Keeping streams with their tables, when the source renames or attaches one.
 *
 * A renamed table takes its member and its copy along.  An attached one loses its member, and the
 * copy stays.
 */
#include "postgres.h"

#include "commands/defrem.h"
#include "utils/builtins.h"

#include "catalog/known.h"
#include "catalog/schedules.h"
#include "common/error.h"
#include "common/query.h"
#include "common/settings.h"
#include "mirror/steps.h"
#include "site/site.h"

#define RENAME_LOCK_TIMEOUT "1200ms"

typedef struct Move
{
	Stream *stream;
	const SchemaObject *table; /* in the source's outline */
	TableName destination;	   /* NULLs if the copy keeps its name */
	Stream *displaced;		   /* the member whose table has had the name, or NULL */
	bool name_is_held;		   /* by the copy of what the source has dropped */
} Move;

typedef struct Moves
{
	Work *work;
	List *moves;
	List *attached; /* members whose tables have become partitions, or views */
} Moves;

static Stream *
member_of_table(const Mirror *mirror, const List *streams, const SchemaObject *table)
{
	foreach_ptr (Stream, stream, streams)
		if (source_table_of(mirror, stream) == table)
			return stream;
	return NULL;
}

/* The table that its copy was recorded for, if that now has another name; else NULL. */
static const SchemaObject *
renamed_table_of(const Mirror *mirror, const Stream *stream)
{
	const char *copy = stream_table_name(stream);
	const MirrorEntry *entry =
		copy ? name_map_find(mirror->entry_by_key, psprintf("table %s", copy)) : NULL;
	const SchemaObject *table = entry != NULL && entry->source_id != NULL
									? name_map_find(mirror->source_outline->by_id, entry->source_id)
									: NULL;

	if (table == NULL || table->kind != KIND_TABLE || table == source_table_of(mirror, stream))
		return NULL;

	/* A stream by itself stays with a name that another table has taken. */
	if (!mirror->head->is_group)
		return source_table_of(mirror, stream) == NULL ? table : NULL;
	return table->reference == NULL && mirror_covers_name(mirror, table->schema, table->name)
			   ? table
			   : NULL;
}

static bool
is_copy_of_dropped_view(const Mirror *mirror, const char *name)
{
	for (ObjectKind kind = KIND_VIEW; kind <= KIND_MATVIEW; kind++)
	{
		const MirrorEntry *entry =
			name_map_find(mirror->entry_by_key, psprintf("%s %s", kinds[kind].word, name));

		if (entry != NULL && entry->is_followed && entry->source_id != NULL &&
			name_map_find(mirror->source_outline->by_id, entry->source_id) == NULL)
			return true;
	}
	return false;
}

/* What a user has set on a member stays with its name, and so rules the move out, as does a table
 * of the user's. */
static bool
is_possible(const Mirror *mirror, Move *move, const List *moves)
{
	const char *name = move->destination.table ? table_sql_name(&move->destination) : NULL;

	move->name_is_held = name != NULL && place_has_relation(mirror, name);
	foreach_ptr (const Move, other, moves)
	{
		if (other->stream == move->displaced)
			move->displaced = NULL;
		if (other->destination.table != NULL && same_text(name, stream_table_name(other->stream)))
			move->name_is_held = false;
	}
	if (move->displaced != NULL && move->displaced->overridden != NIL)
		return false;
	return !move->name_is_held || is_copy_of_dropped_view(mirror, name) ||
		   (move->displaced != NULL && same_text(name, stream_table_name(move->displaced)));
}

static bool
has_become_view(const Mirror *mirror, const Stream *member)
{
	const char *name = stream_option(member, OPT_SOURCE_TABLE);

	return mirror_covers_aspect(mirror, "views") &&
		   (name_map_find(mirror->source_outline->by_key, psprintf("view %s", name)) != NULL ||
			name_map_find(mirror->source_outline->by_key, psprintf("materialized view %s", name)) !=
				NULL);
}

static void
find_moves(Moves *found)
{
	const Mirror *mirror = found->work->mirror;
	const List *streams = mirror->head->is_group ? streams_of_group(mirror->head)
												 : list_make1(stream_reload(mirror->head->id));

	foreach_ptr (Stream, stream, streams)
	{
		const SchemaObject *table = renamed_table_of(mirror, stream);
		const SchemaObject *named = source_table_of(mirror, stream);
		Move *move = palloc(sizeof(Move));

		if (table == NULL && named != NULL && named->reference != NULL && mirror->head->is_group &&
			mirror_covers_aspect(mirror, "partitions") &&
			member_of_table(mirror, streams, named->reference) != NULL)
			found->attached = lappend(found->attached, stream);
		if (table == NULL && mirror->head->is_group && has_become_view(mirror, stream))
			found->attached = lappend(found->attached, stream);
		if (table == NULL)
			continue;
		*move = (Move){stream, table, .displaced = member_of_table(mirror, streams, table)};
		if (mirror->head->is_group &&
			!names_contain(stream->overridden, option_name(OPT_DESTINATION)))
			move->destination = name_by_template(mirror, table->schema, table->name);
		found->moves = lappend(found->moves, move);
	}
	foreach_ptr (Move, move, found->moves)
		if (!is_possible(mirror, move, found->moves))
		{
			found->moves = NIL;
			break;
		}
}

/* A name without a schema is one beside the old. Returns the new one, as SQL. */
static char *
rename_relation(const Mirror *mirror, const char *old_name, TableName name)
{
	TableName old = table_name_from_sql(old_name);

	name.schema = name.schema ? name.schema : old.schema;
	if (!same_text(old.table, name.table))
		place_execute(
			mirror, NULL,
			psprintf("ALTER TABLE %s RENAME TO %s", old_name, quote_identifier(name.table)));
	if (same_text(old.schema, name.schema))
		return table_sql_name(&name);
	if (!site_has_schema(mirror->place.server, name.schema))
		place_execute(mirror, NULL, psprintf("CREATE SCHEMA %s", quote_identifier(name.schema)));
	place_execute(mirror, NULL,
				  psprintf("ALTER TABLE %s SET SCHEMA %s",
						   quote_qualified_identifier(old.schema, name.table),
						   quote_identifier(name.schema)));
	return table_sql_name(&name);
}

static void
rename_table(const Mirror *mirror, Stream *stream, TableName name)
{
	stream->options.values[OPT_DESTINATION] =
		rename_relation(mirror, stream_table_name(stream), name);
}

static void
move_aside(const Mirror *mirror, TableName name)
{
	char *aside = makeObjectName(name.table, NULL, "dropped");

	for (int number = 1; place_has_relation(mirror, quote_qualified_identifier(name.schema, aside));
		 number++)
		aside = makeObjectName(name.table, NULL, psprintf("dropped%d", number));
	(void) rename_relation(mirror, table_sql_name(&name), (TableName){NULL, aside});
}

static void
rename_stream(Stream *stream, char *source_table)
{
	char **values = stream->options.values;
	const char *old_name = stream_name(stream);

	if (stream->group_id != 0)
	{
		known_tables_rename(stream->group_id, values[OPT_SOURCE_TABLE], source_table);
		values[OPT_NAME] =
			psprintf("%s/%s", stream_name(stream_reload(stream->group_id)), source_table);
	}
	values[OPT_SOURCE_TABLE] = source_table;
	values[OPT_DESTINATION] = stream_table_name(stream);
	stream_update(stream, old_name);
}

static Stream *
claim(const Stream *stream)
{
	if (!work_claim_stream(stream))
		ereport(ERROR, (errcode(ERRCODE_LOCK_NOT_AVAILABLE),
						errmsg("stream \"%s\" is running", stream_name(stream))));
	return stream_reload(stream->id);
}

/* The group's next look at its source makes the one that fits, if any. */
void
mirror_remove_member(const Mirror *mirror, const Stream *member)
{
	mirror->request->remove_member(claim(member));
	schedule_request_rediscovery(mirror->head);
}

/* Through names that no table has, since two may have swapped theirs. */
static void
carry_out(void *argument)
{
	const Moves *found = argument;
	const Mirror *mirror = found->work->mirror;

	foreach_ptr (const Stream, member, found->attached)
		mirror_remove_member(mirror, member);
	settings_set("lock_timeout", RENAME_LOCK_TIMEOUT);
	foreach_ptr (Move, move, found->moves)
	{
		char *name = psprintf("incsync_moving_%d", move->stream->id);

		if (move->displaced != NULL)
			mirror_remove_member(mirror, move->displaced);
		if (move->name_is_held)
			move_aside(mirror, move->destination);
		move->stream = claim(move->stream);
		if (move->destination.table != NULL)
			rename_table(mirror, move->stream, (TableName){NULL, name});
		rename_stream(move->stream, name);
	}
	foreach_ptr (Move, move, found->moves)
	{
		if (move->destination.table != NULL)
			rename_table(mirror, move->stream, move->destination);
		rename_stream(move->stream, object_full_name(move->table));
	}
}

/* As the owner, with only the outlines read.  The records get the new names when the copies are
 * next read. */
void
follow_moves(Work *work)
{
	const MirrorRequest *request = work->mirror->request;
	Moves found = {work};
	ErrorData *error;

	find_moves(&found);
	if (found.moves == NIL && found.attached == NIL)
		return;
	work->is_unsettled = true;
	if (request->remove_member == NULL && work->mirror->head->is_group)
		return;

	mirror_remember_copies(work->mirror);
	error = catch_all_but_cancel(carry_out, &found);
	if (error != NULL)
	{
		request->warn(
			request,
			psprintf("could not follow a table that the source has renamed or attached: %s",
					 error->message),
			"The next run tries again.");
		return;
	}
	work->is_unsettled = false;
	work->has_changed = work->holds_commit = true;
	work->changes += list_length(found.moves);
}
