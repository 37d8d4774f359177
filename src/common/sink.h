/*
 * The interface of a sink: it takes the batches of one chunk, in one transaction.
 */
#ifndef INCSYNC_COMMON_SINK_H
#define INCSYNC_COMMON_SINK_H

#include "access/xlog.h"

#include "common/batch.h"

/* Rows of one kind, with the keys of the first few. */
typedef struct RowTally
{
	int64 count;
	List *samples;
} RowTally;

typedef struct Sink Sink;

struct Sink
{
	/* Of rows with the same key, the last one written wins. */
	void (*write)(Sink *sink, const Batch *batch);

	/* Write what is held back.  Only then are the counts complete. */
	void (*finish)(Sink *sink);

	int64 inserted;
	int64 updated;
	int64 superseded; /* by a later row with the same key, as far as that was noticed */
};

static inline void
sink_holds_nothing_back(Sink *sink)
{
}

/* Between batches, or this process would stop to write and sync its own WAL. */
static inline void
wake_wal_writer(void)
{
	XLogSetAsyncXactLSN(XactLastRecEnd);
}

#endif
