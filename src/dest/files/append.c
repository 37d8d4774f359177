/*
 * Files without partitions: each chunk adds some, and a pass over all rows replaces the earlier
 * ones.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "dest/files/steps.h"
#include "run/deletes.h"
#include "run/order.h"
#include "source/deparse.h"

static bool
replaces_earlier_files(const Run *run)
{
	return run->checkpoint->value == NULL &&
		   !option_is(&run->stream->options, OPT_WRITE_MODE, "append");
}

static void
guard_replacement(const FileRun *files, const List *earlier)
{
	Run *run = files->run;
	int64 stored = count_file_rows(earlier);
	char *sql = psprintf("SELECT pg_catalog.count(*) FROM %s", deparse_from(run->plan->table));

	if (!run->checkpoint->overwriting && is_mass_delete(run->stream, stored, stored))
		guard_against_mass_delete(
			run->stream, stored - rows_int(reader_query(run->plan->reader, QUERY_DATA, sql), 0, 0),
			stored, files->export->location->url);
}

/* Later passes look only at the names that they need, since the folder grows without end. */
static void
begin_reading_all(const FileRun *files, const List *unfinished)
{
	Run *run = files->run;
	FolderState state =
		look_at_folder(files->store, "", "",
					   list_concat_copy(files_load_outside_pass(run->stream, NULL), unfinished));
	List *earlier = files_not_named_in(state.present, unfinished);

	files_save(run->stream, adopt_or_refuse(files, "", state.foreign), NULL);
	if (earlier == NIL || stream_keeping(run->stream) == KEEP_SNAPSHOTS)
		return;
	if (!replaces_earlier_files(run))
	{
		run_warn(
			run,
			make_warning(
				"all rows are read again, and the earlier files stay, so some rows will be in two",
				NULL));
		return;
	}
	guard_replacement(files, earlier);
	run_warn(run, make_routine_warning(
					  "all rows are read again, and the earlier files are removed at the end"));
}

static void
require_free_names(const FileRun *files, const Replacement *replacement)
{
	ListCell *cell;

	foreach (cell, files_not_named_in(replacement->new_files, replacement->old_files))
		(void) adopt_or_refuse(
			files, "", files->store->list(files->store, "", ((StoredFile *) lfirst(cell))->name));
}

/* They take the place of any that an interrupted chunk has left. */
void
add_files(FileRun *files, List *unfinished, const MadeFiles *set)
{
	require_free_names(
		files, replace_files(files, "", unfinished, set, files_next_number(files->run->stream)));
}

void
read_new_rows(FileRun *files)
{
	Run *run = files->run;
	Pass *pass = run->checkpoint->pass;
	List *unfinished = files_load_unfinished(run->stream);
	Sink *sink = file_sink_open(files->export->schema, spool_create());
	ScanRequest request = plan_scan(run->plan, NULL, pass, run_chunk_rows(run));
	MadeFiles set;
	Flow *flow;

	if (pass->position == NIL && run->checkpoint->value == NULL &&
		(stream_keeping(run->stream) == KEEP_ROWS || run->checkpoint->fresh_as_of == NULL))
		begin_reading_all(files, unfinished);
	if (run->checkpoint->value != NULL && !pass->trusts_ledger)
		run_warn(
			run,
			make_warning(
				"after a reset or a change of the columns, it is not known which rows of this range are delivered, so some may be in two files",
				NULL));

	request.shape = &files->export->schema->shape;
	flow = flow_open(&(FlowRequest){
		run->plan, request, ledger_gate(run->ledger), false,
		stream_follows_log(run->stream) ? numbering_sink_open(run->stream, sink) : sink,
		&run->focus});
	run_move_rows(run, flow);
	set = file_sink_take(sink);
	add_files(files, unfinished, &set);

	files->counts = (RunCounts){flow->rows_read, set.rows};
	files->position = scan_position(flow->scan);
	files->is_last = scan_reached_end(flow->scan);
}

/* With the last chunk.  After a crash in between, that is written again, and this goes on. */
void
remove_replaced_files(FileRun *files)
{
	const Run *run = files->run;
	List *earlier = replaces_earlier_files(run)
						? files_load_outside_pass(run->stream, run->checkpoint->pass->started_at)
						: NIL;
	ListCell *cell;

	if (earlier == NIL)
		return;
	foreach (cell, earlier)
	{
		CHECK_FOR_INTERRUPTS();
		files->store->remove(files->store, "", ((StoredFile *) lfirst(cell))->name);
	}
	files->store->settle(files->store, "");
	files_forget(run->stream, earlier);
	files->counts.deleted = count_file_rows(earlier);
}
