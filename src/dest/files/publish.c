/*
 * Claiming the names of a chunk's files, and publishing them.
 *
 * The files are complete in a spool when their names are claimed.  After a crash between the two,
 * the next run knows every file that it finds, and writes the chunk again.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "dest/files/files.h"

#define MOST_DIGITS 9
#define BARRIER_TEXT "incsync is replacing the files of this folder. Read it again.\n"

static char *
file_name(const Files *files, int64 number)
{
	return psprintf(FILE_PREFIX INT64_FORMAT ".%s", number, files->export->schema->extension);
}

/* The new files are numbered from first_number on. */
Replacement *
replace_files(Files *files, char *folder, List *old_files, const MadeFiles *set, int64 first_number)
{
	Replacement *replacement = palloc(sizeof(Replacement));

	*replacement = (Replacement){folder, old_files, NIL, set->files};
	foreach_ptr (const SpooledFile, content, set->files)
	{
		StoredFile *file = palloc(sizeof(StoredFile));

		*file =
			(StoredFile){folder, file_name(files, first_number++), content->rows, content->bytes};
		replacement->new_files = lappend(replacement->new_files, file);
	}
	if (old_files != NIL || set->files != NIL)
		files->replacements = lappend(files->replacements, replacement);
	return replacement;
}

/* -1 for a file that was adopted under another name. */
static int64
number_of(const StoredFile *file)
{
	const char *digits = strncmp(file->name, FILE_PREFIX, strlen(FILE_PREFIX)) == 0
							 ? file->name + strlen(FILE_PREFIX)
							 : "";
	size_t length = strspn(digits, "0123456789");

	return length > 0 && length <= MOST_DIGITS && digits[length] == '.' ? strtol(digits, NULL, 10)
																		: -1;
}

/*
 * One file takes the place of one in a single step.  For several there is no such step, so a reader
 * of Parquet must fail rather than mix them.  The new files have new names, and one that is no
 * Parquet stands among them until the old ones are gone.  A reader that has listed the folder then
 * finds the old files, or the new ones, or one that it cannot read.  Anything passes for CSV.
 */
void
rewrite_folder(Files *files, char *folder, List *old_files, const MadeFiles *set)
{
	const FileSchema *schema = files->export->schema;
	StoredFile *barrier = palloc(sizeof(StoredFile));
	int64 last = -1;

	foreach_ptr (const StoredFile, file, old_files)
		last = Max(last, number_of(file));
	if (schema->is_csv || old_files == NIL)
		(void) replace_files(files, folder, old_files, set, 0);
	else if (list_length(old_files) == 1 &&
			 (set->files == NIL ||
			  (list_length(set->files) == 1 &&
			   same_text(((StoredFile *) linitial(old_files))->name, file_name(files, last)))))
		(void) replace_files(files, folder, old_files, set, last);
	else
	{
		*barrier = (StoredFile){folder, file_name(files, last + 1)};
		replace_files(files, folder, lappend(list_copy(old_files), barrier), set, last + 2)
			->barrier = barrier;
	}
}

/* They may hold rows that the source no longer has, so only an overwrite removes them. */
static void
look_for_stray_files(Files *files)
{
	List *partitions = stream_keeping(files->stream) == KEEP_PARTITIONS
						   ? partitions_load_all(files->stream, false)
						   : list_make1(&(Partition){.folder = ""});

	foreach_ptr (StoredFile, file, files_outside_partitions(files->store, partitions))
	{
		char *url = location_describe(files->export->location, file->folder, file->name);

		if (!option_bool(&files->stream->options, OPT_ADOPT_FILES))
			report_foreign_file(files->stream, url);
		if (!files->attempt->checkpoint->overwriting)
		{
			run_warn(files->attempt->run,
					 psprintf("files outside its partitions stay, such as %s", url),
					 "To remove them, run it with overwrite.");
			return;
		}
		(void) replace_files(files, file->folder, list_make1(file), &(MadeFiles){0}, 0);
	}
}

void
claim_replacements(Destination *destination, Chunk *chunk)
{
	Files *files = (Files *) destination;
	const Checkpoint *checkpoint = files->attempt->checkpoint;
	List *claimed = NIL;

	if (chunk->is_last && chunk->range == NULL && !files->attempt->run->request->mode.is_backfill &&
		(checkpoint->fresh_as_of == NULL || checkpoint->overwriting))
		look_for_stray_files(files);

	foreach_ptr (const Replacement, replacement, files->replacements)
		claimed = list_concat(list_concat(claimed, replacement->new_files),
							  files_not_named_in(replacement->old_files, replacement->new_files));
	files_claim(files->stream, claimed);
	chunk->has_claims = files->replacements != NIL;
	chunk->counts.chunks = chunk->has_claims;
}

/* New files come first, so that a reader meanwhile sees a row twice rather than not at all. */
static void
publish_replacement(const Files *files, const Replacement *replacement, const List *leftovers)
{
	Store *store = files->store;

	Assert(files->chunk->has_claims);

	foreach_ptr (const StoredFile, file, replacement->old_files)
		if (!file->is_written)
			store->discard_unfinished(store, replacement->folder, file->name);
	if (replacement->barrier != NULL)
	{
		SpooledFile content = spool_bytes(bytes_of_text(BARRIER_TEXT));

		store->put(store, replacement->folder, replacement->barrier->name, &content);
	}
	foreach_ptr (const StoredFile, file, replacement->new_files)
	{
		files->attempt->run->request->host->between_batches();
		store->put(store, replacement->folder, file->name,
				   list_nth(replacement->contents, foreach_current_index(file)));
	}
	foreach_ptr (const StoredFile, file, leftovers)
	{
		CHECK_FOR_INTERRUPTS();
		store->remove(store, replacement->folder, file->name);
	}
	store->settle(store, replacement->folder);
}

void
publish_replacements(const Files *files)
{
	const Pass *pass = files->chunk->pass;
	List *written = NIL;
	List *removed = NIL;

	foreach_ptr (const Replacement, replacement, files->replacements)
	{
		List *leftovers = files_not_named_in(replacement->old_files, replacement->new_files);

		publish_replacement(files, replacement, leftovers);
		written = list_concat(written, replacement->new_files);
		removed = list_concat(removed, leftovers);
	}
	files_save(files->stream, written, pass ? pass->started_at : NULL);
	files_forget(files->stream, removed);
}
