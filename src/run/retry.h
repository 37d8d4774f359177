/*
 * How long a run may take, and how often it tries again after a transient error.
 */
#ifndef INCSYNC_RUN_RETRY_H
#define INCSYNC_RUN_RETRY_H

#include "run/run.h"

/* These raise the error that ends the run. */
extern void run_work_in_time(Run *run, void (*work)(void *), void *argument);
extern void run_with_retries(Run *run, void (*work)(void *), void *argument);
extern void run_retry_after(Run *run, ErrorData *error);

/* The steps of run_retry_after, for a caller that has an attempt to end between them. */
extern bool run_may_retry(const Run *run, const ErrorData *error);
extern int64 run_announce_retry(Run *run, const ErrorData *error);
extern void run_back_off(Run *run, int64 delay);

#endif
