/*
 * How a stream reads and writes, worked out from the tables as they are now.
 * All of it must run as the stream's owner.
 */
#include "postgres.h"

#include "catalog/pg_class.h"

#include "catalog/secrets.h"
#include "run/methods.h"
#include "run/plan.h"
#include "source/definitions.h"
#include "source/describe.h"
#include "source/mask.h"
#include "source/query.h"
#include "source/selection.h"
#include "source/state.h"

StreamPlan *
plan_connect(const Stream *stream)
{
	StreamPlan *plan = palloc0(sizeof(StreamPlan));

	plan->stream = stream;
	plan->known_destination = palloc0(sizeof(KnownDestination));
	plan->reader = reader_open(stream_option(stream, OPT_SOURCE),
							   option_bool(&stream->options, OPT_ROW_SECURITY));
	if (plan->reader->source == NULL)
		local_reader_join_snapshot(plan->reader);
	if (stream_option(stream, OPT_CURSOR_TIMEZONE) != NULL)
		plan->reader->writers_zone = stream_option(stream, OPT_CURSOR_TIMEZONE);
	return plan;
}

/* NULL for xmin, and in mode full. */
static const char *
typed_cursor_column(const Stream *stream)
{
	const char *typed = stream_option(stream, OPT_CURSOR_COLUMN);

	return typed == NULL || names_xmin(typed) || !capture_of(stream)->follows_cursor ? NULL : typed;
}

static const char *
last_type_of(const Stream *stream, const char *typed)
{
	const char *name =
		typed && !stream->transform ? find_typed_name(typed, stream->source_columns) : NULL;
	ListCell *column;
	ListCell *type;

	forboth (column, stream->source_columns, type, stream->source_types)
		if (same_text(lfirst(column), name))
			return lfirst(type);
	return NULL;
}

static SourceTable *
describe_query(const StreamPlan *plan)
{
	const Stream *stream = plan->stream;
	QueryRequest request = {stream_option(stream, OPT_QUERY),
							stream_option(stream, OPT_SOURCE_TABLE), typed_cursor_column(stream)};

	if (stream_waits_for_table(stream))
		(void) source_table_resolve(plan->reader, request.table, false);
	request.likely_cursor_type = last_type_of(stream, request.cursor);
	return source_query_describe(plan->reader, &request);
}

/* The source tables of the streams whose destinations inherit from this one's, and so show their
 * rows in it. */
static List *
children_copied_elsewhere(const StreamPlan *plan)
{
	const Stream *stream = plan->stream;
	const DestinationMethods *destination = destination_of(stream);
	List *names = NIL;

	foreach_ptr (const Stream, other,
				 destination->streams_of_children ? destination->streams_of_children(plan) : NIL)
		if (same_text(stream_option(other, OPT_SOURCE), stream_option(stream, OPT_SOURCE)))
			names = lappend(names, other->options.values[OPT_SOURCE_TABLE]);
	return names;
}

TableName
plan_table_name(const StreamPlan *plan)
{
	const char *name = OidIsValid(plan->table->oid) ? plan->table->sql_name : NULL;

	return name ? *(TableName *) linitial(table_name_spellings(name)) : (TableName){0};
}

void
plan_describe_source(StreamPlan *plan)
{
	const Stream *stream = plan->stream;
	SourceTable *whole =
		stream_option(stream, OPT_QUERY)
			? describe_query(plan)
			: source_table_describe(plan->reader, stream_option(stream, OPT_SOURCE_TABLE),
									children_copied_elsewhere(plan));
	TableName name;

	plan->table = source_select(plan->reader, whole, &stream->options);
	plan->secret = stream_secret(stream);
	name = plan_table_name(plan);
	mask_columns(plan->reader, plan->table, &name,
				 mask_rules_parse(stream_option(stream, OPT_MASK), plan->secret));
	plan->output = masked_table(plan->table);
	selection_require_exclusions_hold(plan->table, stream->excluded_columns);

	/* What SQL computes, such as a day, should be what the source's users see. */
	plan->reader->uses_own_zone = plan->table->kind == RELKIND_VIEW || plan->table->has_user_sql;
}

/* Those that pass a key of the source on, or else have its names.  NIL unless all are there. */
static List *
outputs_of_key(const SourceTable *output, const List *key)
{
	List *columns = NIL;

	foreach_ptr (SourceColumn, column, key)
	{
		SourceColumn *found = source_column_find(output, column->name);

		foreach_ptr (SourceColumn, candidate, output->columns)
			if (candidate->origin == column && (found == NULL || found->origin != column))
				found = candidate;
		columns = list_append_unique_ptr(columns, found);
	}
	return list_member_ptr(columns, NULL) ? NIL : columns;
}

void
plan_analyze_transform(StreamPlan *plan)
{
	const Revision *revision = plan->stream->transform;
	const SourceTable *table = plan->table;

	if (revision == NULL)
		return;
	if (revision->sql == NULL)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_OBJECT),
						errmsg("revision %d of the transform of stream \"%s\" was deleted",
							   revision->number, stream_name(plan->stream)),
						errhint("Publish another with incsync_publish_transform.")));

	plan->transform = transform_analyze(revision, plan->reader, table);
	plan->output = palloc(sizeof(SourceTable));
	*plan->output = (SourceTable){
		.sql_name = table->sql_name, .columns = plan->transform->outputs, .is_transformed = true};
	plan->output->primary_key = outputs_of_key(
		plan->output, table->primary_key ? table->primary_key : source_row_identity(table));
	if (plan->transform->relations != NIL)
		plan->joined_tables =
			source_table_over(reader_open(NULL, false), plan->transform->relations)->relations;
}

/* The source's column whose values an output has, but for any mask; or NULL. */
SourceColumn *
plan_origin(const StreamPlan *plan, const char *output_name)
{
	SourceColumn *output = source_column_find(plan->output, output_name);

	return output != NULL && (plan->transform != NULL || output->origin != NULL) ? output->origin
																				 : output;
}

/* What must be read to write rows of that shape. */
const RowShape *
plan_read_shape(const StreamPlan *plan, const RowShape *written)
{
	return plan->transform ? transform_input_shape(plan->transform, written) : written;
}

/* The same, as the source's columns. */
List *
plan_read_columns(const StreamPlan *plan, const RowShape *written)
{
	List *columns = NIL;

	foreach_ptr (const char, name, shape_read_names(plan_read_shape(plan, written)))
		columns = lappend(columns, source_column_find(plan->table, name));
	return columns;
}

/* The source's columns of the upsert key, leaving out the tag and what a transform computes. */
List *
plan_source_key(const StreamPlan *plan)
{
	List *columns = NIL;

	foreach_ptr (const char, name, plan->stream->key_columns)
	{
		SourceColumn *column = plan_origin(plan, name);

		if (column != NULL)
			columns = list_append_unique_ptr(columns, column);
	}
	return columns;
}

Cursor *
plan_create_cursor(const StreamPlan *plan)
{
	const CaptureMethods *capture = capture_of(plan->stream);

	return cursor_create(plan->reader, plan->table, &plan->stream->options,
						 capture->follows_cursor	? CURSOR_XMIN
						 : capture->delivers_events ? CURSOR_LOG
													: CURSOR_NONE);
}

void
plan_choose_cursor(StreamPlan *plan)
{
	List *ordered;

	plan->cursor = plan_create_cursor(plan);
	require_unmasked(plan->cursor->column, "the cursor", "The checkpoint has its values.");

	if (cursor_has_values(plan->cursor))
		plan->setter = cursor_find_setter(plan->cursor);

	ordered = list_concat(plan_source_key(plan), cursor_columns(plan->cursor));
	if (plan->table->reads_foreign)
		foreach_ptr (SourceColumn, column, ordered)
			source_column_order_bytewise(column);
}

static StreamPlan *
open_plan(const Stream *stream, bool is_for_pass)
{
	StreamPlan *plan = plan_connect(stream);

	plan_describe_source(plan);
	plan_analyze_transform(plan);
	if (is_for_pass)
	{
		source_state_ask_early(plan->reader, plan->table);
		definitions_ask_early(plan->reader, plan->table);
	}
	plan_choose_cursor(plan);
	return plan;
}

StreamPlan *
plan_open(const Stream *stream)
{
	return open_plan(stream, false);
}

/* For a caller that goes on to pass_prepare. */
StreamPlan *
plan_open_for_pass(const Stream *stream)
{
	return open_plan(stream, true);
}

void
plan_close(StreamPlan *plan)
{
	plan->reader->methods->close(plan->reader);
}
