/*
 * Keeping change logs from growing without bound.
 */
#ifndef INCSYNC_DYNAMIC_BACKLOG_H
#define INCSYNC_DYNAMIC_BACKLOG_H

#include "catalog/change_logs.h"
#include "catalog/dynamic.h"

extern bool backlog_is_large(const List *readers);
extern void backlog_discard(const Stream *stream);
extern void backlog_clean_log(void *source);
extern void backlog_enforce_limits(void *stream_id);

#endif
