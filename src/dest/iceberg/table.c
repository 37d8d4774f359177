/*
 * An Iceberg table as a destination: opening and explaining it.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "common/list.h"
#include "dest/files/files.h"
#include "dest/iceberg/table.h"
#include "dest/table/table.h"
#include "run/deletes.h"

static bool
accepts_iceberg(const Stream *stream)
{
	return names_folder(stream) && options_ask_for_iceberg(&stream->options);
}

static List *
key_places(const Export *export)
{
	const Stream *stream = export->plan->stream;
	List *places = NIL;

	foreach_ptr (const char, name, stream->key_columns)
	{
		foreach_ptr (const SourceColumn, output, export->outputs)
			if (strcmp(output->name, name) == 0)
				places = lappend_int(places, foreach_current_index(output));
		if (list_length(places) <= foreach_current_index(name))
			ereport(
				ERROR,
				(errcode(ERRCODE_UNDEFINED_COLUMN),
				 errmsg("upsert key column \"%s\" of stream \"%s\" is missing from the source",
						name, stream_name(stream)),
				 errhint("Add the column, or set another upsert_key with incsync_alter_stream.")));
	}
	return places;
}

/* Another type may round. */
static bool
keeps_keys_distinct(const Stream *stream)
{
	foreach_ptr (const char, name, stream->key_columns)
		if (column_type_given(&stream->options, name) != NULL)
			return false;
	return true;
}

/* It touches no file. */
static Destination *
open_table(const StreamPlan *plan, LOCKMODE lock)
{
	const Stream *stream = plan->stream;
	const char *types = stream_option(stream, OPT_COLUMN_TYPES);
	Export *export = export_open(plan);
	IcebergTable *table = palloc(sizeof(IcebergTable));

	if (stream->key_columns != NIL)
		export->schema->shape.key = key_places(export);
	iceberg_check_masks(export);
	*table = (IcebergTable){
		{export->location->url, &export->schema->shape, .previewed = export->outputs,
		 .takes_rows_again = stream_finds_by_key(stream),
		 .keeps_keys_distinct = keeps_keys_distinct(stream),
		 .form = psprintf("%s %s", stream_option(stream, OPT_AS_STRINGS), types ? types : "")},
		export};
	return &table->base;
}

static bool
is_empty(const Destination *destination)
{
	return !lake_has_data(destination->plan->stream);
}

static char *
describe_writing(const Stream *stream)
{
	if (stream_keeping(stream) == KEEP_LATEST || stream_keeping(stream) == KEEP_DUPLICATES)
		return psprintf("changed rows by %s, with %s",
						stream->key_columns
							? psprintf("key (%s)", join_identifiers(stream->key_columns))
							: "all their values",
						option_is(&stream->options, OPT_ICEBERG_UPDATES, "rewrite")
							? "their old files written again"
							: "delete files for the old ones");
	return stream_keeping(stream) == KEEP_SNAPSHOTS ? "all rows" : "new rows and versions";
}

static List *
explain_table(const Destination *destination, const Checkpoint *checkpoint)
{
	const Stream *stream = destination->plan->stream;
	const Layout *layout = table_open_lake((const IcebergTable *) destination)->layout;
	List *lines = list_make2(psprintf("Write: an Iceberg snapshot of %s", describe_writing(stream)),
							 psprintf("Columns: %s", describe_layout_fields(layout)));
	List *terms = NIL;

	foreach_ptr (const PartitionField, field, layout->partitioning)
		terms =
			lappend(terms, psprintf("%s of %s", partition_transform_name(field),
									quote_identifier(layout_field(layout, field->source)->name)));
	if (terms != NIL)
		lines = lappend(lines, psprintf("Partitions: %s", join_strings(terms, ", ")));
	if (stream_finds_by_key(stream) && deletes_are_due(stream, checkpoint, false))
		lines = lappend(lines, "Deletes: hard, found by reading all keys of the source");
	return lines;
}

const DestinationMethods iceberg_destination = {
	.accepts = accepts_iceberg,
	.keeping = table_keeping,
	.compares_rows = true,
	.takes_file_options = true,
	.lasting_effect = "writes files",
	.check_options = iceberg_check_options,
	.checks = iceberg_checks,
	.resolve = iceberg_resolve,
	.mask_stored = iceberg_mask_stored,
	.change_column = files_change_column,
	.change_key = iceberg_change_key,
	.open = open_table,
	.catch_up = iceberg_catch_up,
	.is_empty = is_empty,
	.takes_any_order = iceberg_takes_any_order,
	.write_rows = iceberg_write_rows,
	.open_events = iceberg_open_events,
	.finish = iceberg_finish,
	.settle = iceberg_settle,
	.remove_deleted = iceberg_remove_deleted,
	.compare = iceberg_compare,
	.explain = explain_table,
};
