/*
 * Explaining, checking and previewing a dynamic table.
 */
#ifndef INCSYNC_DYNAMIC_INSPECT_H
#define INCSYNC_DYNAMIC_INSPECT_H

#include "stream/preview.h"
#include "stream/verify.h"

extern List *dynamic_explain(const Stream *stream);
extern List *dynamic_validate(const Stream *stream);
extern void dynamic_preview(const Stream *stream, const PreviewRequest *request);
extern Verification dynamic_verify(const Stream *stream);

#endif
