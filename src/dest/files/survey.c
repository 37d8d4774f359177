/*
 * Finding the partitions that a pass must read, and noting them as pending.
 *
 * A partition with no new or changed row can only have lost rows, so counting them finds all
 * deletes, and all rows that have moved.
 */
#include "postgres.h"

#include "utils/hsearch.h"
#include "utils/timestamp.h"

#include "common/settings.h"
#include "dest/files/partitions.h"
#include "dest/files/steps.h"
#include "run/deletes.h"
#include "run/order.h"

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

/* Of the rows that meet conditions, and that the ledger does not know. */
static List *
partitions_of_unknown_rows(const FileRun *files, List *conditions)
{
	Run *run = files->run;
	HASHCTL control = {
		.keysize = sizeof(Timestamp), .entrysize = sizeof(Tally), .hcxt = CurrentMemoryContext};
	TallySink sink = {
		{tally_rows, sink_holds_nothing_back},
		files->export->location,
		hash_create("incsync partitions", 64, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT)};
	ScanRequest request = {plan_table_of_pass(run->plan, run->checkpoint->pass),
						   &(RowShape){CreateTemplateTupleDesc(0)}, conditions,
						   .max_rows = ALL_ROWS};
	HASH_SEQ_STATUS status;
	const Tally *tally;
	List *partitions = NIL;

	request_add_columns(&request, list_make1(partition_time_column(files->export)));
	(void) flow_move_all(&(FlowRequest){run->plan, request, ledger_gate(run->ledger), false,
										&sink.base, &run->focus, .skips_transform = true});
	ledger_save_chunk(run->ledger, true);

	hash_seq_init(&status, sink.tallies);
	while ((tally = hash_seq_search(&status)) != NULL)
		partitions = lappend(partitions, make_partition(files->export, tally->start, tally->rows));
	return partitions;
}

static int64
sum_source_rows(const List *partitions)
{
	int64 rows = 0;
	ListCell *cell;

	foreach (cell, partitions)
		rows += ((Partition *) lfirst(cell))->source_rows;
	return rows;
}

/* at_source has all that the source has. */
static void
mark_shrunken_partitions(const FileRun *files, const List *at_source)
{
	const Run *run = files->run;
	List *stored = partitions_load_all(run->stream, false);
	List *shrunken = NIL;
	ListCell *cell;

	if (!run->checkpoint->overwriting)
		guard_against_mass_delete(run->stream, sum_source_rows(stored) - sum_source_rows(at_source),
								  sum_source_rows(stored),
								  location_describe(files->export->location, "", ""));
	foreach (cell, stored)
	{
		const Partition *partition = lfirst(cell);
		const Partition *now = partitions_find(at_source, partition->start);

		if (now == NULL || now->source_rows != partition->source_rows)
			shrunken = lappend(shrunken, lfirst(cell));
	}
	partitions_mark_pending(run->stream, shrunken);
}

/* Without deletes, they are an archive. */
static void
warn_of_emptied_partitions(const FileRun *files, const List *at_source)
{
	ListCell *cell;

	foreach (cell, partitions_load_all(files->run->stream, false))
	{
		const Partition *partition = lfirst(cell);

		if (partition->source_rows > 0 && partitions_find(at_source, partition->start) == NULL)
		{
			run_warn(
				files->run,
				make_warning(
					psprintf(
						"partitions that have no rows at the source keep their old rows, columns and format, such as %s",
						location_describe(files->export->location, partition->folder, "")),
					"To remove them, run it with overwrite, or set option deletes to hard."));
			return;
		}
	}
}

/* Looking at one folder on each run notices an emptied destination. */
static bool
files_are_lost(const FileRun *files)
{
	const Partition *last = partition_load_last(files->run->stream);

	if (last == NULL || look_at_folder(files->store, last->folder, "", last->files).is_intact)
		return false;
	run_warn(
		files->run,
		make_warning(psprintf("files in %s are missing or changed, so all partitions are checked",
							  location_describe(files->export->location, last->folder, "")),
					 NULL));
	return true;
}

static List *
partitions_of_range(const FileRun *files, bool reads_all)
{
	const Run *run = files->run;
	const Pass *pass = run->checkpoint->pass;

	if (run->ledger != NULL && run->checkpoint->value == NULL)
		return partitions_of_unknown_rows(
			files, cursor_range_conditions(run->plan->cursor, ledger_floor(run->ledger), pass->to));
	if (run->ledger != NULL)
		return partitions_of_unknown_rows(files, pass->conditions);
	return reads_all ? NIL
					 : partitions_at_source(files->export, plan_table_of_pass(run->plan, pass),
											pass->conditions);
}

/* The pass then has a position, so that it does this once. */
void
mark_changed_partitions(FileRun *files)
{
	Run *run = files->run;
	Checkpoint *checkpoint = run->checkpoint;
	bool is_backfill = run->request->mode.is_backfill;
	bool reads_all = is_backfill ? checkpoint->pass->reads_all
								 : checkpoint->value == NULL || files_are_lost(files);
	bool finds_deletes = (reads_all || !is_backfill) &&
						 deletes_are_due(run->stream, checkpoint, run->request->mode.is_scheduled);
	TimestampTz started_at;
	List *at_source;

	partitions_mark_pending(run->stream, partitions_of_range(files, reads_all));
	checkpoint->pass->order = "folder";
	run_keep_position(run, list_make1(""));
	if (!reads_all && !finds_deletes)
		return;

	started_at = GetCurrentTimestamp();
	at_source = partitions_at_source(files->export, run->plan->table, NIL);
	if (finds_deletes)
	{
		mark_shrunken_partitions(files, at_source);
		checkpoint->deletes_checked_at = run_keep_text(
			run, value_to_fixed_text(TimestampTzGetDatum(started_at), TIMESTAMPTZOID));
		checkpoint->deletes_took_ms =
			TimestampDifferenceMilliseconds(started_at, GetCurrentTimestamp());
	}
	else
		warn_of_emptied_partitions(files, at_source);
	if (reads_all)
		partitions_mark_pending(run->stream, at_source);
}
