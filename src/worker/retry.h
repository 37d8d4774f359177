/*
 * Reading the rejected rows of a stream or a group again.
 */
#ifndef INCSYNC_WORKER_RETRY_H
#define INCSYNC_WORKER_RETRY_H

#include "catalog/streams.h"

/* Returns the text form of an incsync.run_result, or raises a run's error. */
extern char *retry_rejected_rows(const Stream *stream);

#endif
