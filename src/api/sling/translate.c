/*
 * What a stream of a Sling replication file is in incsync's options.
 */
#include "postgres.h"

#include "common/string.h"
#include "lib/stringinfo.h"
#include "utils/builtins.h"

#include "api/sling/translate.h"
#include "api/sling/variables.h"
#include "common/pattern.h"
#include "io/rest/catalog.h"
#include "io/s3/storage.h"

#define THIS_MACHINE "local"
#define DELETES_SETTING "target_options.delete_missing"

typedef struct Translator
{
	SlingStream stream;
	const KeyIndex *keys;
	Translation *result;
	const char *source;
	const char *target;
	bool is_group;
	bool writes_files; /* plain ones, which are no Iceberg table */
} Translator;

static void
set(const Translator *translator, OptionId id, const char *value)
{
	options_set(&translator->result->options, id, value);
}

static void
note(const Translator *translator, const char *text)
{
	translator->result->notes = lappend(translator->result->notes, unconstify(char *, text));
}

/* Sling's names of connections ignore letter case.  NULL if there is none. */
static const ForeignServer *
find_server(const ServerKind *kind, const char *name)
{
	const ForeignServer *found = NULL;

	foreach_ptr (const ForeignServer, server, servers_usable(kind))
		if (found ? strcmp(server->servername, name) == 0
				  : pg_strcasecmp(server->servername, name) == 0)
			found = server;
	return found;
}

static char *
url_in_storage(const Translator *translator, const ForeignServer *storage, const char *object)
{
	if (!is_url(object) && storage_bucket(storage) == NULL)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("object %s names no bucket, and neither does storage \"%s\"", object,
							   storage->servername),
						errhint("Set the storage's option bucket, or write s3://bucket/path.")));
	set(translator, OPT_STORAGE, storage->servername);
	return is_url(object) ? pstrdup(object)
						  : psprintf("s3://%s/%s", storage_bucket(storage), object);
}

static bool
has_ending(const char *object, const char *endings)
{
	foreach_ptr (char, ending, split_outside_quotes(endings, ','))
		if (pg_str_endswith(folded_name(object), ending))
			return true;
	return false;
}

/* Or it would be taken for a table, or for a folder of CSV files. */
static void
require_writable_object(const char *object, bool is_in_storage)
{
	if (has_ending(object, ".json,.jsonl,.ndjson,.json.gz,.jsonl.gz,.xlsx,.xml,.avro,.arrow") &&
		(is_in_storage || strchr(object, '/')))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("object %s has a format that is not supported", object),
						errhint("Write Parquet or CSV.")));
	if (has_ending(object, ".csv,.csv.gz,.parquet,.jsonl,.xlsx") && !is_in_storage &&
		!strchr(object, '/'))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("object %s is not an absolute path", object),
						errhint("Write file:///path/%s, or for a table quote its name.", object)));
}

/* A last part such as *.csv names the files, and so the rest their folder. */
static char *
without_file_pattern(const Translator *translator, char *object)
{
	char *last = strrchr(object, '/');

	if (last == NULL || strchr(last, '*') == NULL)
		return object;
	set(translator, OPT_FORMAT, has_ending(last, ".parquet") ? "parquet" : NULL);
	set(translator, OPT_COMPRESSION,
		has_ending(last, ".gz")	   ? "gzip"
		: has_ending(last, ".zst") ? "zstd"
								   : NULL);
	return pnstrdup(object, last - object);
}

/* The object is the table's name in the catalog. */
static char *
url_in_catalog(const Translator *translator, const ForeignServer *catalog, const char *object)
{
	const char *warehouse = catalog_warehouse(catalog);
	char *url = copy_text(warehouse);

	if (!is_url(warehouse))
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg("the warehouse of catalog \"%s\" is no URL, so the table has no place",
					catalog->servername),
			 errhint(
				 "Create the stream with incsync_create_stream, a destination and option catalog.")));
	while (pg_str_endswith(url, "/"))
		url[strlen(url) - 1] = '\0';
	set(translator, OPT_FORMAT, "iceberg");
	set(translator, OPT_CATALOG, catalog->servername);
	set(translator, OPT_CATALOG_TABLE, object);
	return psprintf("%s/%s", url, join_strings(split_outside_quotes(object, '.'), "/"));
}

static char *
translated_destination(Translator *translator)
{
	const char *typed = sling_text(&translator->stream, "object");
	const ForeignServer *storage = find_server(&storage_kind, translator->target);
	const ForeignServer *catalog = find_server(&catalog_kind, translator->target);
	char *object = sling_fill_object(
		&translator->stream, typed, typed != NULL && storage == NULL && strchr(typed, '/') == NULL);
	bool is_here =
		pg_strcasecmp(translator->target, THIS_MACHINE) == 0 || is_url(translator->target);

	if (object == NULL)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("the stream has no object"),
				 errhint("Give it one, or put one under defaults.")));
	if (catalog != NULL)
		return url_in_catalog(translator, catalog, object);
	require_writable_object(object, storage != NULL);
	object = without_file_pattern(translator, object);
	if (storage != NULL)
		return url_in_storage(translator, storage, object);
	if (strchr(object, '/') == NULL && !is_here)
		note(translator, psprintf("target %s is taken to be this database", translator->target));
	else if (!is_here)
		ereport(
			ERROR,
			(errcode(ERRCODE_UNDEFINED_OBJECT),
			 errmsg("storage \"%s\" does not exist", translator->target),
			 errhint(
				 "Create it with incsync_create_storage, or for this machine write target: " THIS_MACHINE
				 ".")));
	return strchr(object, '/') == NULL || is_url(object) ? object : psprintf("file://%s", object);
}

static void
translate_reading(Translator *translator, const char *destination)
{
	const ForeignServer *source = find_server(&source_kind, translator->source);
	char *sql = sling_text(&translator->stream, "sql");
	List *chosen = NIL;
	List *excluded = NIL;

	if (sql != NULL && pg_strncasecmp(sql, "file://", strlen("file://")) == 0)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("sql names a file, which is not read"),
						errhint("Put the query itself there.")));
	sql = sling_fill_query(&translator->stream, sql, &translator->result->notes);
	if (source == NULL && pg_strcasecmp(translator->source, THIS_MACHINE) != 0)
		source = server_get(&source_kind, translator->source);
	set(translator, OPT_SOURCE, source ? source->servername : NULL);
	set(translator, OPT_SOURCE_TABLE,
		sql == NULL || translator->is_group || template_names_source(sql) ||
				template_names_source(destination)
			? translator->stream.key
			: NULL);
	set(translator, OPT_QUERY, sql);
	set(translator, OPT_WHERE,
		sling_fill_filter(&translator->stream, sling_text(&translator->stream, "where")));
	if (translator->is_group)
		set(translator, OPT_EXCLUDE_TABLES,
			tables_named_elsewhere(translator->keys, translator->stream.key));

	foreach_ptr (const char, text, sling_list(&translator->stream, "select"))
	{
		char *item = trim_spaces(text);

		if (item[0] == '-')
			excluded = lappend(excluded, item + 1);
		else
			chosen = lappend(chosen, item);
	}
	set(translator, OPT_COLUMNS, chosen ? join_strings(chosen, ", ") : NULL);
	set(translator, OPT_EXCLUDE_COLUMNS, excluded ? join_strings(excluded, ", ") : NULL);
}

/* A stream looks for deletes among all its rows, and so would delete more than a narrower search.
 */
static const char *
translated_deletes(SlingStream *stream)
{
	const YamlNode *node = sling_setting(stream, DELETES_SETTING);
	const YamlNode *type;

	if (node == NULL || node->kind != YAML_IS_MAP)
		return sling_text(stream, DELETES_SETTING);
	foreach_ptr (const char, key, node->keys)
		if (pg_strcasecmp(key, "type") != 0 &&
			((YamlNode *) list_nth(node->items, foreach_current_index(key)))->kind != YAML_IS_NULL)
			ereport(
				ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("delete_missing with %s is not supported", key),
				 errhint(
					 "To look for deletes among all rows, leave only its type. To keep all rows, remove delete_missing.")));
	type = yaml_member(node, "type");
	return type ? type->text : NULL;
}

/* As in Sling, a key makes the default incremental, and rows without a primary key are appended. */
static void
translate_mode(Translator *translator)
{
	SlingStream *stream = &translator->stream;
	List *key = sling_list(stream, "primary_key");
	const char *cursor = sling_text(stream, "update_key");
	const char *typed = sling_text(stream, "mode");
	const char *mode = typed		   ? folded_name(trim_spaces(typed))
					   : key || cursor ? "incremental"
									   : "full-refresh";
	bool is_incremental = same_text(mode, "incremental") || same_text(mode, "backfill");
	bool is_snapshot = same_text(mode, "snapshot");
	bool follows_log = same_text(mode, "change-capture") || same_text(mode, "change_capture");
	const char *deletes = translated_deletes(stream);

	if (!is_incremental && !is_snapshot && !follows_log && !same_text(mode, "full-refresh") &&
		!same_text(mode, "full_refresh") && !same_text(mode, "truncate"))
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED), errmsg("mode %s is not supported", typed),
			 errhint(
				 "Use incremental, full-refresh, truncate, snapshot, backfill or change-capture.")));
	if (same_text(mode, "backfill"))
		note(
			translator,
			"mode backfill is not supported, and becomes incremental: call incsync_backfill for a range");

	set(translator, OPT_MODE,
		follows_log				   ? "log"
		: is_incremental && cursor ? "incremental"
								   : "full");
	set(translator, OPT_CURSOR_COLUMN, is_incremental || translator->writes_files ? cursor : NULL);
	set(translator, OPT_UPSERT_KEY,
		key && !translator->writes_files ? join_strings(key, ", ") : NULL);
	set(translator, OPT_WRITE_MODE,
		is_snapshot || (is_incremental && key == NIL && !translator->writes_files) ? "append"
																				   : NULL);
	set(translator, OPT_DELETES,
		deletes							   ? deletes
		: is_incremental && cursor == NULL ? "ignore"
										   : NULL);
}

/* To Sling, these mean that there is no setting. */
static const char *
unless_neutral(const char *value, const char *neutral)
{
	return value && pg_strcasecmp(value, neutral) == 0 ? NULL : value;
}

static void
translate_format(Translator *translator, const char *destination)
{
	SlingStream *stream = &translator->stream;
	const Options *options = &translator->result->options;
	const char *format =
		options->values[OPT_CATALOG] ? NULL : sling_text(stream, "target_options.format");
	const char *compression =
		unless_neutral(sling_text(stream, "target_options.compression"), "auto");

	if (format != NULL || options->values[OPT_FORMAT] == NULL)
		set(translator, OPT_FORMAT,
			format								  ? format
			: has_ending(destination, ".parquet") ? "parquet"
												  : "csv");
	if (compression != NULL)
		set(translator, OPT_COMPRESSION, compression);
	set(translator, OPT_FILE_MAX_ROWS,
		unless_neutral(sling_text(stream, "target_options.file_max_rows"), "0"));
	set(translator, OPT_FILE_MAX_BYTES,
		unless_neutral(sling_text(stream, "target_options.file_max_bytes"), "0"));
	if (!option_is(options, OPT_FORMAT, "csv"))
		return;
	set(translator, OPT_DELIMITER, sling_text(stream, "target_options.delimiter"));
	set(translator, OPT_HEADER, sling_text(stream, "target_options.header"));
}

static void
translate_settings(Translator *translator)
{
	static const OptionId file_options[] = {
		OPT_STORAGE,   OPT_FORMAT, OPT_COMPRESSION, OPT_FILE_MAX_ROWS, OPT_FILE_MAX_BYTES,
		OPT_DELIMITER, OPT_HEADER, OPT_CATALOG,		OPT_CATALOG_TABLE};
	SlingStream *stream = &translator->stream;
	List *schedules = sling_list(stream, "schedule");
	char *destination;

	for (int i = 0; i < lengthof(file_options); i++)
		set(translator, file_options[i], NULL);
	destination = translated_destination(translator);
	if (is_url(destination))
		translate_format(translator, destination);
	translator->writes_files =
		is_url(destination) && !option_is(&translator->result->options, OPT_FORMAT, "iceberg");
	set(translator, OPT_DESTINATION, destination);
	translate_reading(translator, destination);
	translate_mode(translator);

	set(translator, OPT_ON_SCHEMA_CHANGE,
		sling_flag(stream, "target_options.add_new_columns", true) ? NULL : "ignore");
	if (schedules != NIL)
		set(translator, OPT_SCHEDULE, linitial(schedules));
	if (list_length(schedules) > 1)
		note(translator, "more than one schedule is not supported, so the first is used");

	foreach_ptr (char, name, sling_unused_settings(stream))
		note(translator, psprintf("%s is not supported here, and has no effect", name));
}

/* A stream's name can have no wildcard. */
static char *
name_of(const char *prefix, const char *key)
{
	StringInfoData name;

	initStringInfo(&name);
	appendStringInfoString(&name, prefix);
	for (; *key; key++)
		appendStringInfoString(&name, *key == '*' ? "all" : *key == '?' ? "_" : pnstrdup(key, 1));
	return name.data;
}

/* For the stream at that place in the file. */
Translation *
translate_stream(const Replication *replication, const KeyIndex *keys, int index,
				 const char *prefix)
{
	const char *key = trim_spaces(list_nth(replication->streams->keys, index));
	Translation *result = palloc0(sizeof(Translation));
	Translator translator = {{replication, key, list_nth(replication->streams->items, index)},
							 keys,
							 result,
							 replication_connection(replication, "source"),
							 replication_connection(replication, "target"),
							 is_table_pattern(key)};

	result->name = name_of(prefix, key);
	result->is_disabled = sling_flag(&translator.stream, "disabled", false);
	if (result->is_disabled)
		note(&translator, "it is disabled");
	else if (sling_has_transforms(&translator.stream))
	{
		result->is_disabled = true;
		note(
			&translator,
			"transforms is not supported, so the stream is left out: remove that, and write it as a transform in SQL");
	}
	else
		translate_settings(&translator);
	return result;
}
