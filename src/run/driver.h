/*
 * A run: the chunks of one pass, each saved with its position.
 */
#ifndef INCSYNC_RUN_DRIVER_H
#define INCSYNC_RUN_DRIVER_H

#include "catalog/runs.h"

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
	const RunHost *host;
	int waiting_pid; /* of the caller that waits for a host */
} RunRequest;

extern void run_help(const Stream *stream, const RunHost *host, const char *assignment);
extern char *run_stream(const Stream *stream, const RunRequest *request, RunRecord *record);

#endif
