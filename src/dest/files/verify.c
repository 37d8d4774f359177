/*
 * Comparing files with their source.  No file is read: the catalog has the checksum of the rows
 * that each partition got, and the size of each file.
 */
#include "postgres.h"

#include "common/stage.h"
#include "dest/files/partitions.h"
#include "dest/files/steps.h"
#include "dest/files/verify.h"
#include "source/deparse.h"

typedef struct Check
{
	const Export *export;
	Store *store;
	Sink *sink;
	List *at_source; /* Partitions, with the rows after any transform */
	Verification result;
} Check;

static void
add_sample(Check *check, const char *problem, const char *folder, const char *name)
{
	if (list_length(check->result.sample_keys) < 3 * SAMPLE_KEYS)
		check->result.sample_keys = lappend(
			check->result.sample_keys,
			psprintf("%s %s", problem, location_describe(check->export->location, folder, name)));
}

static void
note_partition(void *context, Timestamp start, int64 source_rows)
{
	Check *check = context;
	MadeFiles set = file_sink_take(check->sink);
	Partition *partition = make_partition(check->export, start, set.rows);

	partition->checksum = set.checksum;
	check->at_source = lappend(check->at_source, partition);
}

/* One of them may be empty. */
static void
compare_partition(Check *check, const char *folder, const Partition *stored, const Partition *now)
{
	Verification *result = &check->result;
	FolderState state = look_at_folder(check->store, folder, "", stored->files);
	int64 rows = count_file_rows(state.present);

	result->source_rows += now->source_rows;
	result->destination_rows += rows;
	if (rows == now->source_rows && stored->checksum == now->checksum && state.is_intact &&
		state.foreign == NIL)
		return;
	result->missing += Max(now->source_rows - rows, 0);
	result->extra += Max(rows - now->source_rows, 0);
	result->different += rows == now->source_rows;
	add_sample(check,
			   state.foreign	  ? "foreign"
			   : !state.is_intact ? "damaged"
								  : "stale",
			   folder, state.foreign ? ((ListedFile *) linitial(state.foreign))->name : "");
}

static void
count_stray_files(Check *check, const List *partitions)
{
	ListCell *cell;

	foreach (cell, files_outside_partitions(check->store, partitions))
	{
		check->result.different++;
		add_sample(check, "foreign", ((StoredFile *) lfirst(cell))->folder,
				   ((StoredFile *) lfirst(cell))->name);
	}
}

static void
compare_partitions(Check *check, RowFocus *focus)
{
	const Export *export = check->export;
	List *stored = partitions_load_all(export->plan->stream, true);
	ScanRequest request = {export->plan->table, &export->schema->shape,
						   .order = partition_order(export), .max_rows = ALL_ROWS};
	const Partition none = {0};
	ListCell *cell;

	check->sink = file_sink_open(export->schema, NULL);
	(void) flow_move_all(&(FlowRequest){export->plan, request,
										partition_gate(export, note_partition, check), false,
										check->sink, focus});
	foreach (cell, check->at_source)
	{
		const Partition *now = lfirst(cell);
		const Partition *before = partitions_find(stored, now->start);

		compare_partition(check, now->folder, before ? before : &none, now);
	}
	foreach (cell, stored)
	{
		const Partition *before = lfirst(cell);

		if (partitions_find(check->at_source, before->start) == NULL)
			compare_partition(check, before->folder, before, &none);
	}
	count_stray_files(check, list_concat_copy(stored, check->at_source));
}

/* They hold versions, so only their presence can be checked. */
static void
check_added_files(Check *check)
{
	const StreamPlan *plan = check->export->plan;
	List *files = files_load_outside_pass(plan->stream, NULL);
	FolderState state = look_at_folder(check->store, "", "", files);
	List *lost = files_not_named_in(files, state.present);
	ListCell *cell;

	check->result.source_rows = rows_int(
		reader_query(plan->reader, QUERY_DATA,
					 psprintf("SELECT pg_catalog.count(*) FROM %s", deparse_from(plan->table))),
		0, 0);
	check->result.destination_rows = count_file_rows(state.present);
	check->result.missing = count_file_rows(lost);
	check->result.different = list_length(state.damaged) + list_length(state.foreign);
	foreach (cell, lost)
		add_sample(check, "missing", "", ((StoredFile *) lfirst(cell))->name);
	foreach (cell, state.damaged)
		add_sample(check, "damaged", "", ((StoredFile *) lfirst(cell))->name);
	foreach (cell, state.foreign)
		add_sample(check, "foreign", "", ((ListedFile *) lfirst(cell))->name);
	count_stray_files(check, list_make1(&(Partition){.folder = ""}));
}

Verification
export_verify(const StreamPlan *plan, RowFocus *focus)
{
	Check check = {export_open(plan), export_open_store(plan->stream)};

	if (stream_keeping(plan->stream) == KEEP_PARTITIONS)
		compare_partitions(&check, focus);
	else
		check_added_files(&check);
	return check.result;
}
