/*
 * Defining a dynamic table, and inspecting it.
 */
#ifndef INCSYNC_STREAM_DYNAMIC_H
#define INCSYNC_STREAM_DYNAMIC_H

#include "run/methods.h"
#include "stream/inspect.h"

extern void dynamic_define(const Options *options);
extern void dynamic_redefine(const Stream *before, Stream *after);
extern void dynamic_drop(const Stream *stream);
extern List *dynamic_explain(const Stream *stream);
extern List *dynamic_validate(const Stream *stream);
extern void dynamic_preview(const Stream *stream, const PreviewRequest *request);
extern Verification dynamic_verify(const Stream *stream);

#endif
