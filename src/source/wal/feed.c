/*
 * Reading a source's log once for several readers.
 *
 * The source decodes from the lowest of their positions, with all their publications.  Each batch
 * sorts its messages into an inbox for each, which then reads as the log of its own publication
 * would.
 *
 * The source looks a publication up in the catalogs as they were at each change, and fails if it
 * did not exist yet.  So one that may be younger than the slot's position is left out until its
 * reader's own position, where the feed starts again.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "common/namemap.h"
#include "common/names.h"
#include "io/libpq/connection.h"
#include "source/wal/feed.h"
#include "source/wal/setup.h"

#define MOST_BYTES_IN_MEMORY ((int64) 8 * 1024 * 1024)

/* A transaction that is sent this long after its commit is part of a backlog, and more will follow.
 */
#define BACKLOG_AFTER_MS 250
#define BACKLOG_PATIENCE_MS 20

/* A batch saves every position, but only that keeps the next leg from decoding all again. */
#define LEGS_OF_A_BATCH_MS 1000

typedef struct Route
{
	Oid table;
	Subscriber *subscriber;
	StringInfoData description; /* its last, if the subscriber has yet to get that */
} Route;

struct Feed
{
	Reader *reader;
	const char *slot;
	List *subscribers;
	HTAB *routes;
	XLogRecPtr until;
	MemoryContext memory;

	WalReceiver *receiver;
	bool is_started;
	XLogRecPtr leg_end; /* where that receiver stops */
	XLogRecPtr position;
	TimeLineID timeline;

	StringInfoData begin; /* of the transaction that is being read */
	LoggedTransaction transaction;
	StringInfoData last_description; /* if it is the last message */
	Oid last_described;
	TimestampTz last_commit;
	bool is_behind;

	/* Of a batch. */
	Overflow overflow;
	List *xids; /* as OIDs, in its memory */
	int64 changes;
	int64 bytes;
	int64 bytes_in_memory;
};

/* Those from before the oldest catalogs that the slot may need. */
static void
find_old_publications(const Feed *feed)
{
	const TextRows *rows = reader_query(
		feed->reader, QUERY_CATALOG,
		psprintf(
			"SELECT pubname FROM pg_publication p WHERE age(p.xmin) > (SELECT age(catalog_xmin) FROM pg_replication_slots WHERE slot_name = %s)",
			quote_literal_cstr(feed->slot)));
	NameMap *names = NULL;

	for (int row = 0; row < rows->nrows; row++)
		(void) name_map_add(&names, rows_required(rows, row, 0), feed->reader);
	foreach_ptr (Subscriber, subscriber, feed->subscribers)
		subscriber->has_old_publication = name_map_find(names, subscriber->publication) != NULL;
}

Feed *
feed_create(Reader *reader, const char *slot, List *subscribers, XLogRecPtr until)
{
	HASHCTL control = {
		.keysize = sizeof(Oid), .entrysize = sizeof(Route), .hcxt = CurrentMemoryContext};
	Feed *feed = palloc(sizeof(Feed));
	XLogRecPtr highest = InvalidXLogRecPtr;

	*feed = (Feed){reader,
				   slot,
				   subscribers,
				   hash_create("incsync routes", list_length(subscribers), &control,
							   HASH_ELEM | HASH_BLOBS | HASH_CONTEXT),
				   until,
				   CurrentMemoryContext,
				   .position = PG_UINT64_MAX};
	feed->overflow.memory =
		AllocSetContextCreate(CurrentMemoryContext, "incsync inboxes", ALLOCSET_DEFAULT_SIZES);
	initStringInfo(&feed->begin);
	initStringInfo(&feed->last_description);

	foreach_ptr (Subscriber, subscriber, subscribers)
	{
		foreach_oid (table, subscriber->tables)
		{
			bool is_taken;
			Route *route = hash_search(feed->routes, &table, HASH_ENTER, &is_taken);

			/* An heir may have a stream of its own, besides its parent's. */
			subscriber->is_hidden = subscriber->is_gone |= is_taken;
			if (!is_taken)
				*route = (Route){table, subscriber};
		}
		feed->position = Min(feed->position, subscriber->from);
		highest = Max(highest, subscriber->from);
	}
	if (highest > feed->position)
		find_old_publications(feed);
	return feed;
}

/* Its receiver, which is not started unless the feed is. */
WalReceiver *
feed_connect(Feed *feed)
{
	MemoryContext context = MemoryContextSwitchTo(feed->memory);

	if (feed->receiver == NULL)
		feed->receiver = receiver_open(feed->reader);
	feed->timeline = receiver_timeline(feed->receiver);
	MemoryContextSwitchTo(context);
	return feed->receiver;
}

bool
feed_is_started(const Feed *feed)
{
	return feed->is_started;
}

static void
start_leg(Feed *feed)
{
	NameMap *names = NULL;
	List *publications = NIL;

	feed->leg_end = feed->until;
	foreach_ptr (Subscriber, subscriber, feed->subscribers)
		if ((subscriber->from <= feed->position || subscriber->has_old_publication) &&
			name_map_add(&names, subscriber->publication, subscriber))
			publications = lappend(publications, unconstify(char *, subscriber->publication));
	foreach_ptr (const Subscriber, subscriber, feed->subscribers)
		if (name_map_find(names, subscriber->publication) == NULL)
			feed->leg_end = Min(feed->leg_end, subscriber->from);
	receiver_start(feed_connect(feed),
				   &(ReceiverRange){feed->slot, publications, feed->position, feed->leg_end});
	feed->is_started = true;
}

/* It lets go of the slot. */
void
feed_finish(Feed *feed)
{
	if (feed->is_started)
		receiver_finish(feed->receiver);
	else if (feed->receiver != NULL)
		receiver_close(feed->receiver);
	feed->receiver = NULL;
	feed->is_started = false;
}

static void
deliver(Feed *feed, Subscriber *subscriber, const char *data, int length)
{
	inbox_add(&subscriber->inbox, &feed->overflow, data, length);
	feed->bytes += length;
	feed->bytes_in_memory += length;
	if (feed->bytes_in_memory < MOST_BYTES_IN_MEMORY)
		return;
	foreach_ptr (Subscriber, each, feed->subscribers)
		inbox_spill(&each->inbox, &feed->overflow);
	feed->bytes_in_memory = 0;
}

static void
keep_message(StringInfo kept, const RawMessage *message)
{
	resetStringInfo(kept);
	appendBinaryStringInfo(kept, message->data, message->length);
}

static void
take_description(Feed *feed, const RawMessage *message)
{
	Route *route = hash_search(feed->routes, &message->outline.table, HASH_FIND, NULL);

	keep_message(&feed->last_description, message);
	feed->last_described = message->outline.table;
	if (route == NULL)
		return;
	if (route->description.data == NULL)
	{
		MemoryContext context = MemoryContextSwitchTo(feed->memory);

		initStringInfo(&route->description);
		MemoryContextSwitchTo(context);
	}
	keep_message(&route->description, message);
	route->subscriber->has_new_description = true;
}

/* Gives the table's subscriber all that must come before a change of it.  NULL if that is not to
 * get the change. */
static Subscriber *
prepare_delivery(Feed *feed, Oid table)
{
	Route *route = hash_search(feed->routes, &table, HASH_FIND, NULL);
	Subscriber *subscriber = route ? route->subscriber : NULL;

	if (subscriber == NULL || subscriber->is_gone || feed->transaction.position < subscriber->from)
		return NULL;
	if (subscriber->last_transaction != feed->transaction.position)
		deliver(feed, subscriber, feed->begin.data, feed->begin.len);
	subscriber->last_transaction = feed->transaction.position;
	if (route->description.len > 0)
		deliver(feed, subscriber, route->description.data, route->description.len);
	route->description.len = 0;
	return subscriber;
}

static void
deliver_change(Feed *feed, Subscriber *subscriber, const RawMessage *message)
{
	deliver(feed, subscriber, message->data, message->length);
	subscriber->changes++;
	feed->changes++;
}

/* The description that comes right before a change of another table is that of its partition. */
static void
take_change(Feed *feed, const RawMessage *message)
{
	Subscriber *subscriber = prepare_delivery(feed, message->outline.table);

	if (OidIsValid(feed->last_described) && feed->last_described != message->outline.table)
	{
		const Route *partition = hash_search(feed->routes, &feed->last_described, HASH_FIND, NULL);

		if (partition != NULL)
			partition->subscriber->is_hidden = true;
		if (subscriber != NULL)
			deliver(feed, subscriber, feed->last_description.data, feed->last_description.len);
	}
	if (subscriber != NULL)
		deliver_change(feed, subscriber, message);
}

static void
take_truncate(Feed *feed, const RawMessage *message)
{
	List *subscribers = NIL;

	foreach_oid (table, message->outline.truncated)
		subscribers = list_append_unique_ptr(subscribers, prepare_delivery(feed, table));
	foreach_ptr (Subscriber, subscriber, list_delete_ptr(subscribers, NULL))
		deliver_change(feed, subscriber, message);
}

static void
take_message(Feed *feed, const RawMessage *message)
{
	MessageKind kind = message->outline.kind;

	if (kind == LOG_BEGIN)
	{
		MemoryContext context = MemoryContextSwitchTo(feed->overflow.memory);

		feed->xids = lappend_oid(feed->xids, message->outline.transaction.xid);
		MemoryContextSwitchTo(context);
		keep_message(&feed->begin, message);

		feed->transaction = message->outline.transaction;
		feed->is_behind = TimestampDifferenceExceeds(feed->transaction.committed_at,
													 message->sent_at, BACKLOG_AFTER_MS);
	}
	else if (kind == LOG_COMMIT)
		feed->last_commit = message->outline.transaction.committed_at;
	else if (kind == LOG_RELATION)
		take_description(feed, message);
	else if (kind == LOG_TRUNCATE)
		take_truncate(feed, message);
	else if (kind != LOG_TYPE && kind != LOG_ORIGIN)
		take_change(feed, message);
	if (kind != LOG_RELATION)
		feed->last_described = InvalidOid;
}

static void
begin_batch(Feed *feed)
{
	MemoryContextReset(feed->overflow.memory);
	feed->xids = NIL;
	foreach_ptr (Subscriber, subscriber, feed->subscribers)
	{
		subscriber->inbox = (Inbox){0};
		subscriber->changes = 0;
		subscriber->has_new_description = false;
	}
	feed->changes = feed->bytes = feed->bytes_in_memory = 0;
}

/* Without a backlog, a batch has what has come while the last was written. */
static int
patience_for_more(const Feed *feed, const BatchLimits *limits)
{
	return limits->patience_ms == 0 ? 0 : feed->is_behind ? BACKLOG_PATIENCE_MS : NO_PATIENCE;
}

/* Returns whether the batch has room for more. */
static bool
read_leg(Feed *feed, const BatchLimits *limits, int64 *commits)
{
	int patience_ms = *commits > 0 ? patience_for_more(feed, limits) : limits->patience_ms;
	bool is_full = false;
	RawMessage message;

	if (feed->is_started && feed->position >= feed->leg_end)
	{
		feed_finish(feed);
		slot_await_idle(feed->reader, feed->slot);
	}
	if (!feed->is_started)
		start_leg(feed);

	while (!is_full && receiver_next_raw(feed->receiver,
										 feed->leg_end == feed->until ? patience_ms : 0, &message))
	{
		take_message(feed, &message);
		patience_ms = patience_for_more(feed, limits);
		*commits += message.outline.kind == LOG_COMMIT;
		is_full = message.outline.kind == LOG_COMMIT &&
				  (Max(feed->changes, *commits) >= limits->changes || feed->bytes >= limits->bytes);
	}
	feed->position = receiver_position(feed->receiver);
	return !is_full;
}

/* Replaces the last batch with the next, which may be empty. */
void
feed_read(Feed *feed, const BatchLimits *limits)
{
	TimestampTz began_at = GetCurrentTimestamp();
	int64 commits = 0;

	begin_batch(feed);
	while (feed->position < feed->until && read_leg(feed, limits, &commits) &&
		   feed->leg_end < feed->until &&
		   !TimestampDifferenceExceeds(began_at, GetCurrentTimestamp(), LEGS_OF_A_BATCH_MS))
		;
	feed->is_behind &= commits > 0;
	xids_await_end(feed->reader, feed->xids);
}

bool
feed_next(Feed *feed, Subscriber *subscriber, LogMessage *message)
{
	return inbox_next(&subscriber->inbox, &feed->overflow, feed->reader->encoding, message);
}

/* It gets no more messages. */
void
feed_drop(Subscriber *subscriber)
{
	subscriber->is_gone = true;
}

void
feed_confirm(Feed *feed, XLogRecPtr position)
{
	if (!feed->is_started)
		start_leg(feed);
	receiver_confirm(feed->receiver, position);
}

XLogRecPtr
feed_position(const Feed *feed)
{
	return feed->position;
}

/* 0 if it has not been connected. */
TimeLineID
feed_timeline(const Feed *feed)
{
	return feed->timeline;
}

/* 0 if it has read none. */
TimestampTz
feed_last_commit(const Feed *feed)
{
	return feed->last_commit;
}

bool
feed_is_behind(const Feed *feed)
{
	return feed->is_behind;
}

bool
feed_is_visible_to(const Feed *feed, const XidSnapshot *snapshot)
{
	return xids_have_ended(snapshot, feed->xids);
}
