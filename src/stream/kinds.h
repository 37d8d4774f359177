/*
 * Which kind of stream one is.  Only stream/ may ask.
 */
#ifndef INCSYNC_STREAM_KINDS_H
#define INCSYNC_STREAM_KINDS_H

#include "run/methods.h"

extern void stream_kinds_init(void);
extern bool stream_is_dynamic(const Stream *stream);
extern bool stream_follows_log(const Stream *stream);
extern bool stream_writes_table(const Stream *stream);
extern StreamPlan *stream_open_plan(const Stream *stream);

#endif
