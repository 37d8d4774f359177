/*
 * The changes of a join, from those of its inputs.
 */
#ifndef INCSYNC_DYNAMIC_JOINS_H
#define INCSYNC_DYNAMIC_JOINS_H

#include "dynamic/query/algebra.h"
#include "dynamic/workspace.h"

extern const char *stage_join_changes(Workspace *workspace, const Operation *operation,
									  const List *changes);
extern void give_up_for_rebuild(const char *reason) __attribute__((noreturn));

#endif
