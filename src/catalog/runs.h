/*
 * The table incsync.runs, and what a run's outcome changes in a stream's health.
 */
#ifndef INCSYNC_CATALOG_RUNS_H
#define INCSYNC_CATALOG_RUNS_H

#include "datatype/timestamp.h"

#include "catalog/streams.h"

typedef struct RunCounts
{
	int64 read;
	int64 inserted;
	int64 updated;
	int64 deleted;
	int64 chunks;
	int64 removals_read; /* events of the log that bring no row */
	int64 rejected;
} RunCounts;

/* What a run is for.  It is copied between processes. */
typedef struct RunMode
{
	bool overwrite;
	bool is_backfill; /* which says nothing of the stream's health */
	bool is_repair;	  /* a backfill that also looks for damage at the destination */
	bool is_scheduled;
	bool is_continuous;
	bool has_peers;		/* the streams that it depends on will run again, and then it will */
	bool until_done;	/* the scheduler goes on after a failure, though there is no schedule */
	bool is_second_try; /* its source has just failed, so a fault before any progress is not retried
						 */
	int64 upstream_seen; /* for a scheduled run */
} RunMode;

typedef struct RunRecord
{
	int64 id;
	RunCounts counts;
	int64 unchanged;
	char *cursor_from;
	char *cursor_to;
	List *warnings;
	const char *refresh; /* how a dynamic table was refreshed */
	char *result;		 /* once it has succeeded: the text form of an incsync.run_result */
} RunRecord;

static inline int64
record_changes(const RunRecord *record)
{
	return record->counts.inserted + record->counts.updated + record->counts.deleted;
}

extern int64 run_record_start(const Stream *stream, const char *started_by, const RunMode *mode);
extern List *run_records_add_idle(const List *streams, const List *modes, const char *started_by,
								  TimestampTz started_at);
extern void run_records_add(const List *records, const List *steps);
extern void run_record_add(RunRecord *record, const RunCounts *step);
extern char *run_record_succeed(const RunRecord *record, bool has_read);
extern void run_record_fail(const RunRecord *record, const char *status, int sqlstate,
							const char *message);
extern char *run_records_sum(const Stream *stream, int64 run_id, const List *run_ids,
							 const char *error_message);
extern int64 run_record_find_stale(const char *stream);
extern void run_records_prune(const Stream *stream);
extern void run_records_forget_data_errors(const Stream *stream);

#endif
