/*
 * Files in partitions: reading the pending ones whole, and deciding whose files to replace.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "catalog/ranges.h"
#include "dest/files/files.h"
#include "dest/files/partitions.h"
#include "run/deletes.h"

/* Each range is a condition of the query, and each partition a folder to look at. */
#define MAX_PARTITIONS 1000
#define MAX_RANGES 200

typedef struct Reading
{
	Files *files;
	Sink *sink;
	List *pending;
	List *sets; /* a MadeFiles for each of files->partitions */
} Reading;

/* Those of the next chunk.  The one for NULL goes alone, or no index would give the order. */
static List *
choose_partitions(const Files *files, bool *is_last)
{
	const Range *range = files->chunk->range;
	List *pending = partitions_load_pending(files->stream, range ? range->from : NULL,
											range ? range->to : NULL, MAX_PARTITIONS + 1);
	Timestamp end = DT_NOBEGIN;
	int64 rows = 0;
	int ranges = 0;
	int count = 0;

	for (; count < Min(list_length(pending), MAX_PARTITIONS) &&
		   rows < run_chunk_rows(files->attempt->run);
		 count++)
	{
		const Partition *partition = list_nth(pending, count);

		ranges += partition->start != end;
		if (count > 0 && (ranges > MAX_RANGES || partition->start == DEFAULT_PARTITION))
			break;
		rows += partition->pending_rows;
		end = partition->start == DEFAULT_PARTITION
				  ? DEFAULT_PARTITION
				  : partition_end(files->export->location, partition->start);
	}
	*is_last = count == list_length(pending);
	return list_truncate(pending, count);
}

static void
take_partition(void *context, Timestamp start, int64 source_rows)
{
	Reading *reading = context;
	MadeFiles *set = palloc(sizeof(MadeFiles));
	Partition *partition = partitions_find(reading->pending, start);

	if (partition == NULL)
		ereport(
			ERROR,
			(errcode(ERRCODE_DATA_EXCEPTION),
			 errmsg("the source returned a row from outside the partitions that were asked for"),
			 errhint(
				 "Choose a partition_column whose value is stored, and the same each time that it is read.")));
	*set = file_sink_take(reading->sink);
	reading->sets = lappend(reading->sets, set);
	reading->files->partitions = lappend(
		reading->files->partitions, make_partition(reading->files->export, start, source_rows));
	((Partition *) llast(reading->files->partitions))->checksum = set->checksum;
}

/* With deletes on, rows may have moved to other partitions, and so only the total counts. */
static void
guard_rewrite(const Files *files, const Partition *partition, int64 stored, int64 rows)
{
	const Location *location = files->export->location;

	if (files->attempt->checkpoint->overwriting ||
		!is_mass_delete(files->stream, stored - rows, stored))
		return;
	if (!stream_removes_rows(files->stream))
		guard_against_mass_delete(files->stream, stored - rows, stored,
								  location_describe(location, partition->folder, ""));
	stored = partitions_count_source_rows(files->stream);
	guard_against_mass_delete(files->stream, stored - export_count_source_rows(files->export),
							  stored, location_describe(location, "", ""));
}

static void
replace_if_changed(Files *files, const Partition *before, const MadeFiles *set)
{
	FolderState state = look_at_folder(files->store, before->folder, "", before->files);
	List *adopted = adopt_or_refuse(files, before->folder, state.foreign);
	int64 stored = count_file_rows(state.present);

	if (state.is_intact && adopted == NIL && before->checksum == set->checksum &&
		stored == set->rows && !files->attempt->checkpoint->overwriting)
		return;
	guard_rewrite(files, before, stored, set->rows);
	rewrite_folder(files, before->folder, list_concat(adopted, before->files), set);
	files->chunk->counts.inserted += Max(set->rows - stored, 0);
	files->chunk->counts.updated += Min(set->rows, stored);
	files->chunk->counts.deleted += Max(stored - set->rows, 0);
}

/* All in one query, so that a row which moves between them is in just one. */
static void
write_pending_partitions(Destination *destination, Chunk *chunk)
{
	Files *files = files_begin_chunk(destination, chunk);
	const Export *export = files->export;
	bool is_last;
	Reading reading = {files, NULL, choose_partitions(files, &is_last)};
	int found;
	int next = 0;

	if (reading.pending != NIL)
	{
		reading.sink = file_sink_open(export->schema, spool_create());
		chunk->rows.scan = (ScanRequest){destination->plan->table, destination->shape,
										 list_make1(partitions_condition(export, reading.pending)),
										 destination->partition_order, .max_rows = ALL_ROWS};
		chunk->rows.gate = partition_gate(export, take_partition, &reading);
		chunk_move_rows(chunk, reading.sink);
	}
	chunk->is_last = is_last;

	found = list_length(files->partitions);
	foreach_ptr (const Partition, before, reading.pending)
	{
		bool has_rows = next < found &&
						((Partition *) list_nth(files->partitions, next))->start == before->start;

		replace_if_changed(files, before,
						   has_rows ? list_nth(reading.sets, next++) : &(MadeFiles){0});
		if (!has_rows)
			files->partitions =
				lappend(files->partitions, make_partition(export, before->start, 0));
		chunk->position = list_make1(before->folder);
	}
}

static void
publish_partitions(Destination *destination, Chunk *chunk)
{
	const Files *files = (Files *) destination;

	publish_replacements(files);
	partitions_save(files->stream, files->partitions);
}

/* In mode full, a folder without partition variables is one partition. */
static bool
accepts_partitions(const Stream *stream)
{
	return names_folder(stream) && !option_is(&stream->options, OPT_WRITE_MODE, "append") &&
		   (capture_of(stream)->reads_all_rows ||
			template_has_partitions(stream_option(stream, OPT_DESTINATION)));
}

static Keeping
keeps_partitions(const Stream *stream)
{
	return KEEP_PARTITIONS;
}

static List *
explain_partitions(const Destination *destination, const Checkpoint *checkpoint)
{
	const Export *export = ((const Files *) destination)->export;
	List *lines = files_explain(
		destination, export->column ? psprintf("each partition of %s that has changed rows, whole",
											   quote_identifier(export->label))
									: "all files, if any row has changed");

	return deletes_are_due(destination->plan->stream, checkpoint, false)
			   ? lappend(lines, "Deletes: hard, found by counting the rows of each partition")
			   : lines;
}

const DestinationMethods partitions_destination = {
	FILE_METHODS,
	.accepts = accepts_partitions,
	.keeping = keeps_partitions,
	.prepare = mark_pending_partitions,
	.write_rows = write_pending_partitions,
	.finish = claim_replacements,
	.publish = publish_partitions,
	.compare = compare_partitions,
	.explain = explain_partitions,
};
