/*
 * What the steps of a run that writes files share.  For use inside export/.
 */
#ifndef INCSYNC_DEST_FILES_STEPS_H
#define INCSYNC_DEST_FILES_STEPS_H

#include "catalog/files.h"
#include "dest/files/export.h"
#include "format/sink.h"
#include "run/steps.h"

/* What a chunk does to one folder. */
typedef struct Replacement
{
	char *folder;
	List *old_files; /* of StoredFile; those whose names the new ones do not have are removed */
	List *new_files; /* of StoredFile */
	List *contents;	 /* a SpooledFile for each of those */
} Replacement;

typedef struct FileRun
{
	Run *run;
	const Export *export;
	Store *store;

	/* Of one chunk, from its reading to its publishing. */
	List *replacements;
	List *partitions; /* as they are then */
	List *position;
	bool is_last;
	RunCounts counts;
} FileRun;

/* In run.c. */
extern FileRun *file_run_open(Run *run);
extern void claim_replacements(const FileRun *files);
extern void publish_replacements(const FileRun *files, const char *pass);
extern Replacement *replace_files(FileRun *files, char *folder, List *old_files,
								  const MadeFiles *set, int64 first_number);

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
extern List *adopt_or_refuse(const FileRun *files, char *folder, const List *foreign);
extern List *files_not_named_in(const List *files, const List *others);
extern List *files_outside_partitions(Store *store, const List *partitions);
extern int64 count_file_rows(const List *files);

extern void mark_changed_partitions(FileRun *files); /* survey.c */
extern void read_pending_partitions(FileRun *files); /* rewrite.c */
extern void read_new_rows(FileRun *files);			 /* append.c */
extern void add_files(FileRun *files, List *unfinished, const MadeFiles *set);
extern void remove_replaced_files(FileRun *files);

/* In events.c. */
extern Sink *numbering_sink_open(const Stream *stream, Sink *next);

#endif
