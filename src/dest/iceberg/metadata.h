/*
 * The metadata of a table, as its file or its catalog has it.
 */
#ifndef INCSYNC_DEST_ICEBERG_METADATA_H
#define INCSYNC_DEST_ICEBERG_METADATA_H

#include "catalog/lakes.h"
#include "common/document.h"
#include "dest/iceberg/layout.h"

/* In the summary of a snapshot. */
#define ENGINE_PROPERTY "engine-name"
#define ENGINE_NAME "incsync"

#define MAIN_BRANCH "main"
#define FORMAT_VERSION 2

/* How many earlier metadata files stay. */
#define EARLIER_VERSIONS 100

typedef struct TableMetadata
{
	char *location; /* of its file */
	Document *json;
} TableMetadata;

/* One commit. */
typedef struct TableUpdate
{
	const Layout *layout;
	const LakeRecord *record;
	int64 now;			 /* in milliseconds since 1970 */
	char *snapshot;		 /* the record's pending one as JSON, or NULL */
	List *expired;		 /* ids of snapshots, as text */
	List *removed_specs; /* the same */
} TableUpdate;

/* 0 if it has none. */
extern int64 metadata_current_snapshot(const TableMetadata *metadata);

/* Each is NULL if there is none with that id. */
extern Document *metadata_snapshot(const TableMetadata *metadata, int64 id);
extern Document *metadata_schema(const TableMetadata *metadata, int64 id);
extern Document *metadata_spec(const TableMetadata *metadata, int64 id);

extern bool snapshot_is_ours(Document *snapshot);

/* False also if it has others under those ids. */
extern bool metadata_has_layout(const TableMetadata *metadata, const Layout *layout);

/* For a table of another writer: those of its fields that a stream could go on with. */
extern Layout *layout_of_metadata(const TableMetadata *metadata);

/* Before and after layout_plan, so that it takes no id that means something else there.  metadata
 * may be NULL. */
extern void layout_skip_ids(Layout *stored, const TableMetadata *metadata);
extern void layout_take_ids(Layout *planned, const TableMetadata *metadata);

/* The next version as JSON, with all that others have put in it.  base is NULL for a new table. */
extern char *metadata_after(const TableMetadata *base, const TableUpdate *update);

#endif
