/*
 * Where files go: a URL, and the folders that its partition variables stand for.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"
#include "utils/datetime.h"
#include "utils/timestamp.h"

#include "common/pattern.h"
#include "io/store/location.h"

/* S3 takes keys of 1,024 bytes, and file systems names of 255. */
#define MAX_URL_BYTES 700
#define MAX_SEGMENT_BYTES 255
#define HIVE_NULL "__HIVE_DEFAULT_PARTITION__"

typedef enum Level
{
	LEVEL_YEAR,
	LEVEL_YEAR_MONTH,
	LEVEL_MONTH,
	LEVEL_WEEK,
	LEVEL_DAY,
	LEVEL_HOUR,
	LEVEL_MINUTE,
	LEVEL_COUNT
} Level;

#define HAS(level) (1 << (level))
#define HAS_A_YEAR (HAS(LEVEL_YEAR) | HAS(LEVEL_YEAR_MONTH))
#define HAS_A_MONTH (HAS(LEVEL_MONTH) | HAS(LEVEL_YEAR_MONTH))

static const struct
{
	const char *name;
	int needs_one_of;
	const char *likely_missing;
} levels[LEVEL_COUNT] = {
	[LEVEL_YEAR] = {"year"},
	[LEVEL_YEAR_MONTH] = {"year_month"},
	[LEVEL_MONTH] = {"month", HAS_A_YEAR, "year"},
	[LEVEL_WEEK] = {"week", HAS_A_YEAR, "year"},
	[LEVEL_DAY] = {"day", HAS_A_MONTH | HAS(LEVEL_WEEK), "month"},
	[LEVEL_HOUR] = {"hour", HAS(LEVEL_DAY), "day"},
	[LEVEL_MINUTE] = {"minute", HAS(LEVEL_HOUR), "hour"},
};

static void
report_invalid(const char *url, const char *problem, const char *hint)
{
	/* A URL with a user may have a password too. */
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					url[0] == '\0' || strchr(url, '@') || strlen(url) > MAX_URL_BYTES
						? errmsg("the destination %s", problem)
						: errmsg("destination \"%s\" %s", url, problem),
					errhint("%s", hint)));
}

static char *
variable_of(Level level)
{
	return psprintf("{part_%s}", levels[level].name);
}

/* LEVEL_COUNT for any other segment. */
static Level
level_of(const char *segment)
{
	Level level = 0;

	while (level < LEVEL_COUNT &&
		   (segment[0] != '{' || pg_strcasecmp(segment, variable_of(level)) != 0))
		level++;
	return level;
}

static void
check_literal_segment(const char *url, const char *segment)
{
	for (const char *next = segment; *next; next++)
		if ((unsigned char) *next < ' ' || *next == 0x7F)
			report_invalid("", "has a control character", "Remove it.");
	if (strcmp(segment, "..") == 0)
		report_invalid(url, "has the folder \"..\"", "Write the path without it.");
	if (strlen(segment) > MAX_SEGMENT_BYTES)
		report_invalid(url, "has too long a folder name",
					   "The limit is " CppAsString2(MAX_SEGMENT_BYTES) " bytes.");
	if (strpbrk(segment, "{}") != NULL)
		report_invalid(
			url,
			psprintf("has an unknown variable, or one that is only part of a folder's name: %s",
					 segment),
			"The variables are " NAME_VARIABLE ", " SCHEMA_VARIABLE " and " TABLE_VARIABLE
			"; and, each as a whole folder, {part_year}, {part_year_month}, {part_month}, {part_week}, {part_day}, {part_hour} and {part_minute}.");
}

static void
add_segment(Location *location, const char *url, char *segment)
{
	Level level = level_of(segment);

	if (level == LEVEL_COUNT)
		check_literal_segment(url, segment);
	else if (location->levels & HAS(level))
		report_invalid(url, psprintf("has %s twice", variable_of(level)), "Remove one.");
	else
	{
		location->levels |= HAS(level);
		segment = variable_of(level);
	}
	if (location->levels == 0)
		location->root = psprintf("%s%s/", location->root, segment);
	else
		location->segments = lappend(location->segments, segment);
	location->url = psprintf("%s/%s", location->url, segment);
}

/* Returns the rest. */
static char *
take_scheme(Location *location, char *url)
{
	char *rest = strstr(url, "://") + strlen("://");
	size_t length = strcspn(rest, "/");

	if (pg_strncasecmp(url, "file:///", strlen("file:///")) == 0)
	{
		*location = (Location){"file://", NULL, "/"};
		return rest;
	}
	if (pg_strncasecmp(url, "file://", strlen("file://")) == 0)
		report_invalid(url, "is not an absolute path",
					   "Write three slashes, as in file:///var/lib/exports.");
	if (pg_strncasecmp(url, "s3://", strlen("s3://")) != 0)
		report_invalid(url, "is a URL of an unknown kind",
					   "Give a table, file:///path or s3://bucket/path.");
	*location = (Location){psprintf("s3://%.*s", (int) length, rest), pnstrdup(rest, length), ""};
	if (!is_bucket_name(location->bucket))
		report_invalid(url, "has no valid bucket name",
					   "Write s3://bucket/path. Credentials belong in incsync_create_storage.");
	return rest + length;
}

/* For one whose {stream_...} variables have their values. */
Location *
location_parse(const char *url)
{
	Location *location = palloc0(sizeof(Location));
	char *state = NULL;

	if (strlen(url) > MAX_URL_BYTES)
		report_invalid(url, "is too long", "The limit is " CppAsString2(MAX_URL_BYTES) " bytes.");
	for (char *segment = strtok_r(take_scheme(location, trim_spaces(url)), "/", &state);
		 segment != NULL; segment = strtok_r(NULL, "/", &state))
		if (strcmp(segment, ".") != 0 &&
			!(strncmp(segment, "*.", 2) == 0 && (state == NULL || *state == '\0')))
			add_segment(location, url, segment);

	if (strcmp(location->root, "/") == 0)
		report_invalid(url, "is the root of the file system", "Name a folder.");
	for (Level level = 0; level < LEVEL_COUNT; level++)
		if ((location->levels & HAS(level)) && levels[level].needs_one_of != 0 &&
			!(location->levels & levels[level].needs_one_of))
			report_invalid(url,
						   psprintf("has %s, but not {part_%s}", variable_of(level),
									levels[level].likely_missing),
						   "Add that, or rows from different periods would share a folder.");
	return location;
}

/* As a URL.  folder is below the root, and either may be empty. */
char *
location_describe(const Location *location, const char *folder, const char *name)
{
	return psprintf("%s%s%s%s",
					location->bucket ? psprintf("s3://%s/", location->bucket) : "file://",
					location->root, folder, name);
}

/* The names of the columns that a reader makes of the folders. */
List *
location_partition_keys(const Location *location, const char *column)
{
	List *keys = NIL;

	for (Level level = 0; level < LEVEL_COUNT; level++)
		if (location->levels & HAS(level))
			keys = lappend(keys, psprintf("%s_%s", column, levels[level].name));
	return keys;
}

/* For date_trunc: no partition ends inside one. */
const char *
partition_unit(const Location *location)
{
	Level finest = pg_leftmost_one_pos32(location->levels);

	if (finest == LEVEL_WEEK && (location->levels & HAS_A_MONTH))
		return "day";
	return levels[finest == LEVEL_YEAR_MONTH ? LEVEL_MONTH : finest].name;
}

static struct pg_tm
parts_of(Timestamp time)
{
	struct pg_tm parts;
	fsec_t fraction;

	if (timestamp2tm(time, NULL, &parts, &fraction, NULL, NULL) != 0)
		ereport(ERROR,
				(errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE), errmsg("timestamp out of range")));
	return parts;
}

static Timestamp
midnight(int julian_day)
{
	return (julian_day - (int64) POSTGRES_EPOCH_JDATE) * USECS_PER_DAY;
}

/* The start of the period that has the time, or with next 1 of the one after. */
static Timestamp
period_start(Level level, Timestamp time, int next)
{
	struct pg_tm parts = parts_of(time);
	int day = date2j(parts.tm_year, parts.tm_mon, parts.tm_mday);
	int month = parts.tm_mon - 1 + next;

	switch (level)
	{
		case LEVEL_YEAR:
			return midnight(date2j(parts.tm_year + next, 1, 1));
		case LEVEL_WEEK:
			return midnight(day - (j2day(day) + 6) % 7 + 7 * next);
		case LEVEL_DAY:
			return midnight(day + next);
		case LEVEL_HOUR:
			return midnight(day) + (parts.tm_hour + next) * USECS_PER_HOUR;
		case LEVEL_MINUTE:
			return midnight(day) + parts.tm_hour * USECS_PER_HOUR +
				   (parts.tm_min + next) * USECS_PER_MINUTE;
		default:
			return midnight(
				date2j(parts.tm_year + month / MONTHS_PER_YEAR, month % MONTHS_PER_YEAR + 1, 1));
	}
}

/* A week's year is its ISO year, unless a month says otherwise. */
static bool
has_iso_year(const Location *location)
{
	return (location->levels & HAS(LEVEL_WEEK)) && !(location->levels & HAS_A_MONTH);
}

static bool
cuts_at(const Location *location, Level level)
{
	return (location->levels & HAS(level)) && !(level == LEVEL_YEAR && has_iso_year(location));
}

Timestamp
partition_start(const Location *location, Timestamp time)
{
	Timestamp start = DT_NOBEGIN;

	if (TIMESTAMP_NOT_FINITE(time))
		ereport(
			ERROR,
			(errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
			 errmsg(
				 "a row has an infinite value in the partition column, which no folder stands for"),
			 errhint(
				 "Correct it at the source, leave it out with option where, or make it NULL in a query.")));
	for (Level level = 0; level < LEVEL_COUNT; level++)
		if (cuts_at(location, level))
			start = Max(start, period_start(level, time, 0));
	return start;
}

Timestamp
partition_end(const Location *location, Timestamp start)
{
	Timestamp end = DT_NOEND;

	for (Level level = 0; level < LEVEL_COUNT; level++)
		if (cuts_at(location, level))
			end = Min(end, period_start(level, start, 1));
	return end;
}

static char *
value_of_level(const Location *location, Level level, Timestamp start)
{
	struct pg_tm parts = parts_of(start);

	switch (level)
	{
		case LEVEL_YEAR:
			return psprintf("%04d", has_iso_year(location)
										? date2isoyear(parts.tm_year, parts.tm_mon, parts.tm_mday)
										: parts.tm_year);
		case LEVEL_YEAR_MONTH:
			return psprintf("%04d-%02d", parts.tm_year, parts.tm_mon);
		case LEVEL_WEEK:
			return psprintf("%02d", date2isoweek(parts.tm_year, parts.tm_mon, parts.tm_mday));
		default:
			return psprintf("%02d", level == LEVEL_MONTH  ? parts.tm_mon
									: level == LEVEL_DAY  ? parts.tm_mday
									: level == LEVEL_HOUR ? parts.tm_hour
														  : parts.tm_min);
	}
}

/* Below the root, with a final slash.  Empty without partition variables. */
char *
partition_folder(const Location *location, const char *column, Timestamp start)
{
	/* Readers pass over a folder that begins with an underscore. */
	const char *label = column && column[0] == '_' ? psprintf("%%5F%s", as_folder_name(column) + 1)
												   : as_folder_name(column);
	char *folder = "";

	foreach_ptr (char, segment, location->segments)
	{
		Level level = level_of(segment);

		if (level == LEVEL_COUNT)
			folder = psprintf("%s%s/", folder, segment);
		else
			folder = psprintf("%s%s_%s=%s/", folder, label, levels[level].name,
							  start == DEFAULT_PARTITION ? HIVE_NULL
														 : value_of_level(location, level, start));
	}
	return folder;
}
