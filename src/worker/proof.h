/*
 * The job of option verify_schedule.
 */
#ifndef INCSYNC_WORKER_PROOF_H
#define INCSYNC_WORKER_PROOF_H

#include "schedule/shmem.h"

/* It begins and ends in a transaction, commits in between, and records any error. */
extern void verify_on_schedule(const Job *job);

#endif
