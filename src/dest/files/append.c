/*
 * Files without partitions: each chunk adds some, and a pass over all rows replaces the earlier
 * ones.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "dest/files/files.h"
#include "run/deletes.h"

static bool
replaces_earlier_files(const Files *files)
{
	return files->attempt->checkpoint->value == NULL &&
		   !option_is(&files->stream->options, OPT_WRITE_MODE, "append");
}

static void
guard_replacement(const Files *files, const List *earlier)
{
	int64 stored = count_file_rows(earlier);

	if (!files->attempt->checkpoint->overwriting && is_mass_delete(files->stream, stored, stored))
		guard_against_mass_delete(files->stream, stored - export_count_source_rows(files->export),
								  stored, files->export->location->url);
}

/* Later passes look only at the names that they need, since the folder grows without end. */
static void
begin_reading_all(const Files *files, const List *unfinished)
{
	FolderState state =
		look_at_folder(files->store, "", "",
					   list_concat_copy(files_load_outside_pass(files->stream, NULL), unfinished));
	List *earlier = files_not_named_in(state.present, unfinished);

	files_save(files->stream, adopt_or_refuse(files, "", state.foreign), NULL);
	files_note_lost(
		files->stream,
		list_concat(files_not_named_in(files_load_expected(files->stream), state.present),
					files_not_named_in(state.damaged, unfinished)));
	if (earlier == NIL || stream_keeping(files->stream) == KEEP_SNAPSHOTS)
		return;
	if (!replaces_earlier_files(files))
	{
		run_warn(files->attempt->run,
				 "all rows are read again, and the earlier files stay, so some rows will be in two",
				 NULL);
		return;
	}
	guard_replacement(files, earlier);
	run_note(files->attempt->run,
			 "all rows are read again, and the earlier files are removed at the end");
}

static void
require_free_names(const Files *files, const Replacement *replacement)
{
	foreach_ptr (const StoredFile, file,
				 files_not_named_in(replacement->new_files, replacement->old_files))
		(void) adopt_or_refuse(files, "", files->store->list(files->store, "", file->name));
}

/* They take the place of any that an interrupted chunk has left. */
static void
add_files(Files *files, List *unfinished, const MadeFiles *set)
{
	int64 first_number = files_next_number(files->stream);

	require_free_names(files, replace_files(files, "", unfinished, set, first_number));
	warn_of_small_files(files, first_number, list_length(set->files));
}

static void
write_rows(Destination *destination, Chunk *chunk)
{
	Files *files = files_begin_chunk(destination, chunk);
	const Checkpoint *checkpoint = files->attempt->checkpoint;
	List *unfinished = files_load_unfinished(files->stream);
	Sink *sink = file_sink_open(files->export->schema, spool_create());
	MadeFiles set;

	if (chunk->pass->position == NIL && checkpoint->value == NULL &&
		(stream_keeping(files->stream) == KEEP_ROWS || checkpoint->fresh_as_of == NULL))
		begin_reading_all(files, unfinished);
	if (checkpoint->value != NULL && !chunk->pass->trusts_ledger)
		run_warn(
			files->attempt->run,
			"after a reset or a change of the columns, it is not known which rows of this range are delivered, so some may be in two files",
			NULL);

	chunk_move_rows(chunk, stream_appends_events(files->stream)
							   ? numbering_sink_open(files->stream, sink)
							   : sink);
	set = file_sink_take(sink);
	add_files(files, unfinished, &set);
	chunk->counts.inserted = set.rows;
}

/* With the last chunk.  After a crash in between, that is written again, and this goes on. */
static bool
removes_earlier_files(const Files *files)
{
	return files->chunk->is_last && replaces_earlier_files(files);
}

static void
claim_files(Destination *destination, Chunk *chunk)
{
	Files *files = (Files *) destination;

	if (files->events != NULL)
	{
		MadeFiles set = file_events_take(files->events);

		add_files(files, files_load_unfinished(files->stream), &set);
	}
	claim_replacements(destination, chunk);
	chunk->has_claims |= removes_earlier_files(files);
}

static void
publish_files(Destination *destination, Chunk *chunk)
{
	const Files *files = (Files *) destination;
	List *earlier;

	publish_replacements(files);
	earlier = removes_earlier_files(files)
				  ? files_load_outside_pass(files->stream, chunk->pass->started_at)
				  : NIL;
	if (earlier == NIL)
		return;
	foreach_ptr (const StoredFile, file, earlier)
	{
		CHECK_FOR_INTERRUPTS();
		files->store->remove(files->store, "", file->name);
	}
	files->store->settle(files->store, "");
	files_forget(files->stream, earlier);
	chunk->counts.deleted = count_file_rows(earlier);
}

static List *
explain_files(const Destination *destination, const Checkpoint *checkpoint)
{
	return files_explain(destination, "new files");
}

const DestinationMethods added_files_destination = {
	FILE_METHODS,
	.accepts = names_folder,

	.write_rows = write_rows,
	.open_events = file_events_open,
	.finish = claim_files,
	.publish = publish_files,
	.compare = compare_added_files,
	.explain = explain_files,
};
