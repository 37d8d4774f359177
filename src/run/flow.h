/*
 * The way of rows from a scan to a sink, through any gate and transform.
 */
#ifndef INCSYNC_RUN_FLOW_H
#define INCSYNC_RUN_FLOW_H

#include "run/methods.h"

/* Sees the source's rows before the transform does. */
typedef struct Gate Gate;
struct Gate
{
	/* Returns the sink that leads to next, and adds to the request what that needs. */
	Sink *(*open)(Gate *gate, ScanRequest *request, Sink *next, RowFocus *focus);
};

/* Stands in for a sink where rows are sifted, since each try needs one of its own. It has their
 * counts. */
typedef struct SinkMaker SinkMaker;

struct SinkMaker
{
	Sink totals;
	Sink *(*open)(SinkMaker *maker);
	bool needs_all_rows; /* of a chunk in one sink */
	Quarantine *quarantine;
};

typedef struct Flow
{
	Scan *scan;
	Batch *batch;
	Sink *first_sink;
	bool has_transform;
	int64 rows_read;
	int64 rows_delivered; /* to the sink, unless there is a gate */
	int64 rows_skipped;	  /* with skips_bad_rows */
} Flow;

struct FlowRequest
{
	const StreamPlan *plan;
	ScanRequest scan; /* with the shape that the sink takes */
	Gate *gate;		  /* may be NULL */
	bool keeps_order;
	Sink *sink;
	RowFocus *focus;
	bool skips_transform;
	SinkMaker *maker;	 /* in place of the sink; or NULL */
	bool skips_bad_rows; /* that cannot be converted or transformed */
	Sink *trial;		 /* raises the errors that the sink would, and keeps nothing; or NULL */
};

extern Flow *flow_open(const FlowRequest *request);
extern bool flow_move_batch(Flow *flow);
extern Flow *flow_move_all(const FlowRequest *request);
/* In sifter.c. It takes over the transform, and changes the request for the rows that it needs. */
extern Sink *sifter_open(const FlowRequest *request, ScanRequest *scan, Flow *flow);

extern SourceColumn *computed_column(const char *name, Oid type, char *expression);
extern void request_add_columns(ScanRequest *request, const List *columns);

#endif
