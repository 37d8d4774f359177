/*
 * What is asked of a round, and what the process does for it.
 */
#ifndef INCSYNC_RUN_REQUEST_H
#define INCSYNC_RUN_REQUEST_H

#include "catalog/runs.h"
#include "run/methods.h"

/* What a worker does at certain points.  A run in the caller's transaction has no host. */
typedef struct RunHost
{
	void (*commit)(void);					/* and begin the next transaction */
	void (*recover)(void);					/* the same after an error, with a rollback */
	void (*announce)(const Stream *stream); /* whose run has its turn */
	void (*between_batches)(void);
	bool (*must_yield)(void); /* for a continuous round */

	/* Starts as many as it can, each of which calls run_help. */
	void (*start_helpers)(const Stream *stream, int count, const char *assignment);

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

	/* For a group whose caller wants only some of its members. */
	bool names_members;
	List *member_ids;
	bool only_lasting; /* those that cannot run in its transaction */

	/* Set by the round. */
	bool is_impatient;	 /* others wait for it, so that it does not wait long for a lock */
	bool is_one_of_many; /* as in Stream */
	bool leaves_log;	 /* after a copy, to a joint */
} RunRequest;

/* How one run of a round has ended.  It is copied between processes. */
typedef struct RunReport
{
	int32 stream_id;
	int64 run_id;  /* 0 if it has no record */
	bool was_left; /* for the caller to run */
	bool was_quiet;
	bool is_echo;	  /* its error is that of the whole round */
	ErrorData *error; /* may be NULL */
} RunReport;

/* For a run that is impatient. */
#define SHORT_LOCK_TIMEOUT "2s"

#endif
