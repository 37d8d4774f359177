/*
 * The tables incsync.mirrors and incsync.mirrored_objects.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/timestamp.h"

#include "catalog/access.h"
#include "catalog/mirrors.h"
#include "common/document.h"
#include "common/settings.h"

#define HEAD_NAME "(SELECT name FROM incsync.streams WHERE id = $1::integer)"
#define SELECT_ENTRIES \
	"SELECT object, source_id, is_followed, seen, alike, trigger_table::oid, problem FROM incsync.mirrored_objects WHERE stream = " HEAD_NAME

MirrorState
mirror_state_load(int32 head_id)
{
	const TextRows *rows = catalog_read_latest(
		"SELECT source_database, version, retry_at FROM incsync.mirrors WHERE stream = " HEAD_NAME,
		int_to_text(head_id));

	if (rows->nrows == 0)
		return (MirrorState){.retry_at = DT_NOBEGIN};
	return (MirrorState){rows_text(rows, 0, 0), rows_text(rows, 0, 1), rows_time(rows, 0, 2)};
}

void
mirror_state_save(int32 head_id, const MirrorState *state)
{
	catalog_query(
		"INSERT INTO incsync.mirrors VALUES (" HEAD_NAME
		", $2, $3, $4::timestamptz) ON CONFLICT (stream)"
		" DO UPDATE SET (source_database, version, retry_at) = (excluded.source_database, excluded.version, excluded.retry_at)",
		int_to_text(head_id), state->source_database, state->version,
		state->retry_at == DT_NOBEGIN
			? NULL
			: value_to_fixed_text(TimestampTzGetDatum(state->retry_at), TIMESTAMPTZOID));
}

/* So that the next run compares the definitions. */
void
mirror_state_forget_version(int32 head_id)
{
	catalog_query("UPDATE incsync.mirrors SET version = NULL WHERE stream = " HEAD_NAME,
				  int_to_text(head_id));
}

/* It changes with the definition of the stream or of any member. */
char *
mirror_streams_version(int32 head_id)
{
	return rows_required(
		catalog_read_latest(
			"SELECT concat(sum(hashtext((id, owner::oid, source, source_table, query, destination, destination_table::oid, options, transform_revision, key_columns)::text)))"
			" FROM incsync.streams WHERE id = $1::integer OR group_id = $1::integer",
			int_to_text(head_id)),
		0, 0);
}

static List *
entries_from_rows(const TextRows *rows)
{
	List *entries = NIL;

	for (int row = 0; row < rows->nrows; row++)
	{
		MirrorEntry *entry = palloc(sizeof(MirrorEntry));

		*entry = (MirrorEntry){rows_required(rows, row, 0), rows_text(rows, row, 1),
							   rows_bool(rows, row, 2),		rows_text(rows, row, 3),
							   rows_text(rows, row, 4),		(Oid) rows_int(rows, row, 5),
							   rows_text(rows, row, 6)};
		entries = lappend(entries, entry);
	}
	return entries;
}

List *
mirror_entries_load(int32 head_id)
{
	return entries_from_rows(catalog_read_latest(SELECT_ENTRIES, int_to_text(head_id)));
}

/* NULL if there is none. */
MirrorEntry *
mirror_entry_of_original(int32 head_id, const char *source_id)
{
	List *entries = entries_from_rows(
		catalog_query(SELECT_ENTRIES " AND source_id = $2", int_to_text(head_id), source_id));

	return entries ? linitial(entries) : NULL;
}

/* The same. */
MirrorEntry *
mirror_entry_of_copy(int32 head_id, const char *key)
{
	List *entries = entries_from_rows(
		catalog_query(SELECT_ENTRIES " AND object = $2", int_to_text(head_id), key));

	return entries ? linitial(entries) : NULL;
}

/* Deletes those with the keys, and adds the entries. */
void
mirror_entries_replace(int32 head_id, const List *keys, const List *entries)
{
	List *objects = NIL;

	foreach_ptr (const MirrorEntry, entry, entries)
		objects = lappend(
			objects,
			document_object(list_concat(
				list_make5(
					document_text_member("key", entry->key),
					document_text_member("source_id", entry->source_id),
					document_text_member("is_followed", bool_to_text(entry->is_followed)),
					document_text_member("seen", entry->seen),
					document_text_member("trigger_table", int_to_text(entry->trigger_table))),
				list_make2(document_text_member("alike", entry->alike),
						   document_text_member("problem", entry->problem)))));
	catalog_query(
		"DELETE FROM incsync.mirrored_objects WHERE ctid = ANY (ARRAY(SELECT o.ctid FROM unnest($2::text[]) key,"
		" LATERAL (SELECT ctid, stream FROM incsync.mirrored_objects WHERE object = key OFFSET 0) o WHERE stream = " HEAD_NAME
		"))",
		int_to_text(head_id), list_to_array_text(keys));
	catalog_query(
		"INSERT INTO incsync.mirrored_objects SELECT " HEAD_NAME
		", key, source_id, is_followed, seen, alike, nullif(trigger_table, 0), problem"
		" FROM jsonb_to_recordset($2::jsonb) AS e (key text, source_id text, is_followed boolean, seen text, alike text, trigger_table oid, problem text)",
		int_to_text(head_id), psprintf("[%s]", join_strings(objects, ", ")));
}

/* Of the tables with these OIDs, whichever stream has copied them. */
List *
mirrored_trigger_names(const List *tables)
{
	const TextRows *rows = catalog_query(
		"SELECT seen FROM incsync.mirrored_objects WHERE trigger_table::oid = ANY ($1::oid[]) AND trigger_table IS NOT NULL",
		oids_to_array_text(tables));
	List *names = NIL;

	for (int row = 0; row < rows->nrows; row++)
		names = lappend(names, rows_required(rows, row, 0));
	return names;
}
