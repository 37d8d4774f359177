/*
 * The arguments and options of a stream: one table declares them all.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/jsonb.h"
#include "utils/numeric.h"

#include "common/names.h"
#include "common/options.h"
#include "common/pattern.h"
#include "common/query.h"
#include "common/values.h"

static const OptionSpec specs[OPTION_COUNT] = {
	[OPT_NAME] = {"name", TYPE_STREAM_NAME, ALSO_DYNAMIC | HAS_COLUMN | STANDS_ALONE},
	[OPT_OWNER] = {"owner", TYPE_TEXT, ALSO_DYNAMIC | HAS_COLUMN},
	[OPT_SOURCE] = {"source", TYPE_TEXT, HAS_COLUMN | CHANGES_READING},
	[OPT_SOURCE_TABLE] = {"source_table", TYPE_TEXT, HAS_COLUMN | CHANGES_READING},
	[OPT_DESTINATION] = {"destination", TYPE_TEXT, HAS_COLUMN},
	[OPT_CURSOR_COLUMN] = {"cursor_column", TYPE_TEXT, HAS_COLUMN | CHANGES_READING},
	[OPT_UPSERT_KEY] = {"upsert_key", TYPE_LIST, HAS_COLUMN},
	[OPT_MODE] = {"mode", TYPE_KEYWORD, HAS_COLUMN | CHANGES_READING, "incremental",
				  "incremental, full, log"},
	[OPT_LOOKBACK] = {"lookback", TYPE_TEXT, HAS_COLUMN | PER_RUN},
	[OPT_QUERY] = {"query", TYPE_FILLED_TEXT, ALSO_DYNAMIC | HAS_COLUMN | CHANGES_READING},
	[OPT_TRANSFORM] = {"transform", TYPE_FILLED_TEXT, HAS_COLUMN},
	[OPT_SEARCH_PATH] = {"search_path", TYPE_TEXT, ALSO_DYNAMIC | HAS_COLUMN},
	[OPT_CHUNK_ROWS] = {"chunk_rows", TYPE_ROW_COUNT, PER_RUN | STANDS_ALONE, "500000"},
	[OPT_MAX_RUN_ROWS] = {"max_run_rows", TYPE_ROW_COUNT, PER_RUN | STANDS_ALONE},
	[OPT_PARALLEL] = {"parallel", TYPE_WORKER_COUNT, PER_RUN | STANDS_ALONE, "auto", "auto"},
	[OPT_CURSOR_TIMEZONE] = {"cursor_timezone", TYPE_TIME_ZONE, PER_RUN},
	[OPT_ROW_SECURITY] = {"row_security", TYPE_BOOL, ALSO_DYNAMIC | CHANGES_READING, "false"},
	[OPT_COLUMNS] = {"columns", TYPE_LIST, CHANGES_READING},
	[OPT_EXCLUDE_COLUMNS] = {"exclude_columns", TYPE_LIST, CHANGES_READING},
	[OPT_WHERE] = {"where", TYPE_FILLED_TEXT, CHANGES_READING},
	[OPT_MASK] = {"mask", TYPE_OBJECT, CHANGES_READING, NULL,
				  "{\"ssn\": \"null\", \"*_email\": \"hash\"}"},
	[OPT_WRITE_MODE] = {"write_mode", TYPE_KEYWORD, CHANGES_READING, "merge",
						"merge, append, scd2"},
	[OPT_DESTINATION_SERVER] = {"destination_server", TYPE_FILLED_TEXT, CHANGES_READING},
	[OPT_SOURCE_TAG] = {"source_tag", TYPE_FILLED_TEXT, CHANGES_READING},
	[OPT_RETRIES] = {"retries", TYPE_RETRY_COUNT, ALSO_DYNAMIC | PER_RUN | STANDS_ALONE, "3"},
	[OPT_TIMEOUT] = {"timeout", TYPE_DURATION, ALSO_DYNAMIC | PER_RUN | STANDS_ALONE, "none",
					 "none"},
	[OPT_ON_ERROR] = {"on_error", TYPE_KEYWORD, 0, "fail", "fail, quarantine"},
	[OPT_MAX_REJECTED] = {"max_rejected", TYPE_REJECTION_COUNT, PER_RUN | STANDS_ALONE, "1000"},
	[OPT_VERIFY_SCHEDULE] = {"verify_schedule", TYPE_FILLED_TEXT, STANDS_ALONE},
	[OPT_VERIFY_REPAIR] = {"verify_repair", TYPE_BOOL, STANDS_ALONE, "false"},
	[OPT_DELETES] = {"deletes", TYPE_KEYWORD, PER_RUN, "ignore", "ignore, hard, soft"},
	[OPT_DELETE_INTERVAL] = {"delete_interval", TYPE_DURATION, PER_RUN | STANDS_ALONE, "auto",
							 "auto"},
	[OPT_MAX_DELETE_FRACTION] = {"max_delete_fraction", TYPE_FRACTION, PER_RUN | STANDS_ALONE,
								 "0.5"},
	[OPT_ON_SCHEMA_CHANGE] = {"on_schema_change", TYPE_KEYWORD, PER_RUN | STANDS_ALONE, NULL,
							  "evolve, ignore, fail"},
	[OPT_SYNC_SEQUENCES] = {"sync_sequences", TYPE_BOOL, PER_RUN | STANDS_ALONE, "false"},
	[OPT_CONSISTENT] = {"consistent", TYPE_BOOL, 0, "false"},
	[OPT_FIRE_TRIGGERS] = {"fire_triggers", TYPE_BOOL, PER_RUN, "true"},
	[OPT_COPY_SCHEMA] =
		{"copy_schema", TYPE_KEYWORD_SET, 0, "none",
		 "types, indexes, constraints, defaults, sequences, partitions, comments, views, functions, triggers, policies, grants"},
	[OPT_TRUST_SOURCE] = {"trust_source", TYPE_BOOL, 0, "false"},
	[OPT_WAIT_FOR_TABLE] = {"wait_for_table", TYPE_BOOL, 0, "false"},
	[OPT_REDISCOVERY_INTERVAL] = {"rediscovery_interval", TYPE_REDISCOVERY_INTERVAL, 0, "15m"},
	[OPT_EXCLUDE_TABLES] = {"exclude_tables", TYPE_LIST, OF_GROUP},
	[OPT_FALLBACK_CURSOR] = {"fallback_cursor", TYPE_LIST, OF_GROUP, "xmin"},
	[OPT_STORAGE] = {"storage", TYPE_FILLED_TEXT, OF_FILES},
	[OPT_FORMAT] = {"format", TYPE_KEYWORD, OF_FILES | CHANGES_READING, "parquet",
					"parquet, csv, iceberg"},
	[OPT_COMPRESSION] = {"compression", TYPE_KEYWORD, OF_FILES, "zstd", "zstd, snappy, gzip, none"},
	[OPT_PARTITION_COLUMN] = {"partition_column", TYPE_FILLED_TEXT, OF_FILES | CHANGES_READING},
	[OPT_PARTITION_TIMEZONE] = {"partition_timezone", TYPE_TIME_ZONE, OF_FILES | CHANGES_READING,
								"UTC"},
	[OPT_FILE_MAX_ROWS] = {"file_max_rows", TYPE_ROW_COUNT, OF_FILES},
	[OPT_FILE_MAX_BYTES] = {"file_max_bytes", TYPE_BYTE_COUNT, OF_FILES},
	[OPT_DELIMITER] = {"delimiter", TYPE_DELIMITER, OF_FILES, ","},
	[OPT_HEADER] = {"header", TYPE_BOOL, OF_FILES, "true"},
	[OPT_ESCAPE_FORMULAS] = {"escape_formulas", TYPE_BOOL, OF_FILES, "false"},
	[OPT_AS_STRINGS] = {"as_strings", TYPE_KEYWORD_SET, OF_FILES, "none", "uuid, time"},
	[OPT_COLUMN_TYPES] = {"column_types", TYPE_OBJECT, OF_FILES, NULL,
						  "{\"price\": \"decimal(18,4)\"}"},
	[OPT_ADOPT_FILES] = {"adopt_files", TYPE_BOOL, OF_FILES | PER_RUN, "false"},
	[OPT_PARTITION_BY] = {"partition_by", TYPE_LIST, OF_ICEBERG},
	[OPT_ICEBERG_UPDATES] = {"iceberg_updates", TYPE_KEYWORD, OF_ICEBERG, "delete_files",
							 "delete_files, rewrite"},
	[OPT_SNAPSHOT_RETENTION] = {"snapshot_retention", TYPE_DURATION, OF_ICEBERG, "1 day"},
	[OPT_CATALOG] = {"catalog", TYPE_FILLED_TEXT, OF_ICEBERG},
	[OPT_CATALOG_TABLE] = {"catalog_table", TYPE_FILLED_TEXT, OF_ICEBERG},
	[OPT_SLOT] = {"slot", TYPE_SLOT_NAME, OF_LOG},
	[OPT_PUBLICATION] = {"publication", TYPE_FILLED_TEXT, OF_LOG},
	[OPT_RETAINED_WAL_WARNING] = {"retained_wal_warning", TYPE_BYTE_COUNT, OF_LOG | STANDS_ALONE,
								  "1073741824"},
	[OPT_REFRESH_MODE] = {"refresh_mode", TYPE_KEYWORD, OF_DYNAMIC, "auto",
						  "auto, incremental, full"},
	[OPT_QUERY_TIMEZONE] = {"query_timezone", TYPE_TIME_ZONE, OF_DYNAMIC, "UTC"},
	[OPT_MAX_PENDING_CHANGES] = {"max_pending_changes", TYPE_ROW_COUNT, OF_DYNAMIC | STANDS_ALONE,
								 "10000000"},
	[OPT_CHANGE_RETENTION] = {"change_retention", TYPE_DURATION, OF_DYNAMIC | STANDS_ALONE,
							  "7 days", "none"},
	[OPT_AUTO_OVERWRITE] = {"auto_overwrite", TYPE_BOOL, OF_DYNAMIC | PER_RUN | STANDS_ALONE,
							"true"},
	[OPT_SCHEDULE] = {"schedule", TYPE_TEXT, OF_SCHEDULE | HAS_COLUMN | STANDS_ALONE},
	[OPT_TIMEZONE] = {"timezone", TYPE_TIME_ZONE, OF_SCHEDULE | STANDS_ALONE, "UTC"},
	[OPT_WINDOW_START] = {"window_start", TYPE_TEXT, OF_SCHEDULE | STANDS_ALONE},
	[OPT_WINDOW_STOP] = {"window_stop", TYPE_TEXT, OF_SCHEDULE | STANDS_ALONE},
	[OPT_WINDOW_DAYS] = {"window_days", TYPE_LIST, OF_SCHEDULE | STANDS_ALONE},
	[OPT_OUTSIDE_WINDOW] = {"outside_window", TYPE_TEXT, OF_SCHEDULE | STANDS_ALONE},
	[OPT_IF_EXISTS] = {"if_exists", TYPE_KEYWORD, OF_CALL, "error", "error, skip, update"},
	[OPT_TRANSFORM_SEARCH_PATH] = {"transform_search_path", TYPE_TEXT, OF_CALL},
	[OPT_TRANSFORM_TIMEZONE] = {"transform_timezone", TYPE_FILLED_TEXT, OF_CALL},
};

/* A NULL value resets the option. */
void
options_set(Options *options, OptionId id, const char *value)
{
	options->values[id] = value ? option_check_value(&specs[id], value) : NULL;
	options->given[id] = true;
}

/* Whether the column "options" of incsync.schedules has it, or else that of incsync.streams. */
static bool
is_in_options_of(OptionId id, OptionScope scope)
{
	return !(specs[id].flags & HAS_COLUMN) &&
		   option_has(id, OF_SCHEDULE) == (scope == SCOPE_SCHEDULE);
}

static OptionId
find_option(const char *name, OptionScope scope)
{
	List *known = NIL;

	/* The name of that argument of incsync_create_dynamic_table. */
	if (scope == SCOPE_STREAM && pg_strcasecmp(name, "freshness") == 0)
		return OPT_SCHEDULE;
	for (OptionId id = 0; id < OPTION_COUNT; id++)
	{
		if (scope == SCOPE_SCHEDULE && !is_in_options_of(id, scope))
			continue;
		known = lappend(known, unconstify(char *, specs[id].name));
		if (pg_strcasecmp(name, specs[id].name) != 0)
			continue;
		if (scope == SCOPE_ONE_RUN && !(specs[id].flags & PER_RUN))
			ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
							errmsg("option \"%s\" cannot be set for a single run", specs[id].name),
							errhint("Change it with incsync_alter_stream.")));
		return id;
	}
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("unknown option \"%s\"", name),
					errhint("The nearest known option is \"%s\".", nearest_name(name, known))));
}

static char *
json_scalar_text(const OptionSpec *spec, const JsonbValue *value)
{
	switch (value->type)
	{
		case jbvString:
			return pnstrdup(value->val.string.val, value->val.string.len);
		case jbvNumeric:
			return numeric_normalize(value->val.numeric);
		case jbvBool:
			return pstrdup(value->val.boolean ? "true" : "false");
		default:
			ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
							errmsg("option \"%s\" needs a single value", spec->name),
							errhint("Give a JSON string, number or boolean.")));
	}
}

/* A list may also be a JSON array. */
static char *
json_value_text(const OptionSpec *spec, const JsonbValue *value)
{
	List *names = NIL;

	if (value->type == jbvNull)
		return NULL;
	if (spec->type == TYPE_OBJECT && value->type == jbvBinary)
		return JsonbToCString(NULL, value->val.binary.data, value->val.binary.len);
	if ((spec->type != TYPE_LIST && spec->type != TYPE_KEYWORD_SET) || value->type != jbvBinary ||
		!JsonContainerIsArray(value->val.binary.data))
		return json_scalar_text(spec, value);

	for (uint32 i = 0; i < JsonContainerSize(value->val.binary.data); i++)
		names = lappend(names, json_scalar_text(
								   spec, getIthJsonbValueFromContainer(value->val.binary.data, i)));
	return join_strings(names, ", ");
}

/* Set the options that a JSON object names. */
void
options_apply(Options *options, const char *json, OptionScope scope)
{
	Jsonb *object = DatumGetJsonbP(value_from_text(json, JSONBOID));
	JsonbIterator *iterator;
	JsonbIteratorToken token;
	JsonbValue value;

	if (!JB_ROOT_IS_OBJECT(object))
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("options must be a JSON object"),
				 errhint("Write them like this: '{\"chunk_rows\": 100000}'.")));

	iterator = JsonbIteratorInit(&object->root);
	while ((token = JsonbIteratorNext(&iterator, &value, true)) != WJB_DONE)
	{
		OptionId id;

		if (token != WJB_KEY)
			continue;
		id = find_option(pnstrdup(value.val.string.val, value.val.string.len), scope);
		(void) JsonbIteratorNext(&iterator, &value, true);
		options_set(options, id, json_value_text(&specs[id], &value));
	}
}

/* The options that are set and have no column of their own. */
char *
options_to_json(const Options *options, OptionScope scope)
{
	StringInfoData json;

	initStringInfo(&json);
	for (OptionId id = 0; id < OPTION_COUNT; id++)
	{
		if ((scope != SCOPE_ALL && !is_in_options_of(id, scope)) || options->values[id] == NULL)
			continue;
		appendStringInfo(&json, "%s\"%s\": ", json.len > 0 ? ", " : "", specs[id].name);
		if (specs[id].type == TYPE_ROW_COUNT || specs[id].type == TYPE_RETRY_COUNT ||
			specs[id].type == TYPE_REJECTION_COUNT || specs[id].type == TYPE_FRACTION ||
			specs[id].type == TYPE_BYTE_COUNT || specs[id].type == TYPE_OBJECT ||
			specs[id].type == TYPE_BOOL)
			appendStringInfoString(&json, options->values[id]);
		else
			escape_json(&json, options->values[id]);
	}
	return psprintf("{%s}", json.data);
}

/* Moves those that are only for this call to the result. */
Options
options_take_call(Options *options)
{
	Options call = {0};

	for (OptionId id = 0; id < OPTION_COUNT; id++)
	{
		if (!option_has(id, OF_CALL))
			continue;
		call.values[id] = options->values[id];
		options->values[id] = NULL;
		options->given[id] = false;
	}
	return call;
}

/* The name of a changed option that voids the checkpoint, or NULL. */
const char *
options_changed_reading(const Options *before, const Options *after)
{
	for (OptionId id = 0; id < OPTION_COUNT; id++)
		if ((specs[id].flags & CHANGES_READING) &&
			!same_text(option_text(before, id), option_text(after, id)))
			return specs[id].name;
	return NULL;
}

/* Whether the given options can be accepted without a look at the tables. */
bool
options_stand_alone(const Options *options)
{
	bool any_given = false;

	for (OptionId id = 0; id < OPTION_COUNT; id++)
	{
		if (options->given[id] && !(specs[id].flags & STANDS_ALONE))
			return false;
		any_given |= options->given[id];
	}
	return any_given;
}

/* Those of the schedule, or else those of the stream itself. */
bool
options_any_given(const Options *options, OptionScope scope)
{
	for (OptionId id = 0; id < OPTION_COUNT; id++)
		if (options->given[id] && option_has(id, OF_SCHEDULE) == (scope == SCOPE_SCHEDULE))
			return true;
	return false;
}

/* Whether it has any of those. */
bool
option_has(OptionId id, int flags)
{
	return specs[id].flags & flags;
}

const char *
option_name(OptionId id)
{
	return specs[id].name;
}

const char *
option_text(const Options *options, OptionId id)
{
	const char *value = options->values[id];
	bool follows_log =
		(id == OPT_DELETES || id == OPT_WRITE_MODE) && same_text(options->values[OPT_MODE], "log");

	/* Among events, deletes are always included. */
	if (id == OPT_DELETES && follows_log &&
		(value == NULL ||
		 (same_text(value, "ignore") && option_is(options, OPT_WRITE_MODE, "append"))))
		return "hard";
	if (value != NULL)
		return value;
	if (id == OPT_WRITE_MODE && follows_log && is_url(options->values[OPT_DESTINATION]) &&
		!same_text(options->values[OPT_FORMAT], "iceberg"))
		return "append";
	if (id == OPT_AS_STRINGS && same_text(options->values[OPT_FORMAT], "iceberg"))
		return "time";
	if (id == OPT_DELETES && same_text(options->values[OPT_MODE], "full") &&
		!same_text(options->values[OPT_WRITE_MODE], "append"))
		return "hard";
	if (id == OPT_DELETES && same_text(options->values[OPT_CONSISTENT], "true") &&
		!same_text(options->values[OPT_WRITE_MODE], "append"))
		return "hard";
	if (id == OPT_COMPRESSION && same_text(options->values[OPT_FORMAT], "csv"))
		return "none";
	return specs[id].default_value;
}

/* Zero if the option is unset and has no default. */
int64
option_int(const Options *options, OptionId id)
{
	const char *text = option_text(options, id);

	return text ? pg_strtoint64(text) : 0;
}

bool
option_bool(const Options *options, OptionId id)
{
	return option_is(options, id, "true");
}

bool
option_is(const Options *options, OptionId id, const char *keyword)
{
	return same_text(option_text(options, id), keyword);
}

/* Zero for a keyword. */
int64
option_milliseconds(const Options *options, OptionId id)
{
	const char *text = option_text(options, id);

	return option_find_keyword(&specs[id], text) ? 0 : duration_milliseconds(specs[id].name, text);
}

/* For a set of keywords. */
bool
option_includes(const Options *options, OptionId id, const char *keyword)
{
	return option_is(options, id, "all") || strstr(option_text(options, id), keyword) != NULL;
}
