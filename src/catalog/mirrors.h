/*
 * The tables incsync.mirrors and incsync.mirrored_objects, which describe the fields.
 */
#ifndef INCSYNC_CATALOG_MIRRORS_H
#define INCSYNC_CATALOG_MIRRORS_H

#include "catalog/streams.h"

typedef struct MirrorState
{
	char *source_database;
	char *version;
	TimestampTz retry_at; /* DT_NOBEGIN if nothing is missing */
} MirrorState;

typedef struct MirrorEntry
{
	char *key;
	char *source_id;
	bool is_followed;
	char *seen;
	char *alike;
	Oid trigger_table;
	char *problem;
} MirrorEntry;

/* Each takes the id of a group, or of a stream that is no member. */
extern MirrorState mirror_state_load(int32 head_id);
extern void mirror_state_save(int32 head_id, const MirrorState *state);
extern void mirror_state_forget_version(int32 head_id);
extern char *mirror_streams_version(int32 head_id);

extern List *mirror_entries_load(int32 head_id);
extern MirrorEntry *mirror_entry_of_original(int32 head_id, const char *source_id);
extern MirrorEntry *mirror_entry_of_copy(int32 head_id, const char *key);
extern void mirror_entries_replace(int32 head_id, const List *keys, const List *entries);

extern List *mirrored_trigger_names(const List *tables);

#endif
