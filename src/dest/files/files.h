/*
 * Files as a destination: added to a folder, or rewritten by partition.  All but the method tables
 * and files_check_moved_storage is for use inside dest/.
 */
#ifndef INCSYNC_DEST_FILES_FILES_H
#define INCSYNC_DEST_FILES_FILES_H

#include "catalog/files.h"
#include "dest/files/export.h"
#include "format/sink.h"
#include "run/run.h"

extern const DestinationMethods added_files_destination;
extern const DestinationMethods partitions_destination;

/* What a chunk does to one folder. */
typedef struct Replacement
{
	char *folder;
	List *old_files;	 /* of StoredFile; those whose names the new ones do not have are removed */
	List *new_files;	 /* of StoredFile */
	List *contents;		 /* a SpooledFile for each of those */
	StoredFile *barrier; /* the last of the old files, or NULL: it makes readers fail meanwhile */
} Replacement;

typedef struct Files
{
	Destination base;
	const Export *export;
	const Stream *stream;

	/* Of one chunk, from files_begin_chunk to its publishing. */
	Chunk *chunk;
	Attempt *attempt;
	Store *store;
	List *replacements;
	List *partitions; /* as they are then */
	struct FileEvents *events;
} Files;

/* In files.c. */
extern bool names_folder(const Stream *stream);
extern Destination *files_open(const StreamPlan *plan, LOCKMODE lock);
extern Files *files_begin_chunk(Destination *destination, Chunk *chunk);
extern List *files_explain(const Destination *destination, const char *what);
extern const Check files_checks[];

/* In define.c. */
extern void files_check_options(const Stream *stream);
extern void files_resolve_folder(Stream *stream, StreamPlan *plan);
extern void files_resolve(Stream *stream, StreamPlan *plan);
extern void files_check_moved_storage(const char *storage);

/* In advice.c. */
extern void warn_of_small_files(const Files *files, int64 first_number, int count);
extern void advise_on_definition(const Stream *before, const Export *export);
extern Warning *files_change_column(const StreamPlan *plan, const ColumnChange *change,
									bool follows);

/* The methods that both kinds have. */
#define FILE_METHODS \
	.takes_file_options = true, .lasting_effect = "writes files", \
	.check_options = files_check_options, .checks = files_checks, .resolve = files_resolve, \
	.change_column = files_change_column, .open = files_open, .find_loss = files_find_loss

/* In publish.c. */
extern void rewrite_folder(Files *files, char *folder, List *old_files, const MadeFiles *set);
extern Replacement *replace_files(Files *files, char *folder, List *old_files, const MadeFiles *set,
								  int64 first_number);
extern void claim_replacements(Destination *destination, Chunk *chunk);
extern void publish_replacements(const Files *files);

/* In listing.c. */
typedef struct FolderState
{
	List *present;	/* the StoredFiles that are there */
	List *damaged;	/* those of them that are unfinished, or have another size */
	List *foreign;	/* ListedFiles */
	bool is_intact; /* all of its own are there, whole */
} FolderState;

extern FolderState look_at_folder(Store *store, const char *folder, const char *prefix,
								  const List *stored_files);
extern List *adopt_or_refuse(const Files *files, char *folder, const List *foreign);
extern List *files_not_named_in(const List *files, const List *others);
extern List *files_outside_partitions(Store *store, const List *partitions);
extern int64 count_file_rows(const List *files);
extern Warning *files_find_loss(const Destination *destination, bool *is_mended_by_reading);

/* In events.c. */
extern Sink *numbering_sink_open(const Stream *stream, Sink *next);
extern EventSink *file_events_open(Destination *destination, Chunk *chunk);
extern MadeFiles file_events_take(struct FileEvents *sink);

/* In survey.c. */
extern void mark_pending_partitions(Destination *destination, Chunk *chunk,
									const FlowRequest *changed);

/* In verify.c. */
extern Verification compare_partitions(const StreamPlan *plan, const CompareRequest *request);
extern Verification compare_added_files(const StreamPlan *plan, const CompareRequest *request);

#endif
