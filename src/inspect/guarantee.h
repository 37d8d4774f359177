/*
 * Judging whether a stream is sure to deliver rows that commit late.
 */
#ifndef INCSYNC_INSPECT_GUARANTEE_H
#define INCSYNC_INSPECT_GUARANTEE_H

#include "inspect/validate.h"

extern Finding *judge_guarantee(const StreamPlan *plan);

#endif
