/*
 * Reading a source's log once for several readers.
 */
#ifndef INCSYNC_SOURCE_WAL_FEED_H
#define INCSYNC_SOURCE_WAL_FEED_H

#include "source/wal/inbox.h"
#include "source/wal/receiver.h"
#include "source/xids.h"

typedef struct Feed Feed;

typedef struct Subscriber
{
	const char *publication;
	XLogRecPtr from; /* it has the transactions that commit before this */
	List *tables;	 /* OIDs */

	/* Of the last batch. */
	int64 changes;
	bool has_new_description; /* which may come of DDL */
	bool is_hidden; /* some went by the name of another's table, of which its own was a partition */

	/* Private. */
	bool is_gone;
	bool has_old_publication;
	XLogRecPtr last_transaction;
	Inbox inbox;
} Subscriber;

/* How far a batch goes.  It ends at a commit. */
typedef struct BatchLimits
{
	int64 changes;
	int64 bytes;
	int patience_ms; /* for the first change, in a feed without an end; else 0 */
} BatchLimits;

/* It lasts as long as the current memory context.  until may be UINT64_MAX. */
extern Feed *feed_create(Reader *reader, const char *slot, List *subscribers, XLogRecPtr until);
extern WalReceiver *feed_connect(Feed *feed);
extern bool feed_is_started(const Feed *feed);
extern void feed_read(Feed *feed, const BatchLimits *limits);
extern bool feed_next(Feed *feed, Subscriber *subscriber, LogMessage *message);
extern void feed_drop(Subscriber *subscriber);
extern void feed_confirm(Feed *feed, XLogRecPtr position);
extern void feed_finish(Feed *feed);

/* As of the last batch. */
extern XLogRecPtr feed_position(const Feed *feed);
extern TimeLineID feed_timeline(const Feed *feed);
extern TimestampTz feed_last_commit(const Feed *feed);
extern bool feed_is_behind(const Feed *feed);
extern bool feed_is_visible_to(const Feed *feed, const XidSnapshot *snapshot);

#endif
