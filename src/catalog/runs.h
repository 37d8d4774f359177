/*
 * The table incsync.runs, and what a run's outcome changes in a stream's health.
 */
#ifndef INCSYNC_RUNS_H
#define INCSYNC_RUNS_H

#include "catalog/streams.h"

typedef struct RunCounts
{
	int64 read;
	int64 inserted;
	int64 updated;
	int64 deleted;
	int64 chunks;
} RunCounts;

typedef struct RunRecord
{
	int64 id;
	RunCounts counts;
	char *cursor_from;
	char *cursor_to;
	List *warnings;
} RunRecord;

static inline int64
unchanged_rows(const RunCounts *counts)
{
	return counts->read - counts->inserted - counts->updated;
}

extern int64 run_record_start(const Stream *stream, const char *started_by);
extern void run_record_save(const RunRecord *record);
extern char *run_record_succeed(const RunRecord *record);
extern void run_record_fail(const RunRecord *record, const char *status, int sqlstate,
							const char *message);

#endif
