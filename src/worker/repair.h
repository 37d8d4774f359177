/*
 * Mending a destination that no transaction can write.
 */
#ifndef INCSYNC_WORKER_REPAIR_H
#define INCSYNC_WORKER_REPAIR_H

#include "stream/inspect.h"

/* By runs, and so for good.  The caller holds no lock of the stream.  Returns how many differences
 * that has ended. */
extern int64 repair_by_run(const Stream *stream, const Verification *before);

#endif
