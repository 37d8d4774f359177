/*
 * What a stream does when the columns of its source change.
 */
#ifndef INCSYNC_RUN_EVOLVE_H
#define INCSYNC_RUN_EVOLVE_H

#include "run/plan.h"
#include "run/warning.h"

extern bool schema_evolve(const StreamPlan *plan, List **warnings);
extern List *schema_warnings(const StreamPlan *plan);
extern void schema_accept(Stream *stream, const StreamPlan *plan);
extern void schema_follow_definition(Stream *stream, const StreamPlan *plan);

#endif
