/*
 * An Iceberg table as this database knows it.  For use inside dest/iceberg/: see the README there.
 *
 * A Lake is the table's newest snapshot, with the changes that the next one is to have.  It lasts
 * as long as the current memory context, and is of no use after an error.
 */
#ifndef INCSYNC_DEST_ICEBERG_LAKE_H
#define INCSYNC_DEST_ICEBERG_LAKE_H

#include "catalog/lake_files.h"
#include "catalog/lakes.h"
#include "dest/iceberg/layout.h"
#include "io/store/store.h"

#define DATA_FOLDER "data/"
#define METADATA_FOLDER "metadata/"

/* A row's place is the id of its file, and then its position there. */
#define POSITION_BITS 24

typedef struct Lake
{
	const Stream *stream;
	Store *store;
	LakeRecord *record; /* NULL if the stream has yet to begin its table */
	Layout *layout;		/* in which rows are read and written; the record has the stored one */
	MemoryContext memory;

	List *files; /* by rising id: see lake_files */
	bool has_files;
	bool has_changes;
	bool is_shared;		  /* with other workers, which commit meanwhile */
	bool replaces_all;	  /* files, with others that the old manifests could not describe */
	bool renews_metadata; /* every manifest and delete file */
} Lake;

extern Lake *lake_open(const Stream *stream);
extern void lake_lock(const Stream *stream, LOCKMODE mode);
extern void lake_unlock(const Stream *stream, LOCKMODE mode);

/* Takes in what other workers have committed.  The caller holds the lock. */
extern void lake_refresh(Lake *lake);

/* Those of a kind that are not dropped. */
extern List *lake_files(Lake *lake, LakeFileKind kind);
extern LakeFile *lake_find_file(Lake *lake, int64 id);
extern int64 lake_count_rows(Lake *lake);
extern char *lake_file_url(const Lake *lake, const LakeFile *file);
extern char *lake_file_prefix(const Lake *lake, int64 epoch);

/* Lists of the files that share a partition. */
extern List *group_by_partition(List *files);

/* A new one has no content until it is put. */
extern LakeFile *lake_add_file(Lake *lake, LakeFileKind kind, Bytes partition);
extern void lake_put_file(const Lake *lake, LakeFile *file, SpooledFile content);
extern void lake_remove_file(const Lake *lake, const LakeFile *file);
extern void lake_drop_file(Lake *lake, LakeFile *file);

/* Returns false if it is gone, or has other content than it was given. */
extern bool lake_get_file(const Lake *lake, const LakeFile *file, Spool *spool);

extern const Bitmapset *lake_deleted_rows(const Lake *lake, LakeFile *file);
extern bool lake_has_row(Lake *lake, uint64 place);
extern void lake_delete_row(Lake *lake, uint64 place);

/* How many of the lightest to merge into one, or 0.  It sorts them. */
extern int choose_to_merge(List *files);
extern int count_to_merge(const int64 *rising_weights, int count);

/* In writer.c.  It begins another file for another partition, and when one is full. */
typedef struct DataWriter DataWriter;

extern DataWriter *data_writer_create(Lake *lake);
extern uint64 data_writer_add(DataWriter *writer, Bytes partition, const Cell *row);
extern void data_writer_end_file(DataWriter *writer);
extern bool data_file_is_small(const Lake *lake, const LakeFile *file);

/* For the fields of the table, or of a delete file. */
extern ParquetWriter *lake_parquet_writer(const Lake *lake, const List *fields, bool are_required,
										  Spool *spool);

/* In scan.c.  For each row that is not deleted, in the lake's layout.  visit must keep nothing in
 * the current memory context. */
typedef void (*RowVisitor)(void *context, Bytes row, uint64 place);

extern bool lake_try_scan(Lake *lake, LakeFile *file, RowVisitor visit, void *context);
extern void lake_scan(Lake *lake, const List *files, RowVisitor visit, void *context);

/* In delete_files.c and manifest.c, for a snapshot.  The first returns the Deletions to save. */
extern List *write_delete_files(Lake *lake);
extern LakeFile *write_manifests(Lake *lake, int64 parent_snapshot_id);

/* In entry.c: what a manifest says of a file that has just ended, with those fields. */
extern void describe_file(const Lake *lake, LakeFile *file, const List *fields,
						  const ParquetWriter *writer);
extern char *manifest_schema(const Layout *layout);
extern Bytes bound_of_cell(const FileColumn *type, Cell cell);

/* In snapshot.c.  The first commits only here, and takes the lock. */
extern void lake_commit(Lake *lake, bool changes_rows);
extern void lake_make_snapshot(Lake *lake, bool changes_rows);

/* In tidy.c.  Returns whether it has made a snapshot. */
extern bool lake_tidy(Lake *lake);
extern void lake_rewrite_files(Lake *lake, const List *files);
extern void lake_rebuild_index(Lake *lake);

#endif
