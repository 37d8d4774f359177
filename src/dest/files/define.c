/*
 * Checking the definition of a stream that writes files.
 */
#include "postgres.h"

#include "common/string.h"
#include "utils/builtins.h"

#include "catalog/lakes.h"
#include "dest/files/files.h"
#include "io/s3/storage.h"
#include "run/deletes.h"
#include "run/evolve.h"
#include "run/failure.h"

void
files_check_options(const Stream *stream)
{
	const char *destination = stream_option(stream, OPT_DESTINATION);

	if (capture_of(stream)->delivers_events &&
		(!stream_appends_events(stream) || template_has_partitions(destination)))
		refuse_stream(
			stream, "rewrite files in mode log", "It can only append its events to them.",
			"Leave out write_mode and any partition variables. Or write a table, and export that with a second stream.");
	if (option_is(&stream->options, OPT_WRITE_MODE, "scd2"))
		refuse_stream(stream, "write files with write_mode scd2",
					  "Closing a period would change a row in an earlier file.",
					  "Write a table, and export that with a second stream.");
	if (option_is(&stream->options, OPT_WRITE_MODE, "append") &&
		template_has_partitions(destination))
		refuse_stream(stream, "append to partitions", "A partition is rewritten whole.",
					  "Leave out write_mode, or the partition variables.");
	if (option_bool(&stream->options, OPT_SYNC_SEQUENCES))
		refuse_stream(stream, "have option \"sync_sequences\"", "Files have no sequences.",
					  "Leave it out.");
	if (option_is(&stream->options, OPT_DELETES, "soft"))
		refuse_stream(stream, "mark deleted rows in files",
					  "A partition is rewritten from the source, which no longer has them.",
					  "Set option deletes to hard or ignore.");
	if (stream_applies_deletes(stream) && stream_keeping(stream) == KEEP_ROWS)
		refuse_stream(stream, "apply deletes to files that it only adds to",
					  "Only a partition is ever rewritten.",
					  "Put {part_year} and finer variables in the destination, or use mode full.");
	if (stream->is_group)
		(void) location_parse(
			template_expand(destination, stream_name(stream), &(TableName){"s", "t"}));
}

/* Other tools write one file there.  It becomes a folder, as in Spark. */
static void
take_format_from_name(Options *options, const char *typed)
{
	static const char *const endings[][3] = {{".parquet", "parquet"},
											 {".csv", "csv"},
											 {".csv.gz", "csv", "gzip"},
											 {".csv.zst", "csv", "zstd"}};
	char *name = folded_name(trim_spaces(typed));

	for (int i = 0; i < lengthof(endings); i++)
	{
		if (!pg_str_endswith(name, endings[i][0]))
			continue;
		if (options->values[OPT_FORMAT] == NULL)
			options->values[OPT_FORMAT] = pstrdup(endings[i][1]);
		if (options->values[OPT_COMPRESSION] == NULL)
			options->values[OPT_COMPRESSION] = copy_text(endings[i][2]);
		if (strstr(name, "/*.") == NULL)
			ereport(NOTICE, (errmsg("destination %s is a folder, with the files " FILE_PREFIX
									"0, " FILE_PREFIX "1 and so on",
									typed)));
	}
}

static Location *
resolve_location(Stream *stream)
{
	char **values = stream->options.values;
	const char *table = values[OPT_SOURCE_TABLE];
	char *typed = template_expand(values[OPT_DESTINATION], stream_name(stream),
								  table ? linitial(table_name_spellings(table)) : &(TableName){0});
	Location *location = location_parse(typed);

	if (stream->options.given[OPT_DESTINATION])
		take_format_from_name(&stream->options, typed);
	values[OPT_DESTINATION] = location->url;
	if (location->bucket == NULL && values[OPT_STORAGE] != NULL &&
		stream->options.given[OPT_STORAGE])
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("option \"storage\" does not apply to destination %s", location->url),
				 errhint("Leave it out, or write s3://bucket/path.")));
	values[OPT_STORAGE] = !location->bucket ? NULL
						  : values[OPT_STORAGE]
							  ? server_get(&storage_kind, values[OPT_STORAGE])->servername
							  : storage_for_bucket(location->bucket);
	return location;
}

/* It is saved, so that another cursor does not move rows to other folders. */
static void
default_partition_column(Stream *stream, const StreamPlan *plan, const Location *location)
{
	char **value = &stream->options.values[OPT_PARTITION_COLUMN];
	const SourceColumn *cursor = plan->cursor->column;

	if (location->levels == 0 && *value != NULL && stream->options.given[OPT_PARTITION_COLUMN])
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg("option \"partition_column\" needs a partition variable in the destination"),
			 errhint("Add some, as in %s/{part_year}/{part_month}.", location->url)));
	if (location->levels == 0)
		*value = NULL;
	else if (*value == NULL && cursor != NULL)
		*value = pstrdup(quote_identifier(cursor->name));
}

/* Its old files would stay among the new ones. */
static void
require_same_layout(const Stream *before, const Stream *after)
{
	const char *changed =
		options_ask_for_iceberg(&before->options) != options_ask_for_iceberg(&after->options)
			? "format"
		: stream_keeping(before) != stream_keeping(after) ? "mode"
														  : NULL;

	for (OptionId id = OPT_PARTITION_COLUMN; id <= OPT_PARTITION_TIMEZONE; id++)
		if (!same_text(stream_option(before, id), stream_option(after, id)))
			changed = option_name(id);
	if (changed != NULL)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("stream \"%s\" cannot change its %s, since it has written files",
							   stream_name(after), changed),
						errhint("Give it another destination too.")));
}

static void
require_own_folder(const Stream *stream)
{
	Store *store = export_open_store(stream);
	List *found = option_bool(&stream->options, OPT_ADOPT_FILES) ? NIL : store->list_tree(store, 1);

	if (found != NIL)
		report_foreign_file(
			stream, location_describe(store->location, "", ((ListedFile *) linitial(found))->name));
}

/* Either is NULL for this machine. */
static bool
is_same_service(const char *storage, const char *other)
{
	if (storage == NULL || other == NULL || strcmp(storage, other) == 0)
		return same_text(storage, other);
	return same_text(storage_service(storage), storage_service(other));
}

/* Whether another stream writes to its folder, or above or below it. */
static bool
shares_folder(const Stream *stream)
{
	foreach_ptr (const Stream, other, streams_sharing_path(stream))
		if (is_same_service(stream_option(stream, OPT_STORAGE), stream_option(other, OPT_STORAGE)))
			return true;
	return false;
}

/* For a storage whose endpoint has just changed to another service. */
void
files_check_moved_storage(const char *storage)
{
	foreach_ptr (const Stream, stream, streams_of_server(storage))
		if (!stream->is_group && !stream->is_unchecked && shares_folder(stream))
			ereport(
				ERROR,
				(errcode(ERRCODE_OBJECT_IN_USE),
				 errmsg("at that endpoint, another stream writes to %s, or above or below it",
						stream_option(stream, OPT_DESTINATION)),
				 errhint("Give stream \"%s\" another destination first.", stream_name(stream))));
}

/* Streams that share a folder already may still have their other options changed. */
static bool
takes_new_folder(const Stream *before, const Stream *after)
{
	return before == NULL || before->is_unchecked ||
		   !same_text(stream_option(before, OPT_DESTINATION),
					  stream_option(after, OPT_DESTINATION)) ||
		   !is_same_service(stream_option(before, OPT_STORAGE), stream_option(after, OPT_STORAGE));
}

static void
check_folder(const Stream *before, const Stream *stream)
{
	if (takes_new_folder(before, stream) && shares_folder(stream))
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_IN_USE),
				 errmsg("another stream writes to %s, or above or below it",
						stream_option(stream, OPT_DESTINATION)),
				 errhint("Give each stream its own folder, before any partition variable.")));
	if (before != NULL &&
		same_text(stream_option(before, OPT_DESTINATION), stream_option(stream, OPT_DESTINATION)) &&
		(files_exist(before) || lake_record_load(before) != NULL))
		require_same_layout(before, stream);
	else if (stream->options.given[OPT_DESTINATION])
		require_own_folder(stream);
}

void
files_resolve_folder(Stream *stream, StreamPlan *plan)
{
	const Stream *before = stream->id != 0 ? stream_reload(stream->id) : NULL;
	const Location *location;
	const Export *export;
	const char *unmatched;

	if (definition_reshapes_rows(stream))
		schema_accept(stream, plan);
	plan_choose_cursor(plan);
	location = resolve_location(stream);

	stream->destination = InvalidOid;

	stream->made_destination = true;
	file_options_check(&stream->options);
	default_partition_column(stream, plan, location);

	export = export_open(plan);
	if (export->label != NULL)
		stream->options.values[OPT_PARTITION_COLUMN] = pstrdup(quote_identifier(export->label));
	unmatched = column_types_unmatched(&stream->options, export->outputs);
	if (unmatched != NULL && stream->group_id == 0 && stream->options.given[OPT_COLUMN_TYPES])
		report_unknown_column(plan->output, unmatched);
	check_folder(before, stream);
	advise_on_definition(before, export);
}

void
files_resolve(Stream *stream, StreamPlan *plan)
{
	stream->key_columns = stream->compared_columns = NIL;
	files_resolve_folder(stream, plan);
}
