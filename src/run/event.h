/*
 * The interface of a sink of events: the changes of a source's log, in the order of their commits.
 */
#ifndef INCSYNC_RUN_EVENT_H
#define INCSYNC_RUN_EVENT_H

#include "datatype/timestamp.h"
#include "lib/stringinfo.h"

#include "common/batch.h"
#include "common/sink.h"

typedef enum EventKind
{
	EVENT_INSERT = 'c',
	EVENT_UPDATE = 'u',
	EVENT_DELETE = 'd'
} EventKind;

typedef struct Event Event;

/* An update that changes the key is a delete and an insert. */
struct Event
{
	EventKind kind;
	TimestampTz committed_at;
	Datum *values; /* in the sink's shape */
	bool *nulls;
	bool *unchanged;		 /* marks the values that are still to be found, if there are any */
	const Event *moved_from; /* the delete of its old key */
	bool has_only_key;		 /* a delete whose other values are not known */
	bool may_be_unknown;	 /* a delete of a row that may have been filtered out */
	bool is_void;
};

typedef struct EventSink EventSink;

struct EventSink
{
	const RowShape *shape;

	/* Finds the unchanged values that it has. NULL if it cannot tell them. */
	void (*find_unchanged)(EventSink *sink, const List *events);

	/* These leave nothing held back, and may use the current memory context. */
	void (*write)(EventSink *sink, const List *events);
	void (*truncate)(EventSink *sink, TimestampTz committed_at);

	int64 inserted;
	int64 updated;
	int64 deleted;
	bool keeps_referenced_rows; /* some that are deleted at the source */
};

extern Event *event_create(const RowShape *shape);
extern void event_append_key(StringInfo image, const RowShape *shape, const Event *event);
extern void events_write_rows(const List *events, const RowShape *shape, Sink *sink,
							  RowFocus *focus);
extern void event_sink_count(EventSink *sink, const Event *event);

#endif
