/*
 * Writing the table that users read.
 */
#ifndef INCSYNC_DYNAMIC_RESULT_H
#define INCSYNC_DYNAMIC_RESULT_H

#include "catalog/runs.h"
#include "dynamic/workspace.h"

typedef struct ResultTable
{
	const char *name;
	List *columns; /* quoted; those that the query fills */
	List *aliases; /* what the rows to be written call them */
} ResultTable;

extern char *result_hash_sql(const List *columns);
extern void result_apply(Workspace *workspace, const ResultTable *table, const char *changes,
						 RunCounts *counts);
extern const char *result_stage_differences(Workspace *workspace, const ResultTable *table,
											const char *rows);
extern void result_overwrite(Workspace *workspace, const ResultTable *table, const char *rows,
							 RunCounts *counts);

#endif
