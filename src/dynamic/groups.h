/*
 * The stored rows of GROUP BY and DISTINCT, and how changes reach them.
 */
#ifndef INCSYNC_DYNAMIC_GROUPS_H
#define INCSYNC_DYNAMIC_GROUPS_H

#include "dynamic/query/algebra.h"

extern char *group_results_sql(const Operation *group, const char *from_item, int weight);

#endif
