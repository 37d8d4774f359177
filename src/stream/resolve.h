/*
 * Checking a stream's definition against the real tables, and storing it.
 */
#ifndef INCSYNC_STREAM_RESOLVE_H
#define INCSYNC_STREAM_RESOLVE_H

#include "run/plan.h"

extern void require_free_name(const Stream *stream);
extern void resolve_owner(Stream *stream);
extern void store_new_stream(Stream *stream);
extern bool store_changed_stream(const Stream *before, Stream *after);
extern void resolve_waiting_stream(const Stream *stream);

#endif
