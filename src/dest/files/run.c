/*
 * The steps of a run that writes files.
 *
 * A chunk takes two commits.  The first records the names of files that are complete in a spool.
 * The second follows their publishing, and moves the position.  After a crash in between, the
 * next run knows every file that it finds, and writes the chunk again.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "capture/cursor/parallel.h"
#include "capture/cursor/pass.h"
#include "catalog/ranges.h"
#include "dest/files/run.h"
#include "dest/files/steps.h"

/* The new files are numbered from first_number on. */
Replacement *
replace_files(FileRun *files, char *folder, List *old_files, const MadeFiles *set,
			  int64 first_number)
{
	Replacement *replacement = palloc(sizeof(Replacement));
	ListCell *cell;

	*replacement = (Replacement){folder, old_files, NIL, set->files};
	foreach (cell, set->files)
	{
		const SpooledFile *content = lfirst(cell);
		StoredFile *file = palloc(sizeof(StoredFile));

		*file = (StoredFile){folder,
							 psprintf(FILE_PREFIX INT64_FORMAT ".%s", first_number++,
									  files->export->schema->extension),
							 content->rows, content->bytes};
		replacement->new_files = lappend(replacement->new_files, file);
	}
	if (old_files != NIL || set->files != NIL)
		files->replacements = lappend(files->replacements, replacement);
	return replacement;
}

FileRun *
file_run_open(Run *run)
{
	run->files = palloc(sizeof(FileRun));
	*run->files = (FileRun){run, export_open(run->plan), export_open_store(run->stream)};
	return run->files;
}

static void
open_destination(void *argument)
{
	Run *run = argument;
	RoleSwitch caller = stream_act_as_owner(run->stream);

	(void) file_run_open(run);
	role_leave(caller);
}

/* They may hold rows that the source no longer has, so only an overwrite removes them. */
static void
look_for_stray_files(FileRun *files)
{
	Run *run = files->run;
	List *partitions = stream_keeping(run->stream) == KEEP_PARTITIONS
						   ? partitions_load_all(run->stream, false)
						   : list_make1(&(Partition){.folder = ""});
	ListCell *cell;

	foreach (cell, files_outside_partitions(files->store, partitions))
	{
		StoredFile *file = lfirst(cell);
		char *url = location_describe(files->export->location, file->folder, file->name);

		if (!option_bool(&run->stream->options, OPT_ADOPT_FILES))
			report_foreign_file(run->stream, url);
		if (!run->checkpoint->overwriting)
		{
			run_warn(run,
					 make_warning(psprintf("files outside its partitions stay, such as %s", url),
								  "To remove them, run it with overwrite."));
			return;
		}
		(void) replace_files(files, file->folder, list_make1(file), &(MadeFiles){0}, 0);
	}
}

void
claim_replacements(const FileRun *files)
{
	List *claimed = NIL;
	ListCell *cell;

	foreach (cell, files->replacements)
	{
		const Replacement *replacement = lfirst(cell);

		claimed = list_concat(list_concat(claimed, replacement->new_files),
							  files_not_named_in(replacement->old_files, replacement->new_files));
	}
	files_claim(files->run->stream, claimed);
}

static void
read_chunk(void *argument)
{
	Run *run = argument;
	FileRun *files = run->files;
	RoleSwitch caller = stream_act_as_owner(run->stream);

	*files = (FileRun){run, files->export, files->store};
	if (stream_keeping(run->stream) != KEEP_PARTITIONS)
		read_new_rows(files);
	else
		read_pending_partitions(files);
	if (files->is_last && run->range == NULL && !run->request->mode.is_backfill &&
		(run->checkpoint->fresh_as_of == NULL || run->checkpoint->overwriting))
		look_for_stray_files(files);

	claim_replacements(files);
	role_leave(caller);
}

/* New files come first, so that a reader meanwhile sees a row twice rather than not at all. */
static void
publish_replacement(const FileRun *files, const Replacement *replacement, const List *leftovers)
{
	Store *store = files->store;
	ListCell *cell;

	foreach (cell, replacement->old_files)
		if (!((StoredFile *) lfirst(cell))->is_written)
			store->discard_unfinished(store, replacement->folder,
									  ((StoredFile *) lfirst(cell))->name);
	foreach (cell, replacement->new_files)
	{
		files->run->host->between_batches();
		store->put(store, replacement->folder, ((StoredFile *) lfirst(cell))->name,
				   list_nth(replacement->contents, foreach_current_index(cell)));
	}
	foreach (cell, leftovers)
	{
		CHECK_FOR_INTERRUPTS();
		store->remove(store, replacement->folder, ((StoredFile *) lfirst(cell))->name);
	}
	store->settle(store, replacement->folder);
}

/* pass is when the pass began, or NULL. */
void
publish_replacements(const FileRun *files, const char *pass)
{
	const Run *run = files->run;
	List *written = NIL;
	List *removed = NIL;
	ListCell *cell;

	foreach (cell, files->replacements)
	{
		const Replacement *replacement = lfirst(cell);
		List *leftovers = files_not_named_in(replacement->old_files, replacement->new_files);

		publish_replacement(files, replacement, leftovers);
		written = list_concat(written, replacement->new_files);
		removed = list_concat(removed, leftovers);
	}
	files_save(run->stream, written, pass);
	files_forget(run->stream, removed);
}

static void
publish_chunk(void *argument)
{
	Run *run = argument;
	FileRun *files = run->files;
	RoleSwitch caller = stream_act_as_owner(run->stream);
	Pass *pass = run->checkpoint->pass;

	publish_replacements(files, pass->started_at);
	if (stream_keeping(run->stream) == KEEP_PARTITIONS)
		partitions_save(run->stream, files->partitions);
	else if (run->ledger != NULL)
		ledger_save_chunk(run->ledger, files->is_last);
	if (files->is_last && stream_keeping(run->stream) == KEEP_ROWS)
		remove_replaced_files(files);

	run->step_counts = files->counts;
	run->step_counts.chunks = files->counts.read > 0 || files->replacements != NIL;
	run->pass_is_over = files->is_last;
	if (!run->pass_is_over && run->progress.rows_estimated == 0 && !run->is_helper)
		run->progress.rows_estimated = pass_estimate_rows(run->plan, pass);
	if (run->range == NULL || files->position != NIL)
		run_keep_position(run, files->position);
	if (run->range == NULL)
		pass->rows += files->counts.read;
	role_leave(caller);
}

static ErrorData *
write_chunk(Run *run, MemoryContext chunk_memory)
{
	ErrorData *error;

	MemoryContextReset(chunk_memory);
	error = run_try_step(run, read_chunk, chunk_memory);
	if (error == NULL && run->files->replacements != NIL)
		run_save_step(run, false);
	return error ? error : run_try_step(run, publish_chunk, chunk_memory);
}

/* Of the pending partitions, which need no position. The caller holds the range's lock. */
ErrorData *
export_run_range(Run *run, int number)
{
	MemoryContext chunk_memory =
		AllocSetContextCreate(run->try_memory, "incsync chunk", ALLOCSET_DEFAULT_SIZES);
	Range range = {number, number > 0 ? list_nth(run->bounds, number - 1) : NULL,
				   number < list_length(run->bounds) ? list_nth(run->bounds, number) : NULL};
	ErrorData *error = run->files ? NULL : run_try_step(run, open_destination, run->try_memory);

	run->range = &range;
	while (error == NULL && !range.is_done && (error = write_chunk(run, chunk_memory)) == NULL)
	{
		range.is_done = run->pass_is_over;
		parallel_end_chunk(run);
	}
	run->range = NULL;
	if (error == NULL)
		MemoryContextDelete(chunk_memory);
	return error;
}

static void
find_partitions(void *argument)
{
	Run *run = argument;
	RoleSwitch caller = stream_act_as_owner(run->stream);

	if (run->checkpoint->pass->position == NIL)
		mark_changed_partitions(run->files);
	run->workers = parallel_workers(run);
	run->bounds = run->workers > 1 ? partitions_cut_pending(run->stream, run->workers,
															parallel_fewest_rows(run->stream))
								   : NIL;
	role_leave(caller);
}

/* For a run in a worker, whose pass is prepared. */
ErrorData *
export_run(Run *run)
{
	MemoryContext chunk_memory =
		AllocSetContextCreate(run->try_memory, "incsync chunk", ALLOCSET_DEFAULT_SIZES);
	ErrorData *error;

	run_require_host(run);
	run->bounds = NIL;
	error = run_try_step(run, open_destination, run->try_memory);
	if (error == NULL && stream_keeping(run->stream) == KEEP_PARTITIONS)
		error = run_try_step(run, find_partitions, run->try_memory);
	if (error == NULL && run->bounds != NIL)
		error = parallel_run(run, list_length(run->bounds) + 1);
	while (error == NULL && !run->pass_is_done && (error = write_chunk(run, chunk_memory)) == NULL)
		run_end_chunk(run);
	return error;
}
