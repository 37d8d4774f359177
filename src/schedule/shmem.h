/*
 * The shared memory through which the launcher hears from schedulers, workers and sessions.
 * Without shared_preload_libraries there is none, and what would be posted is dropped.
 */
#ifndef INCSYNC_SCHEDULE_SHMEM_H
#define INCSYNC_SCHEDULE_SHMEM_H

#include "common/list.h"
#include "datatype/timestamp.h"

#include "catalog/runs.h"

#define MAX_PLANNED_JOBS 128

typedef enum JobKind
{
	JOB_CALLED,	 /* its caller waits */
	JOB_STARTED, /* by incsync_start */
	JOB_SCHEDULED,
	JOB_HELPING /* with the ranges of another worker's run */
} JobKind;

/* What a called worker does in place of a run: see worker/logs.c. */
typedef enum LogTask
{
	LOGS_NONE,
	LOGS_PROVIDE,
	LOGS_TIDY
} LogTask;

/* What a worker is to do.  It must fit in bgw_extra. */
typedef struct Job
{
	JobKind kind;
	Oid database;
	Oid owner;
	int32 stream_id;
	RunMode mode;
	NameData started_by;
	TransactionId after_commit_of; /* for JOB_STARTED; may be invalid */
	TimestampTz
		last_started_at;  /* for JOB_SCHEDULED, which is void once the stream has run again */
	uint32 ticket;		  /* for JOB_SCHEDULED: by which the launcher knows it */
	bool is_verification; /* for JOB_SCHEDULED, whose last_started_at is then that of verifications
						   */
	LogTask log_task;
} Job;

typedef struct PlannedJob
{
	Job job;
	TimestampTz due;
	uint32 source;		 /* a hash of its name */
	bool shares_workers; /* with the streams of other sources */
} PlannedJob;

/* A scheduler's answer for its database. */
typedef struct DatabasePlan
{
	bool has_extension;
	TimestampTz next_due; /* of the streams that are not among the jobs */
	int njobs;
	PlannedJob jobs[MAX_PLANNED_JOBS];
} DatabasePlan;

/* Of a scheduled worker that got no run record written. */
typedef struct StartFailure
{
	Job job;
	int sqlstate;
	char message[200];
} StartFailure;

extern void shmem_request_memory(void);
extern const char *launcher_obstacle(void);
extern TimestampTz launcher_started_at(void);

extern void shmem_attach_launcher(void);
extern void launcher_wakeup(void);
extern void launcher_wakeup_at_commit(void);
extern List *shmem_take_changes(bool *overflowed);

extern uint64 launcher_wakeups(void);

/* Jobs are named by their tickets. */
extern uint32 shmem_new_ticket(void);
extern void shmem_post_job_end(uint32 ticket);
extern List *shmem_take_job_ends(void);
extern void shmem_ask_to_yield(uint32 ticket);
extern bool shmem_must_yield(uint32 ticket);

extern void shmem_want_worker(void);
extern TimestampTz shmem_worker_wanted_at(void);

extern void shmem_post_plan(const DatabasePlan *plan);
extern bool shmem_take_plan(Oid database, DatabasePlan *plan);

extern void shmem_post_failure(const Job *job, int sqlstate, const char *message);
extern List *shmem_take_failures(void);

#endif
