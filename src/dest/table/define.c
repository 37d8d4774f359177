/*
 * Choosing a stream's key, and making its destination fit.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "common/error.h"
#include "common/pattern.h"
#include "common/settings.h"
#include "dest/table/execute.h"
#include "dest/table/history.h"
#include "dest/table/key.h"
#include "dest/table/sequences.h"
#include "dest/table/table.h"
#include "run/evolve.h"
#include "run/failure.h"
#include "run/key.h"
#include "schema/alter.h"
#include "site/site.h"
#include "source/types.h"

static List *
given_key(const StreamPlan *plan, const char *typed)
{
	List *columns = NIL;

	foreach_ptr (const char, name, split_column_list(typed))
	{
		SourceColumn *column = source_column_get(plan->output, name);

		if (list_member_ptr(columns, column))
			ereport(ERROR, (errcode(ERRCODE_DUPLICATE_COLUMN),
							errmsg("upsert_key names column \"%s\" twice", column->name),
							errhint("Name each column once.")));
		columns = lappend(columns, column);
	}
	return source_column_names(columns);
}

/* NIL unless the source can fill it: a surrogate key of the destination identifies nothing. */
static List *
destination_key(const StreamPlan *plan)
{
	const char *version = version_column(plan->stream);
	Target *target = target_open(plan->stream, AccessShareLock);
	List *key = target_primary_key(target);

	target_close(target);
	if (version != NULL && !names_contain(key, version))
		return NIL;
	foreach_ptr (const char, name, key)
	{
		if (source_column_find(plan->output, name) != NULL)
			continue;
		if (!same_text(name, TAG_COLUMN) && !same_text(name, version))
			return NIL;
		key = foreach_delete_current(key, name);
	}
	return key;
}

static List *
default_key(const StreamPlan *plan, bool destination_exists)
{
	const SourceTable *table = plan->output;
	List *key = destination_exists ? destination_key(plan) : NIL;

	if (table->primary_key != NIL && list_length(key) > list_length(table->primary_key))
		ereport(stream_notice_level(plan->stream),
				(errmsg("stream \"%s\" merges on (%s), which is more than the source's primary key",
						stream_name(plan->stream), join_identifiers(key)),
				 errdetail("A row whose key changes arrives as another row.")));
	return key ? key
			   : source_column_names(table->primary_key ? table->primary_key
														: source_row_identity(table));
}

/* A changed row is one that goes and one that comes, so it cannot do without deletes. */
static void
keep_duplicates(Stream *stream, const StreamPlan *plan)
{
	if (option_is(&stream->options, OPT_DELETES, "soft"))
		refuse_stream(stream, "mark deleted rows without a key",
					  "A deleted row cannot be told from a changed one.",
					  "Give an upsert_key, or set option deletes to hard.");
	stream->options.values[OPT_DELETES] = pstrdup("hard");
	stream->options.values[OPT_DELETE_INTERVAL] = NULL;
	stream->compared_columns = source_column_names(plan->output->columns);
}

void
table_resolve_key(Stream *stream, const StreamPlan *plan, bool destination_exists)
{
	const bool *given = stream->options.given;
	char *key_before = join_identifiers(stream->key_columns);
	char **value = &stream->options.values[OPT_UPSERT_KEY];
	List *key = *value ? given_key(plan, *value) : default_key(plan, destination_exists);
	bool is_reshaped =
		plan->transform != NULL || plan->table->is_query || plan->table->unselected != NIL;

	if (*value != NULL)
		*value = join_identifiers(key);
	if (key == NIL &&
		(stream_copies_schema(stream) || stream_keeping(stream) == KEEP_DUPLICATES ||
		 options_ask_for_iceberg(&stream->options)) &&
		capture_of(stream)->reads_all_rows && option_is(&stream->options, OPT_WRITE_MODE, "merge"))
		keep_duplicates(stream, plan);
	else if (key == NIL && !option_is(&stream->options, OPT_WRITE_MODE, "append"))
		ereport_domain(
			ERROR, ERROR_MISSING_KEY,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg("stream \"%s\" needs an upsert_key", stream_name(stream)),
			 is_reshaped
				 ? errdetail("Its columns do not include the primary key of a single table.")
				 : errdetail("%s has no primary key.", plan->table->sql_name),
			 errhint(
				 "Name the columns that identify a row, as in upsert_key => 'id'. Only write_mode append needs none, and a table in mode full with option copy_schema.")));
	stream->key_columns =
		key != NIL && stream_option(stream, OPT_SOURCE_TAG) != NULL ? lcons(TAG_COLUMN, key) : key;
	key_accept(stream, plan,
			   given[OPT_UPSERT_KEY] || given[OPT_SOURCE] || given[OPT_SOURCE_TABLE] ||
				   given[OPT_QUERY] || given[OPT_TRANSFORM] ||
				   !same_text(key_before, join_identifiers(stream->key_columns)));
}

static bool
needs_metadata(const StreamPlan *plan, Metadata id)
{
	return metadata_is_filled(plan->stream, id, source_column_names(plan->output->columns)) &&
		   metadata_needed_by(plan->stream, id) != NULL;
}

static NewColumn *
copy_of_column(const StreamPlan *plan, const SourceColumn *original)
{
	NewColumn *column = palloc(sizeof(NewColumn));

	if (choose_column(plan, original, true, column) &&
		!option_includes(&plan->stream->options, OPT_COPY_SCHEMA, "types"))
		ereport(stream_notice_level(plan->stream),
				(errmsg("column \"%s\" of type %s becomes %s", original->name, original->type_label,
						column_type_label(column))));
	return column;
}

/* The row of a TRUNCATE has no key. */
static void
create_destination(Stream *stream, const StreamPlan *plan)
{
	List *columns = NIL;

	foreach_ptr (const SourceColumn, original, plan->output->columns)
		if (!needs_metadata(plan, META_SYNCED_AT) || strcmp(original->name, SYNCED_AT_COLUMN) != 0)
			columns = lappend(columns, copy_of_column(plan, original));
	for (Metadata id = 0; id < METADATA_COUNT; id++)
		if (needs_metadata(plan, id))
			columns = lappend(columns, unconstify(NewColumn *, metadata_column(id)));
	destination_create(stream, stream_option(plan->stream, OPT_DESTINATION), columns,
					   stream_appends_events(plan->stream) ? list_make1(SEQ_COLUMN)
														   : indexed_columns(plan->stream));
}

static char *
expand_destination(const Stream *stream)
{
	const char *typed = stream_option(stream, OPT_DESTINATION);
	const char *table = stream_option(stream, OPT_SOURCE_TABLE);

	if (typed == NULL)
		return pstrdup(stream_name(stream));
	if (!is_template(typed))
		return pstrdup(typed);
	return template_expand(typed, stream_name(stream),
						   table ? linitial(table_name_spellings(table)) : &(TableName){0});
}

/* A run does not ask again. */
static void
require_other_table_at_server(const StreamPlan *plan)
{
	const Stream *stream = plan->stream;

	if (stream_server(stream) != NULL && !plan->table->is_query &&
		same_text(site_respell_name(plan->table->sql_name), stream_table_name(stream)) &&
		site_is_read_by(stream_server(stream), plan->reader))
		report_own_source(plan);
}

/* Finds or creates it, and sets the stream's key. */
void
table_define_resolve(Stream *stream, StreamPlan *plan)
{
	bool must_create = false;

	if (stream->options.given[OPT_DESTINATION])
	{
		const Stream *before = stream->id != 0 ? stream_reload(stream->id) : NULL;
		bool is_same;

		stream->options.values[OPT_DESTINATION] = expand_destination(stream);
		must_create = !destination_locate(stream, stream_option(stream, OPT_DESTINATION));
		is_same = before != NULL && streams_have_same_table(stream, before) && !must_create;
		stream->made_destination =
			must_create || (stream->made_destination && is_same) ||
			(stream_option(stream, OPT_SOURCE_TAG) != NULL && owner_has_made_destination(stream));
		if (!is_same && (!must_create || stream->id != 0))
			stream->compared_columns = NIL;
	}

	plan_check_not_own_source(plan);
	if (!must_create)
		require_other_table_at_server(plan);
	table_resolve_key(stream, plan, !must_create);
	if (must_create)
		create_destination(stream, plan);
}

/* In a history of the other kind, say, nothing would tell which row of a key is its last. */
static void
require_one_row_per_key(const Stream *stream, const Target *target)
{
	List *key = list_copy(stream->key_columns);

	foreach_ptr (const char, name, key)
		if (!target_has_column(target, name))
			key = foreach_delete_current(key, name);
	if (key != NIL &&
		target_query(
			target,
			psprintf(
				"SELECT FROM %s GROUP BY %s HAVING pg_catalog.count(*) OPERATOR(pg_catalog.>) 1 LIMIT 1",
				target_own_rows(target), join_identifiers(key)))
				->nrows > 0)
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("%s has several rows for one key, and no column %s to put them in order",
						target->sql_name, version_column(stream)),
				 errhint("Name a new table as destination for write_mode %s.",
						 stream_option(stream, OPT_WRITE_MODE))));
}

/* Before anything is added to it. */
static void
check_room_for_stream(const Target *target)
{
	target_check_unique_indexes(target);
	if (stream_keeps_history(target->stream) &&
		!target_has_column(target, version_column(target->stream)))
		require_one_row_per_key(target->stream, target);
}

static void
add_metadata_column(const Stream *stream, Metadata id, bool is_partitioned)
{
	NewColumn column = *metadata_column(id);
	const char *for_stored_rows = NULL;

	/* Before PostgreSQL 17, a table with partitions can only turn a column into an identity. */
	if (id == META_SEQ && is_partitioned)
		for_stored_rows = "0";

	/* The rows that a stream has written so far stay its own. */
	if (id == META_TAG && !stream->options.given[OPT_DESTINATION])
		for_stored_rows = stream_option(stream, OPT_SOURCE_TAG);

	if (for_stored_rows != NULL)
		column.constraints = psprintf("DEFAULT %s", quote_literal_cstr(for_stored_rows));
	destination_add_column(stream, &column);
	if (for_stored_rows != NULL)
		destination_drop_default(stream, column.name);
	ereport(stream_notice_level(stream),
			(errmsg("added column %s to %s", column.name, stream_table_name(stream))));
}

/* Or two tags, such as 1 and 01 in an integer column, could stand for the same rows. */
static void
require_distinct_tag(const Target *target)
{
	const char *tag = stream_option(target->stream, OPT_SOURCE_TAG);
	Form_pg_attribute attribute;
	char *stored;

	if (!target_fills(target, META_TAG))
		return;
	attribute = target_attribute(target, target->metadata[META_TAG]);
	stored = value_to_fixed_text(target->shape.constants[target->metadata[META_TAG]].value,
								 attribute->atttypid);
	if (strcmp(stored, tag) != 0)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("source_tag \"%s\" would be stored as \"%s\" in %s", tag, stored,
							   target->sql_name),
						errhint("Give it in that form, or make " TAG_COLUMN " a text column.")));
}

static void
require_no_row(const Target *target, const char *condition, const char *remedy)
{
	if (target_query(
			target, psprintf("SELECT FROM %s WHERE %s LIMIT 1", target_own_rows(target), condition))
			->nrows > 0)
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("%s has rows that would count as newer than any version to come",
						target->sql_name),
				 errhint("Run: UPDATE %s SET %s WHERE %s;", target->sql_name, remedy, condition)));
}

/* For a history that has rows from elsewhere. */
static void
put_stored_versions_first(const Target *target)
{
	if (stream_keeping(target->stream) == KEEP_PERIODS)
	{
		require_no_row(target, VALID_FROM_COLUMN " IS NULL", VALID_FROM_COLUMN " = '-infinity'");
		require_no_row(target,
					   VALID_TO_COLUMN " OPERATOR(pg_catalog.>) pg_catalog.clock_timestamp()",
					   VALID_TO_COLUMN " = NULL");
		return;
	}
	require_no_row(target, SEQ_COLUMN " IS NULL", SEQ_COLUMN " = 0");
	if (!target->stream->made_destination && destination_is_owned(target->stream))
		sequences_advance(target, list_make1(SEQ_COLUMN));
}

/* The index of a history, and the sequence that numbers the rows. */
static void
add_numbering(const StreamPlan *plan)
{
	const Stream *stream = plan->stream;
	Target *target = plan_open_matched_target(plan, AccessShareLock);
	bool lacks_default;
	bool lacks_index;

	require_distinct_tag(target);
	if (stream_keeps_history(stream) &&
		(stream->options.given[OPT_DESTINATION] || stream->options.given[OPT_WRITE_MODE]))
		put_stored_versions_first(target);
	lacks_default =
		target->fills_seq && !column_has_default(target, target_find_attribute(target, SEQ_COLUMN));
	lacks_index = stream_keeps_history(stream) && !target_try_key_index(target);
	target_close(target);

	if (lacks_default)
	{
		destination_make_identity(stream, SEQ_COLUMN);
		ereport(stream_notice_level(stream),
				(errmsg("made " SEQ_COLUMN " of %s an identity column", target->sql_name)));
	}
	if (lacks_index && stream_appends_events(stream))
		run_as_table_owner(stream, truncate_index_statement(target));
	if (lacks_index)
	{
		destination_add_index(stream, indexed_columns(stream));
		ereport(stream_notice_level(stream),
				(errmsg("created an index on %s (%s)", target->sql_name,
						join_identifiers(indexed_columns(stream)))));
	}
}

static List *
stored_columns(const StreamPlan *plan)
{
	Target *target = plan_open_matched_target(plan, AccessShareLock);

	target_close(target);
	return shape_read_names(&target->shape);
}

/* Adds what the stream's options need. */
void
table_define_complete(Stream *stream, StreamPlan *plan)
{
	Target *target = target_open_for(plan, AccessShareLock);
	List *lacking = NIL;

	check_room_for_stream(target);
	for (Metadata id = 0; id < METADATA_COUNT; id++)
		if (metadata_needed_by(stream, id) != NULL &&
			!target_has_column(target, metadata_column(id)->name))
			lacking = lappend_int(lacking, id);
	target_close(target);
	foreach_int (id, lacking)
		add_metadata_column(stream, id, target->kind == RELKIND_PARTITIONED_TABLE);
	add_numbering(plan);

	if (stream_finds_by_key(stream))
		stream->compared_columns = NIL;
	else if (stream->compared_columns == NIL)
		stream->compared_columns = stored_columns(plan);
	if (definition_reshapes_rows(stream) && !definition_accepts_columns(stream))
		table_evolve_with_definition(stream, plan);
	stream->options.values[OPT_DESTINATION] = stream_table_name(stream);
}
