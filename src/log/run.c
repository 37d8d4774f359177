/*
 * The run of a stream in mode log: a copy if it needs one, and the changes from there on.
 *
 * A copy reads under the snapshot of a new slot, which sees exactly the transactions before that
 * slot's position. One that is resumed has lost the snapshot, and reads newer rows. All changes
 * since the position are still applied in order, so each row ends up as it is at the source.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "storage/proc.h"
#include "storage/procarray.h"

#include "catalog/dependencies.h"
#include "catalog/locks.h"
#include "common/pause.h"
#include "engine/deletes.h"
#include "engine/failure.h"
#include "log/define.h"
#include "log/gaps.h"
#include "log/needs.h"
#include "log/protect.h"
#include "log/run.h"
#include "log/steps.h"
#include "wal/columns.h"

#define SLOT_WAIT_MS 5000
#define SLOT_POLL_MS 20

static void
report_changed_table(const StreamPlan *plan)
{
	ereport(ERROR, (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
					errmsg("source table %s was altered as the run began", plan->table->sql_name),
					errhint("Run the stream again.")));
}

/* Or the changes of a column that the run does not know of would be passed over. */
static void
require_same_columns(const StreamPlan *plan, const LogSetup *setup)
{
	List *columns = list_concat_copy(plan->table->columns, plan->table->unselected);
	ListCell *now;
	ListCell *cell;

	foreach (now, setup->columns)
	{
		const TableColumn *column = lfirst(now);

		foreach (cell, columns)
			if (same_text(((SourceColumn *) lfirst(cell))->original_name, column->name) &&
				((SourceColumn *) lfirst(cell))->type == column->type)
				break;
		if (cell == NULL)
			report_changed_table(plan);
	}
}

static bool
begins_copy(const Run *run)
{
	return run->checkpoint->value == NULL && !pass_has_begun(run->checkpoint->pass);
}

static void
take_record(LogRun *log)
{
	const Stream *stream = log->run->stream;
	SlotRecord *record = slot_record_load(stream);

	if (record == NULL || (!slot_record_is_at_home(record) && begins_copy(log->run) &&
						   stream_option(stream, OPT_SLOT) == NULL))
		record = log_new_record(stream);
	log_require_home(stream, record);
	log->record = record;
	slot_lock(stream, record, true);
}

/* The sender of a run that was cut off takes a moment to notice. */
static void
wait_for_slot(LogRun *log)
{
	Reader *reader = log->run->plan->reader;
	SlotState *slot = &log->setup->slot;

	/* It would wait for the source's transactions, and then find no one to tell. */
	if (slot->active_pid != 0 && log->record->made_slot && XLogRecPtrIsInvalid(slot->confirmed))
		(void) reader_query(reader, QUERY_CATALOG,
							psprintf("SELECT pg_terminate_backend(%d)", slot->active_pid));
	for (int waited = 0; slot->active_pid != 0; waited += SLOT_POLL_MS)
	{
		if (waited >= SLOT_WAIT_MS)
			ereport(
				ERROR,
				(errcode(ERRCODE_OBJECT_IN_USE),
				 errmsg("replication slot \"%s\" is in use by process %d of %s", log->record->slot,
						slot->active_pid, reader_label(reader)),
				 errhint(
					 "If that is left from an earlier run, it ends by itself, or with pg_terminate_backend. Otherwise give the stream a slot of its own.")));
		pause_for(SLOT_POLL_MS);
		*slot = slot_read(reader, log->record->slot);
	}
}

static void
look_at_source(void *argument)
{
	Run *run = argument;
	LogRun *log = run->log;
	const StreamPlan *plan = run->plan;
	RoleSwitch caller = stream_act_as_owner(run->stream);
	const char *gap;

	take_record(log);
	log->setup = log_look_at_source(plan, log->record);
	run_warn(run, log_withdraw_harmful_publication(plan->reader, log->record, log->setup));
	log_require_fitting_source(plan, log->setup);
	(void) log_check_wal_level(plan, log->setup, log->record);
	(void) log_check_privileges(plan, log->setup, log->record);
	(void) log_check_identity(plan, log->setup, log->record);
	require_same_columns(plan, log->setup);
	log->column_names = column_names_by_number(plan->table, log->setup);
	if (log->setup->slot.fits)
		wait_for_slot(log);

	gap = XLogRecPtrIsInvalid(log->record->position) ? "the stream has no position in the log"
													 : log_find_gap(plan, log->setup, log->record);
	log->is_continuous = gap == NULL;
	if (log->is_continuous)
		log->record->binding = log_binding(plan, log->setup);
	if (gap != NULL && !begins_copy(run))
		log_report_gap(run->stream, gap);
	if (gap != NULL && !XLogRecPtrIsInvalid(log->record->position))
		run_warn(run, make_warning(
						  psprintf("%s, so the changes after %s arrive only as the rows now are",
								   gap, lsn_to_text(log->record->position)),
						  NULL));
	(void) log_check_publication(plan, log->setup, log->record);
	(void) log_check_slot(plan, log->setup, log->record);
	if (!log->setup->end_is_flushed && !begins_copy(run))
		log_flush(plan->reader);
	role_leave(caller);
}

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
 * A new slot waits for every transaction that has written. One of this server may in turn wait for
 * the run, which no deadlock detector would see.
 */
static void
require_no_writer_waits(const LogRun *log)
{
	int caller_pid = log->run->request->waiting_pid;
	const PGPROC *caller = caller_pid ? BackendPidGetProc(caller_pid) : NULL;
	int waiting;

	if (strtoi64(log->setup->identity, NULL, 10) != (int64) GetSystemIdentifier())
		return;
	if (caller != NULL && TransactionIdIsValid(caller->xid))
		ereport(ERROR,
				(errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
				 errmsg("a copy in mode log would wait for the transaction that has called it"),
				 errdetail("Its source is on this server, and the transaction has written."),
				 errhint("Commit first, or call incsync_start.")));
	waiting = writer_waiting_for(caller_pid);
	if (waiting != 0)
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_IN_USE),
			 errmsg("a copy in mode log and process %d would wait for each other", waiting),
			 errdetail(
				 "The source is on this server, and that process has written in its transaction."),
			 errhint("Run the stream again.")));
}

/* The publication comes first: the log is read with the catalogs as they were at each change. */
static void
take_snapshot(void *argument)
{
	Run *run = argument;
	LogRun *log = run->log;
	const StreamPlan *plan = run->plan;
	const SlotRecord *record = log->record;
	RoleSwitch caller = stream_act_as_owner(run->stream);
	bool has_slot = log->setup->slot.exists && !log->setup->slot.is_lost;
	StartingPoint start;
	Feed *feed;

	require_no_writer_waits(log);
	if (!publication_is_whole(&log->setup->publication))
		run_at_source(plan->reader, psprintf("%s; %s", drop_publication_sql(record->publication),
											 create_publication_sql(plan->reader, plan->table,
																	record->publication)));
	if (log->setup->slot.is_lost)
		(void) reader_query(plan->reader, QUERY_WRITE, drop_slot_sql(record->slot));
	if (!has_slot)
		ereport(
			NOTICE,
			(errmsg(
				"stream \"%s\": creating replication slot \"%s\", once the source's open transactions have ended",
				stream_name(run->stream), record->slot)));
	run->host->between_batches();

	feed = feed_open(stream_option(run->stream, OPT_SOURCE));
	feed_ask_for_slot(feed, has_slot ? NULL : record->slot);
	while (!feed_await_slot(feed, DeadlockTimeout, &start))
		require_no_writer_waits(log);
	remote_reader_adopt_snapshot(plan->reader, start.snapshot);
	feed_close(feed);

	if (table_was_rewritten_since_snapshot(plan->reader, plan->table))
		report_changed_table(plan);
	log->setup = log_look_at_source(plan, record);
	log->until = start.position;
	require_same_columns(plan, log->setup);
	role_leave(caller);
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
	if (error == NULL || !(merges || run->request->mode.overwrite) || failure_is_passing(error) ||
		failure_is_cancel(error))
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
	error = run_try_step(run, take_snapshot, run->try_memory);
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

static ErrorData *
copy_rows(LogRun *log)
{
	Run *run = log->run;
	ErrorData *error = NULL;

	if (begins_copy(run))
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
	ErrorData *error = takes_snapshot ? run_try_step(run, take_snapshot, run->try_memory) : NULL;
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
	error = run_try_step(run, look_at_source, run->try_memory);
	if (error == NULL)
		error =
			run->checkpoint->value == NULL ? copy_rows(log) : catch_up(log, run->checkpoint->pass);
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
