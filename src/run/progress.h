/*
 * How far a run is, for its caller and for other connections.
 */
#ifndef INCSYNC_RUN_PROGRESS_H
#define INCSYNC_RUN_PROGRESS_H

#include "common/list.h"
#include "datatype/timestamp.h"

/* Only int64 fields: they are published as an array. */
typedef struct Progress
{
	int64 stream_id;
	int64 owner;
	int64 run_id;
	int64 pid;
	int64 started_at;
	int64 chunks;
	int64 rows_read;	  /* by the pass */
	int64 rows_resumed;	  /* of those, by earlier runs */
	int64 rows_estimated; /* 0 while unknown */
} Progress;

typedef struct Forecast
{
	int64 rows_per_second;
	int percent;		/* -1 if unknown */
	int64 seconds_left; /* -1 if unknown */
} Forecast;

extern void progress_publish(const Progress *progress, Oid destination);
extern void progress_withdraw(void);
extern List *progress_of_all_runs(void);
extern Forecast progress_forecast(const Progress *progress);
extern void progress_report_chunk(const Progress *progress, const char *stream, bool is_last);

#endif
