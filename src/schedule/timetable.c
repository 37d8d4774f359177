/*
 * When a schedule fires: its rule, its time zone and its window.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/date.h"
#include "utils/datetime.h"

#include "common/names.h"
#include "common/options.h"
#include "common/values.h"
#include "schedule/cron.h"
#include "schedule/timetable.h"

#define ALL_WEEKDAYS 0x7F
#define LONGEST_WINDOW_SEARCH (USECS_PER_DAY * 366 * 9)

typedef enum RuleKind
{
	RULE_NONE,
	RULE_CRON,
	RULE_INTERVAL,
	RULE_UPSTREAM,
	RULE_CONTINUOUS
} RuleKind;

typedef struct Rule
{
	RuleKind kind;
	Cron cron;
	int64 interval;
} Rule;

struct Timetable
{
	Rule inside;
	Rule outside;
	const pg_tz *zone;

	/* In seconds of the day.  A window that crosses midnight belongs to the day it opens on. */
	bool has_window;
	int opens;
	int closes;
	uint64 weekdays;
};

static int64
parse_interval(const char *text)
{
	const char *hint =
		"Give a cron expression such as '*/5 * * * *', an interval from 1 second such as '30s', continuous, or upstream.";
	const Interval *duration = try_parse_duration(text);

	if (duration != NULL && duration->month != 0)
		hint = "Months differ in length, so give a cron expression such as '0 0 1 * *'.";
	if (duration == NULL || duration->month != 0 ||
		duration->day * USECS_PER_DAY + duration->time < USECS_PER_SEC)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("invalid schedule: \"%s\"", text), errhint("%s", hint)));
	return duration->day * USECS_PER_DAY + duration->time;
}

static Rule
parse_rule(const char *typed)
{
	const char *text = trim_spaces(typed);

	if (pg_strcasecmp(text, "upstream") == 0)
		return (Rule){RULE_UPSTREAM};
	if (pg_strcasecmp(text, "continuous") == 0)
		return (Rule){RULE_CONTINUOUS};
	if (is_cron_expression(text))
		return (Rule){RULE_CRON, cron_parse(text)};
	if (pg_strncasecmp(text, "every ", strlen("every ")) == 0)
		text += strlen("every ");
	return (Rule){RULE_INTERVAL, .interval = parse_interval(text)};
}

/* Minutes may be left out, as in 22 or 9am. */
static int
parse_time_of_day(const Options *options, OptionId id)
{
	const char *text = option_text(options, id);
	int digits = text ? (int) strspn(text, "0123456789") : 0;

	if (text == NULL)
		return 0;
	if (digits <= 2 && strchr(text, ':') == NULL)
		text = psprintf("%.*s:00%s", digits, text, text + digits);
	return (int) (DatumGetTimeADT(parse_option_value(option_name(id), text, TIMEOID,
													 "Give a time of day, such as 22:30.")) /
				  USECS_PER_SEC % SECS_PER_DAY);
}

static void
parse_window(Timetable *timetable, const Options *options)
{
	const char *weekdays = option_text(options, OPT_WINDOW_DAYS);
	const char *outside = option_text(options, OPT_OUTSIDE_WINDOW);

	timetable->has_window =
		weekdays || option_text(options, OPT_WINDOW_START) || option_text(options, OPT_WINDOW_STOP);
	timetable->opens = parse_time_of_day(options, OPT_WINDOW_START);
	timetable->closes = parse_time_of_day(options, OPT_WINDOW_STOP);
	timetable->weekdays = weekdays ? cron_parse_weekdays(weekdays) : ALL_WEEKDAYS;

	if (outside == NULL || pg_strcasecmp(outside, "none") == 0)
		return;
	timetable->outside = parse_rule(outside);
	if (!timetable->has_window || timetable->outside.kind == RULE_UPSTREAM ||
		timetable->outside.kind == RULE_CONTINUOUS)
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg("invalid value for outside_window: \"%s\"", outside),
			 errhint(
				 "It takes a cron expression or an interval, and needs window_start, window_stop or window_days.")));
}

Timetable *
timetable_parse(const char *schedule, const char *options_json)
{
	Timetable *timetable = palloc0(sizeof(Timetable));
	Options options = {0};

	options_set(&options, OPT_SCHEDULE, schedule);
	options_apply(&options, options_json, SCOPE_SCHEDULE);
	timetable->inside = parse_rule(schedule);
	timetable->zone = pg_tzset(option_text(&options, OPT_TIMEZONE));
	parse_window(timetable, &options);
	return timetable;
}

/* One without a window. other may be NULL. */
Timetable *
timetable_in_zone_of(const char *schedule, const Timetable *other)
{
	Timetable *timetable = timetable_parse(schedule, "{}");

	if (other != NULL)
		timetable->zone = other->zone;
	return timetable;
}

bool
timetable_follows_upstream(const Timetable *timetable)
{
	return timetable->inside.kind == RULE_UPSTREAM;
}

bool
timetable_is_continuous(const Timetable *timetable)
{
	return timetable->inside.kind == RULE_CONTINUOUS;
}

/* Rounds down, also before 2000. */
static pg_time_t
to_seconds(TimestampTz time)
{
	return timestamptz_to_time_t(time - (time % USECS_PER_SEC + USECS_PER_SEC) % USECS_PER_SEC);
}

static TimestampTz
from_seconds(pg_time_t seconds)
{
	return seconds == CRON_NEVER ? NEVER : time_t_to_timestamptz(seconds);
}

static int
seconds_until(int time_of_day, int now)
{
	return (time_of_day - now + SECS_PER_DAY - 1) % SECS_PER_DAY + 1;
}

/* Returns whether time is in the window, and sets the next time at which that may change. */
static bool
is_in_window(const Timetable *timetable, TimestampTz time, TimestampTz *until)
{
	pg_time_t seconds = to_seconds(time);
	ZonePeriod period = zone_period_at(timetable->zone, seconds);
	int64 reading = (int64) UNIX_EPOCH_JDATE * SECS_PER_DAY + seconds + period.offset;
	int now = (int) (reading % SECS_PER_DAY);
	int64 since_first_opening = reading - timetable->opens;

	*until = NEVER;
	if (!timetable->has_window)
		return true;

	*until = from_seconds(Min(period.end, seconds + Min(seconds_until(timetable->opens, now),
														seconds_until(timetable->closes, now))));
	return since_first_opening % SECS_PER_DAY <
			   seconds_until(timetable->closes, timetable->opens) &&
		   (timetable->weekdays >> j2day((int) (since_first_opening / SECS_PER_DAY)) & 1);
}

/* An interval counts from anchor, so that it does not drift by the time that runs take. */
static TimestampTz
rule_next(const Timetable *timetable, const Rule *rule, TimestampTz anchor, TimestampTz after)
{
	if (rule->kind == RULE_CRON)
		return from_seconds(cron_next(&rule->cron, timetable->zone, to_seconds(after)));
	if (rule->kind == RULE_INTERVAL)
		return anchor + (Max(after - anchor, 0) / rule->interval + 1) * rule->interval;
	return NEVER;
}

/*
 * The first firing later than after.  An interval that ends outside the window fires as it
 * opens.
 */
TimestampTz
timetable_next(const Timetable *timetable, TimestampTz anchor, TimestampTz after)
{
	TimestampTz inside = rule_next(timetable, &timetable->inside, anchor, after);
	TimestampTz outside = rule_next(timetable, &timetable->outside, anchor, after);
	TimestampTz limit =
		Min(inside, outside) == NEVER ? after : Min(inside, outside) + LONGEST_WINDOW_SEARCH;
	TimestampTz end;

	for (TimestampTz start = Min(inside, outside); start < limit;
		 start = Max(end, Min(inside, outside)))
	{
		bool is_open = is_in_window(timetable, start, &end);
		const Rule *rule = is_open ? &timetable->inside : &timetable->outside;
		TimestampTz *next = is_open ? &inside : &outside;

		CHECK_FOR_INTERRUPTS();
		if (*next < start)
			*next = is_open && rule->kind == RULE_INTERVAL
						? start
						: rule_next(timetable, rule, anchor, start - 1);
		if (*next < end)
			return *next;
	}
	return NEVER;
}

/* The first moment from time on that is in the window. */
TimestampTz
timetable_next_open(const Timetable *timetable, TimestampTz time)
{
	TimestampTz until;

	while (!is_in_window(timetable, time, &until))
		time = until;
	return time;
}

/* Whether nothing may run at this time. */
bool
timetable_is_closed(const Timetable *timetable, TimestampTz time)
{
	TimestampTz until;

	return timetable->outside.kind == RULE_NONE && !is_in_window(timetable, time, &until);
}

void
timetable_require_firing(const Timetable *timetable)
{
	TimestampTz now = GetCurrentTimestamp();

	if (!timetable_follows_upstream(timetable) && !timetable_is_continuous(timetable) &&
		timetable_next(timetable, now, now) == NEVER)
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("this schedule would never fire"),
			 errhint(
				 "Check that its day exists in its month, and that its times fall in its window.")));
}
