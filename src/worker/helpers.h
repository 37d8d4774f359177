/*
 * The helpers of a parallel run, as its leader starts and stops them.
 */
#ifndef INCSYNC_WORKER_HELPERS_H
#define INCSYNC_WORKER_HELPERS_H

#include "schedule/shmem.h"

extern void helpers_start(const Job *leader, int count, const char *assignment);
extern void helpers_stop(bool are_done);

#endif
