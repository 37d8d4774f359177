/*
 * Checking that a stream can run.
 */
#ifndef INCSYNC_STREAM_VALIDATE_H
#define INCSYNC_STREAM_VALIDATE_H

#include "run/methods.h"

/* These return lists of Finding. */
extern List *validate_stream(const Stream *stream);
extern List *check_stream_cursor(const Stream *stream);

extern void require_valid_plan(StreamPlan *plan);

#endif
