/*
 * What a capture and a destination may ask of the run that they are part of.
 */
#include "postgres.h"

#include "storage/proc.h"

#include "run/quarantine.h"
#include "run/round.h"
#include "run/run.h"

/* Once, however many attempts come upon it.  It takes NULL for none. */
void
run_report(Run *run, const Warning *warning)
{
	MemoryContext context;

	if (warning == NULL || names_contain(run->record->warnings, warning->message))
		return;

	context = MemoryContextSwitchTo(run->memory);
	run->record->warnings = lappend(run->record->warnings, pstrdup(warning->message));
	MemoryContextSwitchTo(context);
	ereport(warning->is_routine ? stream_notice_level(run->stream) : WARNING,
			(errmsg("stream \"%s\": %s", stream_name(run->stream), warning->message),
			 warning->hint ? errhint("%s", warning->hint) : 0));
}

void
run_warn(Run *run, char *message, const char *hint)
{
	run_report(run, &(Warning){message, hint});
}

/* Of something routine. */
void
run_note(Run *run, char *message)
{
	run_report(run, &(Warning){message, .is_routine = true});
}

void
run_report_each(Run *run, const List *warnings)
{
	foreach_ptr (const Warning, warning, warnings)
		run_report(run, warning);
}

char *
run_keep_text(const Run *run, const char *text)
{
	return text ? MemoryContextStrdup(run->memory, text) : NULL;
}

/* Under max_run_rows, as of the last chunk that was saved. */
int64
run_rows_left(const Run *run)
{
	int64 limit = option_int(&run->stream->options, OPT_MAX_RUN_ROWS);

	return limit > 0 && !run->request->mode.is_backfill ? limit - run->record->counts.read
														: PG_INT64_MAX;
}

int64
run_chunk_rows(const Run *run)
{
	return Min(option_int(&run->stream->options, OPT_CHUNK_ROWS), run_rows_left(run));
}

/* Before a member of a consistent group commits anything that the others do not. */
void
run_leave_step(Run *run)
{
	if (!stream_is_consistent(run->stream) || run->member == NULL)
		return;
	standings_save_in_step(list_make1(unconstify(Stream *, run->stream)), false);
	run->member->standing.is_in_step = run->member->is_in_step = false;
}

/* assignment has the JSON members that the capture of each helper finds in its own Run. */
void
run_start_helpers(const Run *run, int count, List *assignment)
{
	run->request->host->start_helpers(
		run->stream, count,
		document_object(
			list_concat(list_make4(document_text_member(
									   "sifting", int_to_text(Min(run->sifting, SIFT_OWN_FAULTS))),
								   document_text_member("run_id", int_to_text(run->record->id)),
								   document_text_member("options", run->request->options),
								   document_text_member("lock_timeout", int_to_text(LockTimeout))),
						assignment)));
}

/* rows_read is that of the chunk so far. */
void
chunk_note_batch(const Chunk *chunk, int64 rows_read)
{
	Run *run = chunk->attempt->run;

	wake_wal_writer();
	run->progress.rows_read = run->progress.rows_resumed + run->record->counts.read + rows_read;
	progress_publish(&run->progress, run->stream->destination);
	if (run->request->host != NULL)
		run->request->host->between_batches();
}

/* Writes the chunk's rows to the sink, finishes that, and notes how far they go. */
void
chunk_move_rows(Chunk *chunk, Sink *sink)
{
	Flow *flow;

	chunk->rows.sink = sink;
	flow = flow_open(&chunk->rows);
	while (flow_move_batch(flow))
		chunk_note_batch(chunk, flow->rows_read);
	chunk->counts =
		(RunCounts){flow->rows_read, sink->inserted, sink->updated,
					.rejected = chunk->rows.maker ? chunk->rows.maker->quarantine->rejected : 0};
	chunk->position = scan_position(flow->scan);
	chunk->is_last = scan_reached_end(flow->scan);
}

/* The driver calls it.  So does a capture that goes on to open the destination anew. */
void
chunk_finish_writing(Chunk *chunk)
{
	Destination *destination = chunk->destination;

	if (destination->methods->finish != NULL)
		destination->methods->finish(destination, chunk);
	destination_close(destination);
}
