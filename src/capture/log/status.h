/*
 * How much WAL each slot holds, as its source says now.
 */
#ifndef INCSYNC_CAPTURE_LOG_STATUS_H
#define INCSYNC_CAPTURE_LOG_STATUS_H

#include "catalog/streams.h"

typedef struct SlotReport
{
	int64 retained_bytes; /* -1 if that is not known */
	const char *warning;  /* may be NULL */
} SlotReport;

/* Call it with the same list, at first NIL, for each stream that has used its slot. */
extern SlotReport log_report_slot(const Stream *stream, List **inquiries);

#endif
