/*
 * Dropping a slot and a publication at their source, once this transaction has committed.
 */
#ifndef INCSYNC_CAPTURE_LOG_DROP_H
#define INCSYNC_CAPTURE_LOG_DROP_H

#include "catalog/slots.h"

extern void drop_at_commit(const Stream *stream, const SlotRecord *record, bool drops_slot);

#endif
