/*
 * What a stream that writes files makes of its source, and where it puts them.
 */
#include "postgres.h"

#include "io/s3/store.h"
#include "utils/builtins.h"

#include "common/settings.h"
#include "dest/files/export.h"
#include "source/deparse.h"
#include "source/mask.h"

static void
find_partition_column(Export *export, const char *typed)
{
	const StreamPlan *plan = export->plan;
	const SourceColumn *output =
		plan->transform ? source_column_as_typed(plan->output, typed) : NULL;
	Oid type;

	if (output != NULL && output->origin == NULL &&
		source_column_as_typed(plan->table, typed) == NULL)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("the transform computes partition column %s", typed),
						errdetail("The source must be able to tell which rows a partition has."),
						errhint("Compute it in a query instead.")));
	export->column =
		output && output->origin ? output->origin : source_column_get(plan->table, typed);
	export->label = output && find_typed_name(typed, list_make1(output->name))
						? output->name
						: export->column->name;

	require_unmasked(export->column, "the partition column",
					 "The names of the folders have its values.");
	type = export->column->base_type;
	if (type != TIMESTAMPTZOID && type != TIMESTAMPOID && type != DATEOID)
		ereport(ERROR, (errcode(ERRCODE_DATATYPE_MISMATCH),
						errmsg("partition column \"%s\" is of type %s", export->label,
							   export->column->type_label),
						errhint("Set option partition_column to a timestamp or date column.")));
}

/* Unless the stream follows its source, those that it has accepted. */
static List *
written_columns(const StreamPlan *plan)
{
	List *columns = NIL;

	foreach_ptr (SourceColumn, column, plan->output->columns)
		if (stream_schema_policy_is(plan->stream, "evolve") ||
			names_contain(plan->stream->source_columns, column->name))
			columns = lappend(columns, column);
	if (columns == NIL)
		ereport(ERROR,
				(errcode(ERRCODE_UNDEFINED_COLUMN),
				 errmsg("all columns that stream \"%s\" wrote are gone", stream_name(plan->stream)),
				 errhint("Set option on_schema_change to evolve.")));
	return columns;
}

static ConstantColumn *
make_constant(const char *name, Oid type, const char *text)
{
	ConstantColumn *column = palloc(sizeof(ConstantColumn));

	*column = (ConstantColumn){name, type, {value_from_text(text, type), text == NULL}};
	return column;
}

/* Those of events are the last three, which dest/files/events.c sets in each row. */
static List *
constant_columns(const StreamPlan *plan)
{
	const char *tag = stream_option(plan->stream, OPT_SOURCE_TAG);
	List *columns = tag ? list_make1(make_constant(TAG_COLUMN, TEXTOID, tag)) : NIL;

	if (stream_keeping(plan->stream) == KEEP_SNAPSHOTS)
		columns = lappend(columns, make_constant(SYNCED_AT_COLUMN, TIMESTAMPTZOID,
												 plan->provenance.moment ? plan->provenance.moment
																		 : now_as_fixed_text()));
	if (stream_keeping(plan->stream) != KEEP_SNAPSHOTS && !stream_appends_events(plan->stream) &&
		options_ask_for_iceberg(&plan->stream->options) &&
		option_is(&plan->stream->options, OPT_WRITE_MODE, "append"))
		columns = list_make2(make_constant(OP_COLUMN, TEXTOID, OP_FIRST_COPY),
							 make_constant(SEQ_COLUMN, INT8OID, "0"));
	if (stream_appends_events(plan->stream))
		columns = list_concat(
			columns,
			list_make3(make_constant(COMMITTED_AT_COLUMN, TIMESTAMPTZOID, NULL),
					   make_constant(OP_COLUMN, TEXTOID, OP_FIRST_COPY),
					   make_constant(SEQ_COLUMN,
									 option_is(&plan->stream->options, OPT_FORMAT, "csv") ? TEXTOID
																						  : INT8OID,
									 "0")));
	return columns;
}

static void
require_free_names(const Export *export)
{
	const RowShape *shape = &export->schema->shape;

	foreach_ptr (
		char, name,
		list_concat(list_copy_tail(shape_column_names(shape), shape->nread),
					export->label ? location_partition_keys(export->location, export->label) : NIL))
		if (names_contain(shape_read_names(shape), name))
			ereport(
				ERROR,
				(errcode(ERRCODE_DUPLICATE_COLUMN),
				 errmsg("the rows have a column \"%s\", and so would the files or their folders",
						name),
				 errhint("Rename it with option columns, or leave it out with exclude_columns.")));
}

static List *
naming_columns(const Export *export)
{
	const List *key = export->plan->output->primary_key;
	List *columns = NIL;

	foreach_ptr (SourceColumn, output, export->outputs)
		if (key ? list_member_ptr(key, output) : foreach_current_index(output) < NAMING_COLUMNS)
			columns = lappend_int(columns, foreach_current_index(output));
	return columns;
}

/* It touches no file. */
Export *
export_open(const StreamPlan *plan)
{
	const Stream *stream = plan->stream;
	Export *export = palloc(sizeof(Export));

	*export = (Export){plan, location_parse(stream_option(stream, OPT_DESTINATION)),
					   written_columns(plan)};
	export->schema = file_schema_create(&stream->options, export->outputs, constant_columns(plan));
	export->schema->shape.key = naming_columns(export);
	if (export->location->levels != 0 && stream_option(stream, OPT_PARTITION_COLUMN) == NULL)
		ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
						errmsg("stream \"%s\" needs a partition_column", stream_name(stream)),
						errdetail("It has no cursor column to cut partitions by."),
						errhint("Set that option to a timestamp or date column.")));
	if (export->location->levels != 0)
		find_partition_column(export, stream_option(stream, OPT_PARTITION_COLUMN));
	require_free_names(export);
	return export;
}

Store *
export_open_store(const Stream *stream)
{
	const Location *location;

	if (stream->is_unchecked)
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("stream \"%s\" has no destination yet, since it waits for its source table",
						stream_name(stream)),
				 errhint("Once that exists, call incsync_run or incsync_rediscover.")));
	location = location_parse(stream_option(stream, OPT_DESTINATION));
	return location->bucket ? s3_store_open(location, stream_option(stream, OPT_STORAGE))
							: local_store_open(location);
}

int64
export_count_source_rows(const Export *export)
{
	char *sql = psprintf("SELECT pg_catalog.count(*) FROM %s", deparse_from(export->plan->table));

	return rows_int(reader_query(export->plan->reader, QUERY_DATA, sql), 0, 0);
}

char *
export_describe_columns(const Export *export)
{
	const FileSchema *schema = export->schema;
	List *columns = NIL;

	for (int i = 0; i < schema->shape.columns->natts; i++)
		columns = lappend(columns,
						  psprintf("%s%s%s", quote_identifier(shape_column_name(&schema->shape, i)),
								   schema->is_csv ? "" : " ",
								   schema->is_csv ? "" : file_column_label(&schema->columns[i])));
	return join_strings(columns, ", ");
}

void
report_foreign_file(const Stream *stream, const char *url)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_DUPLICATE_FILE),
		 errmsg("the destination of stream \"%s\" has a file that it did not write: %s",
				stream_name(stream), url),
		 errdetail("A reader would take it for part of the data, and incsync does not remove it."),
		 errhint(
			 "Move it away, name another folder, or set option adopt_files to have such files replaced.")));
}
