/*
 * A replication connection: making a slot, and reading the source's log through it.
 */
#ifndef INCSYNC_WAL_FEED_H
#define INCSYNC_WAL_FEED_H

#include "wal/pgoutput.h"

typedef struct Feed Feed;

/* The snapshot sees exactly the transactions that commit before the position. */
typedef struct StartingPoint
{
	XLogRecPtr position;
	char *snapshot; /* exported until the feed's next command */
} StartingPoint;

typedef struct FeedRange
{
	const char *slot;
	const char *publication;
	XLogRecPtr from;
	XLogRecPtr until;
} FeedRange;

/* It lasts as long as the current memory context. */
extern Feed *feed_open(const char *source);
extern void feed_ask_for_slot(Feed *feed, const char *name);
extern bool feed_await_slot(Feed *feed, int patience_ms, StartingPoint *start);
extern void feed_start(Feed *feed, const FeedRange *range);
extern bool feed_next(Feed *feed, LogMessage *message);
extern XLogRecPtr feed_position(const Feed *feed);
extern void feed_confirm(Feed *feed, XLogRecPtr position);
extern void feed_finish(Feed *feed);
extern void feed_close(Feed *feed);

#endif
