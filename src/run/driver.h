/*
 * Running streams.
 */
#ifndef INCSYNC_RUN_DRIVER_H
#define INCSYNC_RUN_DRIVER_H

#include "catalog/runs.h"
#include "run/methods.h"

/* What a worker does at certain points.  A run in the caller's transaction has no host. */
typedef struct RunHost
{
	void (*commit)(void); /* and begin the next transaction */
	void (*between_batches)(void);

	/* Starts as many as it can, each of which calls run_help. */
	void (*start_helpers)(int count, const char *assignment);

	/* Returns once they have exited. */
	void (*stop_helpers)(bool are_done);
} RunHost;

typedef struct RunRequest
{
	const char *started_by;
	RunMode mode;
	const char *options; /* JSON, for this run only; for a backfill, its request */

	/* Comes before the capture's open, and like that may have the stream saved and opened anew. */
	Next (*update_definition)(Attempt *attempt);

	const RunHost *host;
	int waiting_pid; /* of the caller that waits for a host */
} RunRequest;

extern void run_streams(const List *streams, const RunRequest *request, RunRecord *records);
extern void run_help(const Stream *stream, const RunHost *host, const char *assignment);

#endif
