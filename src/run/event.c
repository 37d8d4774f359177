/*
 * What all sinks of events share.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "common/image.h"
#include "run/event.h"

/* With NULL for the columns that are read. */
Event *
event_create(const RowShape *shape)
{
	int count = shape->columns->natts;
	Event *event = palloc(sizeof(Event) + (sizeof(Datum) + sizeof(bool)) * count);
	Datum *values = (Datum *) (event + 1);

	*event = (Event){.values = values, .nulls = (bool *) (values + count)};
	for (int column = 0; column < count; column++)
	{
		event->values[column] = column < shape->nread ? (Datum) 0 : shape->constants[column].value;
		event->nulls[column] = column < shape->nread || shape->constants[column].isnull;
	}
	return event;
}

void
event_append_key(StringInfo image, const RowShape *shape, const Event *event)
{
	foreach_int (column, shape->key)
	{
		appendStringInfoCharMacro(image, event->nulls[column]);
		if (!event->nulls[column])
			append_value_image(image, event->values[column], TupleDescAttr(shape->columns, column));
	}
}

/* Of those that are not void. It does not finish the sink. */
void
events_write_rows(const List *events, const RowShape *shape, Sink *sink, RowFocus *focus)
{
	Batch *batch = batch_create(shape, focus);

	foreach_ptr (const Event, event, events)
	{
		if (!event->is_void)
		{
			memcpy(batch_values(batch, batch->nrows), event->values,
				   sizeof(Datum) * shape->columns->natts);
			memcpy(batch_nulls(batch, batch->nrows), event->nulls,
				   sizeof(bool) * shape->columns->natts);
			batch->nrows++;
		}
		if (batch->nrows == 0 ||
			(!batch_is_full(batch) && foreach_current_index(event) + 1 < list_length(events)))
			continue;
		CHECK_FOR_INTERRUPTS();
		sink->write(sink, batch);
		batch_clear(batch);
		wake_wal_writer();
	}
	MemoryContextDelete(batch->memory);
}

/* For a sink that writes a row for each. */
void
event_sink_count(EventSink *sink, const Event *event)
{
	sink->inserted += event->kind == EVENT_INSERT;
	sink->updated += event->kind == EVENT_UPDATE;
	sink->deleted += event->kind == EVENT_DELETE;
}
