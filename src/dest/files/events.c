/*
 * Appending the events of a log to files, in the two steps of any chunk of files.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "common/query.h"
#include "dest/files/events.h"
#include "dest/files/steps.h"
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
	FileRun *files;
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
	Run *run = sink->files->run;

	if (sink->numbering == NULL)
	{
		sink->rows = file_sink_open(sink->files->export->schema, spool_create());
		sink->numbering = numbering_sink_open(run->stream, sink->rows);
	}
	MemoryContextSwitchTo(context);
	events_write_rows(events, sink->base.shape, sink->numbering, &run->focus);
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
	ListCell *cell;

	foreach (cell, events)
	{
		stamp(sink->shape, lfirst(cell), (char) ((Event *) lfirst(cell))->kind);
		event_sink_count(sink, lfirst(cell));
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
export_events_open(Run *run)
{
	FileEvents *sink = palloc(sizeof(FileEvents));
	FileRun *files = file_run_open(run);

	*sink = (FileEvents){{&files->export->schema->shape, NULL, write_events, write_truncate},
						 files,
						 .memory = CurrentMemoryContext};
	return &sink->base;
}

/* Ends the first step. */
void
export_events_claim(EventSink *base, RunCounts counts)
{
	const FileEvents *sink = (FileEvents *) base;
	MadeFiles set = {0};

	if (sink->numbering != NULL)
	{
		sink->numbering->finish(sink->numbering);
		set = file_sink_take(sink->rows);
	}
	sink->files->counts = counts;
	add_files(sink->files, files_load_unfinished(sink->files->run->stream), &set);
	claim_replacements(sink->files);
}

static void
publish_events(void *argument)
{
	Run *run = argument;
	RoleSwitch caller = stream_act_as_owner(run->stream);

	publish_replacements(run->files, NULL);
	run->step_counts = run->files->counts;
	role_leave(caller);
}

/* The caller then saves the position. */
ErrorData *
export_events_publish(Run *run, MemoryContext memory)
{
	if (run->files->replacements != NIL)
		run_save_step(run, false);
	return run_try_step(run, publish_events, memory);
}
