/*
 * The tables incsync.lake_files and incsync.lake_deletes.
 */
#ifndef INCSYNC_CATALOG_LAKE_FILES_H
#define INCSYNC_CATALOG_LAKE_FILES_H

#include "nodes/bitmapset.h"

#include "catalog/streams.h"
#include "common/bytes.h"
#include "common/namemap.h"

typedef enum LakeFileKind
{
	LAKE_DATA,
	LAKE_DELETES,
	LAKE_MANIFEST,
	LAKE_DELETE_MANIFEST,
	LAKE_MANIFEST_LIST
} LakeFileKind;

typedef struct LakeFile
{
	int64 id;
	LakeFileKind kind;
	char *name;
	int64 bytes;
	int64 rows;
	int64 checksum;
	Bytes partition;
	int64 manifest;
	int64 snapshot_id;
	int64 sequence_number;
	Bytes entry; /* see lake_file_entry */

	/* Not saved, but kept by dest/iceberg/. */
	int64 live_rows;	/* of a delete file or a manifest, those that still count */
	Bitmapset *deleted; /* NULL until it is needed */
	Bitmapset *newly_deleted;
	bool is_new;
	bool is_dropped;
} LakeFile;

/* The rows of one data file that one delete file has. */
typedef struct Deletion
{
	int64 data_file;
	int64 delete_file;
	int64 rows;
	Bitmapset *positions;
} Deletion;

/* Those in use, by rising id. */
extern List *lake_files_load(const Stream *stream);
extern bool lake_has_data(const Stream *stream);
extern Bytes lake_file_entry(const LakeFile *file);

/* Of all that begin so, retired ones too. */
extern NameMap *lake_file_names(const Stream *stream, const char *prefix);

extern void lake_file_insert(const Stream *stream, const LakeFile *file);
extern void lake_files_move(const List *files, int64 manifest);

/* With their Deletions. */
extern void lake_files_retire(const Stream *stream, const List *files, int64 sequence_number);

/* From now on, the time of those that are retired counts. */
extern void lake_files_note_shown(const Stream *stream);

/* The sequence number of the newest snapshot that readers have had for so long, or 0. */
extern int64 lake_sequence_shown_for(const Stream *stream, int64 milliseconds);

/* Those retired by then that no snapshot in kept has.  Any up to held_until stay. */
extern List *lake_files_load_garbage(const Stream *stream, int64 retired_by, const List *kept,
									 int64 held_until);
extern void lake_files_delete(const List *files);

/* All without their positions, or those of one data file with them. */
extern List *deletions_load_all(const Stream *stream);
extern List *deletions_load(int64 data_file);
extern void deletion_insert(const Stream *stream, const Deletion *deletion);

#endif
