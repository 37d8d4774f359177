/*
 * A stream's state in a word, and why it is not being kept fresh.
 */
#ifndef INCSYNC_SCHEDULE_STATUS_H
#define INCSYNC_SCHEDULE_STATUS_H

#include "schedule/agenda.h"

typedef struct StreamStatus
{
	const char *state;
	TimestampTz next_run_at;
	TimestampTz consistent_at; /* DT_NOBEGIN unless that holds */
	int64 rejected_rows;
	TimestampTz verified_at; /* DT_NOBEGIN unless all have been */
	char *reason;			 /* NULL if all is well */
} StreamStatus;

extern StreamStatus stream_status(const AgendaItem *item, const List *agenda, TimestampTz now);

#endif
