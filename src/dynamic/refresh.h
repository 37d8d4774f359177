/*
 * The statements that bring a dynamic table up to date.
 */
#ifndef INCSYNC_DYNAMIC_REFRESH_H
#define INCSYNC_DYNAMIC_REFRESH_H

#include "dynamic/plan.h"

extern void refresh_incrementally(Workspace *workspace, const RefreshPlan *plan, RunCounts *counts);
extern void refresh_all_rows(Workspace *workspace, const RefreshPlan *plan, RunCounts *counts);
extern void refresh_from_query(Workspace *workspace, const RefreshPlan *plan, RunCounts *counts);

#endif
