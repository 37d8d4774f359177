/*
 * Comparing files with their source.
 */
#ifndef INCSYNC_DEST_FILES_VERIFY_H
#define INCSYNC_DEST_FILES_VERIFY_H

#include "run/plan.h"
#include "stream/verify.h"

extern Verification export_verify(const StreamPlan *plan, RowFocus *focus);

#endif
