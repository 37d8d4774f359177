/*
 * The copy with which a stream in mode log begins, or begins again.
 *
 * A copy reads under the snapshot of a new slot, which sees exactly the transactions before that
 * slot's position. One that is resumed has lost the snapshot, and reads newer rows. All changes
 * since the position are still applied in order, so each row ends up as it is at the source.
 */
#include "postgres.h"

#include "capture/log/gaps.h"
#include "capture/log/steps.h"
#include "run/deletes.h"
#include "run/failure.h"

/* Commits what is about to be made at the source, so that a drop finds it whatever happens. */
static void
claim_slot(LogRun *log)
{
	Run *run = log->run;
	SlotRecord *record = log->record;

	if (record->source_database != NULL && record->made_slot &&
		!same_text(record->source_database, log->setup->identity))
		run_warn(
			run,
			make_warning(
				psprintf(
					"replication slot \"%s\" stays in the database that the source led to before",
					record->slot),
				psprintf("If that still exists, run there: %s;", drop_slot_sql(record->slot))));
	record->source_database = log->setup->identity;
	record->made_slot |= !log->setup->slot.exists;
	if (!log->is_continuous)
		record->position = InvalidXLogRecPtr;
	slot_record_save(run->stream, record);
	run_save_step(run, false);
}

/*
 * The changes up to the snapshot come first. A copy is also the way past one that fails: for a
 * merge always, since it may be the change of a column, and for a history if it is an overwrite.
 */
static ErrorData *
follow_up_to_snapshot(LogRun *log, const Pass *pass)
{
	Run *run = log->run;
	bool merges = stream_keeping(run->stream) == KEEP_LATEST;
	bool has_use_for_them =
		log_copy_loses_changes(run->stream) || !(pass->into_empty || run->checkpoint->overwriting);
	ErrorData *error;

	if (!log->is_continuous || !has_use_for_them || run->skips_backlog)
	{
		log->record->position = log->until;
		return NULL;
	}
	run->plan->provenance = (Provenance){run->record->id};
	error = log_follow(log, log->until);
	if (error == NULL || !(merges || run->request->mode.overwrite) || failure_is_transient(error) ||
		error_is_cancel(error))
		return error;
	if (log_copy_loses_changes(run->stream))
		run_warn(
			run,
			make_warning(
				psprintf(
					"the changes after %s arrive only as the rows now are, since one has failed: %s",
					lsn_to_text(log->record->position), error->message),
				NULL));
	run->skips_backlog = true;
	return NULL;
}

static void
begin_copy(void *argument)
{
	Run *run = argument;
	LogRun *log = run->log;
	RoleSwitch caller = stream_act_as_owner(run->stream);
	Pass *pass = run->checkpoint->pass;

	pass->next_checkpoint = lsn_to_text(log->record->position);
	run->checkpoint->deletes_pending = !pass->into_empty && stream_removes_rows(run->stream);
	log->record->binding = log_binding(run->plan, log->setup);
	log->record->ahead_until = InvalidXLogRecPtr;
	log->record->column_names = log->column_names;
	slot_record_save(run->stream, log->record);
	role_leave(caller);
}

/* If it has a pass without an error, that is ready to be copied. */
static ErrorData *
start_over(LogRun *log)
{
	Run *run = log->run;
	Pass *pass = run->checkpoint->pass;
	ErrorData *error;

	run->checkpoint->pass = NULL;
	claim_slot(log);
	error = run_try_step(run, log_take_snapshot, run->try_memory);
	if (error == NULL)
		error = follow_up_to_snapshot(log, pass);
	if (error != NULL || log->record->position < log->until)
		return error;

	pass->into_empty &= !run->checkpoint->destination_has_rows;
	run->loaded_whole_pass = pass->into_empty;
	run->checkpoint->pass = pass;
	error = run_try_step(run, begin_copy, run->try_memory);
	if (error == NULL)
		run_save_step(run, false);
	return error;
}

/* Periods are dated by the source's clock, as those of events are. */
static void
read_source_clock(void *argument)
{
	Run *run = argument;
	RoleSwitch caller = stream_act_as_owner(run->stream);

	run->plan->provenance =
		(Provenance){run->record->id, true,
					 .valid_from = rows_required(
						 reader_query(run->plan->reader, QUERY_CATALOG, "SELECT now()"), 0, 0)};
	role_leave(caller);
}

ErrorData *
log_copy(LogRun *log)
{
	Run *run = log->run;
	ErrorData *error = NULL;

	if (log_begins_copy(run))
		error = start_over(log);
	else
	{
		run->postpones_deletes = stream_keeps_history(run->stream);
		log->record->ahead_until = UNKNOWN_LSN;
		slot_record_save(run->stream, log->record);
	}
	slot_unlock(run->stream, log->record);
	if (error == NULL && run->checkpoint->pass == NULL && run_rows_left(run) <= 0)
		run_save_step(run, true);
	if (error != NULL || run->checkpoint->pass == NULL)
		return error;
	error = run_try_step(run, read_source_clock, run->try_memory);
	return error ? error : run_pass(run);
}
