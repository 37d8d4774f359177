/*
 * Showing what the next run would do, without doing it.
 */
#ifndef INCSYNC_EXPLAIN_H
#define INCSYNC_EXPLAIN_H

#include "utils/tuplestore.h"

#include "catalog/streams.h"

extern List *explain_stream(const Stream *stream);
extern void preview_stream(const Stream *stream, int max_rows, Tuplestorestate *output,
						   TupleDesc descriptor);

#endif
