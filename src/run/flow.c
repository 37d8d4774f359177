/*
 * The way of rows from a scan to a sink, through any gate and transform.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "common/snapshot.h"
#include "run/flow.h"
#include "source/types.h"
#include "transform/apply.h"

Flow *
flow_open(const FlowRequest *request)
{
	const StreamPlan *plan = request->plan;
	ScanRequest scan = request->scan;
	Flow *flow = palloc(sizeof(Flow));

	*flow = (Flow){.first_sink = request->sink,
				   .has_transform = plan->transform != NULL && !request->skips_transform};
	if (request->maker != NULL || request->skips_bad_rows)
		flow->first_sink = sifter_open(request, &scan, flow);
	else if (flow->has_transform)
	{
		scan.shape = plan_read_shape(plan, scan.shape);
		flow->first_sink = transform_sink_open(&(TransformRequest){
			plan->transform, scan.shape, request->scan.shape, request->keeps_order, request->sink,
			request->focus, &flow->rows_delivered});
	}
	if (request->gate != NULL)
		flow->first_sink =
			request->gate->open(request->gate, &scan, flow->first_sink, request->focus);
	flow->scan = scan_create(plan->reader, &scan);
	flow->batch = batch_create(scan.shape, request->focus);
	return flow;
}

/* Returns false once there is none left, and the sink is finished. */
bool
flow_move_batch(Flow *flow)
{
	CHECK_FOR_INTERRUPTS();
	if (!scan_next_batch(flow->scan, flow->batch))
	{
		flow->first_sink->finish(flow->first_sink);
		return false;
	}
	snapshot_keep();
	flow->first_sink->write(flow->first_sink, flow->batch);
	flow->rows_read += flow->batch->nrows;
	if (!flow->has_transform)
		flow->rows_delivered = flow->rows_read;
	return true;
}

Flow *
flow_move_all(const FlowRequest *request)
{
	Flow *flow = flow_open(request);

	while (flow_move_batch(flow))
		;
	return flow;
}

/* Of a built-in type, from SQL on the row "s". */
SourceColumn *
computed_column(const char *name, Oid type, char *expression)
{
	SourceColumn *column = make_local_column(name, type, -1, InvalidOid);

	column->expression = expression;
	return column;
}

/* Computed ones, after those that it reads. */
void
request_add_columns(ScanRequest *request, const List *columns)
{
	RowShape *shape = palloc(sizeof(RowShape));

	*shape = (RowShape){shape_read_columns(request->shape, list_length(columns)),
						request->shape->nread, NULL, request->shape->key};
	foreach_ptr (const SourceColumn, column, columns)
		TupleDescInitEntry(shape->columns, (AttrNumber) ++shape->nread, column->name, column->type,
						   -1, 0);
	request->shape = shape;
	request->table =
		source_table_with(request->table, list_concat_copy(columns, request->table->columns), NULL);
}
