/*
 * What follows from giving a stream a mask, or another one.
 */
#ifndef INCSYNC_STREAM_REMASK_H
#define INCSYNC_STREAM_REMASK_H

#include "run/plan.h"

/* For a definition that is being resolved. */
extern void remark_on_mask(const StreamPlan *plan);

/* For one that is stored, and whose checkpoint is reset. The caller holds its lock. */
extern void mask_stored_rows(const Stream *before, const Stream *after);
extern void remark_on_mask_of_group(const Stream *group);
extern void require_rules_for_renamed_columns(const StreamPlan *plan);

#endif
