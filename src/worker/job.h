/*
 * What a caller tells the worker that does its run, in dynamic shared memory.
 */
#ifndef INCSYNC_JOB_H
#define INCSYNC_JOB_H

#include "port/atomics.h"
#include "storage/shm_mq.h"

#define JOB_QUEUE_BYTES ((Size) 64 * 1024)

/* The queue comes first in the segment, then the job. */
typedef struct Job
{
	Oid database;
	Oid owner;
	int32 stream_id;
	NameData started_by;
	bool overwrite;
	int caller_pid;
	int lock_timeout;
	pg_atomic_uint32 cancelled;
	char options[FLEXIBLE_ARRAY_MEMBER]; /* JSON */
} Job;

static inline Job *
job_of_segment(dsm_segment *segment)
{
	return (Job *) ((char *) dsm_segment_address(segment) + JOB_QUEUE_BYTES);
}

extern PGDLLEXPORT void incsync_worker_main(Datum argument);

#endif
