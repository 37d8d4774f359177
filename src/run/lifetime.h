/*
 * The beginning and the end of a run: its stream, its record and its progress.
 */
#ifndef INCSYNC_RUN_LIFETIME_H
#define INCSYNC_RUN_LIFETIME_H

#include "run/run.h"

extern void run_prepare(Run *run, const Stream *stream, const RunRequest *request,
						RunRecord *record);
extern void run_reload_stream(Run *run);
extern void run_forget_state(Run *run);

/* The caller holds LOCK_STREAM.  These do not commit. */
extern void run_begin(Run *run);
extern void run_succeed(Run *run);
extern void run_end(Run *run);

extern void report_summary(const Stream *stream, const RunRecord *record, bool is_at_limit);

#endif
