/*
 * Keeping a stream that cannot run from harming its source.
 */
#ifndef INCSYNC_CAPTURE_LOG_PROTECT_H
#define INCSYNC_CAPTURE_LOG_PROTECT_H

#include "catalog/slots.h"
#include "run/warning.h"
#include "source/wal/setup.h"

extern Warning *log_withdraw_harmful_publication(Reader *reader, const SlotRecord *record,
												 const LogSetup *setup);
extern Warning *log_protect_writers(const Stream *stream);
extern void log_let_go_of_wal(const Stream *stream);

#endif
