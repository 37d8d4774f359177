/*
 * When a schedule fires: its rule, its time zone and its window.
 */
#ifndef INCSYNC_SCHEDULE_TIMETABLE_H
#define INCSYNC_SCHEDULE_TIMETABLE_H

#include "datatype/timestamp.h"

#define NEVER DT_NOEND

typedef struct Timetable Timetable;

extern Timetable *timetable_parse(const char *schedule, const char *options_json);
extern Timetable *timetable_in_zone_of(const char *schedule, const Timetable *other);
extern void timetable_require_firing(const Timetable *timetable);
extern bool timetable_follows_upstream(const Timetable *timetable);
extern bool timetable_is_continuous(const Timetable *timetable);
extern TimestampTz timetable_next(const Timetable *timetable, TimestampTz anchor,
								  TimestampTz after);
extern TimestampTz timetable_next_open(const Timetable *timetable, TimestampTz time);
extern bool timetable_is_closed(const Timetable *timetable, TimestampTz time);

#endif
