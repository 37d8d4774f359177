/*
 * Reading pending partitions whole, and deciding whose files to replace.
 */
#include "postgres.h"

#include "catalog/ranges.h"
#include "dest/files/partitions.h"
#include "dest/files/steps.h"
#include "run/deletes.h"
#include "source/deparse.h"

/* Each range is a condition of the query, and each partition a folder to look at. */
#define MAX_PARTITIONS 1000
#define MAX_RANGES 200

typedef struct Reading
{
	FileRun *files;
	Sink *sink;
	List *pending;
	List *sets; /* a MadeFiles for each of files->partitions */
} Reading;

/* Those of the next chunk.  The one for NULL goes alone, or no index would give the order. */
static List *
choose_partitions(FileRun *files)
{
	const Range *range = files->run->range;
	List *pending = partitions_load_pending(files->run->stream, range ? range->from : NULL,
											range ? range->to : NULL, MAX_PARTITIONS + 1);
	Timestamp end = DT_NOBEGIN;
	int64 rows = 0;
	int ranges = 0;
	int count = 0;

	for (; count < Min(list_length(pending), MAX_PARTITIONS) && rows < run_chunk_rows(files->run);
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
	files->is_last = count == list_length(pending);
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
guard_rewrite(const FileRun *files, const Partition *partition, int64 stored, int64 rows)
{
	const Run *run = files->run;
	const Location *location = files->export->location;
	char *sql = psprintf("SELECT pg_catalog.count(*) FROM %s", deparse_from(run->plan->table));

	if (run->checkpoint->overwriting || !is_mass_delete(run->stream, stored - rows, stored))
		return;
	if (!stream_removes_rows(run->stream))
		guard_against_mass_delete(run->stream, stored - rows, stored,
								  location_describe(location, partition->folder, ""));
	stored = partitions_count_source_rows(run->stream);
	guard_against_mass_delete(
		run->stream, stored - rows_int(reader_query(run->plan->reader, QUERY_DATA, sql), 0, 0),
		stored, location_describe(location, "", ""));
}

static void
replace_if_changed(FileRun *files, const Partition *before, const MadeFiles *set)
{
	FolderState state = look_at_folder(files->store, before->folder, "", before->files);
	List *adopted = adopt_or_refuse(files, before->folder, state.foreign);
	int64 stored = count_file_rows(state.present);

	if (state.is_intact && adopted == NIL && before->checksum == set->checksum &&
		stored == set->rows && !files->run->checkpoint->overwriting)
		return;
	guard_rewrite(files, before, stored, set->rows);
	(void) replace_files(files, before->folder, list_concat(adopted, before->files), set, 0);
	files->counts.inserted += Max(set->rows - stored, 0);
	files->counts.updated += Min(set->rows, stored);
	files->counts.deleted += Max(stored - set->rows, 0);
}

/* All in one query, so that a row which moves between them is in just one. */
void
read_pending_partitions(FileRun *files)
{
	Run *run = files->run;
	const Export *export = files->export;
	Reading reading = {files, NULL, choose_partitions(files)};
	ScanRequest request = {run->plan->table, &export->schema->shape,
						   .order = partition_order(export), .max_rows = ALL_ROWS};
	int found;
	int next = 0;
	Flow *flow;
	ListCell *cell;

	if (reading.pending == NIL)
		return;
	reading.sink = file_sink_open(export->schema, spool_create());
	request.conditions = list_make1(partitions_condition(export, reading.pending));
	flow = flow_open(&(FlowRequest){run->plan, request,
									partition_gate(export, take_partition, &reading), false,
									reading.sink, &run->focus});
	run_move_rows(run, flow);
	files->counts.read = flow->rows_read;

	found = list_length(files->partitions);
	foreach (cell, reading.pending)
	{
		const Partition *before = lfirst(cell);
		bool has_rows = next < found &&
						((Partition *) list_nth(files->partitions, next))->start == before->start;

		replace_if_changed(files, before,
						   has_rows ? list_nth(reading.sets, next++) : &(MadeFiles){0});
		if (!has_rows)
			files->partitions =
				lappend(files->partitions, make_partition(export, before->start, 0));
		files->position = list_make1(before->folder);
	}
}
