/*
 * What the two halves of a joint that follows the log share: followers.c and joint.c.
 */
#ifndef INCSYNC_CAPTURE_LOG_FOLLOWERS_H
#define INCSYNC_CAPTURE_LOG_FOLLOWERS_H

#include "utils/timestamp.h"

#include "capture/log/capture.h"
#include "run/joint.h"

#define SURVEY_ALL_EVERY_MS 4500

typedef struct Follower
{
	Subscriber subscriber;
	SlotRecord *record;	  /* its position is the saved one, or that of its last batch */
	char *source_version; /* as the last survey before the log was read has found them */
	char *destination_version;
	char *draft;	   /* of the note that it earns by coming as far as it has looked */
	bool has_children; /* at the source, in an endless joint */
	bool is_unsettled; /* it has been opened, and has yet to save what it saw */

	/* As they are saved. */
	bool has_rows;
	bool deletes_pending;
	XLogRecPtr ahead_until;
} Follower;

typedef struct LogJoint
{
	StreamPlan *plan;		/* of only the connection */
	const SlotRecord *slot; /* any member's, once the lock is held */
	SlotState state;
	Feed *feed;
	char *snapshot; /* of the last survey of all */
	bool is_of_standby;
	XLogRecPtr highest_start;

	LogEnd end; /* to be reached */
	bool has_reached_end;
	TimestampTz fresh_as_of; /* of the last end that was */
	bool has_ticked;
	bool is_over;
	TimestampTz read_at; /* when the next batch may be */
	TimestampTz survey_at;
} LogJoint;

extern void followers_open(Joint *joint);
extern bool follower_open(Joint *joint, Member *member);
extern void follower_set_apart(Joint *joint, Member *member, bool needs_copy);

static inline Follower *
follower_of(const Member *member)
{
	return member->state;
}

static inline TimestampTz
from_now(int64 milliseconds)
{
	return TimestampTzPlusMilliseconds(GetCurrentTimestamp(), milliseconds);
}

static inline char *
joint_keep_text(const Joint *joint, const char *text)
{
	return text ? MemoryContextStrdup(joint->memory, text) : NULL;
}

#endif
