/*
 * Five-field cron expressions, with the rules of Vixie cron, which pg_cron has too.
 */
#include "postgres.h"

#include "utils/datetime.h"

#include "common/names.h"
#include "schedule/cron.h"

#define FIELD_COUNT 5
#define SPACES " \t\r\n"
#define LAST_DAY 0
#define DAYS_IN_WEEK 7
#define BIT(value) (UINT64CONST(1) << (value))

/* A given weekday falls on 29 February every 28 years, or after 40 around a century. */
#define LONGEST_SEARCH_DAYS (41 * 366)

typedef struct Field
{
	const char *name;
	int lowest;
	int highest;
	const char *const *names; /* from lowest on; ends with NULL */
} Field;

static const char *const month_names[] = {"january",  "february", "march",	"april",	 "may",
										  "june",	  "july",	  "august", "september", "october",
										  "november", "december", NULL};
static const char *const weekday_names[] = {"sunday",	"monday", "tuesday",  "wednesday",
											"thursday", "friday", "saturday", NULL};

static const Field minute_field = {"minute", 0, 59};
static const Field hour_field = {"hour", 0, 23};
static const Field day_field = {"day of the month", 1, 31};
static const Field month_field = {"month", 1, 12, month_names};
static const Field weekday_field = {"day of the week", 0, 7, weekday_names};

static const char *const shorthands[][2] = {
	{"hourly", "0 * * * *"},   {"daily", "0 0 * * *"},	 {"midnight", "0 0 * * *"},
	{"weekly", "0 0 * * 0"},   {"monthly", "0 0 1 * *"}, {"yearly", "0 0 1 1 *"},
	{"annually", "0 0 1 1 *"},
};

static List *
split_at(const char *text, const char *separators)
{
	List *parts = NIL;

	for (text += strspn(text, separators); *text; text += strspn(text, separators))
	{
		size_t length = strcspn(text, separators);

		parts = lappend(parts, pnstrdup(text, length));
		text += length;
	}
	return parts;
}

static void report_bad_field(const Field *field, const char *text) __attribute__((noreturn));

static void
report_bad_field(const Field *field, const char *text)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		 errmsg("invalid %s in schedule: \"%s\"", field->name, text),
		 errhint(
			 "Give *, a number from %d to %d%s, a range a-b, a step such as */2 or a-b/2, or a list of those.",
			 field->lowest, field->highest, field->names ? " or a name" : "")));
}

/* Steps over a number or a name of three letters or more.  Returns -1 if there is none. */
static int
take_value(const Field *field, const char **next)
{
	const char *start = *next;
	size_t length = strspn(start, "0123456789");

	if (length > 0)
	{
		*next += length;
		return length <= 4 ? (int) strtol(start, NULL, 10) : -1;
	}

	while (isalpha((unsigned char) start[length]))
		length++;
	*next += length;
	for (int i = 0; field->names != NULL && field->names[i] != NULL && length >= 3; i++)
		if (pg_strncasecmp(start, field->names[i], length) == 0)
			return field->lowest + i;
	return -1;
}

static int
period_of(const Field *field)
{
	return field == &weekday_field ? DAYS_IN_WEEK : field->highest - field->lowest + 1;
}

/* A range may wrap around, as in fri-mon. */
static uint64
range_bits(const Field *field, int first, int last, int step)
{
	int period = period_of(field);
	uint64 bits = 0;

	for (int value = first; value <= (last < first ? last + period : last); value += step)
		bits |= BIT(field->lowest + (value - field->lowest) % period);
	return bits;
}

static uint64
parse_item(const Field *field, const char *text)
{
	const char *next = text;
	int first = field->lowest;
	int last = field->highest;
	int step = 1;

	if (field == &day_field && (strcmp(text, "$") == 0 || pg_strcasecmp(text, "L") == 0))
		return BIT(LAST_DAY);

	if (*next == '*' || *next == '?')
		next++;
	else
	{
		first = take_value(field, &next);
		if (*next == '-')
		{
			next++;
			last = take_value(field, &next);
		}
		else if (*next != '/')
			last = first;
	}
	if (*next == '/')
	{
		next++;
		step = take_value(&minute_field, &next);
	}

	if (*next != '\0' || step < 1 || Min(first, last) < field->lowest ||
		Max(first, last) > field->highest)
		report_bad_field(field, text);
	if (step > period_of(field))
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg("the step of \"%s\" is longer than the %s field", text, field->name),
			 errhint(
				 "Cron cannot count across fields. Give an interval instead, such as '90 minutes'.")));
	return range_bits(field, first, last, step);
}

static uint64
parse_field(const Field *field, const char *text)
{
	uint64 bits = 0;

	foreach_ptr (char, item, split_at(text, "," SPACES))
		bits |= parse_item(field, item);
	if (bits == 0)
		report_bad_field(field, text);
	return bits;
}

uint64
cron_parse_weekdays(const char *text)
{
	return parse_field(&weekday_field, text);
}

static const char *
expand_shorthand(const char *text)
{
	const char *word = trim_spaces(text);

	for (int i = 0; i < lengthof(shorthands); i++)
		if (pg_strcasecmp(word + (word[0] == '@'), shorthands[i][0]) == 0)
			return shorthands[i][1];
	return text;
}

/* Whether it was meant as one, rather than as an interval, which may have five words too. */
bool
is_cron_expression(const char *text)
{
	List *words = split_at(expand_shorthand(text), SPACES);
	const char *second = list_length(words) > 1 ? lsecond(words) : "";

	if (strpbrk(expand_shorthand(text), "*$?") != NULL ||
		(list_length(words) == 1 && *(char *) linitial(words) == '@'))
		return true;
	return list_length(words) > 2 && isdigit((unsigned char) *(char *) linitial(words)) &&
		   second[strspn(second, "0123456789,-/")] == '\0';
}

static bool
is_star(const char *field)
{
	return field[0] == '*' || field[0] == '?';
}

Cron
cron_parse(const char *text)
{
	List *fields = split_at(expand_shorthand(text), SPACES);
	Cron cron;

	if (list_length(fields) != FIELD_COUNT)
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("invalid schedule: \"%s\"", text),
			 errhint(
				 "A cron expression has five fields: minute, hour, day of the month, month and day of the week. "
				 "Or give @hourly, @daily, @weekly, @monthly, @yearly, or an interval such as '30 seconds'.")));

	cron.minutes = parse_field(&minute_field, linitial(fields));
	cron.hours = parse_field(&hour_field, lsecond(fields));
	cron.days = parse_field(&day_field, lthird(fields));
	cron.months = parse_field(&month_field, lfourth(fields));
	cron.weekdays = parse_field(&weekday_field, llast(fields));
	cron.either_day_matches = !is_star(lthird(fields)) && !is_star(llast(fields));
	cron.is_fixed_time = !is_star(linitial(fields)) && !is_star(lsecond(fields));
	return cron;
}

static bool
day_matches(const Cron *cron, int julian_day)
{
	int year;
	int month;
	int day;
	bool by_date;
	bool by_weekday = cron->weekdays & BIT(j2day(julian_day));

	j2date(julian_day, &year, &month, &day);
	by_date = (cron->days & BIT(day)) ||
			  ((cron->days & BIT(LAST_DAY)) && day == day_tab[isleap(year)][month - 1]);
	return (cron->months & BIT(month)) &&
		   (cron->either_day_matches ? by_date || by_weekday : by_date && by_weekday);
}

/* Both are readings of a clock, in seconds since the Julian epoch. */
static int64
next_reading(const Cron *cron, int64 after)
{
	const int minutes_per_day = HOURS_PER_DAY * MINS_PER_HOUR;
	int64 first_minute = after / SECS_PER_MINUTE + 1;
	int first_day = (int) (first_minute / minutes_per_day);

	for (int day = first_day; day < first_day + LONGEST_SEARCH_DAYS; day++)
	{
		if (!day_matches(cron, day))
			continue;
		for (int minute = day == first_day ? (int) (first_minute % minutes_per_day) : 0;
			 minute < minutes_per_day; minute++)
			if ((cron->hours & BIT(minute / MINS_PER_HOUR)) &&
				(cron->minutes & BIT(minute % MINS_PER_HOUR)))
				return ((int64) day * minutes_per_day + minute) * SECS_PER_MINUTE;
	}
	return CRON_NEVER;
}

ZonePeriod
zone_period_at(const pg_tz *zone, pg_time_t time)
{
	ZonePeriod period = {0};
	int is_dst;

	if (pg_next_dst_boundary(&time, &period.offset, &is_dst, &period.end, &period.next_offset,
							 &is_dst, zone) != 1)
		period.end = CRON_NEVER;
	return period;
}

/* Whether clocks have gone back, and show this time for the second time. */
static bool
is_repeated(const pg_tz *zone, pg_time_t time)
{
	ZonePeriod earlier = zone_period_at(zone, time - SECS_PER_DAY);

	return earlier.end <= time && time < earlier.end + earlier.offset - earlier.next_offset;
}

/* A fixed time that clocks skip fires when they jump, and one that they repeat the first time. */
pg_time_t
cron_next(const Cron *cron, const pg_tz *zone, pg_time_t after)
{
	const int64 epoch = (int64) UNIX_EPOCH_JDATE * SECS_PER_DAY;
	pg_time_t limit = after + (int64) LONGEST_SEARCH_DAYS * SECS_PER_DAY;
	ZonePeriod period = zone_period_at(zone, after);

	while (after < limit)
	{
		int64 reading = next_reading(cron, epoch + after + period.offset);
		pg_time_t time = reading - epoch - period.offset;

		if (reading == CRON_NEVER)
			break;

		if (time < period.end && !(cron->is_fixed_time && is_repeated(zone, time)))
			return time;
		if (time >= period.end && cron->is_fixed_time &&
			reading - epoch - period.next_offset < period.end)
			return period.end;

		after = Min(time, period.end - 1);
		if (time >= period.end)
			period = zone_period_at(zone, period.end);
	}
	return CRON_NEVER;
}
