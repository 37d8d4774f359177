/*
 * Counting and mending the differences between a source and its destination.
 */
#ifndef INCSYNC_STREAM_VERIFY_H
#define INCSYNC_STREAM_VERIFY_H

#include "run/methods.h"

typedef enum Repair
{
	REPAIR_IN_PLACE, /* by verify_stream */
	REPAIR_BY_BACKFILL,
	REPAIR_BY_OVERWRITE
} Repair;

extern Repair stream_repair_method(const Stream *stream);
extern Verification verify_stream(const Stream *stream, bool repair);

#endif
