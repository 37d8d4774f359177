/*
 * Checking the value of an option as users type it, and giving it one spelling.
 */
#include "postgres.h"

#include "pgtime.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "common/names.h"
#include "common/query.h"
#include "common/values.h"

#define MAX_VALUE_BYTES 65536
#define MAX_STREAM_NAME_BYTES 255
#define MAX_RETRIES 1000
#define MAX_REJECTIONS 100000
#define MAX_WORKERS 64
#define SHORTEST_REDISCOVERY_MS (INT64CONST(1000) * SECS_PER_MINUTE)
#define LONGEST_REDISCOVERY_MS (INT64CONST(1000) * SECS_PER_HOUR * 8760)
#define MAX_DURATION_YEARS 1000

static void report_invalid(const char *name, const char *value, const char *hint)
	__attribute__((noreturn));

static void
report_invalid(const char *name, const char *value, const char *hint)
{
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("invalid value for %s: \"%s\"", name, value), errhint("%s", hint)));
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
					   psprintf("Give a JSON object, as in %s.", spec->keywords));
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

char *
option_find_keyword(const OptionSpec *spec, const char *value)
{
	foreach_ptr (char, keyword, spec->keywords ? split_column_list(spec->keywords) : NIL)
		if (pg_strcasecmp(value, keyword) == 0)
			return keyword;
	return NULL;
}

static char *
check_keyword(const OptionSpec *spec, const char *value)
{
	char *keyword = option_find_keyword(spec, value);

	if (keyword == NULL)
		report_invalid(spec->name, value, psprintf("Valid values are: %s.", spec->keywords));
	return keyword;
}

/* In the order of the option's own list. */
static char *
check_keyword_set(const OptionSpec *spec, const char *value)
{
	List *typed = NIL;
	List *chosen = NIL;
	bool flag;

	if (parse_bool(trim_spaces(value), &flag))
		return pstrdup(flag ? "all" : "none");
	foreach_ptr (const char, word, split_column_list(value))
	{
		if (pg_strcasecmp(word, "all") == 0)
			return pstrdup("all");
		if (option_find_keyword(spec, word) != NULL)
			typed = lappend(typed, option_find_keyword(spec, word));
		else if (word[0] != '\0' && pg_strcasecmp(trim_spaces(value), "none") != 0)
			report_invalid(spec->name, word,
						   psprintf("Give all, none, or a list of: %s.", spec->keywords));
	}
	foreach_ptr (char, keyword, split_column_list(spec->keywords))
		if (names_contain(typed, keyword))
			chosen = lappend(chosen, keyword);
	return chosen ? join_strings(chosen, ", ") : pstrdup("none");
}

static char *
check_duration(const OptionSpec *spec, const char *value)
{
	char *keyword = option_find_keyword(spec, value);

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

/*
 * An offset such as UTC+2 is refused, because POSIX and ISO 8601 give its sign opposite
 * meanings.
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

char *
option_check_value(const OptionSpec *spec, const char *value)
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
		case TYPE_KEYWORD_SET:
			return check_keyword_set(spec, value);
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
		case TYPE_REJECTION_COUNT:
			return check_small_count(spec, value, 0, MAX_REJECTIONS);
		case TYPE_WORKER_COUNT:
			return option_find_keyword(spec, value)
					   ? option_find_keyword(spec, value)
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
