/*
 * Cutting a large pass over a table into key ranges, each with a position of its own.
 */
#ifndef INCSYNC_CAPTURE_CURSOR_SPLIT_H
#define INCSYNC_CAPTURE_CURSOR_SPLIT_H

#include "catalog/ranges.h"
#include "run/run.h"

extern bool split_can_resume(const Destination *destination, const Pass *pass);
extern int split_pass(const Attempt *attempt, int workers, int64 fewest_rows);
extern void split_narrow_pass(const StreamPlan *plan, const Range *range, Pass *pass);

#endif
