/*
 * Counting and mending the differences between a source and its destination.
 */
#ifndef INCSYNC_STREAM_VERIFY_H
#define INCSYNC_STREAM_VERIFY_H

#include "catalog/streams.h"

typedef struct Verification
{
	int64 source_rows;
	int64 destination_rows;
	int64 missing;
	int64 extra;
	int64 different;
	int64 repaired;
	List *sample_keys;
} Verification;

extern Verification verify_stream(const Stream *stream, bool repair);

#endif
