/*
 * Showing rows as they would be written.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "funcapi.h"
#include "nodes/makefuncs.h"
#include "utils/fmgroids.h"

#include "capture/cursor/pass.h"
#include "common/stage.h"
#include "run/flow.h"
#include "run/order.h"
#include "source/types.h"
#include "stream/dynamic.h"
#include "stream/inspect.h"
#include "stream/kinds.h"

#define READ_AHEAD_FACTOR 10

typedef struct JsonSink
{
	Sink base;
	const PreviewRequest *request;
	Tuplestorestate *rows;
} JsonSink;

/* to_jsonb learns the type of its argument from the calling expression. */
static FmgrInfo *
prepare_to_jsonb(void)
{
	FmgrInfo *function = palloc(sizeof(FmgrInfo));
	List *arguments = list_make1(makeNullConst(RECORDOID, -1, InvalidOid));

	fmgr_info(F_TO_JSONB, function);
	fmgr_info_set_expr((Node *) makeFuncExpr(F_TO_JSONB, JSONBOID, arguments, InvalidOid,
											 InvalidOid, COERCE_EXPLICIT_CALL),
					   function);
	return function;
}

static void
keep_as_json(Sink *base, const Batch *batch)
{
	JsonSink *sink = (JsonSink *) base;
	MemoryContext context = MemoryContextSwitchTo(batch->memory);
	FmgrInfo *to_jsonb = prepare_to_jsonb();
	TupleDesc columns = BlessTupleDesc(batch->shape->columns);

	for (int row = 0;
		 row < batch->nrows && tuplestore_tuple_count(sink->rows) < sink->request->max_rows; row++)
	{
		HeapTuple tuple =
			heap_form_tuple(columns, batch_values(batch, row), batch_nulls(batch, row));
		Datum json = FunctionCall1(to_jsonb, HeapTupleGetDatum(tuple));
		bool isnull = false;

		tuplestore_putvalues(sink->rows, sink->request->descriptor, &json, &isnull);
	}
	MemoryContextSwitchTo(context);
}

/* A transform may filter out any share of the rows, so this reads more until it has enough. */
static void
show_first_rows(const StreamPlan *plan, ScanRequest scan, const PreviewRequest *request)
{
	JsonSink sink = {
		{keep_as_json, sink_holds_nothing_back}, request, stage_create(CurrentMemoryContext)};
	TupleTableSlot *slot = MakeSingleTupleTableSlot(request->descriptor, &TTSOpsMinimalTuple);
	RowFocus focus = {0};
	bool has_more = true;

	for (scan.max_rows = request->max_rows;
		 has_more && tuplestore_tuple_count(sink.rows) < request->max_rows;
		 scan.max_rows *= READ_AHEAD_FACTOR)
	{
		tuplestore_clear(sink.rows);
		has_more = !scan_reached_end(
			flow_move_all(&(FlowRequest){plan, scan, NULL, true, &sink.base, &focus})->scan);
	}

	while (tuplestore_gettupleslot(sink.rows, true, false, slot))
		tuplestore_puttupleslot(request->output, slot);
	ExecDropSingleTupleTableSlot(slot);
	tuplestore_end(sink.rows);
}

/* In their own types. */
static RowShape *
shape_of_columns(const StreamPlan *plan, const List *columns)
{
	RowShape *shape = palloc(sizeof(RowShape));

	*shape = (RowShape){CreateTemplateTupleDesc(list_length(columns))};
	foreach_ptr (const SourceColumn, column, columns)
	{
		LocalType local = local_type_of(plan->reader, column);

		TupleDescInitEntry(shape->columns, (AttrNumber) ++shape->nread, column->name, local.type,
						   local.typmod, 0);
	}
	return shape;
}

static void
show_next_run(StreamPlan *plan, const PreviewRequest *request)
{
	Checkpoint *checkpoint = pass_prepare(plan, &(PassRequest){0});
	Destination *destination;
	ScanRequest scan;

	plan->provenance = pass_provenance(plan->stream, checkpoint, 0);
	destination = destination_open(plan, AccessShareLock);
	scan = plan_scan(plan, destination, checkpoint->pass, request->max_rows);
	if (destination->previewed != NIL)
		scan.shape = shape_of_columns(plan, destination->previewed);
	show_first_rows(plan, scan, request);
	destination_close(destination);
}

/* From the start of the source, and with columns that the destination may yet lack. */
static void
show_draft(const StreamPlan *plan, const PreviewRequest *request)
{
	show_first_rows(plan,
					(ScanRequest){plan->table, shape_of_columns(plan, plan->output->columns),
								  .order = source_row_identity(plan->table)},
					request);
}

/* Each row becomes one jsonb. */
void
preview_stream(const Stream *stream, const PreviewRequest *request)
{
	Stream shown = *stream;
	StreamPlan *plan;

	if (stream_is_dynamic(stream))
	{
		dynamic_preview(stream, request);
		return;
	}
	if (request->draft != NULL)
		shown.transform = request->draft;
	plan = plan_open(&shown);
	if (request->draft != NULL)
		show_draft(plan, request);
	else
		show_next_run(plan, request);
	plan_close(plan);
}
