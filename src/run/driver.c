/*
 * The driver: the one loop over chunks, and the one place where a run commits.
 *
 * The invariant is that rows and the checkpoint that covers them commit together.  For each chunk,
 * the order is:
 *
 * 1. Write.  The capture finds the rows, and the destination takes them.
 * 2. Claim.  A destination outside the transaction records what it is about to publish.
 * 3. Commit that durably, so that no crash leaves behind what the stream does not know of.
 * 4. Publish.  The rows become visible.  The position has not moved, so a crash repeats the chunk.
 * 5. Save the position, with the counts of the run.
 * 6. Commit.
 * 7. Acknowledge.  Only now may the source forget the changes.
 *
 * For a table, 2 to 4 are empty.  One on another server gets the position too in step 5, and
 * commits first in step 6.  Without a host nothing commits, and the caller's transaction
 * holds all chunks.
 *
 * Steps 1, 4 and 7 are subtransactions.  When one fails, the attempt is over: all that it has not
 * saved is forgotten, and if there is reason to hope, the next attempt starts from the catalog as a
 * new run would.  So recovery from an error and recovery from a crash are the same code.
 *
 * An Iceberg table leaves 2 to 4 empty too.  Its new snapshot commits here with the position, and
 * the table is settled, and so made to show that, between 6 and 7.
 *
 * While a joint writes, the steps of its members commit nothing: see run/joint.c.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "storage/proc.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "catalog/dependencies.h"
#include "catalog/ranges.h"
#include "catalog/rejections.h"
#include "catalog/schedules.h"
#include "common/settings.h"
#include "run/consistency.h"
#include "run/driver.h"
#include "run/failure.h"
#include "run/helpers.h"
#include "run/joint.h"
#include "run/lifetime.h"
#include "run/members.h"
#include "run/quarantine.h"
#include "run/quiet.h"
#include "run/retry.h"
#include "run/schema.h"

typedef struct Step
{
	void (*work)(Chunk *chunk);
	Chunk *chunk;
} Step;

void
request_commit(const RunRequest *request, bool must_be_durable)
{
	MemoryContext context = CurrentMemoryContext;

	Assert(request->host != NULL || !must_be_durable);
	if (request->host == NULL)
		return;
	Assert(!IsSubTransaction());
	request->host->commit();
	if (must_be_durable)
		XLogFlush(XactLastCommitEnd);
	MemoryContextSwitchTo(context);
}

/* For a transaction that a crash may take back without harm. */
void
request_lazy_commit(const RunRequest *request)
{
	if (request->host != NULL)
		(void) set_config_option("synchronous_commit", "off", PGC_USERSET, PGC_S_SESSION,
								 GUC_ACTION_LOCAL, true, 0, false);
	request_commit(request, false);
}

void
run_commit(const Run *run, bool must_be_durable)
{
	if (!run_is_writing_jointly(run))
		request_commit(run->request, must_be_durable);
}

/* Its joint then saves what its steps have done, and deals with their errors. */
static bool
is_in_kept_batch(const Run *run)
{
	return run->joint != NULL && run->joint->methods->keeps_attempts && run_is_writing_jointly(run);
}

void
run_save_checkpoint(Attempt *attempt)
{
	Run *run = attempt->run;

	checkpoint_save(run->stream, attempt->checkpoint);
	if (attempt->facts != NULL && !checkpoint_has_source_facts(attempt->checkpoint, attempt->facts))
	{
		checkpoint_save_source_facts(run->stream, attempt->facts);
		if (run->stream->group_id != 0)
			group_note_present(run->stream);
	}
	attempt->facts = NULL;
	run->must_overwrite = false;
}

/* A helper has only its range. */
static void
keep_position(const Chunk *chunk)
{
	const Run *run = chunk->attempt->run;
	const List *streams = list_make1(unconstify(Stream *, run->stream));

	if (run->assignment == NULL && chunk->attempt->has_destinations_position)
		destinations_keep_positions(streams, POSITION_OF_STREAM);
	if (chunk->range != NULL)
		destinations_keep_positions(streams, chunk->range->number);
}

/* The checkpoint, and what the chunk adds to the run's record. */
static void
save_and_commit(const Chunk *chunk)
{
	Attempt *attempt = chunk->attempt;
	Run *run = attempt->run;

	Assert(run->record->result == NULL);
	if (is_in_kept_batch(run))
	{
		run->unsaved = chunk->counts;
		return;
	}
	if (attempt->checkpoint != NULL && !run->request->mode.is_backfill && run->assignment == NULL)
		run_save_checkpoint(attempt);
	keep_position(chunk);
	run_record_add(run->record, &chunk->counts);
	if (chunk->next == NEXT_RUN || chunk->next == NEXT_NOTHING)
	{
		run->ending = chunk->next;
		run->has_read = attempt->checkpoint != NULL;
		if (run->assignment == NULL && !run->stays_open)
			run_succeed(run);
	}
	run_commit(run, chunk->must_be_durable);
	if (chunk->is_progress)
		run->faults = 0;
	if (chunk->is_progress && run->joint == NULL && (chunk->pass != NULL || !run->sifts_pass))
		run->sifting = SIFT_NOTHING;
	if (run->round != NULL && GetCurrentTimestamp() >= run->round->copy_state_ends_at)
		round_forget_copy_state(run->round);
}

static void
work_as_owner(void *argument)
{
	const Step *step = argument;
	RoleSwitch caller = stream_act_as_owner(step->chunk->attempt->stream);

	if (step->chunk->attempt->run->request->is_impatient && LockTimeout == 0)
		settings_set("lock_timeout", SHORT_LOCK_TIMEOUT);
	step->work(step->chunk);
	role_leave(caller);
}

static ErrorData *
try_step(void (*work)(Chunk *), Chunk *chunk)
{
	Attempt *attempt = chunk->attempt;
	ErrorData *error;

	attempt->focus = (RowFocus){0};
	attempt->may_sift = false;
	if (is_in_kept_batch(attempt->run))
	{
		work_as_owner(&(Step){work, chunk});
		return NULL;
	}
	error = catch_error(work_as_owner, &(Step){work, chunk});
	if (error != NULL)
		failure_explain(error, attempt->stream, &attempt->focus);
	return error;
}

/* Returns whether that has changed the catalog. */
static bool
recover_position(Attempt *attempt)
{
	Warning *warning;
	bool has_changed = destination_recover(attempt->stream, &warning);

	run_report(attempt->run, warning);
	attempt->has_destinations_position = !has_changed;
	if (has_changed && attempt->run->member != NULL)
	{
		quiet_forget(attempt->run->member);
		attempt->run->member->has_new_position = true;
	}
	return has_changed;
}

static void
open_step(Chunk *chunk)
{
	Attempt *attempt = chunk->attempt;
	const RunRequest *request = attempt->run->request;

	if (request->host == NULL && stream_lasting_effect(attempt->stream) != NULL)
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_IN_USE),
				 errmsg("stream \"%s\" was changed while its run was starting, and now %s",
						stream_name(attempt->stream), stream_lasting_effect(attempt->stream)),
				 errhint("Run it again.")));
	if (request->update_definition != NULL)
		chunk->next = request->update_definition(attempt);
	if (chunk->next == NEXT_CHUNK && attempt->run->assignment == NULL && recover_position(attempt))
		chunk->next = NEXT_ATTEMPT;
	if (chunk->next != NEXT_CHUNK)
		return;
	attempt->has_rejections =
		destination_of(attempt->stream)->compares_rows && rejections_count(attempt->stream) > 0;
	chunk->next = capture_of(attempt->stream)->open(attempt);
}

static void
write_chunk(void *argument)
{
	Chunk *chunk = argument;

	capture_of(chunk->attempt->stream)->next_chunk(chunk);
	if (chunk->destination != NULL)
		chunk_finish_writing(chunk);
	if (chunk->pass != NULL && chunk->is_last && chunk->range == NULL)
		quarantine_end_pass(chunk);
	chunk->counts.chunks |= chunk->counts.read > 0;
}

static void
write_in_or_out_of_step(void *argument)
{
	Chunk *chunk = argument;
	const Run *run = chunk->attempt->run;

	if (stream_is_consistent(run->stream) && run->joint == NULL)
		write_out_of_step(run, write_chunk, chunk);
	else
		write_chunk(chunk);
}

static void
write_step(Chunk *chunk)
{
	write_as_stream_asks(chunk->attempt->run->stream, write_in_or_out_of_step, chunk);
}

static void
publish_step(Chunk *chunk)
{
	chunk->destination->methods->publish(chunk->destination, chunk);
}

static void
report_chunk(const Chunk *chunk)
{
	Run *run = chunk->attempt->run;
	bool ends_pass = chunk->is_last && chunk->range == NULL;

	run->progress.chunks = run->record->counts.chunks;
	run->progress.rows_read = run->progress.rows_resumed + run->record->counts.read;
	progress_publish(&run->progress, run->stream->destination);
	if (chunk->counts.chunks > 0 && (run->progress.chunks > 1 || !ends_pass))
		progress_report_chunk(&run->progress, stream_name(run->stream), ends_pass);
}

/* Once, or a busy source could keep the run from ending. */
static void
look_again_if_disturbed(Chunk *chunk)
{
	Run *run = chunk->attempt->run;

	if (chunk->next != NEXT_NOTHING || !run->has_disturbed_itself || run->has_looked_again ||
		run->request->mode.is_backfill ||
		(run->joint != NULL && run->joint->methods->keeps_attempts))
		return;
	run->has_looked_again = true;
	chunk->next = NEXT_ATTEMPT;
}

static void
settle_step(Chunk *chunk)
{
	destination_of(chunk->attempt->stream)->settle(chunk);
}

/* The run must not end before that is done, so the chunk commits first as one that has a successor.
 */
static ErrorData *
commit_and_settle(Chunk *chunk)
{
	Chunk step = *chunk;
	ErrorData *error;

	Assert(!run_is_writing_jointly(chunk->attempt->run));
	step.next = NEXT_CHUNK;
	save_and_commit(&step);
	while ((error = try_step(settle_step, &step)) == NULL && step.must_settle)
		run_commit(chunk->attempt->run, false);
	step.next = chunk->next;
	step.counts = (RunCounts){0};
	if (error == NULL)
		save_and_commit(&step);
	return error;
}

static ErrorData *
run_chunk(Chunk *chunk)
{
	const CaptureMethods *capture = capture_of(chunk->attempt->stream);
	ErrorData *error = try_step(write_step, chunk);

	Assert(!chunk->has_claims || chunk->destination->methods->publish != NULL);
	if (error == NULL && chunk->has_claims)
		save_and_commit(&(Chunk){chunk->attempt, .must_be_durable = true});
	if (error == NULL && chunk->destination != NULL && chunk->destination->methods->publish != NULL)
		error = try_step(publish_step, chunk);
	if (error != NULL)
		return error;

	if (capture->save_position != NULL)
		capture->save_position(chunk);
	look_again_if_disturbed(chunk);
	if (!chunk->must_settle)
		save_and_commit(chunk);
	else if ((error = commit_and_settle(chunk)) != NULL)
		return error;
	if (chunk->pass != NULL && chunk->attempt->run->assignment == NULL)
		report_chunk(chunk);
	return capture->acknowledge && chunk->next == NEXT_CHUNK ? try_step(capture->acknowledge, chunk)
															 : NULL;
}

static ErrorData *
open_attempt(Chunk *chunk)
{
	ErrorData *error = try_step(open_step, chunk);

	if (error == NULL && chunk->next != NEXT_CHUNK)
		save_and_commit(chunk);
	return error;
}

/* Leaves the last chunk, and its memory as the current one, to whoever deals with the outcome. */
static ErrorData *
run_chunks(Chunk *chunk)
{
	Attempt *attempt = chunk->attempt;
	MemoryContext chunk_memory =
		AllocSetContextCreate(attempt->memory, "incsync chunk", ALLOCSET_DEFAULT_SIZES);
	ErrorData *error = NULL;

	MemoryContextSwitchTo(chunk_memory);
	while (error == NULL && chunk->next == NEXT_CHUNK)
	{
		MemoryContextReset(chunk_memory);
		*chunk = (Chunk){attempt};
		error = run_chunk(chunk);
	}
	return error;
}

static void
close_attempt(Attempt *attempt)
{
	if (!attempt->is_closed && capture_of(attempt->stream)->close != NULL)
		capture_of(attempt->stream)->close(attempt);
	attempt->is_closed = true;
}

/* Its connections go with its memory, since one may be in the middle of a result. */
void
run_drop_attempt(Run *run)
{
	Attempt *attempt = run->attempt;

	if (attempt == NULL)
		return;
	run->attempt = NULL;
	close_attempt(attempt);
	MemoryContextDelete(attempt->memory);
}

static void
wait_for_table(Attempt *attempt)
{
	const Stream *stream = attempt->stream;
	char *message = psprintf("source table %s does not exist, so the stream waits for it",
							 stream_option(stream, OPT_SOURCE_TABLE));

	run_report(attempt->run, stream_health(stream->id)->table_missing
								 ? make_routine_warning(message)
								 : make_warning(message, NULL));
	attempt->checkpoint = NULL;
	checkpoint_save_source_facts(stream, &(SourceFacts){.table_missing = true});
	if (capture_of(stream)->release_source != NULL)
		capture_of(stream)->release_source(stream);
	schedule_next_rediscovery(stream);
}

/* A joint decides for its members. Those in a cycle of foreign keys get one if they fail. */
static bool
sifts_rows_next(const Attempt *attempt, const ErrorData *error)
{
	Run *run = attempt->run;

	if (run->joint != NULL || !attempt->may_sift ||
		(run->assignment != NULL && error_is_conflict(error)))
		return false;
	if (error->sqlerrcode == ERRCODE_FOREIGN_KEY_VIOLATION && round_is_of_group(run->round) &&
		stream_is_in_cycle(run->stream))
		return false;
	run->sifts_pass = attempt->checkpoint->pass != NULL;
	return quarantine_escalate(run, error);
}

/* Returns NEXT_FAILURE for an error that is worth another attempt after a pause. */
static Next
deal_with_error(Attempt *attempt, ErrorData *error)
{
	const Run *run = attempt->run;
	const CaptureMethods *capture = capture_of(attempt->stream);
	Next next;

	/* Its leader takes the range over, and meets the same error. */
	if (run->assignment != NULL && !sifts_rows_next(attempt, error))
		ReThrowError(error);
	if (run->assignment != NULL)
		return NEXT_ATTEMPT;

	if (run->conflict_hint != NULL && (error->sqlerrcode == ERRCODE_UNIQUE_VIOLATION ||
									   error->sqlerrcode == ERRCODE_EXCLUSION_VIOLATION))
		error->hint = run->conflict_hint;
	next = capture->work_around ? capture->work_around(attempt, error) : NEXT_FAILURE;
	if (next == NEXT_FAILURE && run->joint == NULL &&
		(schema_mend(run->round, run->stream, error) || sifts_rows_next(attempt, error)))
		return NEXT_ATTEMPT;
	if (error_is(error, ERROR_MISSING_TABLE) && stream_waits_for_table(run->stream) &&
		!run->request->mode.is_backfill)
	{
		wait_for_table(attempt);
		next = NEXT_RUN;
	}
	if (next == NEXT_RUN)
		save_and_commit(&(Chunk){attempt, .next = NEXT_RUN});

	/* A joint has one connection, and begins anew as a whole. */
	if (next == NEXT_FAILURE && (run->joint != NULL || !run_may_retry(run, error)))
		ReThrowError(error);
	return next;
}

static void
need_state(Run *run)
{
	if (run->state == NULL)
		run->state = MemoryContextAllocZero(
			AllocSetContextCreate(run->lasting_memory, "incsync state", ALLOCSET_SMALL_SIZES),
			capture_of(run->stream)->run_state_size);
}

/* Makes its memory the current one. */
static Attempt *
begin_attempt(Run *run)
{
	MemoryContext memory =
		AllocSetContextCreate(run->lasting_memory, "incsync attempt", ALLOCSET_DEFAULT_SIZES);

	Assert(run->attempt == NULL);
	need_state(run);
	MemoryContextSwitchTo(memory);
	run->attempt = palloc(sizeof(Attempt));
	*run->attempt = (Attempt){run, run->stream, .source_rows = -1, .memory = memory,
							  .state = palloc0(capture_of(run->stream)->attempt_state_size)};
	return run->attempt;
}

/* Goes back to that memory context.  Returns whether another attempt is called for. */
static bool
end_attempt(const Chunk *last, ErrorData *error, MemoryContext context)
{
	Attempt *attempt = last->attempt;
	Run *run = attempt->run;
	int64 delay = 0;
	Next next;

	close_attempt(attempt);
	next = error ? deal_with_error(attempt, error) : last->next;
	if (error != NULL && next == NEXT_FAILURE)
		delay = run_announce_retry(run, error);
	if (error == NULL && next == NEXT_NOTHING && run->member != NULL && attempt->checkpoint != NULL)
		quiet_draft(attempt);
	MemoryContextSwitchTo(context);
	run_drop_attempt(run);

	/* A step that was rolled back may leave an XID, for which a new slot would wait without end. */
	if (error != NULL && next != NEXT_RUN)
		run_commit(run, false);
	if (delay > 0)
		run_back_off(run, delay);
	else if (error == NULL && next == NEXT_ATTEMPT)
		run_reload_stream(run);
	return next == NEXT_ATTEMPT || next == NEXT_FAILURE;
}

static void
make_attempts(void *argument)
{
	MemoryContext context = CurrentMemoryContext;
	ErrorData *error;
	Chunk chunk;

	do
	{
		chunk = (Chunk){begin_attempt(argument)};
		error = open_attempt(&chunk);
		if (error == NULL)
			error = run_chunks(&chunk);
	} while (end_attempt(&chunk, error, context));
}

/* The commit at another server can fail like any step, but takes the transaction here with it. */
static void
make_attempts_and_commits(void *argument)
{
	Run *run = argument;
	ErrorData *error;

	while ((error = round_try(run->round, make_attempts, run)) != NULL)
	{
		run_drop_attempt(run);
		run_forget_state(run);
		run->record->result = NULL;
		run_retry_after(run, error);
	}
}

void
run_until_finished(Run *run)
{
	bool commits_elsewhere = destination_of(run->stream)->keep_positions != NULL &&
							 run->request->host != NULL && run->joint == NULL;

	if (run->request->host != NULL)
		run->request->host->announce(run->stream);
	run_work_in_time(run, commits_elsewhere ? make_attempts_and_commits : make_attempts, run);
}

/* Returns false if the run has ended instead, as for a table that is gone. */
bool
run_open_attempt(Run *run)
{
	MemoryContext context = CurrentMemoryContext;
	ErrorContextCallback callback;
	ErrorData *error;
	Chunk chunk;

	stream_context_push(&callback, stream_name(run->stream));
	do
	{
		chunk = (Chunk){begin_attempt(run)};
		error = open_attempt(&chunk);
	} while ((error != NULL || chunk.next != NEXT_CHUNK) && end_attempt(&chunk, error, context));
	stream_context_pop(&callback);
	MemoryContextSwitchTo(context);
	return run->attempt != NULL;
}

/* An error leaves the attempt, with the memory that its focus needs. */
void
run_write_batch(Run *run)
{
	MemoryContext context = CurrentMemoryContext;
	ErrorContextCallback callback;
	ErrorData *error;

	need_state(run);
	stream_context_push(&callback, stream_name(run->stream));
	error = run_chunks(&(Chunk){run->attempt});
	stream_context_pop(&callback);
	if (error != NULL)
	{
		run->attempt->focus = (RowFocus){0};
		ReThrowError(error);
	}
	MemoryContextDelete(MemoryContextSwitchTo(context));
}

/* For a helper, while its leader holds the stream's lock.  It makes another attempt only to sift
 * rows. */
void
run_help(const Stream *stream, const RunHost *host, const char *assignment)
{
	Document *work = document_parse(assignment);
	RunRequest request = {.options = document_text(work, "options"), .host = host};
	RunRecord record = {(int64) document_number(work, "run_id")};
	ErrorContextCallback callback;
	Run run;

	if (!find_place_for_helper(stream))
		return;
	SetConfigOption("lock_timeout", document_text(work, "lock_timeout"), PGC_USERSET,
					PGC_S_SESSION);
	run_prepare(&run, stream, &request, &record);
	run.assignment = work;
	run.sifting = (Sifting) document_number(work, "sifting");
	run.memory = CurrentMemoryContext;
	host->announce(stream);
	stream_context_push(&callback, stream_name(stream));
	if (document_texts(work, BUILDS_MEMBER) != NIL)
		schema_help(&run);
	else
		make_attempts(&run);
	stream_context_pop(&callback);
}
