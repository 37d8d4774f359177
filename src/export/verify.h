/*
 * Comparing files with their source.
 */
#ifndef INCSYNC_EXPORT_VERIFY_H
#define INCSYNC_EXPORT_VERIFY_H

#include "engine/plan.h"
#include "inspect/verify.h"

extern Verification export_verify(const StreamPlan *plan, RowFocus *focus);

#endif
