/*
 * The way of rows from a scan to a sink, through any ledger and transform.
 */
#ifndef INCSYNC_ENGINE_FLOW_H
#define INCSYNC_ENGINE_FLOW_H

#include "engine/ledger.h"

typedef struct Flow
{
	Scan *scan;
	Batch *batch;
	Sink *first_sink;
	bool has_transform;
	int64 rows_read;
	int64 rows_delivered; /* to the sink, unless there is a ledger */
} Flow;

typedef struct FlowRequest
{
	const StreamPlan *plan;
	ScanRequest scan; /* with the shape that the sink takes */
	Ledger *ledger;	  /* may be NULL */
	bool keeps_order;
	Sink *sink;
	RowFocus *focus;
} FlowRequest;

extern Flow *flow_open(const FlowRequest *request);
extern bool flow_move_batch(Flow *flow);
extern Flow *flow_move_all(const FlowRequest *request);

#endif
