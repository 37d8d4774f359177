/*
 * The heavyweight locks of incsync.
 */
#ifndef INCSYNC_CATALOG_LOCKS_H
#define INCSYNC_CATALOG_LOCKS_H

#include "storage/lock.h"

/*
 * They are advisory locks, whose session form survives an abort.  The kind shows
 * as objsubid in pg_locks; SQL can only take kinds 1 and 2, so no role can take or block these.
 * But pg_advisory_unlock_all, in a trigger say, releases those of its own session.
 */
typedef enum LockKind
{
	LOCK_STREAM = 26990, /* to run or change a stream */
	LOCK_RUNNING,		 /* shows that a run is alive */
	LOCK_CALLER_QUEUE,	 /* keeps waiting callers from using up worker slots */
	LOCK_WORKER_TURN,	 /* see worker/channel.c */
	LOCK_SLOT,			 /* to read, move or drop a replication slot */
	LOCK_RANGE,			 /* to read a range of a parallel run, or build an index */
	LOCK_HELPER,		 /* one of the few places for a helper that no one has asked for */
	LOCK_WORKER,		 /* by pid; while a worker has it, nothing has released the others */
	LOCK_MIRROR,		 /* to change the definitions that a stream or group copies */
	LOCK_SECRET,		 /* to make the secret of an owner */
	LOCK_LAKE,			 /* to commit to the Iceberg table of a stream */
	LOCK_NEW_READER, /* by table; shared by those who need its change log, but have no position yet
					  */
	LOCK_LOG_TIDY,	 /* by table; to see whether its change log has lost its last reader */
	LOCK_LOG_TRIM	 /* by table; to delete from its change log */
} LockKind;

extern LOCKTAG lock_tag(LockKind kind, uint32 first, uint32 second);
extern void lock_acquire(const LOCKTAG *tag, LOCKMODE mode, bool for_session);
extern void lock_acquire_patiently(const LOCKTAG *tag, LOCKMODE mode, bool for_session);
extern bool lock_try_for_session(const LOCKTAG *tag);
extern void stream_lock(int32 stream_id, LockKind kind, bool for_session);
extern void stream_unlock(int32 stream_id, LockKind kind, bool for_session);
extern bool stream_try_lock_for_session(int32 stream_id);
extern bool stream_is_locked(int32 stream_id, LockKind kind);
extern bool stream_lock_is_awaited(int32 stream_id);
extern int stream_running_pid(int32 stream_id);
extern bool stream_lock_is_mine(int32 stream_id, LockKind kind);
extern int writer_waiting_for(int ally);

#endif
