/*
 * A run: the chunks of one pass, each saved with its position.
 */
#ifndef INCSYNC_RUN_H
#define INCSYNC_RUN_H

#include "catalog/runs.h"

/* What a worker does at certain points.  A run in the caller's transaction has no host. */
typedef struct RunHost
{
	void (*commit)(void); /* and begin the next transaction */
	void (*between_batches)(void);
} RunHost;

extern char *run_stream(const Stream *stream, const char *started_by, const RunHost *host,
						RunRecord *record);

#endif
