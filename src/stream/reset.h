/*
 * Moving a stream's checkpoint by hand.
 */
#ifndef INCSYNC_STREAM_RESET_H
#define INCSYNC_STREAM_RESET_H

#include "catalog/streams.h"

extern void reset_stream(const Stream *stream, const char *typed_value);

#endif
