/*
 * Making the errors of a stream say where they happened, and what to do.
 */
#ifndef INCSYNC_RUN_FAILURE_H
#define INCSYNC_RUN_FAILURE_H

#include "catalog/streams.h"
#include "common/batch.h"
#include "common/error.h"

extern void stream_context_push(ErrorContextCallback *callback, const char *stream);
extern void stream_context_pop(const ErrorContextCallback *callback);
extern void failure_explain(ErrorData *error, const Stream *stream, const RowFocus *focus);
extern bool failure_is_transient(const ErrorData *error);
extern void report_timeout(const Stream *stream);
extern void refuse_stream(const Stream *stream, const char *combination, const char *reason,
						  const char *hint);
extern char *overwrite_hint(const Stream *stream);

#endif
