/*
 * What a round needs of incsync.checkpoints, for all its members in one statement.
 */
#ifndef INCSYNC_CATALOG_STANDINGS_H
#define INCSYNC_CATALOG_STANDINGS_H

#include "datatype/timestamp.h"

#include "catalog/streams.h"

/* incsync.checkpoints describes most fields. */
typedef struct Standing
{
	char *quiet;
	bool needs_copy; /* it has yet to end a first one, an overwrite, or some other pass */
	bool is_in_step;
	bool table_missing;
	bool deletes_pending;
	char *deletes_checked_at;
	int64 deletes_took_ms;
	bool has_failed; /* or been cut off, since its last success */
} Standing;

/* Each takes a list of streams.  The array is in their order. */
extern Standing *standings_load(const List *streams);
extern void standings_save_quiet(const List *streams, const List *notes);
extern void standings_save_in_step(const List *streams, bool is_in_step);
extern void standings_save_fresh(const List *streams, TimestampTz as_of, const List *changed);

extern void standing_save_consistent_at(const Stream *head, TimestampTz time);
extern void standing_save_deletes_pending(const Stream *stream);
extern bool standing_of_destination(int32 group_id, Oid table, bool *is_in_step);

#endif
