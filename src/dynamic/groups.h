/*
 * The stored rows of GROUP BY and DISTINCT, and how changes reach them.
 */
#ifndef INCSYNC_DYNAMIC_GROUPS_H
#define INCSYNC_DYNAMIC_GROUPS_H

#include "dynamic/algebra.h"
#include "dynamic/workspace.h"

extern List *group_state_columns(const Operation *group);
extern char *group_results_sql(const Operation *group, const char *from_item, int weight);
extern void group_rebuild(Workspace *workspace, const Operation *group);
extern const char *group_apply(Workspace *workspace, const Operation *group, const char *changes);

#endif
