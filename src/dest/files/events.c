/*
 * The events of a log as rows of files.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "common/query.h"
#include "dest/files/files.h"
#include "run/metadata.h"

/* Counted from the end of the shape. */
#define COMMITTED_AT_PLACE 3
#define OP_PLACE 2
#define SEQ_PLACE 1

typedef struct NumberingSink
{
	Sink base;
	Sink *next;
	int64 last;
} NumberingSink;

typedef struct FileEvents
{
	EventSink base;
	Files *files;
	Sink *rows;
	Sink *numbering; /* NULL until there is an event */
	MemoryContext memory;
} FileEvents;

static void
number_rows(Sink *base, const Batch *batch)
{
	NumberingSink *sink = (NumberingSink *) base;
	int column = batch->shape->columns->natts - SEQ_PLACE;
	bool is_text = TupleDescAttr(batch->shape->columns, column)->atttypid == TEXTOID;
	MemoryContext context = MemoryContextSwitchTo(batch->memory);

	for (int row = 0; row < batch->nrows; row++)
	{
		sink->last++;
		batch_values(batch, row)[column] =
			is_text ? CStringGetTextDatum(int_to_text(sink->last)) : Int64GetDatum(sink->last);
	}
	MemoryContextSwitchTo(context);
	sink->next->write(sink->next, batch);
}

static void
finish_numbering(Sink *base)
{
	((NumberingSink *) base)->next->finish(((NumberingSink *) base)->next);
}

/* A chunk that is written again gets the same numbers. */
Sink *
numbering_sink_open(const Stream *stream, Sink *next)
{
	NumberingSink *sink = palloc(sizeof(NumberingSink));

	*sink =
		(NumberingSink){{number_rows, finish_numbering}, next, files_count_written_rows(stream)};
	return &sink->base;
}

static void
write_rows(FileEvents *sink, const List *events)
{
	MemoryContext context = MemoryContextSwitchTo(sink->memory);

	if (sink->numbering == NULL)
	{
		sink->rows = file_sink_open(sink->files->export->schema, spool_create());
		sink->numbering = numbering_sink_open(sink->files->stream, sink->rows);
	}
	MemoryContextSwitchTo(context);
	events_write_rows(events, sink->base.shape, sink->numbering, &sink->files->attempt->focus);
}

static void
stamp(const RowShape *shape, Event *event, char op)
{
	int count = shape->columns->natts;

	event->values[count - OP_PLACE] = PointerGetDatum(cstring_to_text_with_len(&op, 1));
	event->values[count - COMMITTED_AT_PLACE] = TimestampTzGetDatum(event->committed_at);
	event->nulls[count - COMMITTED_AT_PLACE] = false;
}

static void
write_events(EventSink *sink, const List *events)
{
	foreach_ptr (Event, event, events)
	{
		stamp(sink->shape, event, (char) event->kind);
		event_sink_count(sink, event);
	}
	write_rows((FileEvents *) sink, events);
}

static void
write_truncate(EventSink *sink, TimestampTz committed_at)
{
	Event *event = event_create(sink->shape);

	event->committed_at = committed_at;
	stamp(sink->shape, event, OP_TRUNCATE[0]);
	write_rows((FileEvents *) sink, list_make1(event));
}

EventSink *
file_events_open(Destination *destination, Chunk *chunk)
{
	Files *files = files_begin_chunk(destination, chunk);

	files->events = palloc(sizeof(FileEvents));
	*files->events = (FileEvents){{destination->shape, NULL, write_events, write_truncate},
								  files,
								  .memory = CurrentMemoryContext};
	return &files->events->base;
}

/* After the last event. */
MadeFiles
file_events_take(FileEvents *sink)
{
	if (sink->numbering == NULL)
		return (MadeFiles){0};
	sink->numbering->finish(sink->numbering);
	return file_sink_take(sink->rows);
}
