/*
 * Capture by passes: which chunk comes next.
 *
 * A pass is read in the order: its key ranges if it is cut into some, the rest of its rows, and
 * then the deletes if they are due.  The last chunk of rows ends the pass and moves the checkpoint.
 *
 * The rows of a chunk come from a later moment than the stored ones, so a constraint may refuse the
 * mix though each state was valid: a row takes a unique value that its stored holder has given up,
 * or refers to a row of a later chunk.  The chunk is then written at once.  If that is not enough,
 * all rows that may be stale come first, from one snapshot and in one statement, which leaves a
 * state that the source has had.  And since a deleted row may hold a value too, the deletes come
 * first as well.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "capture/cursor/backfill.h"
#include "capture/cursor/capture.h"
#include "capture/cursor/guarantee.h"
#include "catalog/dependencies.h"
#include "common/error.h"
#include "run/consistency.h"
#include "run/deletes.h"
#include "run/evolve.h"
#include "run/joint.h"
#include "run/key.h"
#include "run/member.h"
#include "run/order.h"
#include "run/quarantine.h"

/* A busy source always has something to delete, also where that is not the cause. */
#define MAX_TRIES_TO_MAKE_ROOM 3

static void
announce_pass(const Attempt *attempt, const Pass *pass)
{
	Run *run = attempt->run;
	bool is_first = run->record->counts.chunks == 0;

	if (is_first)
		run->record->cursor_from = run_keep_text(run, pass->from);
	run->record->cursor_to = run_keep_text(run, pass->to);
	run->progress.rows_read = pass->rows;
	run->progress.rows_resumed = pass->rows - run->record->counts.read;

	/* Most later passes are small, and not worth a count. */
	if (pass->from == NULL || pass_has_begun(pass))
		run->progress.rows_estimated = pass_estimate_rows(attempt->plan, pass);
	progress_publish(&run->progress, run->stream->destination);

	if (pass_has_begun(pass) && is_first)
		ereport(NOTICE, (errmsg("stream \"%s\": resuming after %lld rows%s%s",
								stream_name(run->stream), (long long) pass->rows,
								pass->reads_all || !pass->to ? "" : ", up to cursor value ",
								pass->reads_all || !pass->to ? "" : pass->to)));
}

static void
remove_misplaced(void *argument)
{
	Attempt *attempt = argument;
	const DestinationMethods *destination = destination_of(attempt->stream);
	int64 removed = destination->remove_misplaced
						? destination->remove_misplaced(attempt->plan, &attempt->focus)
						: 0;

	if (removed > 0)
		run_note(attempt->run,
				 psprintf("removed " INT64_FORMAT
						  " rows of inheriting tables, which have streams of their own",
						  removed));
}

static void
open_pass(Attempt *attempt, ContinuityCheck check_source)
{
	Run *run = attempt->run;
	PassAttempt *state = attempt->state;
	PassRequest request = {run->must_overwrite, check_source, run->request->waiting_pid,
						   &attempt->focus};
	Checkpoint *checkpoint = pass_prepare(attempt->plan, &request);
	Pass *pass = checkpoint->pass;

	run_report_each(run, request.warnings);
	if (checkpoint->overwriting && !run->request->mode.overwrite)
		run_note(run, "finishing an earlier overwrite, which incsync_reset would abandon");

	pass->into_empty &= !((PassRun *) run->state)->must_merge;
	state->is_resumed = request.is_resumed;
	state->loaded_whole_pass = pass->into_empty && !pass_has_begun(pass);
	if (request.has_misplaced_rows)
		write_as_stream_asks(run->stream, remove_misplaced, attempt);

	attempt->checkpoint = checkpoint;
	attempt->facts = source_facts(attempt->plan);
	if (request.skips_nulls && stream_is_consistent(run->stream))
		attempt->facts->gapless = "false";
	attempt->plan->provenance = pass_provenance(run->stream, checkpoint, run->record->id);
	if (plan_uses_ledger(attempt->plan))
		state->ledger = ledger_open(attempt->plan, checkpoint);
}

static void
open_backfill(Attempt *attempt)
{
	Run *run = attempt->run;
	const Pass *backfilled = &((PassRun *) run->state)->backfilled;
	List *warnings = NIL;
	Pass *pass = backfill_pass(attempt->plan, run->request->options, &warnings);

	run_report_each(run, warnings);
	if (stream_keeping(run->stream) != KEEP_PARTITIONS)
		pass_note_other_writes(run->stream, checkpoint_load(run->stream));
	pass->position = backfilled->position;
	pass->order = backfilled->order;
	pass->rows = backfilled->rows;
	attempt->checkpoint = palloc0(sizeof(Checkpoint));
	attempt->checkpoint->pass = pass;
	attempt->plan->provenance = (Provenance){run->record->id};
}

static bool
follow_key(const Attempt *attempt)
{
	Warning *warning;
	bool has_changed = key_follow(attempt->plan, attempt->run->must_overwrite, &warning);

	run_report(attempt->run, warning);
	return has_changed;
}

/* A change of the stream or its destination must commit before any row is read. */
Next
pass_open(Attempt *attempt, ContinuityCheck check_source)
{
	PassAttempt *state = attempt->state;

	attempt->plan = plan_open_for_pass(attempt->stream);
	attempt->plan->skips_bad_rows = attempt->has_rejections || stream_quarantines(attempt->stream);
	if (attempt->run->assignment != NULL)
	{
		state->has_begun = true;
		state->ranges = ranges_join(attempt);
		return state->ranges ? NEXT_CHUNK : NEXT_NOTHING;
	}
	consistency_check_source(attempt->plan);
	if (member_check_table(attempt->plan) || follow_key(attempt))
		return NEXT_ATTEMPT;
	if (schema_evolve(attempt->plan, attempt->run))
	{
		run_leave_step(attempt->run);
		return NEXT_ATTEMPT;
	}
	if (destination_of(attempt->stream)->catch_up != NULL &&
		destination_of(attempt->stream)->catch_up(attempt))
		return NEXT_ATTEMPT;
	if (attempt->run->only_follows_columns)
		return NEXT_NOTHING;
	if (attempt->run->request->mode.is_backfill)
		open_backfill(attempt);
	else
		open_pass(attempt, check_source);
	announce_pass(attempt, attempt->checkpoint->pass);
	return NEXT_CHUNK;
}

/* The pass then has a position, so that it does this once.  The ledger has no further use. */
static void
mark_changed_partitions(Chunk *chunk, Ledger *ledger)
{
	Attempt *attempt = chunk->attempt;
	const StreamPlan *plan = attempt->plan;
	Pass *pass = attempt->checkpoint->pass;
	Destination *destination = destination_open(plan, AccessShareLock);
	FlowRequest changed = {
		plan,
		{plan_table_of_pass(plan, pass), .conditions = pass->conditions, .max_rows = ALL_ROWS},
		ledger_gate(ledger),
		.focus = &attempt->focus,
		.skips_transform = true};

	/* A first copy writes every partition, so it reads here only what the ledger must note. */
	if (ledger != NULL && attempt->checkpoint->value == NULL)
		changed.scan.conditions =
			cursor_range_conditions(plan->cursor, ledger_floor(ledger), pass->to);
	destination->methods->prepare(destination, chunk, &changed);
	destination_close(destination);
	if (ledger != NULL)
		ledger_save_chunk(ledger, true);
	pass->order = "folder";
	pass->position = list_make1("");
}

/* Checksums are taken after the pass has begun, so a row that they rule out needs no more than the
 * next pass. */
static bool
narrow_to_differences(Attempt *attempt)
{
	const DestinationMethods *destination = destination_of(attempt->stream);
	Pass *pass = attempt->checkpoint->pass;
	char *condition;

	if (!pass->reads_differences || pass->split != NULL || destination->differing_rows == NULL)
		return false;

	condition = destination->differing_rows(attempt->plan, &attempt->focus);
	if (condition != NULL)
		pass->conditions = lappend(pass->conditions, condition);
	return condition != NULL;
}

static void
begin_pass(Chunk *chunk)
{
	Attempt *attempt = chunk->attempt;
	PassAttempt *state = attempt->state;
	MemoryContext context = MemoryContextSwitchTo(attempt->memory);

	if (stream_keeping(attempt->stream) == KEEP_PARTITIONS)
	{
		if (attempt->checkpoint->pass->position == NIL)
			mark_changed_partitions(chunk, state->ledger);
		state->ledger = NULL;
	}
	if (!narrow_to_differences(attempt))
		state->ranges = ranges_begin(attempt);
	state->has_begun = true;
	MemoryContextSwitchTo(context);
}

/* The destination is opened anew, since it may change whenever no transaction locks it. */
static void
write_rows(Chunk *chunk)
{
	Attempt *attempt = chunk->attempt;
	Run *run = attempt->run;
	const StreamPlan *plan = attempt->plan;
	Destination *destination = destination_open(plan, RowExclusiveLock);

	chunk->destination = destination;
	chunk->writes_at_once = ((PassRun *) run->state)->care != CARE_AS_THEY_COME;
	chunk->rows = (FlowRequest){plan, .gate = ledger_gate(((PassAttempt *) attempt->state)->ledger),
								.focus = &attempt->focus};
	if (stream_keeping(attempt->stream) != KEEP_PARTITIONS)
		chunk->rows.scan = plan_scan(plan, destination, chunk->pass, run_chunk_rows(run));
	tie_choose_walk(&((PassAttempt *) attempt->state)->tie, plan, &chunk->rows.scan,
					attempt->memory);
	if (chunk->range == NULL)
		run->progress.rows_resumed = chunk->pass->rows - run->record->counts.read;
	destination->methods->write_rows(destination, chunk);
	if (!chunk->is_last && run->progress.rows_estimated == 0 && run->assignment == NULL)
		run->progress.rows_estimated = pass_estimate_rows(plan, attempt->checkpoint->pass);
}

/* Beside the pass, which then goes on where it was, and finds them unchanged. */
static void
write_stale_rows(Chunk *chunk)
{
	Attempt *attempt = chunk->attempt;
	PassRun *retries = attempt->run->state;
	const StreamPlan *plan = attempt->plan;

	chunk->destination = destination_open(plan, RowExclusiveLock);
	chunk->writes_at_once = true;
	chunk->rows =
		(FlowRequest){plan,
					  {plan->table, chunk->destination->shape,
					   pass_stale_rows(plan, attempt->checkpoint, retries->has_only_own_rows),
					   .max_rows = ALL_ROWS},
					  .focus = &attempt->focus};
	if (!plan_rows_have_own_keys(plan, chunk->destination))
		(void) plan_order(plan, chunk->destination, false, &chunk->rows.scan);

	chunk->destination->methods->write_rows(chunk->destination, chunk);
	attempt->checkpoint->pass->into_empty = false;
}

/* After a pass, or before one of its chunks to make room for it. */
void
pass_remove_deleted(Chunk *chunk)
{
	Checkpoint *checkpoint = chunk->attempt->checkpoint;
	PassRun *retries = chunk->attempt->run->state;

	chunk->makes_room = retries->must_make_room;
	destination_of(chunk->attempt->stream)->remove_deleted(chunk);
	checkpoint->overwriting &= checkpoint->pass != NULL || checkpoint->deletes_pending;
	retries->must_make_room = false;
	retries->tries_to_make_room += chunk->counts.deleted > 0 ? 1 : MAX_TRIES_TO_MAKE_ROOM;
}

void
pass_next_chunk(Chunk *chunk)
{
	Attempt *attempt = chunk->attempt;
	PassAttempt *state = attempt->state;
	Pass *pass = attempt->checkpoint->pass;

	if (pass == NULL || ((PassRun *) attempt->run->state)->must_make_room)
	{
		pass_remove_deleted(chunk);
		chunk->next = pass ? NEXT_CHUNK : NEXT_NOTHING;
		return;
	}
	if (!state->has_begun)
	{
		begin_pass(chunk);

		/* Helpers can only join a pass that has committed. */
		if (state->ranges != NULL)
			return;
	}

	if (((PassRun *) attempt->run->state)->care == CARE_STALE_ROWS_FIRST)
	{
		write_stale_rows(chunk);
		return;
	}

	chunk->pass = pass;
	if (state->ranges != NULL && !ranges_choose(state->ranges, chunk))
	{
		ranges_end(state->ranges, true);
		state->ranges = NULL;
	}
	if (state->ranges == NULL && attempt->run->assignment != NULL)
		*chunk = (Chunk){attempt, .next = NEXT_NOTHING};
	else
		write_rows(chunk);
}

/* It must outlive the chunk's memory and a backfill's attempt, but not the next chunk. */
static void
keep_position(const Chunk *chunk)
{
	Run *run = chunk->attempt->run;
	PassRun *retries = run->state;
	MemoryContext previous = retries->position_memory;
	Pass *pass = chunk->pass;
	MemoryContext context;
	ListCell *cell;

	retries->position_memory = AllocSetContextCreate(GetMemoryChunkContext(retries),
													 "incsync position", ALLOCSET_SMALL_SIZES);
	context = MemoryContextSwitchTo(retries->position_memory);
	pass->order = copy_text(pass->order);
	pass->position = list_copy(chunk->position);
	foreach (cell, pass->position)
		lfirst(cell) = copy_text(lfirst(cell));
	MemoryContextSwitchTo(context);
	if (previous != NULL)
		MemoryContextDelete(previous);
}

static Next
end_pass(const Attempt *attempt)
{
	const PassAttempt *state = attempt->state;
	const Stream *stream = attempt->stream;
	Checkpoint *checkpoint = attempt->checkpoint;
	MemoryContext context = MemoryContextSwitchTo(attempt->memory);

	pass_end(attempt->plan, checkpoint);
	MemoryContextSwitchTo(context);
	checkpoint->overwriting &= stream_finds_by_key(stream);
	checkpoint->deletes_pending &= checkpoint->overwriting || stream_removes_rows(stream);

	/* Its bounds are older than the joint's snapshot. */
	if (state->is_resumed && attempt->run->joint != NULL)
		return NEXT_ATTEMPT;
	if (destination_of(stream)->remove_deleted == NULL || state->postpones_deletes ||
		(state->loaded_whole_pass && !checkpoint->overwriting))
		return NEXT_NOTHING;
	return (attempt->run->joint != NULL && stream_removes_rows(stream)) ||
				   deletes_are_due(stream, checkpoint, attempt->run->request->mode.is_scheduled)
			   ? NEXT_CHUNK
			   : NEXT_NOTHING;
}

void
pass_save_position(Chunk *chunk)
{
	const Attempt *attempt = chunk->attempt;
	const Run *run = attempt->run;
	const PassAttempt *state = attempt->state;
	PassRun *retries = run->state;
	bool ends_pass = chunk->is_last && chunk->range == NULL;

	if (chunk->pass == NULL && chunk->writes_at_once)
		retries->care = CARE_STALE_ROWS_DONE;
	if (chunk->pass == NULL)
		return;
	if (state->ledger != NULL)
		ledger_save_chunk(state->ledger, chunk->is_last);
	keep_position(chunk);
	if (chunk->range != NULL)
		ranges_save_position(state->ranges, chunk);

	/* The record has the rows of the other workers too. */
	attempt->checkpoint->pass->rows =
		run->progress.rows_resumed + run->record->counts.read + chunk->counts.read;
	if (run->request->mode.is_backfill)
		retries->backfilled = *chunk->pass;
	if (ends_pass)
		chunk->next = run->request->mode.is_backfill ? NEXT_NOTHING : end_pass(attempt);
	else if (run_rows_left(run) <= chunk->counts.read)
		chunk->next = NEXT_RUN;

	/* A fault in the deletes brings the run back here, and must not go on for ever. */
	retries->has_ended_a_pass |= ends_pass;
	chunk->is_progress = !retries->has_ended_a_pass;
	retries->tries_to_make_room = 0;
	retries->care = CARE_AS_THEY_COME;
}

void
pass_close(Attempt *attempt)
{
	const PassAttempt *state = attempt->state;

	if (state->ranges != NULL)
		ranges_end(state->ranges, false);
}

bool
rows_depend_on_each_other(const Stream *stream, const ErrorData *error)
{
	const DestinationMethods *destination = destination_of(stream);

	return destination->rows_depend_on_each_other != NULL &&
		   ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION &&
		   destination->rows_depend_on_each_other(stream, error);
}

/* A row that the source has deleted may still hold the value. */
static bool
make_room(const Attempt *attempt, PassRun *retries)
{
	retries->must_make_room =
		(attempt->checkpoint->overwriting || stream_removes_rows(attempt->stream)) &&
		stream_finds_by_key(attempt->stream) &&
		retries->tries_to_make_room < MAX_TRIES_TO_MAKE_ROOM;
	return retries->must_make_room;
}

/* Returns whether another way to write the chunk is left. */
static bool
work_around_conflict(const Attempt *attempt, PassRun *retries, const ErrorData *error)
{
	bool is_reference = error->sqlerrcode == ERRCODE_FOREIGN_KEY_VIOLATION;
	bool is_among_rows = rows_depend_on_each_other(attempt->stream, error);

	/* The load met a key twice, or one that someone else wrote. */
	if (attempt->checkpoint->pass->into_empty && (!is_reference || is_among_rows))
	{
		retries->must_merge = true;
		retries->has_only_own_rows = !is_reference;
		return true;
	}

	if (is_among_rows &&
		retries->care <
			(attempt->run->request->mode.is_backfill ? CARE_CHUNK_AT_ONCE : CARE_STALE_ROWS_FIRST))
	{
		retries->has_only_own_rows &= !is_reference;
		retries->care++;
		return true;
	}
	return !is_reference && make_room(attempt, retries);
}

/* On a busy source, a child's newest rows refer to rows that its parent has yet to read. */
static bool
stop_for_parents(const Attempt *attempt)
{
	Pass *pass = attempt->checkpoint->pass;

	if (pass->awaits_parents || !attempt->run->request->mode.has_peers ||
		!stream_has_parent(attempt->stream, true))
		return false;

	run_note(
		attempt->run,
		"some rows need newer rows of a referenced table, and come once its stream has run again");
	pass->awaits_parents = true;
	return true;
}

Next
pass_work_around(Attempt *attempt, ErrorData *error)
{
	PassRun *retries = attempt->run->state;

	if (attempt->checkpoint == NULL || attempt->checkpoint->pass == NULL || retries->must_make_room)
		return NEXT_FAILURE;
	if (error_is_conflict(error) && work_around_conflict(attempt, retries, error))
		return NEXT_ATTEMPT;
	return error->sqlerrcode == ERRCODE_FOREIGN_KEY_VIOLATION && stop_for_parents(attempt)
			   ? NEXT_RUN
			   : NEXT_FAILURE;
}

static Next
open_by_cursor(Attempt *attempt)
{
	Next next = pass_open(attempt, continuity_of_source);

	if (run_is_writing_jointly(attempt->run) && !attempt->plan->reader->holds_snapshot)
		elog(ERROR, "a member of a joint is not under its snapshot");
	return next;
}

#define PASS_METHODS \
	.run_state_size = sizeof(PassRun), .attempt_state_size = sizeof(PassAttempt), \
	.open = open_by_cursor, .next_chunk = pass_next_chunk, .save_position = pass_save_position, \
	.close = pass_close, .work_around = pass_work_around, .joint = &snapshot_joint, \
	.describe_quiet = pass_describe_quiet, .find_quiet = pass_find_quiet

const CaptureMethods cursor_capture = {.follows_cursor = true, PASS_METHODS};
const CaptureMethods full_capture = {.reads_all_rows = true, PASS_METHODS};
