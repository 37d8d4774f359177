/*
 * Showing rows as they would be written.
 */
#ifndef INCSYNC_STREAM_PREVIEW_H
#define INCSYNC_STREAM_PREVIEW_H

#include "utils/tuplestore.h"

#include "catalog/streams.h"

typedef struct PreviewRequest
{
	int max_rows;
	Revision *draft; /* to show in place of the published transform, or NULL */
	Tuplestorestate *output;
	TupleDesc descriptor; /* of one jsonb */
} PreviewRequest;

extern void preview_stream(const Stream *stream, const PreviewRequest *request);

#endif
