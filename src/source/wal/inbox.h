/*
 * The messages of a source's log that are waiting for one of its readers.
 */
#ifndef INCSYNC_SOURCE_WAL_INBOX_H
#define INCSYNC_SOURCE_WAL_INBOX_H

#include "lib/stringinfo.h"
#include "storage/buffile.h"

#include "source/wal/pgoutput.h"

/* Where the inboxes of a feed go when together they are too large for memory.  It starts zeroed,
 * but for that. */
typedef struct Overflow
{
	MemoryContext memory; /* has all their contents, and the file */
	BufFile *file;
	int end_file;
	off_t end_offset;
	MemoryContextCallback on_reset;
} Overflow;

/* It starts zeroed.  It is written, then read, and then cleared. */
typedef struct Inbox
{
	StringInfoData newest;
	List *pieces; /* the earlier messages, in the file */
	StringInfoData reading;
	int next_piece;
} Inbox;

extern void inbox_add(Inbox *inbox, Overflow *overflow, const char *data, int length);
extern void inbox_spill(Inbox *inbox, Overflow *overflow);
extern bool inbox_next(Inbox *inbox, Overflow *overflow, int encoding, LogMessage *message);

#endif
