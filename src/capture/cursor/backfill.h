/*
 * Reading a cursor range again, beside the passes.
 */
#ifndef INCSYNC_CAPTURE_CURSOR_BACKFILL_H
#define INCSYNC_CAPTURE_CURSOR_BACKFILL_H

#include "run/methods.h"

/* The request that repairs partitions. */
#define BACKFILL_ALL_ROWS "{}"

extern char *backfill_request(const Stream *stream, const char *from, const char *to);
extern Pass *backfill_pass(const StreamPlan *plan, const char *request, List **warnings);

/* For the stream's rejected rows. One that follows the log must run between this and the backfill.
 */
extern char *retry_request(const Stream *stream);
extern char *repair_request(const Stream *stream);

#endif
