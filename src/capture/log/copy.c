/*
 * The copy with which a stream in mode log begins, or begins again, and its hand-over to the log.
 *
 * The copy and the log must meet without a gap.  Making a slot gives both halves at once: a
 * position, and a snapshot that sees exactly the transactions that committed before it.  So:
 *
 * 1. The slot's name commits here, durably, before the slot exists.  No crash leaves one at the
 *    source that dropping the stream would not find.
 * 2. The publication is made, and then the slot.  If the stream has its slot already, as the
 *    members of a group do, a temporary one gives the snapshot; the lasting one is at or
 *    before its position.
 * 3. If the stream had a position and the log still has all since, those changes are applied up to
 *    the snapshot.  A history would otherwise lack them.
 * 4. The snapshot's position is saved as the stream's, in the commit that begins the pass.  Only
 *    then is the slot's lock released, so no other member can move the slot past it.
 * 5. The pass copies the rows under the snapshot.  The log is then read from the position.
 *
 * A copy that is resumed has lost the snapshot, and reads newer rows.  That is still right in the
 * end: every change since the position is applied in order, so each row that has changed ends as
 * its last change left it, and the others were copied as they still are.  But until the log has
 * been read to where it ended after the copy, a stored row may be newer than an event.
 * SlotRecord.ahead_until says so, and values that an update has left unlogged are then not taken
 * from the stored row.
 */
#include "postgres.h"

#include "capture/log/capture.h"
#include "capture/log/companions.h"
#include "capture/log/gaps.h"
#include "capture/log/heirs.h"
#include "capture/log/moved.h"
#include "run/deletes.h"
#include "run/failure.h"
#include "source/state.h"

/* Periods are dated by the source's clock, as those of events are. */
static void
begin_copying(Attempt *attempt)
{
	LogAttempt *log = attempt->state;
	char *now =
		rows_required(reader_query(attempt->plan->reader, QUERY_CATALOG, "SELECT now()"), 0, 0);

	attempt->plan->provenance = (Provenance){
		attempt->run->record->id, true, .valid_from = MemoryContextStrdup(attempt->memory, now)};
	slot_record_save(attempt->stream, log->record);
	log->phase = LOG_COPYING;
}

void
log_open_copy(Attempt *attempt)
{
	LogAttempt *log = attempt->state;

	if (log_begins_copy(attempt))
	{
		log->unsaved_pass = attempt->checkpoint->pass;
		attempt->checkpoint->pass = NULL;
		log->phase = LOG_CLAIMING_SLOT;
		return;
	}
	log->pass.postpones_deletes = stream_keeps_history(attempt->stream);
	log->record->ahead_until = UNKNOWN_LSN;
	begin_copying(attempt);
	log_release_slot(attempt);
}

static void
claim_slot(Chunk *chunk)
{
	LogAttempt *log = chunk->attempt->state;
	SlotRecord *record = log->record;

	log_leave_former_database(chunk->attempt);
	record->source_database = log->setup->identity;
	record->made_slot |= !log->setup->slot.exists;
	if (!log->is_continuous)
		record->position = InvalidXLogRecPtr;
	slot_record_save(chunk->attempt->stream, record);
	companions_claim(chunk->attempt);
	chunk->must_be_durable = true;
	log->phase = LOG_TAKING_SNAPSHOT;
}

static void
take_snapshot(Attempt *attempt)
{
	LogAttempt *log = attempt->state;
	bool has_use_for_backlog = log_copy_loses_changes(attempt->stream) ||
							   !(log->unsaved_pass->into_empty || attempt->checkpoint->overwriting);

	log_take_snapshot(attempt);
	if (!log->is_continuous || !has_use_for_backlog ||
		((LogRun *) attempt->run->state)->skips_backlog)
	{
		log->record->position = log->until;
		log->record->timeline = log->snapshot_timeline;
		log->has_followed = true;
	}
	attempt->plan->provenance = (Provenance){attempt->run->record->id};
	log->phase = LOG_READING_BACKLOG;
}

/* As of the snapshot, since some have just been published. */
static void
note_heirs(const LogAttempt *log, Pass *pass)
{
	SourceState *state = source_state_from_json(pass->source_state);

	state->premises.heirs = heirs_as_facts(log->plan, heirs_read(log->plan, log->setup));
	pass->source_state = source_state_to_json(state);
}

static void
begin_pass(Attempt *attempt)
{
	LogAttempt *log = attempt->state;
	Pass *pass = log->unsaved_pass;
	MemoryContext context = MemoryContextSwitchTo(attempt->memory);

	Assert(log->record->position >= log->until);
	pass->into_empty &= !attempt->checkpoint->destination_has_rows;
	pass->next_checkpoint = lsn_to_text(log->record->position);
	note_heirs(log, pass);
	log->pass.loaded_whole_pass = pass->into_empty;
	attempt->checkpoint->pass = pass;
	attempt->checkpoint->deletes_pending =
		!pass->into_empty && stream_removes_rows(attempt->stream);

	log->record->binding = log_binding(attempt->plan, log->setup);
	log->record->ahead_until = InvalidXLogRecPtr;
	log->record->column_names = log->column_names;
	begin_copying(attempt);
	MemoryContextSwitchTo(context);
}

/* Of steps 1 to 4. */
void
log_next_chunk_of_copy(Chunk *chunk)
{
	Attempt *attempt = chunk->attempt;
	const LogAttempt *log = attempt->state;

	if (log->phase == LOG_CLAIMING_SLOT)
	{
		claim_slot(chunk);
		return;
	}
	if (log->phase == LOG_TAKING_SNAPSHOT)
		take_snapshot(attempt);
	if (log_follow(chunk))
		return;
	if (log->record->position >= log->until)
		begin_pass(attempt);
	else
		chunk->next = NEXT_RUN;
}

/*
 * A copy is also the way past a change that fails: for a merge always, since it may be the change
 * of a column, and for a history if it is an overwrite.
 */
bool
log_skip_failed_backlog(Attempt *attempt, const ErrorData *error)
{
	const LogAttempt *log = attempt->state;
	Run *run = attempt->run;

	if ((stream_keeping(run->stream) != KEEP_LATEST && !run->request->mode.overwrite) ||
		failure_is_transient(error) || error_is_cancel(error))
		return false;
	if (log_copy_loses_changes(run->stream))
		run_warn(
			run,
			psprintf(
				"the changes after %s arrive only as the rows now are, since one has failed: %s",
				lsn_to_text(log->record->position), error->message),
			NULL);
	((LogRun *) run->state)->skips_backlog = true;
	return true;
}
