/*
 * Documents that were parsed a moment ago, by the bytes that the source has sent for them.
 *
 * Parsing JSON costs as much as writing the row, and short documents, such as {}, often recur.
 */
#ifndef INCSYNC_SOURCE_RECENT_H
#define INCSYNC_SOURCE_RECENT_H

#include "common/hashfn.h"

#define RECENT_VALUES 64
#define LONGEST_RECENT_VALUE 256

typedef struct RecentValue
{
	char *sent;
	int length;
	bool is_parsed;
	Datum value;
} RecentValue;

/* For one column.  Their values must be parsed in the same memory. */
static inline RecentValue *
recent_values_create(void)
{
	return palloc0(sizeof(RecentValue) * RECENT_VALUES);
}

/* The entry for these bytes, which the caller fills unless it is parsed.  NULL for a long value. */
static inline RecentValue *
recent_value_enter(RecentValue *recent, const char *sent, int length)
{
	RecentValue *entry;

	if (length > LONGEST_RECENT_VALUE)
		return NULL;
	entry = &recent[hash_bytes((const unsigned char *) sent, length) % RECENT_VALUES];
	if (!entry->is_parsed || entry->length != length || memcmp(entry->sent, sent, length) != 0)
		*entry = (RecentValue){memcpy(palloc(length), sent, length), length};
	return entry;
}

static inline Datum
recent_value_keep(RecentValue *entry, Datum value)
{
	entry->value = value;
	entry->is_parsed = true;
	return value;
}

#endif
