/*
 * Taking the rows and events of a chunk, and committing what they change.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "common/error.h"
#include "common/list.h"
#include "dest/iceberg/table.h"
#include "run/deletes.h"
#include "run/metadata.h"
#include "run/order.h"
#include "run/quarantine.h"

typedef struct Intake
{
	LakeStage *stage;
	Encoder *encoder;
	RowFocus *focus;
	MemoryContext scratch;
} Intake;

typedef struct RowSink
{
	Sink base;
	const Intake *intake;
} RowSink;

typedef struct RowSinks
{
	SinkMaker base;
	const Intake *intake;
} RowSinks;

typedef struct IcebergEvents
{
	EventSink base;
	const Intake *intake;
	int committed_at; /* its place in the shape, or -1 */
	bool takes_deletes;
} IcebergEvents;

Lake *
table_open_lake(const IcebergTable *table)
{
	Lake *lake = lake_open(table->export->plan->stream);

	lake->layout = layout_plan(table->export, lake->layout, true);
	return lake;
}

bool
iceberg_takes_any_order(const Destination *destination)
{
	const Stream *stream = destination->plan->stream;

	return stream_keeping(stream) == KEEP_LATEST &&
		   !option_is(&stream->options, OPT_ICEBERG_UPDATES, "rewrite");
}

static Intake *
begin_intake(IcebergTable *table, const Chunk *chunk)
{
	Lake *lake = table_open_lake(table);
	Intake *intake = palloc(sizeof(Intake));

	/* Only a helper can have seen other columns than the attempt that has brought the table up to
	 * date. */
	if (lake->record == NULL || !same_text(layout_to_json(lake->layout), lake->record->layout))
		ereport_domain(ERROR, ERROR_TRANSIENT,
					   (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
						errmsg("the columns of the source have changed during the run")));
	lake->is_shared = chunk->range != NULL && iceberg_takes_any_order(&table->base);
	table->stage = lake_stage_create(lake);
	*intake = (Intake){
		table->stage, encoder_create(table->export, lake->layout, false), &chunk->attempt->focus,
		AllocSetContextCreate(CurrentMemoryContext, "incsync cells", ALLOCSET_DEFAULT_SIZES)};
	return intake;
}

static void
require_whole_key(const Intake *intake, const Datum *values, const bool *nulls)
{
	const RowShape *shape = &intake->encoder->shape;

	foreach_int (column, intake->encoder->layout->key)
	{
		if (!nulls[column])
			continue;
		*intake->focus = (RowFocus){shape, values, nulls};
		ereport(ERROR, (errcode(ERRCODE_NOT_NULL_VIOLATION),
						errmsg("a source row has NULL in upsert key column \"%s\"",
							   shape_column_name(shape, column)),
						errhint("Correct the row, or leave it out with option where.")));
	}
}

static void
take_row(const Intake *intake, const Datum *values, const bool *nulls, Arrival arrival)
{
	MemoryContext context = MemoryContextSwitchTo(intake->scratch);

	if (arrival == ARRIVES_READ || arrival == ARRIVES_INSERTED || arrival == ARRIVES_UPDATED)
		require_whole_key(intake, values, nulls);
	lake_stage_add(intake->stage, encode_row(intake->encoder, values, nulls, intake->focus),
				   arrival);
	MemoryContextSwitchTo(context);
	MemoryContextReset(intake->scratch);
}

static void
take_batch(Sink *sink, const Batch *batch)
{
	for (int row = 0; row < batch->nrows; row++)
		take_row(((RowSink *) sink)->intake, batch_values(batch, row), batch_nulls(batch, row),
				 ARRIVES_READ);
}

static Sink *
open_sink(SinkMaker *maker)
{
	RowSink *sink = palloc(sizeof(RowSink));

	*sink = (RowSink){{take_batch, sink_holds_nothing_back}, ((RowSinks *) maker)->intake};
	return &sink->base;
}

/* Whether no key of the chunk can be in the table, or come twice. */
static bool
is_load(const Destination *destination, const Chunk *chunk)
{
	return chunk->pass != NULL && chunk->pass->into_empty &&
		   plan_copies_each_key_once(destination->plan, destination);
}

void
iceberg_write_rows(Destination *destination, Chunk *chunk)
{
	RowSinks *sinks = palloc(sizeof(RowSinks));
	LakeStage *stage;

	*sinks = (RowSinks){{.open = open_sink, .quarantine = quarantine_open(chunk)},
						begin_intake((IcebergTable *) destination, chunk)};
	stage = sinks->intake->stage;
	if (is_load(destination, chunk) && sinks->base.quarantine == NULL &&
		stream_keeping(stage->lake->stream) == KEEP_LATEST &&
		stage->lake->layout->partitioning == NIL)
		stage->direct = data_writer_create(stage->lake);
	chunk->rows.keeps_order = !plan_rows_have_own_keys(destination->plan, destination);
	chunk->rows.maker = sinks->base.quarantine ? &sinks->base : NULL;
	chunk_move_rows(chunk, chunk->rows.maker ? &sinks->base.totals : open_sink(&sinks->base));
}

static void
take_event(const IcebergEvents *sink, Event *event, Arrival arrival)
{
	if (sink->committed_at >= 0)
	{
		event->values[sink->committed_at] = TimestampTzGetDatum(event->committed_at);
		event->nulls[sink->committed_at] = false;
	}
	take_row(sink->intake, event->values, event->nulls, arrival);
}

static void
take_events(EventSink *base, const List *events)
{
	const IcebergEvents *sink = (IcebergEvents *) base;

	foreach_ptr (Event, event, events)
		if (!event->is_void && (event->kind != EVENT_DELETE || sink->takes_deletes))
			take_event(sink, event,
					   event->kind == EVENT_DELETE && event->may_be_unknown
						   ? ARRIVES_DELETED_IF_KNOWN
						   : (Arrival) event->kind);
}

static void
take_truncate(EventSink *base, TimestampTz committed_at)
{
	const IcebergEvents *sink = (IcebergEvents *) base;
	Event *event = event_create(base->shape);

	event->committed_at = committed_at;
	if (sink->takes_deletes)
		take_event(sink, event, ARRIVES_TRUNCATED);
}

EventSink *
iceberg_open_events(Destination *destination, Chunk *chunk)
{
	IcebergEvents *sink = palloc(sizeof(IcebergEvents));
	const Intake *intake = begin_intake((IcebergTable *) destination, chunk);
	int stamp = layout_find_stamp(intake->encoder->layout, COMMITTED_AT_COLUMN);

	*sink = (IcebergEvents){{destination->shape, NULL, take_events, take_truncate},
							intake,
							stamp >= 0 ? intake->encoder->columns[stamp] : -1,
							stream_removes_rows(destination->plan->stream)};
	return &sink->base;
}

/* The end of a pass is also the time to sweep up after its helpers, and to merge its small files.
 */
void
iceberg_end_chunk(Lake *lake, Chunk *chunk)
{
	const Pass *pass = chunk->range == NULL && chunk->is_last ? chunk->pass : NULL;

	chunk->must_settle = pass != NULL && pass->position != NIL;
	if (!lake->has_changes && (pass == NULL || pass->split == NULL))
		return;
	lake_commit(lake, lake->has_changes);
	chunk->attempt->checkpoint->destination_has_rows = lake_count_rows(lake) > 0;
	chunk->must_settle = true;
}

void
iceberg_finish(Destination *destination, Chunk *chunk)
{
	const StreamPlan *plan = destination->plan;
	LakeStage *stage = ((IcebergTable *) destination)->stage;
	const Pass *pass = chunk->pass;
	bool keeps_duplicates = stream_keeping(plan->stream) == KEEP_DUPLICATES;
	int64 stored = keeps_duplicates ? lake_count_rows(stage->lake) : 0;

	if (keeps_duplicates ||
		(pass != NULL && lake_stage_count(stage) > 0 && pass_compares_without_key(plan, pass)))
		lake_stage_keep_missing(stage, keeps_duplicates, &chunk->counts);
	if (keeps_duplicates && !chunk->attempt->checkpoint->overwriting)
		guard_against_mass_delete(plan->stream, chunk->counts.deleted - lake_stage_count(stage),
								  stored, destination->name);
	lake_apply(stage, &(Application){is_load(destination, chunk), plan->provenance.is_first_copy,
									 &chunk->counts});
	iceberg_end_chunk(stage->lake, chunk);
}
