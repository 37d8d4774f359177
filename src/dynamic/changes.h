/*
 * Working out the changes of a query's result from those of its tables.
 */
#ifndef INCSYNC_DYNAMIC_CHANGES_H
#define INCSYNC_DYNAMIC_CHANGES_H

#include "dynamic/query/algebra.h"
#include "dynamic/workspace.h"

extern const char *stage_changes(Workspace *workspace, const Algebra *algebra);

#endif
