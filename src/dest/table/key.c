/*
 * The index by which a destination's rows are found.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "common/list.h"
#include "common/names.h"
#include "dest/table/key.h"

/* The names of those that a table made for the stream has as its primary key. */
List *
indexed_columns(const Stream *stream)
{
	List *names = NIL;

	if (stream_finds_by_key(stream))
		names = list_copy(stream->key_columns);
	else if (stream_option(stream, OPT_SOURCE_TAG) != NULL)
		names = list_make1(TAG_COLUMN);
	return version_column(stream) ? lappend(names, pstrdup(version_column(stream))) : names;
}

/* The column's index in the shape, or -1. */
static int
shape_column_of(const Target *target, const IndexColumn *column)
{
	const FormData_pg_attribute *attribute =
		column->name ? target_find_attribute(target, column->name) : NULL;

	return attribute ? target_column_of(target, attribute->attnum) : -1;
}

/* For a merge, whether ON CONFLICT would choose it. For a history, whether it ends in the version.
 */
static bool
index_matches_key(const Target *target, const TableIndex *index)
{
	const char *version = version_column(target->stream);
	const IndexColumn *last = llast(index->columns);
	List *columns = NIL;

	if (!index->finds_rows ||
		(version ? !same_text(last->name, version) || !last->is_ascending : !index->is_unique))
		return false;
	foreach_ptr (const IndexColumn, column, index->columns)
		if (version == NULL || column != last)
			columns = list_append_unique_int(columns, shape_column_of(target, column));
	return list_length(columns) == list_length(target->shape.key) &&
		   list_difference_int(columns, target->shape.key) == NIL;
}

static void
use_key_index(Target *target, const TableIndex *index)
{
	bool is_merged = version_column(target->stream) == NULL;

	if (is_merged && index->is_deferrable && target->is_distributed)
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg("upsert key (%s) of stream \"%s\" has a deferrable constraint on %s",
					join_identifiers(target->stream->key_columns), stream_name(target->stream),
					target->sql_name),
			 errdetail(
				 "A distributed table is merged by INSERT ... ON CONFLICT, which cannot use constraint \"%s\".",
				 table_name_from_sql(index->sql_name).table),
			 errhint("Replace it with one that is NOT DEFERRABLE.")));
	target->has_deferrable_key |= index->is_deferrable;
	target->base.null_keys_conflict |= index->nulls_conflict;
	target->has_several_key_indexes = target->key != NIL;
	if (target->has_several_key_indexes)
		return;

	for (int place = 0; place < list_length(index->columns) - !is_merged; place++)
	{
		KeyColumn *key = palloc(sizeof(KeyColumn));

		*key = (KeyColumn){shape_column_of(target, list_nth(index->columns, place)),
						   list_nth(index->columns, place)};
		target->key = lappend(target->key, key);
	}
	target->lookup_index = index->may_be_scanned ? index->oid : InvalidOid;
}

/* Returns false if the stream needs one, and there is none. */
bool
target_try_key_index(Target *target)
{
	if (!stream_finds_by_key(target->stream))
		return true;
	foreach_ptr (const TableIndex, index, target_indexes(target, false))
		if (index_matches_key(target, index))
			use_key_index(target, index);
	return target->key != NIL;
}

void
target_find_key_index(Target *target)
{
	const char *unique = version_column(target->stream) ? "" : "UNIQUE ";

	if (!target_try_key_index(target))
		ereport(ERROR, (errcode(ERRCODE_INVALID_COLUMN_REFERENCE),
						errmsg("upsert key (%s) of stream \"%s\" has no %sindex on %s",
							   join_identifiers(target->stream->key_columns),
							   stream_name(target->stream), folded_name(unique), target->sql_name),
						errhint("Run: CREATE %sINDEX ON %s (%s);", unique, target->sql_name,
								join_identifiers(indexed_columns(target->stream)))));
}

/* Gives one that has just been opened a shape of only the key. */
Target *
target_with_only_key(Target *target)
{
	target_match_key(target);
	target_find_key_index(target);
	return target;
}

/* The names of its key columns, with NULL for an expression. */
static List *
index_column_names(const TableIndex *index)
{
	List *names = NIL;

	foreach_ptr (const IndexColumn, column, index->columns)
		names = lappend(names, column->name);
	return names;
}

static bool
is_unique_within(const TableIndex *index, const List *names)
{
	foreach_ptr (const IndexColumn, column, index->columns)
		if (column->name == NULL || !names_contain(names, column->name))
			return false;
	return index->is_unique && !index->is_partial;
}

/* Then a unique index without the tag is there on purpose, as for ids that no two shards share. */
static bool
has_tag_index(const Target *target)
{
	foreach_ptr (const TableIndex, index, target_indexes(target, false))
		if (is_unique_within(index, target->stream->key_columns) &&
			names_contain(index_column_names(index), TAG_COLUMN))
			return true;
	return false;
}

/* Those that have exactly these columns. */
List *
target_unique_indexes_on(const Target *target, const List *names)
{
	List *found = NIL;

	foreach_ptr (TableIndex, index, target_indexes(target, false))
		if (is_unique_within(index, names) && list_length(index->columns) == list_length(names))
			found = lappend(found, index);
	return found;
}

/* Through its constraint, if it has one. */
char *
drop_index_command(const Target *target, const TableIndex *index)
{
	if (index_constraint(index) == NULL)
		return psprintf("DROP INDEX %s", index->sql_name);
	return psprintf("ALTER TABLE %s DROP CONSTRAINT %s", target->sql_name,
					quote_identifier(index_constraint(index)));
}

/* Whether the index would refuse a second version of a row, or the same row of another tag. */
static void
check_index_leaves_room(const Target *target, const TableIndex *index)
{
	const Stream *stream = target->stream;
	List *untagged =
		stream->key_columns
			? list_copy_tail(stream->key_columns, stream_option(stream, OPT_SOURCE_TAG) != NULL)
			: NIL;
	bool blocks_versions =
		version_column(stream) != NULL && is_unique_within(index, stream->key_columns);
	bool blocks_tags = stream_option(stream, OPT_SOURCE_TAG) != NULL && !has_tag_index(target) &&
					   is_unique_within(index, untagged);

	if (blocks_versions || blocks_tags)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_TABLE_DEFINITION),
				 errmsg("%s allows only one row for each (%s), but %s", target->sql_name,
						join_identifiers(index_column_names(index)),
						blocks_versions ? psprintf("write_mode %s keeps many",
												   stream_option(stream, OPT_WRITE_MODE))
										: "source_tag makes the tag part of the key"),
				 errhint("Name a new table as destination, or run: %s;%s",
						 drop_index_command(target, index),
						 blocks_versions
							 ? ""
							 : psprintf(" ALTER TABLE %s ADD COLUMN IF NOT EXISTS " TAG_COLUMN
										" text DEFAULT %s, ADD PRIMARY KEY (%s);",
										target->sql_name,
										quote_literal_cstr(stream_option(stream, OPT_SOURCE_TAG)),
										join_identifiers(stream->key_columns)))));
}

void
target_check_unique_indexes(const Target *target)
{
	foreach_ptr (const TableIndex, index, target_indexes(target, false))
		check_index_leaves_room(target, index);
}

/* The names of its columns, or NIL. */
List *
target_primary_key(const Target *target)
{
	foreach_ptr (const TableIndex, index, target_indexes(target, false))
		if (index->is_primary)
			return index_column_names(index);
	return NIL;
}

/* Whether two rows with different keys can conflict in it.  The index may be a partition's. */
bool
index_is_beside_key(const Target *target, const TableIndex *index)
{
	const List *names = index_column_names(index);

	foreach_ptr (const char, name, target->stream->key_columns)
	{
		bool is_in_index = false;

		foreach_ptr (const char, indexed, names)
			is_in_index |= same_text(indexed, name);
		if (!is_in_index && index->is_unique)
			return true;
	}
	return index->is_exclusion;
}
