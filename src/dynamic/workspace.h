/*
 * Running the statements of a refresh under one snapshot, and keeping their results.
 */
#ifndef INCSYNC_DYNAMIC_WORKSPACE_H
#define INCSYNC_DYNAMIC_WORKSPACE_H

#include "common/list.h"
#include "utils/snapshot.h"
#include "utils/tuplestore.h"

typedef struct Workspace
{
	Snapshot snapshot; /* NULL if the statements are only to be listed */
	List *stores;
	List *statements;
} Workspace;

extern Workspace workspace_open(void);
extern void workspace_close(Workspace *workspace);
extern char *workspace_name_step(Workspace *workspace, const char *description);
extern Tuplestorestate *workspace_create_store(Workspace *workspace);
extern const char *workspace_register(const char *name, Tuplestorestate *rows, TupleDesc columns);
extern const char *workspace_stage(Workspace *workspace, const char *sql);
extern int64 workspace_write(Workspace *workspace, const char *sql);
extern int64 workspace_number(Workspace *workspace, const char *sql);

#endif
