/*
 * Cutting a large pass over a table into key ranges, each with a position of its own.
 */
#ifndef INCSYNC_CAPTURE_CURSOR_SPLIT_H
#define INCSYNC_CAPTURE_CURSOR_SPLIT_H

#include "run/steps.h"

extern bool split_can_resume(const StreamPlan *plan, const Target *target, const Pass *pass);
extern ErrorData *split_run_ranges(Run *run);
extern ErrorData *split_run_range(Run *run, int number);

#endif
