/*
 * Having a worker make the change logs of a dynamic table, so that writers need not wait for it.
 */
#ifndef INCSYNC_WORKER_LOGS_H
#define INCSYNC_WORKER_LOGS_H

#include "catalog/streams.h"
#include "worker/job.h"

extern void define_and_fill(const Stream *(*define)(void *), void *argument);
extern void tend_logs(LogTask task, const char *logs);

#endif
