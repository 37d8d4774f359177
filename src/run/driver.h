/*
 * Running one stream.  run/round.c calls these.
 */
#ifndef INCSYNC_RUN_DRIVER_H
#define INCSYNC_RUN_DRIVER_H

#include "run/run.h"

/* It raises the error that ends the run. */
extern void run_until_finished(Run *run);

/* For a joint that keeps its attempts. */
extern bool run_open_attempt(Run *run);
extern void run_write_batch(Run *run);
extern void run_save_checkpoint(Attempt *attempt);

extern void run_drop_attempt(Run *run);
extern void run_commit(const Run *run, bool must_be_durable);
extern void request_commit(const RunRequest *request, bool must_be_durable);
extern void request_lazy_commit(const RunRequest *request);

extern void run_help(const Stream *stream, const RunHost *host, const char *assignment);

#endif
