/*
 * The table incsync.ledgers.  A ledger is named by the time at which its pass began.
 */
#ifndef INCSYNC_CATALOG_LEDGERS_H
#define INCSYNC_CATALOG_LEDGERS_H

#include "catalog/streams.h"

typedef struct Hashes
{
	int64 *values;
	size_t count;
} Hashes;

extern void ledger_add(const Stream *stream, const char *pass, Hashes hashes);
extern Hashes ledger_load(const Stream *stream, const char *pass);
extern bool ledger_is_whole(const Stream *stream, const char *pass, const char *next_pass);
extern void ledgers_drop_others(const Stream *stream, const char *pass);

#endif
