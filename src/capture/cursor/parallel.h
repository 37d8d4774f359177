/*
 * Running the ranges of a pass in several workers.
 */
#ifndef INCSYNC_CAPTURE_CURSOR_PARALLEL_H
#define INCSYNC_CAPTURE_CURSOR_PARALLEL_H

#include "run/steps.h"

extern int parallel_workers(const Run *run);
extern int64 parallel_fewest_rows(const Stream *stream);
extern ErrorData *parallel_run(Run *run, int ranges);
extern void parallel_end_chunk(Run *run);

#endif
