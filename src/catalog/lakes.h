/*
 * The table incsync.lakes, whose comments describe these fields.
 */
#ifndef INCSYNC_CATALOG_LAKES_H
#define INCSYNC_CATALOG_LAKES_H

#include "catalog/streams.h"

typedef struct LakeRecord
{
	char *location;
	char *namespace;
	char *table;
	char *tag;
	char *layout;
	int64 snapshot_id;
	int64 sequence_number;
	char *pending;
	int64 epoch;
	int64 swept_epoch;
	int64 next_seq;
	int64 truncated_seq;
	int64 shown_snapshot_id;
	int64 shown_schema_id;
	int64 shown_spec_id;
	char *uuid;
	char *metadata_location;
	char *previous_location;
} LakeRecord;

/* NULL if the stream has begun no table at the destination that it now has. */
extern LakeRecord *lake_record_load(const Stream *stream);
extern void lake_record_save(const Stream *stream, const LakeRecord *record);

/* Whether another stream's table is listed so. */
extern bool lake_name_is_taken(const Stream *stream, const char *namespace, const char *table);

/* With all that the catalog knows of its files. */
extern void lake_forget(const Stream *stream);

/* For a file or a segment. */
extern int64 lake_next_id(void);

#endif
