/*
 * Telling that nothing has changed, for a dynamic table that has no change logs.
 */
#ifndef INCSYNC_DYNAMIC_FINGERPRINT_H
#define INCSYNC_DYNAMIC_FINGERPRINT_H

#include "dynamic/plan.h"

extern char *fingerprint_of_sources(const RefreshPlan *plan, Snapshot snapshot);
extern char *fingerprint_of_result(const RefreshPlan *plan, Snapshot snapshot);

#endif
