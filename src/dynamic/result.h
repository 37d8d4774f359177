/*
 * Writing the table that users read, or one of stored rows.
 */
#ifndef INCSYNC_DYNAMIC_RESULT_H
#define INCSYNC_DYNAMIC_RESULT_H

#include "catalog/runs.h"
#include "dynamic/workspace.h"

typedef struct ResultTable
{
	const char *name;
	List *columns;		   /* quoted; those that the query fills */
	List *aliases;		   /* what the rows to be written call them */
	const char *condition; /* on the rows that are compared; NULL for all */
	List *stamp_columns;   /* quoted; those that are set as a row is written, and never compared */
	List *stamp_values;
} ResultTable;

extern char *result_hash_sql(const List *columns);
extern void result_apply(Workspace *workspace, const ResultTable *table, const char *changes,
						 RunCounts *counts);
extern const char *result_stage_differences(Workspace *workspace, const ResultTable *table,
											const char *rows);
extern void result_write_differences(Workspace *workspace, const ResultTable *table,
									 const char *differences, RunCounts *counts);
extern void result_overwrite(Workspace *workspace, const ResultTable *table, const char *rows,
							 RunCounts *counts);

#endif
