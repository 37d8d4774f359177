/*
 * Capture from the source's log.  All but its method table is for use inside capture/log/.
 */
#ifndef INCSYNC_CAPTURE_LOG_CAPTURE_H
#define INCSYNC_CAPTURE_LOG_CAPTURE_H

#include "capture/cursor/capture.h"
#include "catalog/slots.h"
#include "source/wal/feed.h"
#include "source/wal/receiver.h"
#include "source/wal/setup.h"

extern const CaptureMethods log_capture;

/* Ever slower ways to apply logged changes, for when a constraint refuses them. */
typedef enum Caution
{
	CAUTION_NONE,
	CAUTION_BEHIND_PARENTS, /* no further than the streams of referenced tables */
	CAUTION_ONE_BY_ONE,
	CAUTION_READ_AGAIN /* with each row as it is now */
} Caution;

typedef struct LogRun
{
	PassRun pass;
	Caution caution;
	bool writes_at_once;
	bool skips_backlog; /* before a copy */
} LogRun;

/* An attempt either goes through those of a copy, or resumes one, or catches up. */
typedef enum LogPhase
{
	LOG_OPENING,
	LOG_CLAIMING_SLOT,
	LOG_TAKING_SNAPSHOT,
	LOG_READING_BACKLOG, /* the changes from an earlier position up to the snapshot */
	LOG_COPYING,
	LOG_CATCHING_UP
} LogPhase;

typedef struct LogAttempt
{
	PassAttempt pass;
	LogPhase phase;
	const StreamPlan *plan;
	SlotRecord *record;
	LogSetup *setup;
	List *heirs;		 /* of Heir */
	List *column_names;	 /* from before the end of the log was taken */
	bool is_continuous;	 /* the log has all from the record's position on */
	bool has_moved_slot; /* from another database of the source's cluster */

	/* What the attempt saw of the source as it began, while the checkpoint is not to have that. */
	Pass *unsaved_pass;

	/* For companions.c. */
	List *companions;
	List *published_companions;

	/* While it follows the log. */
	XLogRecPtr end;	  /* of what it would like to read */
	XLogRecPtr until; /* of what it may read */
	TimeLineID snapshot_timeline;
	bool has_snapshot; /* at that end */
	WalReceiver *receiver;
	Feed *feed; /* in its place, in a joint */
	Subscriber *subscriber;
	char shown_position[sizeof("FFFFFFFF/FFFFFFFF")];
	bool has_followed;
	List *descriptions;		  /* the last LOG_RELATION of the table, and of each heir */
	List *logged_columns;	  /* of the one that was last changed */
	bool key_may_move_unseen; /* the replica identity lacked some of it */
	bool has_guessed;
} LogAttempt;

static inline bool
log_begins_copy(const Attempt *attempt)
{
	return attempt->checkpoint->value == NULL && !pass_has_begun(attempt->checkpoint->pass);
}

/* In source.c. */
extern void log_check_source(Attempt *attempt);
extern void log_take_snapshot(Attempt *attempt);
extern void log_release_slot(const Attempt *attempt);

/* In copy.c. */
extern void log_open_copy(Attempt *attempt);
extern void log_next_chunk_of_copy(Chunk *chunk);
extern bool log_skip_failed_backlog(Attempt *attempt, const ErrorData *error);

/* In follow.c. */
extern bool log_follow(Chunk *chunk);
extern void log_save_position(Chunk *chunk);
extern void log_acknowledge(Chunk *chunk);
extern void log_show_position(Attempt *attempt);
extern void log_follow_feed(Chunk *chunk);

/* In joint.c. */
extern const JointMethods log_joint;
extern bool log_joint_is_reading(const Run *run);

/* In capture.c. */
extern void log_warn_of_retained_wal(Run *run, const SlotRecord *record, SlotState slot);

#endif
