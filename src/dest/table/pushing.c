/*
 * The sink that sends rows to another server as they come.
 *
 * A merge there mostly waits for the WAL, which is idle while a stage fills.  So where no key comes
 * twice, a chunk goes in a few parts of growing size, and one worker fills a stage while another
 * merges.
 */
#include "postgres.h"

#include "executor/tuptable.h"

#include "common/list.h"
#include "common/query.h"
#include "common/settings.h"
#include "common/stage.h"
#include "dest/table/execute.h"
#include "dest/table/sinks.h"
#include "dest/table/statements.h"
#include "site/site.h"

#define FIRST_PART_ROWS 16000

typedef struct PushingSink
{
	Sink base;
	const Target *target;
	WriteMethod method;
	MemoryContext memory;
	Upload *upload; /* NULL until there is a row */
	int64 arrivals;
	int64 rows_in_part;
	int64 end_of_part; /* in arrivals; 0 for no end */
} PushingSink;

typedef struct CountReceiver
{
	DestReceiver base;
	PushingSink *sink;
} CountReceiver;

static Upload *
begin_upload(const PushingSink *sink)
{
	const Target *target = sink->target;
	List *columns = target_upload_columns(target);
	int flags = target_prepare_server(target);

	if (sink->method != WRITE_COPY)
		return upload_to_stage(
			target->server,
			flags | SITE_HAS_NO_JOIN | (sink->end_of_part > 0 ? SITE_MAY_GATHER : 0), columns,
			compare_and_write_statement(target, sink->method == WRITE_COPY_AND_UPSERT));
	foreach_ptr (const UploadColumn, column, columns)
		if (target_attribute(target, column->place)->attgenerated)
			columns = foreach_delete_current(columns, column);
	return upload_to_table(target->server, flags, columns, target->sql_name);
}

/* Statistics from when the table was small must not cause a scan for each row. */
static void
settings_for_lookups(void)
{
	settings_set("enable_seqscan", "off");
	settings_set("work_mem", STAGE_SORT_MEMORY);
}

static bool
take_counts(TupleTableSlot *slot, DestReceiver *self)
{
	PushingSink *sink = ((CountReceiver *) self)->sink;
	int64 counts[4];

	slot_getallattrs(slot);
	for (int i = 0; i < lengthof(counts); i++)
		counts[i] = DatumGetInt64(slot->tts_values[i]);
	sink->base.superseded += slot->tts_isnull[0] ? 0 : sink->rows_in_part - counts[0];
	sink_count_written(&sink->base, counts[1], counts[2], counts[3]);
	return true;
}

static void
finish_upload(Sink *base)
{
	PushingSink *sink = (PushingSink *) base;
	CountReceiver receiver = {row_receiver(take_counts), sink};
	int level = settings_push();

	settings_for_lookups();
	if (sink->upload != NULL && sink->method == WRITE_COPY)
		base->inserted = upload_finish(sink->upload, NULL);
	else if (sink->upload != NULL)
		(void) upload_finish(sink->upload, &receiver.base);
	settings_pop(level);
	sink->upload = NULL;
	sink->rows_in_part = 0;
}

/* Rows too large to be gathered there all go in the next part, which stores each at once. */
static void
end_part_if_full(PushingSink *sink)
{
	bool has_large_rows = upload_has_gathered_enough(sink->upload);

	if (sink->end_of_part == 0 || (sink->arrivals < sink->end_of_part && !has_large_rows))
		return;
	finish_upload(&sink->base);
	sink->end_of_part = has_large_rows ? 0 : 2 * sink->end_of_part;
}

static void
send_batch(Sink *base, const Batch *batch)
{
	PushingSink *sink = (PushingSink *) base;
	MemoryContext context = MemoryContextSwitchTo(sink->memory);
	int level = settings_push_fixed_text();

	target_check_keys_present(sink->target, batch);
	if (sink->method != WRITE_COPY)
		settings_for_lookups();
	for (int row = 0; row < batch->nrows; row++)
	{
		if (sink->upload == NULL)
			sink->upload = begin_upload(sink);
		upload_row(sink->upload, batch_values(batch, row), batch_nulls(batch, row),
				   sink->rows_in_part++);
		sink->arrivals++;
		end_part_if_full(sink);
	}
	settings_pop(level);
	MemoryContextSwitchTo(context);
}

Sink *
pushing_sink_open(const Target *target, WriteMethod method)
{
	PushingSink *sink = palloc(sizeof(PushingSink));

	*sink = (PushingSink){{send_batch, finish_upload}, target, method, CurrentMemoryContext};
	if (method == WRITE_COPY_AND_UPSERT && !target_refers_to_itself(target))
		sink->end_of_part = FIRST_PART_ROWS;
	return &sink->base;
}
