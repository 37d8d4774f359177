/*
 * The table incsync.verifications, and the run records of option verify_schedule.
 */
#ifndef INCSYNC_CATALOG_VERIFICATIONS_H
#define INCSYNC_CATALOG_VERIFICATIONS_H

#include "utils/timestamp.h"

#include "catalog/streams.h"

typedef struct VerificationRecord
{
	TimestampTz started_at;
	int64 rows_read;
	const char *findings; /* JSON; NULL if it has not got that far */
	int sqlstate;
	const char *problem; /* NULL if the copy is equal, or has been mended */
} VerificationRecord;

/* Its schedule counts from now, or it has none any more. */
extern void verification_reschedule(const Stream *stream, bool can_be_verified);

extern void verification_note_start(const Stream *stream);

/* It does nothing if the stream is gone. */
extern void verification_record(int32 stream_id, const VerificationRecord *record);

#endif
