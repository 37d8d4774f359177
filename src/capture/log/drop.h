/*
 * Dropping a slot and a publication at their source, once this transaction has committed.
 */
#ifndef INCSYNC_CAPTURE_LOG_DROP_H
#define INCSYNC_CAPTURE_LOG_DROP_H

#include "catalog/streams.h"

/* Either name may be NULL. */
extern void drop_at_commit(const Stream *stream, const char *source_database, const char *slot,
						   const char *publication);

#endif
