/*
 * Finding the partitions that a pass must read, and noting them as pending.
 *
 * A partition with no new or changed row can only have lost rows, so counting them finds all
 * deletes, and all rows that have moved.
 */
#include "postgres.h"

#include "utils/hsearch.h"
#include "utils/timestamp.h"

#include "dest/files/files.h"
#include "dest/files/partitions.h"
#include "run/deletes.h"

typedef struct Tally
{
	Timestamp start;
	int64 rows;
} Tally;

typedef struct TallySink
{
	Sink base;
	const Location *location;
	HTAB *tallies;
} TallySink;

static void
tally_rows(Sink *base, const Batch *batch)
{
	const TallySink *sink = (const TallySink *) base;

	for (int row = 0; row < batch->nrows; row++)
	{
		Timestamp start =
			batch_nulls(batch, row)[0]
				? DEFAULT_PARTITION
				: partition_start(sink->location, DatumGetTimestamp(batch_values(batch, row)[0]));
		bool is_known;
		Tally *tally = hash_search(sink->tallies, &start, HASH_ENTER, &is_known);

		tally->rows = is_known ? tally->rows + 1 : 1;
	}
}

/* Of the rows that get through the gate. */
static List *
partitions_of_rows(const Files *files, FlowRequest rows)
{
	HASHCTL control = {
		.keysize = sizeof(Timestamp), .entrysize = sizeof(Tally), .hcxt = CurrentMemoryContext};
	TallySink sink = {
		{tally_rows, sink_holds_nothing_back},
		files->export->location,
		hash_create("incsync partitions", 64, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT)};
	RowShape no_columns = {CreateTemplateTupleDesc(0)};
	HASH_SEQ_STATUS status;
	const Tally *tally;
	List *partitions = NIL;

	rows.scan.shape = &no_columns;
	rows.sink = &sink.base;
	request_add_columns(&rows.scan, list_make1(partition_time_column(files->export)));
	(void) flow_move_all(&rows);

	hash_seq_init(&status, sink.tallies);
	while ((tally = hash_seq_search(&status)) != NULL)
		partitions = lappend(partitions, make_partition(files->export, tally->start, tally->rows));
	return partitions;
}

static int64
sum_source_rows(const List *partitions)
{
	int64 rows = 0;

	foreach_ptr (const Partition, partition, partitions)
		rows += partition->source_rows;
	return rows;
}

/* at_source has all that the source has. */
static void
mark_shrunken_partitions(const Files *files, const List *at_source)
{
	List *stored = partitions_load_all(files->stream, false);
	List *shrunken = NIL;

	if (!files->attempt->checkpoint->overwriting)
		guard_against_mass_delete(
			files->stream, sum_source_rows(stored) - sum_source_rows(at_source),
			sum_source_rows(stored), location_describe(files->export->location, "", ""));
	foreach_ptr (Partition, partition, stored)
	{

		const Partition *now = partitions_find(at_source, partition->start);

		if (now == NULL || now->source_rows != partition->source_rows)
			shrunken = lappend(shrunken, partition);
	}
	partitions_mark_pending(files->stream, shrunken);
}

/* Without deletes, they are an archive. */
static void
warn_of_emptied_partitions(const Files *files, const List *at_source)
{
	foreach_ptr (const Partition, partition, partitions_load_all(files->stream, false))
	{
		if (partition->source_rows > 0 && partitions_find(at_source, partition->start) == NULL)
		{
			run_warn(
				files->attempt->run,
				psprintf(
					"partitions that have no rows at the source keep their old rows, columns and format, such as %s",
					location_describe(files->export->location, partition->folder, "")),
				"To remove them, run it with overwrite, or set option deletes to hard.");
			return;
		}
	}
}

/* Looking at one folder on each run notices an emptied destination. */
static bool
files_are_lost(const Files *files)
{
	const Partition *last = partition_load_last(files->stream);

	if (last == NULL || look_at_folder(files->store, last->folder, "", last->files).is_intact)
		return false;
	run_warn(files->attempt->run,
			 psprintf("files in %s are missing or changed, so all partitions are checked",
					  location_describe(files->export->location, last->folder, "")),
			 NULL);
	return true;
}

void
mark_pending_partitions(Destination *destination, Chunk *chunk, const FlowRequest *changed)
{
	const Files *files = files_begin_chunk(destination, chunk);
	const Checkpoint *checkpoint = files->attempt->checkpoint;
	const RunMode *mode = &files->attempt->run->request->mode;
	bool reads_all = mode->is_backfill ? checkpoint->pass->reads_all
									   : checkpoint->value == NULL || files_are_lost(files);
	bool finds_deletes = (reads_all || !mode->is_backfill) &&
						 deletes_are_due(files->stream, checkpoint, mode->is_scheduled);
	TimestampTz started_at;
	List *at_source;

	if (changed->gate != NULL)
		partitions_mark_pending(files->stream, partitions_of_rows(files, *changed));
	else if (!reads_all)
		partitions_mark_pending(
			files->stream,
			partitions_at_source(files->export, changed->scan.table, changed->scan.conditions));
	if (!reads_all && !finds_deletes)
		return;

	started_at = GetCurrentTimestamp();
	at_source = partitions_at_source(files->export, destination->plan->table, NIL);
	if (finds_deletes)
	{
		mark_shrunken_partitions(files, at_source);
		deletes_note_search(files->attempt, started_at);
	}
	else
		warn_of_emptied_partitions(files, at_source);
	if (reads_all)
		partitions_mark_pending(files->stream, at_source);
}
