/*
 * The table incsync.streams.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/lsyscache.h"

#include "catalog/access.h"
#include "catalog/lake_blocks.h"
#include "catalog/locks.h"
#include "catalog/secrets.h"
#include "catalog/streams.h"
#include "common/compat.h"

/* The first columns are those of column_options, in that order. */
#define STREAM_COLUMNS \
	"name, source, source_table, destination, cursor_column, upsert_key, mode, lookback, " \
	"search_path, query, options, transform_revision, key_columns, compared_columns, source_columns, " \
	"source_types, excluded_columns, made_destination, " \
	"unchecked, is_group, group_id, overridden, key_is_unique, owner, destination_table"
#define STREAM_VALUES \
	"$1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11::jsonb, $12::integer, $13::text[], $14::text[], $15::text[], " \
	"$16::text[], $17::text[], $18::boolean, " \
	"$19::boolean, $20::boolean, NULLIF($21::integer, 0), $22::text[], $23::boolean, $24::oid, $25::oid"
#define SELECT_STREAMS \
	"SELECT " STREAM_COLUMNS "::oid, owner::oid, id, cut_over_at IS NOT NULL FROM incsync.streams "

#define PUSHES_TO(server) \
	"options->>'destination_server' = " server " AND NOT is_group AND NOT unchecked"

#define WRITES_TO_TABLE \
	"destination_table::oid = ANY ($1::oid || ARRAY(SELECT pg_partition_ancestors($1::oid)::oid))"

static const OptionId column_options[] = {
	OPT_NAME,		OPT_SOURCE, OPT_SOURCE_TABLE, OPT_DESTINATION, OPT_CURSOR_COLUMN,
	OPT_UPSERT_KEY, OPT_MODE,	OPT_LOOKBACK,	  OPT_SEARCH_PATH, OPT_QUERY,
};

/* These name a stream in their column "stream". */
static const char *const dependent_tables[] = {"incsync.checkpoints",	 "incsync.runs",
											   "incsync.schedules",		 "incsync.released",
											   "incsync.transforms",	 "incsync.ledgers",
											   "incsync.partitions",	 "incsync.files",
											   "incsync.dynamic_tables", "incsync.slots",
											   "incsync.ranges",		 "incsync.known_tables",
											   "incsync.mirrors",		 "incsync.mirrored_objects",
											   "incsync.pushes",		 "incsync.pushed_ranges",
											   "incsync.secrets",		 "incsync.rejections",
											   "incsync.verifications",	 "incsync.lakes",
											   "incsync.lake_files",	 "incsync.lake_deletes",
											   "incsync.lake_segments"};

static void
load_transform(Stream *stream, const char *name, int32 number)
{
	if (number == 0)
		return;
	/* If it was deleted by hand, the stream must fail rather than copy what it masked. */
	stream->transform = revision_load(name, number);
	if (stream->transform == NULL)
	{
		stream->transform = palloc0(sizeof(Revision));
		stream->transform->number = number;
	}
	stream->options.values[OPT_TRANSFORM] = stream->transform->sql;
}

static Stream *
stream_from_row(const TextRows *rows, int row)
{
	Stream *stream = palloc0(sizeof(Stream));
	int column = lengthof(column_options);

	options_apply(&stream->options, rows_required(rows, row, column++), SCOPE_STREAM);
	memset(stream->options.given, false, sizeof(stream->options.given));
	load_transform(stream, rows_text(rows, row, 0), (int32) rows_int(rows, row, column++));
	stream->key_columns = list_from_array_text(rows_text(rows, row, column++));
	stream->compared_columns = list_from_array_text(rows_text(rows, row, column++));
	stream->source_columns = list_from_array_text(rows_text(rows, row, column++));
	stream->source_types = list_from_array_text(rows_text(rows, row, column++));
	stream->excluded_columns = list_from_array_text(rows_text(rows, row, column++));
	stream->made_destination = rows_bool(rows, row, column++);
	stream->is_unchecked = rows_bool(rows, row, column++);
	stream->is_group = rows_bool(rows, row, column++);
	stream->group_id = (int32) rows_int(rows, row, column++);
	stream->overridden = list_from_array_text(rows_text(rows, row, column++));
	stream->key_record = rows_text(rows, row, column) == NULL ? KEY_UNRECORDED
						 : rows_bool(rows, row, column)		  ? KEY_UNIQUE
															  : KEY_SHARED;
	column += 2; /* and the owner by name */
	stream->destination = (Oid) rows_int(rows, row, column++);
	stream->owner = (Oid) rows_int(rows, row, column++);
	stream->id = (int32) rows_int(rows, row, column++);
	stream->is_cut_over = rows_bool(rows, row, column);

	for (int i = 0; i < lengthof(column_options); i++)
		stream->options.values[column_options[i]] = rows_text(rows, row, i);
	return stream;
}

/* Whoever owns it.  NULL if there is none. */
Stream *
stream_find(const char *name)
{
	TextRows *rows = catalog_query(SELECT_STREAMS "WHERE name = $1", name);

	return rows->nrows > 0 ? stream_from_row(rows, 0) : NULL;
}

static void
check_caller_owns(const Stream *stream)
{
	if (!has_privs_of_role(GetUserId(), stream->owner))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("must be owner of stream \"%s\"", stream_name(stream)),
						errhint("Use a role that is a member of the stream's owner.")));
}

/* A stream that the current user owns. */
Stream *
stream_get(const char *name)
{
	Stream *stream = stream_find(name);

	if (stream == NULL)
		ereport(ERROR,
				(errcode(ERRCODE_UNDEFINED_OBJECT), errmsg("stream \"%s\" does not exist", name),
				 errhint("The view incsync.status lists your streams.")));
	check_caller_owns(stream);
	return stream;
}

void
report_dropped_stream(void)
{
	ereport(ERROR,
			(errcode(ERRCODE_UNDEFINED_OBJECT), errmsg("the stream was dropped by another session"),
			 errhint("The view incsync.status lists your streams.")));
}

/* For after a wait, during which the stream may have changed. */
Stream *
stream_reload(int32 id)
{
	TextRows *rows = catalog_query(SELECT_STREAMS "WHERE id = $1::integer", int_to_text(id));

	if (rows->nrows == 0)
		report_dropped_stream();
	return stream_from_row(rows, 0);
}

/* Waits for a run to end, and keeps others out until commit. */
Stream *
stream_lock_and_reload(const Stream *stream)
{
	if (stream_lock_is_mine(stream->id, LOCK_RUNNING))
		ereport(ERROR, (errcode(ERRCODE_OBJECT_IN_USE),
						errmsg("stream \"%s\" cannot be run or changed from inside its own run",
							   stream_name(stream)),
						errhint("Remove the call from the trigger or view that makes it.")));

	stream_lock(stream->id, LOCK_STREAM, false);
	return stream_reload(stream->id);
}

/* A stream that the current user owns, locked. */
Stream *
stream_get_locked(const char *name)
{
	Stream *stream = stream_lock_and_reload(stream_get(name));

	check_caller_owns(stream);
	return stream;
}

static List *
streams_from_rows(const TextRows *rows)
{
	List *streams = NIL;

	for (int row = 0; row < rows->nrows; row++)
		streams = lappend(streams, stream_from_row(rows, row));
	return streams;
}

/* Those that have it as their source, storage, catalog or destination server, whoever owns them. */
List *
streams_of_server(const char *server)
{
	return streams_from_rows(catalog_query(
		SELECT_STREAMS
		"WHERE $1 IN (source, options->>'storage', options->>'catalog', options->>'destination_server') ORDER BY id",
		server));
}

/* Its owner's that copy a table of its source to a table of its server, itself and its members
 * among them. */
List *
streams_of_same_source(const Stream *stream)
{
	return streams_from_rows(catalog_read_latest(
		SELECT_STREAMS
		"WHERE source IS NOT DISTINCT FROM $1 AND owner::oid = $2::oid AND source_table IS NOT NULL"
		" AND NOT is_group AND CASE WHEN $3 IS NULL THEN destination_table::oid <> 0 ELSE " PUSHES_TO(
			"$3") " END ORDER BY id",
		stream_option(stream, OPT_SOURCE), int_to_text(stream->owner), stream_server(stream)));
}

/* Those that have used theirs, whoever owns them. */
List *
streams_with_slots(void)
{
	return streams_from_rows(catalog_read_latest_array(
		SELECT_STREAMS
		"WHERE name IN (SELECT stream FROM incsync.slots WHERE source_database IS NOT NULL) ORDER BY id",
		0, NULL));
}

List *
streams_of_group(const Stream *group)
{
	return streams_from_rows(catalog_read_latest(
		SELECT_STREAMS "WHERE group_id = $1::integer ORDER BY id", int_to_text(group->id)));
}

/* The OIDs of its members' tables. */
List *
group_destinations(const Stream *group)
{
	const TextRows *rows = catalog_query(
		"SELECT destination_table::oid FROM incsync.streams WHERE group_id = $1::integer",
		int_to_text(group->id));
	List *tables = NIL;

	for (int row = 0; row < rows->nrows; row++)
		tables = lappend_oid(tables, (Oid) rows_int(rows, row, 0));
	return tables;
}

char *
stream_names_as_array(const List *streams)
{
	List *names = NIL;

	foreach_ptr (const Stream, stream, streams)
		names = lappend(names, stream->options.values[OPT_NAME]);
	return list_to_array_text(names);
}

/* The one of the group that reads that table, or NULL. */
Stream *
group_find_member(int32 group_id, const char *table)
{
	TextRows *rows = catalog_query(
		SELECT_STREAMS
		"WHERE name = (SELECT name || '/' || $2 FROM incsync.streams WHERE id = $1::integer) AND group_id = $1::integer",
		int_to_text(group_id), table);

	return rows->nrows > 0 ? stream_from_row(rows, 0) : NULL;
}

/* Those that its owner may change, and that leave out its source table. */
List *
groups_leaving_out(const Stream *stream)
{
	return streams_from_rows(catalog_query(
		SELECT_STREAMS
		"WHERE is_group AND source IS NOT DISTINCT FROM $1 AND left_out ? $2 AND pg_has_role($3::oid, owner::oid, 'USAGE') ORDER BY id",
		stream_option(stream, OPT_SOURCE), stream_option(stream, OPT_SOURCE_TABLE),
		int_to_text(stream->owner)));
}

/* The current user's, with the members of the groups that match, by rising id. */
List *
streams_matching(const char *pattern)
{
	List *streams = streams_from_rows(catalog_read_latest(
		SELECT_STREAMS "WHERE pg_has_role($1::oid, owner::oid, 'USAGE') ORDER BY id",
		int_to_text(GetUserId())));
	List *groups = NIL;

	foreach_ptr (const Stream, stream, streams)
	{
		if (!glob_matches(pattern, stream_name(stream)) &&
			!list_member_int(groups, stream->group_id))
			streams = foreach_delete_current(streams, stream);
		else if (stream->is_group)
			groups = lappend_int(groups, stream->id);
	}

	if (streams == NIL && strpbrk(pattern, "*?") == NULL)
		return list_make1(stream_get(pattern));
	return streams;
}

/* The others that write to one of these tables of its server, unless tags keep their rows apart.
 * Whoever owns them. */
List *
streams_sharing_tables(const Stream *stream, const List *names)
{
	return streams_from_rows(catalog_query(
		SELECT_STREAMS "WHERE destination = ANY ($1::text[]) AND " PUSHES_TO(
			"$4") " AND id <> $2::integer AND (options->>'source_tag' <> $3) IS NOT TRUE ORDER BY id",
		list_to_array_text(names), int_to_text(stream->id), stream_option(stream, OPT_SOURCE_TAG),
		stream_server(stream)));
}

/* Whoever owns them. */
List *
streams_pushing_to(const char *server, const List *names)
{
	return streams_sharing_tables(
		&(Stream){.options.values[OPT_DESTINATION_SERVER] = unconstify(char *, server)}, names);
}

/*
 * The others that write to its table, to a partition of it, or to a parent, unless tags keep
 * their rows apart.  Whoever owns them.
 */
List *
streams_sharing_destination(const Stream *stream)
{
	List *tables = list_make1_oid(stream->destination);

	if (stream_server(stream) != NULL)
		return streams_sharing_tables(stream, list_make1(stream_table_name(stream)));
	if (!OidIsValid(stream->destination))
		return NIL;
	if (get_rel_relkind(stream->destination) == RELKIND_PARTITIONED_TABLE)
		tables = find_all_inheritors(stream->destination, NoLock, NULL);
	if (get_rel_relispartition(stream->destination))
		tables = list_concat(tables, get_partition_ancestors(stream->destination));
	return streams_from_rows(catalog_query(
		SELECT_STREAMS
		"WHERE destination_table::oid = ANY ($1::oid[]) AND id <> $2::integer AND (options->>'source_tag' <> $3) IS NOT TRUE ORDER BY id",
		oids_to_array_text(tables), int_to_text(stream->id),
		stream_option(stream, OPT_SOURCE_TAG)));
}

/*
 * The others whose files begin at the same URL, or above or below it, in whatever storage.
 * Whoever owns them.
 */
List *
streams_sharing_path(const Stream *stream)
{
	return streams_from_rows(catalog_query(
		SELECT_STREAMS
		"WHERE id <> $2::integer AND NOT is_group AND NOT unchecked"
		" AND (split_part(destination || '/', '{', 1) ^@ split_part($1 || '/', '{', 1)"
		" OR split_part($1 || '/', '{', 1) ^@ split_part(destination || '/', '{', 1))",
		stream_option(stream, OPT_DESTINATION), int_to_text(stream->id)));
}

/* Also to a partition of it, or to a parent.  Whoever owns them. */
List *
streams_writing_to(Oid table)
{
	return streams_sharing_destination(&(Stream){.destination = table});
}

/* Those whose destinations inherit from its own, by INHERITS.  Whoever owns them. */
List *
streams_of_children(const Stream *stream)
{
	return streams_from_rows(catalog_query(
		"WITH RECURSIVE child(oid) AS (SELECT $1::oid UNION SELECT inhrelid FROM child JOIN pg_inherits ON inhparent = child.oid"
		" JOIN pg_class c ON c.oid = inhrelid AND NOT c.relispartition) " SELECT_STREAMS
		"WHERE destination_table::oid IN (TABLE child) AND destination_table::oid <> $1::oid ORDER BY id",
		int_to_text(stream->destination)));
}

/* Whether this transaction has created it, or changed it or its checkpoint. */
bool
stream_is_uncommitted(const Stream *stream)
{
	TextRows *rows = catalog_query("SELECT xmin FROM incsync.checkpoints WHERE stream = $1",
								   stream_name(stream));

	return stream_lock_is_mine(stream->id, LOCK_STREAM) ||
		   (rows->nrows > 0 &&
			TransactionIdIsCurrentTransactionId((TransactionId) rows_int(rows, 0, 0)));
}

/* As SQL. NULL if it has no table, or one of this database that is gone. */
char *
stream_table_name(const Stream *stream)
{
	if (stream_server(stream) == NULL)
		return relation_sql_name(stream->destination);
	return stream->is_unchecked ? NULL : copy_text(stream_option(stream, OPT_DESTINATION));
}

/* Or both have none. */
bool
streams_have_same_table(const Stream *a, const Stream *b)
{
	return a->destination == b->destination && same_text(stream_server(a), stream_server(b)) &&
		   (stream_server(a) == NULL ||
			same_text(stream_option(a, OPT_DESTINATION), stream_option(b, OPT_DESTINATION)));
}

bool
streams_do_the_same(const Stream *a, const Stream *b)
{
	return streams_have_same_table(a, b) &&
		   same_text(stream_option(a, OPT_QUERY), stream_option(b, OPT_QUERY)) &&
		   same_text(stream_option(a, OPT_SOURCE), stream_option(b, OPT_SOURCE)) &&
		   same_text(stream_option(a, OPT_SOURCE_TABLE), stream_option(b, OPT_SOURCE_TABLE));
}

/* Those that the current user may see.  Works with any version of the extension. */
List *
visible_stream_ids(void)
{
	TextRows *rows = catalog_query_any_version(
		"SELECT id FROM incsync.streams WHERE pg_has_role($1::oid, owner::oid, 'USAGE')"
		" OR pg_has_role($1::oid, 'pg_monitor', 'USAGE')",
		int_to_text(GetUserId()));
	List *ids = NIL;

	for (int row = 0; row < rows->nrows; row++)
		ids = lappend_int(ids, (int) rows_int(rows, row, 0));
	return ids;
}

/* Works with any version of the extension, since the streams of other databases ask. */
bool
table_is_destination(Oid table)
{
	return catalog_query_any_version(
			   "SELECT FROM incsync.streams WHERE " WRITES_TO_TABLE " LIMIT 1", int_to_text(table))
			   ->nrows > 0;
}

/* Through another of its streams. */
bool
owner_has_made_destination(const Stream *stream)
{
	return catalog_query(
			   "SELECT FROM incsync.streams WHERE destination_table::oid = $1::oid AND owner::oid = $2::oid AND made_destination AND ($3 IS NULL OR (destination = $4 AND " PUSHES_TO(
				   "$3") ")) LIMIT 1",
			   int_to_text(stream->destination), int_to_text(stream->owner), stream_server(stream),
			   stream_table_name(stream))
			   ->nrows > 0;
}

static const char *
key_record_to_text(const Stream *stream)
{
	return stream->key_record == KEY_UNRECORDED ? NULL
												: bool_to_text(stream->key_record == KEY_UNIQUE);
}

/* Parameters are those of STREAM_VALUES, then the id. */
static TextRows *
write_stream(const char *sql, const Stream *stream)
{
	const char *args[lengthof(column_options) + 16];
	int nargs = 0;

	for (int i = 0; i < lengthof(column_options); i++)
		args[nargs++] = stream_option(stream, column_options[i]);
	args[nargs++] = options_to_json(&stream->options, SCOPE_STREAM);
	args[nargs++] = stream->transform ? int_to_text(Max(stream->transform->number, 1)) : NULL;
	args[nargs++] = list_to_array_text(stream->key_columns);
	args[nargs++] = list_to_array_text(stream->compared_columns);
	args[nargs++] = list_to_array_text(stream->source_columns);
	args[nargs++] = list_to_array_text(stream->source_types);
	args[nargs++] = list_to_array_text(stream->excluded_columns);
	args[nargs++] = bool_to_text(stream->made_destination);
	args[nargs++] = bool_to_text(stream->is_unchecked);
	args[nargs++] = bool_to_text(stream->is_group);
	args[nargs++] = int_to_text(stream->group_id);
	args[nargs++] = list_to_array_text(stream->overridden);
	args[nargs++] = key_record_to_text(stream);
	args[nargs++] = int_to_text(stream->owner);
	args[nargs++] = int_to_text(stream->destination);
	args[nargs++] = int_to_text(stream->id);
	return catalog_query_array(sql, nargs, args);
}

static void
delete_dependent_rows(const char *name)
{
	for (int i = 0; i < lengthof(dependent_tables); i++)
		catalog_query(psprintf("DELETE FROM %s WHERE stream = $1", dependent_tables[i]), name);
}

static void
rename_dependent_rows(const char *old_name, const char *name)
{
	delete_dependent_rows(name);
	for (int i = 0; i < lengthof(dependent_tables); i++)
		catalog_query(psprintf("UPDATE %s SET stream = $2 WHERE stream = $1", dependent_tables[i]),
					  old_name, name);
}

void
stream_insert(Stream *stream)
{
	TextRows *rows = write_stream("INSERT INTO incsync.streams (" STREAM_COLUMNS ")"
								  " VALUES (" STREAM_VALUES ") RETURNING id",
								  stream);

	stream->id = (int32) rows_int(rows, 0, 0);

	/* A namesake that was deleted by hand may have left some. */
	delete_dependent_rows(stream_name(stream));
	catalog_query("INSERT INTO incsync.checkpoints (stream) VALUES ($1)", stream_name(stream));
	if (stream->transform != NULL)
		revision_insert(stream_name(stream), stream->transform);

	secret_provide(stream);

	/* A member of a group that is held is held too. */
	catalog_query(
		"INSERT INTO incsync.released SELECT $1, $2::oid WHERE $3 = '0' OR EXISTS (SELECT FROM incsync.released r"
		" JOIN incsync.streams g ON g.name = r.stream WHERE g.id = $3::integer AND r.database = $2::oid)",
		stream_name(stream), int_to_text(MyDatabaseId), int_to_text(stream->group_id));
}

void
stream_update(const Stream *stream, const char *old_name)
{
	if (stream->transform != NULL && stream->transform->number == 0)
		revision_insert(old_name, stream->transform);
	write_stream("UPDATE incsync.streams SET (" STREAM_COLUMNS ") = (" STREAM_VALUES ")"
				 " WHERE id = $26::integer",
				 stream);

	if (strcmp(old_name, stream_name(stream)) != 0)
		rename_dependent_rows(old_name, stream_name(stream));

	/* This also makes a run whose snapshot still shows the old definition fail to serialize. */
	catalog_query("UPDATE incsync.checkpoints SET quiet = NULL WHERE stream = $1",
				  stream_name(stream));
}

void
stream_save_source_columns(const Stream *stream)
{
	catalog_query(
		"UPDATE incsync.streams SET source_columns = $2::text[], source_types = $3::text[], excluded_columns = $4::text[]"
		" WHERE id = $1::integer",
		int_to_text(stream->id), list_to_array_text(stream->source_columns),
		list_to_array_text(stream->source_types), list_to_array_text(stream->excluded_columns));
}

void
stream_save_key(const Stream *stream)
{
	catalog_query(
		"UPDATE incsync.streams SET key_columns = $2::text[], key_is_unique = $3::boolean WHERE id = $1::integer",
		int_to_text(stream->id), list_to_array_text(stream->key_columns),
		key_record_to_text(stream));
}

void
stream_save_cut_over(const Stream *stream, bool is_cut_over)
{
	catalog_query(
		"UPDATE incsync.streams SET cut_over_at = CASE WHEN $2::boolean THEN clock_timestamp() END"
		" WHERE id = $1::integer AND (cut_over_at IS NOT NULL) <> $2::boolean",
		int_to_text(stream->id), bool_to_text(is_cut_over));
}

void
stream_require_not_cut_over(const Stream *stream)
{
	if (stream->is_cut_over)
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg("stream \"%s\" has been cut over", stream_name(stream)),
			 errdetail("It would undo what the application has since written to its destination."),
			 errhint("To let it run again, run: SELECT incsync_resume(%s);",
					 quote_literal_cstr(stream_name(stream_reload(stream_head_id(stream)))))));
}

/* A JSON object, of tables and reasons. */
char *
group_load_left_out(const Stream *group)
{
	return rows_required(
		catalog_query("SELECT left_out FROM incsync.streams WHERE id = $1::integer",
					  int_to_text(group->id)),
		0, 0);
}

void
group_save_left_out(const Stream *group, const char *json)
{
	catalog_query(
		"UPDATE incsync.streams SET left_out = $2::jsonb WHERE id = $1::integer AND left_out <> $2::jsonb",
		int_to_text(group->id), json);
}

/* Changes why the group leaves out the table.  With a NULL reason it does not. */
void
group_note_left_out(int32 group_id, const char *table, const char *reason)
{
	catalog_query(
		"UPDATE incsync.streams SET left_out = jsonb_strip_nulls(left_out || jsonb_build_object($2, $3))"
		" WHERE id = $1::integer AND left_out->>$2 IS DISTINCT FROM $3",
		int_to_text(group_id), table, reason);
}

/* For a member that has found its table again.  Whoever has the group's row is looking at its
 * tables anyway. */
void
group_note_present(const Stream *member)
{
	catalog_query(
		"UPDATE incsync.streams SET left_out = left_out - $2"
		" WHERE id = (SELECT id FROM incsync.streams WHERE id = $1::integer AND left_out ? $2 FOR UPDATE SKIP LOCKED)",
		int_to_text(member->group_id), stream_option(member, OPT_SOURCE_TABLE));
}

void
stream_delete(const Stream *stream)
{
	segments_delete_all(stream);
	catalog_query("DELETE FROM incsync.streams WHERE id = $1::integer", int_to_text(stream->id));
	delete_dependent_rows(stream_name(stream));
}

/* The owner must still exist, and still be allowed to use incsync. */
void
stream_require_owner(const Stream *stream)
{
	if (!role_exists(stream->owner))
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_OBJECT),
						errmsg("the owner of stream \"%s\" no longer exists", stream_name(stream)),
						errhint("As a superuser, run: %s",
								stream_alter_command(stream, OPT_OWNER, "new_owner"))));
	require_incsync_user(stream->owner);
}

void
stream_require_worker_owner(const Stream *stream)
{
	stream_require_owner(stream);
	if (WORKER_NEEDS_LOGIN && !role_can_login(stream->owner))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("the owner of stream \"%s\" cannot log in", stream_name(stream)),
						errdetail("Before PostgreSQL 17, a background worker needs that."),
						errhint("Run: ALTER ROLE %s LOGIN; or call incsync_run inside a "
								"transaction block.",
								role_sql_name(stream->owner))));
}

/* Everything that touches a stream's source or destination happens under this. */
RoleSwitch
stream_act_as_owner(const Stream *stream)
{
	stream_require_owner(stream);
	return role_enter(stream->owner, stream_option(stream, OPT_SEARCH_PATH));
}

/* The statement that sets an option, for hints. */
char *
stream_alter_command(const Stream *stream, OptionId id, const char *value)
{
	StringInfoData json;

	initStringInfo(&json);
	appendStringInfo(&json, "{\"%s\": ", option_name(id));
	escape_json(&json, value);
	appendStringInfoChar(&json, '}');
	return psprintf("SELECT incsync_alter_stream(%s, %s);", quote_literal_cstr(stream_name(stream)),
					quote_literal_cstr(json.data));
}
