/*
 * Keeping change logs from growing without bound.
 */
#ifndef INCSYNC_DYNAMIC_BACKLOG_H
#define INCSYNC_DYNAMIC_BACKLOG_H

#include "catalog/dynamic.h"
#include "dynamic/algebra.h"

extern bool backlog_is_large(const Stream *stream, const Algebra *algebra);
extern bool backlog_try_to_discard(const Stream *stream);
extern void backlog_enforce_limits(void *stream_id);

#endif
