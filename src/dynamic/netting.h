/*
 * Taking the rows out of a change log, and leaving out those that cancel each other.
 */
#ifndef INCSYNC_DYNAMIC_NETTING_H
#define INCSYNC_DYNAMIC_NETTING_H

#include "dynamic/algebra.h"
#include "dynamic/workspace.h"

extern int64 take_net_changes(Workspace *workspace, Source *source);

#endif
