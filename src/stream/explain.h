/*
 * Saying what the next run would do, without doing it.
 */
#ifndef INCSYNC_STREAM_EXPLAIN_H
#define INCSYNC_STREAM_EXPLAIN_H

#include "catalog/streams.h"

extern List *explain_stream(const Stream *stream);

#endif
