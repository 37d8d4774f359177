/*
 * Judging whether a stream is sure to deliver rows that commit late.
 */
#ifndef INCSYNC_CAPTURE_CURSOR_GUARANTEE_H
#define INCSYNC_CAPTURE_CURSOR_GUARANTEE_H

#include "run/checks.h"

extern Finding *judge_guarantee(const StreamPlan *plan);
extern SourceFacts *source_facts(const StreamPlan *plan);

#endif
