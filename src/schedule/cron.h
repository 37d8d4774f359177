/*
 * Five-field cron expressions.
 */
#ifndef INCSYNC_SCHEDULE_CRON_H
#define INCSYNC_SCHEDULE_CRON_H

#include "pgtime.h"

#define CRON_NEVER PG_INT64_MAX

/* Each field has a bit for each value that it allows. */
typedef struct Cron
{
	uint64 minutes;
	uint64 hours;
	uint64 days; /* bit 0 is the last of the month */
	uint64 months;
	uint64 weekdays; /* bit 0 is Sunday */
	bool either_day_matches;
	bool is_fixed_time; /* fires once on a day whose clocks change */
} Cron;

/* A stretch of time in which a zone's offset stays the same. */
typedef struct ZonePeriod
{
	long offset;
	pg_time_t end; /* CRON_NEVER if it lasts */
	long next_offset;
} ZonePeriod;

extern bool is_cron_expression(const char *text);
extern Cron cron_parse(const char *text);
extern uint64 cron_parse_weekdays(const char *text);
extern pg_time_t cron_next(const Cron *cron, const pg_tz *zone, pg_time_t after);
extern ZonePeriod zone_period_at(const pg_tz *zone, pg_time_t time);

#endif
