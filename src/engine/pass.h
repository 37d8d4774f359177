/*
 * Deciding which cursor range a run reads.
 */
#ifndef INCSYNC_PASS_H
#define INCSYNC_PASS_H

#include "engine/plan.h"

typedef struct Warning
{
	char *message;
	const char *hint;
} Warning;

extern Checkpoint *pass_prepare(const StreamPlan *plan, List **warnings);
extern Pass *pass_copy(const Pass *pass);
extern int64 pass_estimate_rows(const StreamPlan *plan, const Pass *pass);

extern Warning *warn_of_null_cursors(const StreamPlan *plan);
extern Warning *warn_of_unsafe_cursors(const StreamPlan *plan, const CursorMarks *marks);

#endif
