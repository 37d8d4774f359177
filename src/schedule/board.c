/*
 * The shared memory through which the launcher hears from schedulers, workers and sessions.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "utils/timestamp.h"

#include "common/config.h"
#include "schedule/board.h"

#define BOARD_NAME "incsync"
#define MAX_CHANGED_DATABASES 64
#define MAX_FAILURES (2 * MAX_PLANNED_JOBS)

typedef struct Board
{
	LWLock *lock;			/* guards all below it */
	TimestampTz started_at; /* when the server last started, or recovered from a crash */
	Latch *launcher;

	int nchanged;
	Oid changed[MAX_CHANGED_DATABASES];
	bool changes_overflowed;

	Oid planned_database; /* InvalidOid if there is no plan */
	DatabasePlan plan;

	uint32 failures_posted;
	StartFailure failures[MAX_FAILURES]; /* a ring, in which a free place has no database */
} Board;

static Board *board = NULL;
static shmem_request_hook_type next_request_hook;
static shmem_startup_hook_type next_startup_hook;
static bool posts_at_commit = false;

static void
request_memory(void)
{
	if (next_request_hook != NULL)
		next_request_hook();
	RequestAddinShmemSpace(sizeof(Board));
	RequestNamedLWLockTranche(BOARD_NAME, 1);
}

static void
attach_memory(void)
{
	bool found;

	if (next_startup_hook != NULL)
		next_startup_hook();

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	board = ShmemInitStruct(BOARD_NAME, sizeof(Board), &found);
	if (!found)
	{
		memset(board, 0, sizeof(Board));
		board->lock = &GetNamedLWLockTranche(BOARD_NAME)->lock;
		board->started_at = GetCurrentTimestamp();
	}
	LWLockRelease(AddinShmemInitLock);
}

/* A prepared transaction commits unseen, so the launcher also looks by itself now and then. */
static void
post_if_committed(XactEvent event, void *argument)
{
	if (event != XACT_EVENT_COMMIT && event != XACT_EVENT_PREPARE && event != XACT_EVENT_ABORT)
		return;
	if (posts_at_commit && event != XACT_EVENT_ABORT)
		board_post_change();
	posts_at_commit = false;
}

void
board_request_memory(void)
{
	next_request_hook = shmem_request_hook;
	shmem_request_hook = request_memory;
	next_startup_hook = shmem_startup_hook;
	shmem_startup_hook = attach_memory;
	RegisterXactCallback(post_if_committed, NULL);
}

/* Why no scheduler is running, with the fix.  NULL if one is. */
const char *
board_obstacle(void)
{
	bool has_launcher;

	if (board == NULL)
		return "add incsync to shared_preload_libraries, and restart the server";
	if (RecoveryInProgress())
		return "promote this standby";
	if (!config_scheduler)
		return "set incsync.scheduler to on";

	LWLockAcquire(board->lock, LW_SHARED);
	has_launcher = board->launcher != NULL;
	LWLockRelease(board->lock);
	return has_launcher
			   ? NULL
			   : "check max_worker_processes and the server log, since the launcher has not started";
}

TimestampTz
board_started_at(void)
{
	return board ? board->started_at : PgStartTime;
}

static void
set_launcher(int code, Datum latch)
{
	LWLockAcquire(board->lock, LW_EXCLUSIVE);
	board->launcher = (Latch *) DatumGetPointer(latch);
	LWLockRelease(board->lock);
}

/* On a promoted standby, the runs of the old primary count as from before the start. */
void
board_attach_launcher(void)
{
	board->started_at = GetCurrentTimestamp();
	before_shmem_exit(set_launcher, PointerGetDatum(NULL));
	set_launcher(0, PointerGetDatum(MyLatch));
}

/* Have the launcher plan this database again. */
void
board_post_change(void)
{
	int place = 0;

	if (board == NULL || !OidIsValid(MyDatabaseId))
		return;

	LWLockAcquire(board->lock, LW_EXCLUSIVE);
	while (place < board->nchanged && board->changed[place] != MyDatabaseId)
		place++;
	if (place == MAX_CHANGED_DATABASES)
		board->changes_overflowed = true;
	else if (place == board->nchanged)
		board->changed[board->nchanged++] = MyDatabaseId;
	if (board->launcher != NULL)
		SetLatch(board->launcher);
	LWLockRelease(board->lock);
}

void
board_post_change_at_commit(void)
{
	posts_at_commit = true;
}

/* The OIDs of the databases to plan again.  After an overflow, any other may have changed too. */
List *
board_take_changes(bool *overflowed)
{
	List *databases = NIL;

	LWLockAcquire(board->lock, LW_EXCLUSIVE);
	for (int i = 0; i < board->nchanged; i++)
		databases = lappend_oid(databases, board->changed[i]);
	*overflowed = board->changes_overflowed;
	board->nchanged = 0;
	board->changes_overflowed = false;
	LWLockRelease(board->lock);
	return databases;
}

/* One place is enough, since the launcher runs one scheduler at a time. */
void
board_post_plan(const DatabasePlan *plan)
{
	LWLockAcquire(board->lock, LW_EXCLUSIVE);
	board->plan = *plan;
	board->planned_database = MyDatabaseId;
	LWLockRelease(board->lock);
}

/* Returns whether the database's scheduler left one. */
bool
board_take_plan(Oid database, DatabasePlan *plan)
{
	bool found;

	LWLockAcquire(board->lock, LW_EXCLUSIVE);
	found = board->planned_database == database;
	if (found)
		*plan = board->plan;
	board->planned_database = InvalidOid;
	LWLockRelease(board->lock);
	return found;
}

/* The message may be in any encoding, so only its ASCII is kept. */
void
board_post_failure(const Job *job, int sqlstate, const char *message)
{
	StartFailure failure = {*job, sqlstate};

	for (int i = 0; message[i] != '\0' && i < sizeof(failure.message) - 1; i++)
		failure.message[i] = (char) (IS_HIGHBIT_SET(message[i]) ? '?' : message[i]);

	LWLockAcquire(board->lock, LW_EXCLUSIVE);
	board->failures[board->failures_posted++ % MAX_FAILURES] = failure;
	LWLockRelease(board->lock);
}

/* Those of this database. */
List *
board_take_failures(void)
{
	List *failures = NIL;

	LWLockAcquire(board->lock, LW_EXCLUSIVE);
	for (int i = 0; i < MAX_FAILURES; i++)
	{
		if (board->failures[i].job.database != MyDatabaseId)
			continue;
		failures = lappend(failures, memcpy(palloc(sizeof(StartFailure)), &board->failures[i],
											sizeof(StartFailure)));
		board->failures[i].job.database = InvalidOid;
	}
	LWLockRelease(board->lock);
	return failures;
}
