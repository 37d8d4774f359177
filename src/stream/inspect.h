/*
 * Looking at a stream without running it.
 */
#ifndef INCSYNC_STREAM_INSPECT_H
#define INCSYNC_STREAM_INSPECT_H

#include "utils/tuplestore.h"

#include "run/methods.h"
#include "source/xids.h"

typedef struct PreviewRequest
{
	int max_rows;
	Revision *draft; /* to show in place of the published transform, or NULL */
	Tuplestorestate *output;
	TupleDesc descriptor; /* of one jsonb */
} PreviewRequest;

typedef enum Repair
{
	REPAIR_IN_PLACE, /* by verify_stream */
	REPAIR_BY_RUN,
	REPAIR_BY_OVERWRITE
} Repair;

typedef enum Verifying
{
	VERIFY_DELIVERED_ROWS,
	VERIFY_ALL_ROWS, /* also those that the next run would bring */
	VERIFY_AND_REPAIR
} Verifying;

/* One of several comparisons beside the runs of a stream. */
typedef struct Probe
{
	Suspects *suspects;
	const XidSnapshot *delivered; /* all that this sees has been; NULL to go by the checkpoint */
} Probe;

extern List *explain_stream(const Stream *stream);
extern void preview_stream(const Stream *stream, const PreviewRequest *request);

/* These return lists of Finding. */
extern List *validate_stream(const Stream *stream);
extern List *check_stream_cursor(const Stream *stream);

extern void require_valid_plan(StreamPlan *plan);

extern Repair stream_repair_method(const Stream *stream);
extern Verification verify_stream(const Stream *stream, Verifying how);
extern Verification probe_stream(const Stream *stream, const Probe *probe);

#endif
