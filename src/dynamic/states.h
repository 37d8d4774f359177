/*
 * The operations that store rows, each in a table of its own.
 */
#ifndef INCSYNC_DYNAMIC_STATES_H
#define INCSYNC_DYNAMIC_STATES_H

#include "dynamic/query/algebra.h"
#include "dynamic/workspace.h"

typedef struct StateMethods
{
	/* Those of the table.  If the first is "hash", rows are found by it. */
	List *(*columns)(const Operation *operation);

	/* Stages the rows that the table should have, from the current ones of the input. */
	const char *(*compute)(Workspace *workspace, const Operation *operation);

	/* Brings the table up to date.  Takes the net changes of the input, and returns its own. */
	const char *(*apply)(Workspace *workspace, const Operation *operation, const char *changes);
} StateMethods;

extern const StateMethods group_methods;
extern const StateMethods window_methods;
extern const StateMethods limit_methods;

extern const StateMethods *state_methods_of(const Operation *operation);
extern void state_rebuild(Workspace *workspace, const Operation *operation);
extern const char *state_replace(Workspace *workspace, const Operation *operation,
								 const char *stored, const char *wanted);
extern bool state_has_more_rows(Workspace *workspace, const Operation *operation, int64 count);
extern void note_recomputed(Workspace *workspace, const Operation *operation);

#endif
