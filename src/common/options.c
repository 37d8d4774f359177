/*
 * The arguments and options of a stream: one table declares them all.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "pgtime.h"
#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/jsonb.h"
#include "utils/numeric.h"
#include "utils/timestamp.h"

#include "common/names.h"
#include "common/options.h"
#include "common/pattern.h"
#include "common/query.h"

#define MAX_VALUE_BYTES 65536
#define MAX_STREAM_NAME_BYTES 255
#define MAX_DURATION_YEARS 1000
#define MAX_RETRIES 1000
#define MAX_WORKERS 64
#define SHORTEST_REDISCOVERY_MS (INT64CONST(1000) * SECS_PER_MINUTE)
#define LONGEST_REDISCOVERY_MS (INT64CONST(1000) * SECS_PER_HOUR * 8760)

typedef enum OptionType
{
	TYPE_TEXT,
	TYPE_FILLED_TEXT,
	TYPE_STREAM_NAME,
	TYPE_SLOT_NAME,
	TYPE_LIST,
	TYPE_KEYWORD,
	TYPE_ROW_COUNT,
	TYPE_BYTE_COUNT,
	TYPE_DELIMITER,
	TYPE_OBJECT,
	TYPE_RETRY_COUNT,
	TYPE_WORKER_COUNT, /* or one of the keywords */
	TYPE_FRACTION,
	TYPE_DURATION, /* or one of the keywords */
	TYPE_REDISCOVERY_INTERVAL,
	TYPE_BOOL,
	TYPE_TIME_ZONE
} OptionType;

#define HAS_COLUMN 0x01		 /* stored in a column of its own, not in "options" */
#define CHANGES_READING 0x02 /* a checkpoint holds for one value of it only */
#define PER_RUN 0x04		 /* may be given to incsync_run */
#define STANDS_ALONE 0x08	 /* valid whatever the source and destination are like */
#define OF_GROUP 0x10		 /* of a wildcard stream itself, not of its members */
#define OF_SCHEDULE 0x20	 /* stored in incsync.schedules */
#define OF_FILES 0x40		 /* refused for a table */
#define OF_DYNAMIC 0x80		 /* for a dynamic table only */
#define ALSO_DYNAMIC 0x100
#define OF_LOG 0x200 /* for mode log only */

typedef struct OptionSpec
{
	const char *name;
	OptionType type;
	int flags;
	const char *default_value;
	const char *keywords; /* separated by ", " */
} OptionSpec;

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
	[OPT_WRITE_MODE] = {"write_mode", TYPE_KEYWORD, CHANGES_READING, "merge",
						"merge, append, scd2"},
	[OPT_SOURCE_TAG] = {"source_tag", TYPE_FILLED_TEXT, CHANGES_READING},
	[OPT_RETRIES] = {"retries", TYPE_RETRY_COUNT, ALSO_DYNAMIC | PER_RUN | STANDS_ALONE, "3"},
	[OPT_TIMEOUT] = {"timeout", TYPE_DURATION, ALSO_DYNAMIC | PER_RUN | STANDS_ALONE, "none",
					 "none"},
	[OPT_DELETES] = {"deletes", TYPE_KEYWORD, PER_RUN, "ignore", "ignore, hard, soft"},
	[OPT_DELETE_INTERVAL] = {"delete_interval", TYPE_DURATION, PER_RUN | STANDS_ALONE, "auto",
							 "auto"},
	[OPT_MAX_DELETE_FRACTION] = {"max_delete_fraction", TYPE_FRACTION, PER_RUN | STANDS_ALONE,
								 "0.5"},
	[OPT_ON_SCHEMA_CHANGE] = {"on_schema_change", TYPE_KEYWORD, PER_RUN | STANDS_ALONE, NULL,
							  "evolve, ignore, fail"},
	[OPT_SYNC_SEQUENCES] = {"sync_sequences", TYPE_BOOL, PER_RUN | STANDS_ALONE, "false"},
	[OPT_WAIT_FOR_TABLE] = {"wait_for_table", TYPE_BOOL, 0, "false"},
	[OPT_REDISCOVERY_INTERVAL] = {"rediscovery_interval", TYPE_REDISCOVERY_INTERVAL, 0, "15m"},
	[OPT_EXCLUDE_TABLES] = {"exclude_tables", TYPE_LIST, OF_GROUP},
	[OPT_FALLBACK_CURSOR] = {"fallback_cursor", TYPE_LIST, OF_GROUP, "xmin"},
	[OPT_STORAGE] = {"storage", TYPE_FILLED_TEXT, OF_FILES},
	[OPT_FORMAT] = {"format", TYPE_KEYWORD, OF_FILES | CHANGES_READING, "parquet", "parquet, csv"},
	[OPT_COMPRESSION] = {"compression", TYPE_KEYWORD, OF_FILES, "zstd", "zstd, snappy, gzip, none"},
	[OPT_PARTITION_COLUMN] = {"partition_column", TYPE_FILLED_TEXT, OF_FILES | CHANGES_READING},
	[OPT_PARTITION_TIMEZONE] = {"partition_timezone", TYPE_TIME_ZONE, OF_FILES | CHANGES_READING,
								"UTC"},
	[OPT_FILE_MAX_ROWS] = {"file_max_rows", TYPE_ROW_COUNT, OF_FILES},
	[OPT_FILE_MAX_BYTES] = {"file_max_bytes", TYPE_BYTE_COUNT, OF_FILES},
	[OPT_DELIMITER] = {"delimiter", TYPE_DELIMITER, OF_FILES, ","},
	[OPT_HEADER] = {"header", TYPE_BOOL, OF_FILES, "true"},
	[OPT_ESCAPE_FORMULAS] = {"escape_formulas", TYPE_BOOL, OF_FILES, "false"},
	[OPT_COLUMN_TYPES] = {"column_types", TYPE_OBJECT, OF_FILES},
	[OPT_ADOPT_FILES] = {"adopt_files", TYPE_BOOL, OF_FILES | PER_RUN, "false"},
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
};

static void report_invalid(const char *name, const char *value, const char *hint)
	__attribute__((noreturn));

static void
report_invalid(const char *name, const char *value, const char *hint)
{
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("invalid value for %s: \"%s\"", name, value), errhint("%s", hint)));
}

/* Accepts 500000, 500,000 and 500_000. */
static char *
check_row_count(const OptionSpec *spec, const char *value)
{
	const char *hint = "Give a whole number of rows from 1 to 10^15.";
	const int64 largest = INT64CONST(1000000000000000);
	int64 count = 0;

	for (const char *next = value; *next; next++)
	{
		if ((*next == ',' || *next == '_') && count > 0 && strspn(next + 1, "0123456789") == 3)
			continue;
		if (!isdigit((unsigned char) *next) || count > largest)
			report_invalid(spec->name, value, hint);
		count = count * 10 + (*next - '0');
	}
	if (count < 1 || count > largest)
		report_invalid(spec->name, value, hint);
	return int_to_text(count);
}

/* Accepts 1000000, 64MB and 1.5 GiB. */
static char *
check_byte_count(const OptionSpec *spec, const char *value)
{
	static const char *const units[][3] = {{"", "b", "bytes"},
										   {"k", "kb", "kib"},
										   {"m", "mb", "mib"},
										   {"g", "gb", "gib"},
										   {"t", "tb", "tib"}};
	char *end;
	double bytes = strtod(value, &end);

	if (*end == ',' || *end == '_')
		return check_row_count(spec, value);
	for (int power = 0; power < lengthof(units); power++, bytes *= 1024)
		for (int i = 0; i < lengthof(units[0]); i++)
			if (pg_strcasecmp(trim_spaces(end), units[power][i]) == 0 && bytes >= 1 &&
				bytes <= 1e15)
				return int_to_text((int64) bytes);
	report_invalid(spec->name, value, "Give a number of bytes, or a size such as 128MB.");
}

static char *
check_delimiter(const OptionSpec *spec, const char *value)
{
	if (strcmp(value, "\\t") == 0 || pg_strcasecmp(value, "tab") == 0)
		return pstrdup("\t");
	if (strlen(value) != 1 || IS_HIGHBIT_SET(value[0]) || strchr("\"\r\n", value[0]) != NULL)
		report_invalid(
			spec->name, value,
			"Give one ASCII character that is neither a quote nor a line break, or tab.");
	return pstrdup(value);
}

static char *
check_object(const OptionSpec *spec, const char *value)
{
	if (trim_spaces(value)[0] != '{')
		report_invalid(spec->name, value,
					   "Give a JSON object, as in {\"price\": \"decimal(18,4)\"}.");
	return value_to_text(value_from_text(value, JSONBOID), JSONBOID);
}

static char *
check_small_count(const OptionSpec *spec, const char *value, int least, int most)
{
	char *end;
	long count = strtol(value, &end, 10);

	if (end == value || *end != '\0' || count < least || count > most)
		report_invalid(spec->name, value,
					   psprintf("Give a whole number from %d to %d%s%s.", least, most,
								spec->keywords ? ", or " : "",
								spec->keywords ? spec->keywords : ""));
	return int_to_text(count);
}

/* Accepts 0.25 and 25%. */
static char *
check_fraction(const OptionSpec *spec, const char *value)
{
	char *end;
	double number = strtod(value, &end);
	const char *unit = trim_spaces(end);
	double fraction = strcmp(unit, "%") == 0 ? number / 100 : number;

	if (end == value || (unit[0] != '\0' && strcmp(unit, "%") != 0) ||
		!(fraction >= 0 && fraction <= 1))
		report_invalid(spec->name, value,
					   "Give a number from 0 to 1, or a percentage such as \"25%\".");
	return psprintf("%.15g", fraction);
}

static char *
find_keyword(const OptionSpec *spec, const char *value)
{
	ListCell *cell;

	foreach (cell, spec->keywords ? split_column_list(spec->keywords) : NIL)
		if (pg_strcasecmp(value, lfirst(cell)) == 0)
			return lfirst(cell);
	return NULL;
}

static char *
check_keyword(const OptionSpec *spec, const char *value)
{
	char *keyword = find_keyword(spec, value);

	if (keyword == NULL)
		report_invalid(spec->name, value, psprintf("Valid values are: %s.", spec->keywords));
	return keyword;
}

static char *
check_duration(const OptionSpec *spec, const char *value)
{
	char *keyword = find_keyword(spec, value);

	if (keyword != NULL)
		return keyword;
	(void) parse_duration(spec->name, value);
	return pstrdup(value);
}

static char *
check_rediscovery_interval(const OptionSpec *spec, const char *value)
{
	int64 milliseconds = duration_milliseconds(spec->name, value);

	if (milliseconds < SHORTEST_REDISCOVERY_MS || milliseconds > LONGEST_REDISCOVERY_MS)
		report_invalid(spec->name, value, "Give a duration from 1m to 8760h.");
	return pstrdup(value);
}

static char *
check_bool(const OptionSpec *spec, const char *value)
{
	bool flag;

	if (!parse_bool(value, &flag))
		report_invalid(spec->name, value, "Give true or false.");
	return pstrdup(flag ? "true" : "false");
}

/* An offset such as UTC+2 is refused, because POSIX and ISO 8601 give its sign opposite meanings.
 */
static char *
check_time_zone(const OptionSpec *spec, const char *value)
{
	pg_tz *zone = isalpha((unsigned char) value[0]) && (strchr(value, '/') || !strpbrk(value, "+-"))
					  ? pg_tzset(value)
					  : NULL;

	if (zone == NULL)
		report_invalid(spec->name, value,
					   "Give a name from pg_timezone_names, such as Europe/Paris.");
	return pstrdup(pg_get_timezone_name(zone));
}

static char *
check_slot_name(const OptionSpec *spec, const char *value)
{
	char *name = folded_name(trim_spaces(value));

	if (name[0] == '\0' || strlen(name) >= NAMEDATALEN ||
		name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_")] != '\0')
		report_invalid(spec->name, value,
					   psprintf("Give up to %d letters, digits and underscores.", NAMEDATALEN - 1));
	return name;
}

static char *
check_value(const OptionSpec *spec, const char *value)
{
	size_t limit = spec->type == TYPE_STREAM_NAME ? MAX_STREAM_NAME_BYTES : MAX_VALUE_BYTES;

	if (strlen(value) > limit)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg("value for %s is too long", spec->name),
						errhint("The limit is %zu bytes.", limit)));

	switch (spec->type)
	{
		case TYPE_STREAM_NAME:
			if (value[strspn(value, " \t\r\n")] == '\0' || strpbrk(value, "*?"))
				report_invalid(spec->name, value,
							   "Choose a name that is not blank and has no * or ? in it.");
			break;
		case TYPE_FILLED_TEXT:
			if (trim_spaces(value)[0] == '\0')
				report_invalid(spec->name, value, "Give some text, or NULL for none.");
			break;
		case TYPE_SLOT_NAME:
			return check_slot_name(spec, value);
		case TYPE_KEYWORD:
			return check_keyword(spec, value);
		case TYPE_ROW_COUNT:
			return check_row_count(spec, value);
		case TYPE_BYTE_COUNT:
			return check_byte_count(spec, value);
		case TYPE_DELIMITER:
			return check_delimiter(spec, value);
		case TYPE_OBJECT:
			return check_object(spec, value);
		case TYPE_RETRY_COUNT:
			return check_small_count(spec, value, 0, MAX_RETRIES);
		case TYPE_WORKER_COUNT:
			return find_keyword(spec, value) ? find_keyword(spec, value)
											 : check_small_count(spec, value, 1, MAX_WORKERS);
		case TYPE_FRACTION:
			return check_fraction(spec, value);
		case TYPE_DURATION:
			return check_duration(spec, value);
		case TYPE_REDISCOVERY_INTERVAL:
			return check_rediscovery_interval(spec, value);
		case TYPE_BOOL:
			return check_bool(spec, value);
		case TYPE_TIME_ZONE:
			return check_time_zone(spec, value);
		case TYPE_TEXT:
		case TYPE_LIST:
			break;
	}
	return pstrdup(value);
}

/* A NULL value resets the option. */
void
options_set(Options *options, OptionId id, const char *value)
{
	options->values[id] = value ? check_value(&specs[id], value) : NULL;
	options->given[id] = true;
}

/* Whether the column "options" of incsync.schedules has it, or else that of incsync.streams. */
static bool
is_in_options_of(OptionId id, OptionScope scope)
{
	return !(specs[id].flags & HAS_COLUMN) &&
		   option_is_of_schedule(id) == (scope == SCOPE_SCHEDULE);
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
	if (spec->type != TYPE_LIST || value->type != jbvBinary ||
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
		if (!is_in_options_of(id, scope) || options->values[id] == NULL)
			continue;
		appendStringInfo(&json, "%s\"%s\": ", json.len > 0 ? ", " : "", specs[id].name);
		if (specs[id].type == TYPE_ROW_COUNT || specs[id].type == TYPE_RETRY_COUNT ||
			specs[id].type == TYPE_FRACTION || specs[id].type == TYPE_BYTE_COUNT ||
			specs[id].type == TYPE_OBJECT || specs[id].type == TYPE_BOOL)
			appendStringInfoString(&json, options->values[id]);
		else
			escape_json(&json, options->values[id]);
	}
	return psprintf("{%s}", json.data);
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
		if (options->given[id] && option_is_of_schedule(id) == (scope == SCOPE_SCHEDULE))
			return true;
	return false;
}

bool
option_is_of_schedule(OptionId id)
{
	return specs[id].flags & OF_SCHEDULE;
}

bool
option_is_of_group(OptionId id)
{
	return specs[id].flags & OF_GROUP;
}

bool
option_is_of_files(OptionId id)
{
	return specs[id].flags & OF_FILES;
}

bool
option_is_of_log(OptionId id)
{
	return specs[id].flags & OF_LOG;
}

bool
option_is_of_dynamic_table(OptionId id)
{
	return specs[id].flags & OF_DYNAMIC;
}

bool
option_fits_dynamic_table(OptionId id)
{
	return specs[id].flags & (OF_DYNAMIC | ALSO_DYNAMIC | OF_SCHEDULE);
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
	if (id == OPT_WRITE_MODE && follows_log && is_url(options->values[OPT_DESTINATION]))
		return "append";
	if (id == OPT_DELETES && same_text(options->values[OPT_MODE], "full") &&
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

	return find_keyword(&specs[id], text) ? 0 : duration_milliseconds(specs[id].name, text);
}

/* Only for types whose input holds no resource, so that no subtransaction is needed. */
static bool
try_input(const char *text, Oid type, Datum *value)
{
	MemoryContext context = CurrentMemoryContext;
	volatile bool is_valid = true;

	PG_TRY();
	{
		*value = value_from_text(text, type);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		if (ERRCODE_TO_CATEGORY(geterrcode()) != ERRCODE_DATA_EXCEPTION)
			PG_RE_THROW();
		FlushErrorState();
		is_valid = false;
	}
	PG_END_TRY();
	return is_valid;
}

/* For a date or time type. */
Datum
parse_option_value(const char *name, const char *text, Oid type, const char *hint)
{
	Datum value = 0;

	if (!try_input(text, type, &value))
		report_invalid(name, text, hint);
	return value;
}

/* NULL if it is none.  PostgreSQL's interval input already takes 30s, 15m, 2h and bare seconds. */
Interval *
try_parse_duration(const char *text)
{
	Datum value = 0;
	Interval *duration = try_input(text, INTERVALOID, &value) ? DatumGetIntervalP(value) : NULL;

	if (duration == NULL || duration->month < 0 || duration->day < 0 || duration->time < 0 ||
		duration->month / (double) MONTHS_PER_YEAR + duration->day / DAYS_PER_YEAR +
				(double) duration->time / USECS_PER_DAY / DAYS_PER_YEAR >
			MAX_DURATION_YEARS)
		return NULL;
	return duration;
}

Interval *
parse_duration(const char *name, const char *text)
{
	Interval *duration = try_parse_duration(text);

	if (duration == NULL)
		report_invalid(name, text,
					   "Give a duration from 0 to 1000 years, such as 30s, 15m or '2 hours'.");
	return duration;
}

/* Rounded up. */
int64
duration_milliseconds(const char *name, const char *text)
{
	const Interval *duration = parse_duration(name, text);

	return ((int64) duration->month * DAYS_PER_MONTH + duration->day) * SECS_PER_DAY * 1000 +
		   (duration->time + 999) / 1000;
}
