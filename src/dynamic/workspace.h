/*
 * Running the statements of a refresh under one snapshot, and keeping their results.
 */
#ifndef INCSYNC_DYNAMIC_WORKSPACE_H
#define INCSYNC_DYNAMIC_WORKSPACE_H

#include "common/list.h"
#include "dynamic/netting.h"
#include "utils/snapshot.h"

/* With fewer rows than this, no way to refresh is worth avoiding. */
#define FEW_ROWS 10000

typedef struct Workspace
{
	Snapshot snapshot; /* NULL if the statements are only to be listed */
	List *steps;	   /* the results that are kept */
	List *statements;
	double rebuild_ms; /* how long computing all rows is likely to take; 0 if it has few */
	int64 last_rows;   /* of the last changes that were staged, before any cancelled */
	List *recomputed; /* the OIDs of the tables for all of whose rows something was computed anew */
} Workspace;

extern Workspace workspace_open(Snapshot snapshot);
extern void workspace_close(Workspace *workspace);
extern char *workspace_name_step(Workspace *workspace, const char *description);
extern const char *workspace_stage(Workspace *workspace, const char *sql);
extern const char *workspace_stage_changes(Workspace *workspace, const char *sql);
extern const char *workspace_keep_changes(Workspace *workspace, const char *name, Netting *netting);
extern int64 workspace_count(const Workspace *workspace, const char *name);
extern int64 workspace_write(Workspace *workspace, const char *sql);
extern int64 workspace_number(Workspace *workspace, const char *sql);

#endif
