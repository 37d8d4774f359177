/*
 * The run of a stream in mode log: a copy if it needs one, and the changes from there on.
 */
#include "postgres.h"

#include "capture/log/gaps.h"
#include "capture/log/run.h"
#include "capture/log/steps.h"
#include "catalog/dependencies.h"
#include "run/deletes.h"

/* No row of a child then refers to one that its parent has yet to read. */
static XLogRecPtr
lowest_position_of_parents(const LogRun *log, XLogRecPtr lowest)
{
	ListCell *cell;

	foreach (cell, dependencies_of_all())
	{
		const Dependency *dependency = lfirst(cell);
		const SlotRecord *parent =
			dependency->by_foreign_key && dependency->child == log->run->stream->id
				? slot_record_load(stream_reload(dependency->parent))
				: NULL;

		if (parent != NULL && same_text(parent->source_database, log->record->source_database) &&
			!XLogRecPtrIsInvalid(parent->position))
			lowest = Min(lowest, parent->position);
	}
	return lowest;
}

/* It was measured before the run, so only a slot that stays large is worth a warning. */
static void
warn_of_retained_wal(const LogRun *log, XLogRecPtr was_confirmed)
{
	Run *run = log->run;
	SlotState slot = log->setup->slot;
	XLogRecPtr lowest = slot_lowest_position(log->record, was_confirmed);
	char *warning;

	slot.retained_bytes -= (int64) (Max(lowest, was_confirmed) - was_confirmed);
	slot.is_about_to_be_lost &= lowest < log->record->position;
	warning = log_slot_warning(run->stream, log->record, &slot);
	if (warning != NULL)
		run_warn(
			run,
			make_warning(
				warning,
				"Run or drop each stream that shares it, and end the source's oldest transaction."));
}

/*
 * pass is never saved. It has what the run saw of the source before it took the end of the log.
 * A history looks for unlogged deletes at exactly its position, or a logged one would come twice.
 */
static ErrorData *
catch_up(LogRun *log, const Pass *pass)
{
	Run *run = log->run;
	Checkpoint *checkpoint = run->checkpoint;
	bool is_history = stream_keeps_history(run->stream);
	bool takes_snapshot = is_history && deletes_are_due(run->stream, checkpoint, false);
	ErrorData *error =
		takes_snapshot ? run_try_step(run, log_take_snapshot, run->try_memory) : NULL;
	XLogRecPtr end = takes_snapshot ? log->until : log->setup->end;
	XLogRecPtr until = run->caution == CAUTION_NONE ? end : lowest_position_of_parents(log, end);

	checkpoint->pass = NULL;
	if (error != NULL)
		return error;
	if (log->record->ahead_until == UNKNOWN_LSN)
		log->record->ahead_until = end;
	run->plan->provenance = (Provenance){run->record->id};
	run->record->cursor_to = run_keep_text(run, lsn_to_text(until));
	error = log_follow(log, until);
	slot_unlock(run->stream, log->record);
	run->pass_is_over = log->record->position >= until;
	if (error == NULL && run->pass_is_over && deletes_are_due(run->stream, checkpoint, false) &&
		!(is_history && until < end))
	{
		if (is_history && !takes_snapshot)
			return NULL;
		error = run_deletes(run);
	}
	if (error != NULL)
		return error;

	if (until < end)
		run_warn(
			run,
			make_routine_warning(
				"some changes need newer rows of a referenced table, and come once its stream has run again"));
	if (log->record->position >= end)
	{
		checkpoint->source_state = pass->source_state;
		checkpoint->fresh_as_of = pass->started_at;
	}
	warn_of_retained_wal(log, log->setup->slot.confirmed);
	run->step_counts = (RunCounts){0};
	run_save_step(run, true);
	return NULL;
}

/* For a run whose pass is prepared. Without an error or a result, it is to be called again. */
ErrorData *
log_run(Run *run)
{
	LogRun *log = MemoryContextAllocZero(run->try_memory, sizeof(LogRun));
	ErrorData *error;

	run_require_host(run);
	log->run = run;
	run->log = log;
	error = run_try_step(run, log_check_source, run->try_memory);
	if (error == NULL)
		error =
			run->checkpoint->value == NULL ? log_copy(log) : catch_up(log, run->checkpoint->pass);
	if (log->record != NULL)
		slot_unlock(run->stream, log->record);
	return error;
}

/* Returns whether another way to apply the changes is left. */
bool
log_work_around(Run *run, const ErrorData *error)
{
	bool merges = stream_keeping(run->stream) == KEEP_LATEST;
	Caution next = run->caution + 1;

	if (error->sqlerrcode != ERRCODE_FOREIGN_KEY_VIOLATION &&
		error->sqlerrcode != ERRCODE_UNIQUE_VIOLATION &&
		error->sqlerrcode != ERRCODE_EXCLUSION_VIOLATION)
		return false;
	if (next > (merges ? CAUTION_READ_AGAIN : CAUTION_BEHIND_PARENTS))
		return false;
	run->caution = error->sqlerrcode != ERRCODE_FOREIGN_KEY_VIOLATION && merges
					   ? Max(next, CAUTION_ONE_BY_ONE)
					   : next;
	return true;
}
