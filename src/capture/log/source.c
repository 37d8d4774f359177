/*
 * What a run in mode log does at the source before it reads: checking it, and taking a snapshot.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "storage/proc.h"
#include "storage/procarray.h"

#include "capture/log/capture.h"
#include "capture/log/companions.h"
#include "capture/log/define.h"
#include "capture/log/failover.h"
#include "capture/log/gaps.h"
#include "capture/log/heirs.h"
#include "capture/log/moved.h"
#include "capture/log/needs.h"
#include "capture/log/protect.h"
#include "catalog/locks.h"
#include "common/error.h"
#include "source/wal/columns.h"
#include "source/wal/rewrites.h"

static void
report_changed_table(const StreamPlan *plan)
{
	ereport_domain(ERROR, ERROR_TRANSIENT,
				   (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
					errmsg("source table %s was altered as the run began", plan->table->sql_name),
					errhint("Run the stream again.")));
}

/* Or the changes of a column that the run does not know of would be passed over. */
static void
require_same_columns(const StreamPlan *plan, const LogSetup *setup)
{
	List *columns = list_concat_copy(plan->table->columns, plan->table->unselected);
	ListCell *cell;

	foreach_ptr (const TableColumn, column, setup->columns)
	{
		foreach (cell, columns)
			if (same_text(((SourceColumn *) lfirst(cell))->original_name, column->name) &&
				((SourceColumn *) lfirst(cell))->type == column->type)
				break;
		if (cell == NULL)
			report_changed_table(plan);
	}
}

static void
take_record(const Attempt *attempt)
{
	LogAttempt *log = attempt->state;
	const Stream *stream = attempt->stream;
	SlotRecord *record = slot_record_load(stream);

	if (record == NULL || (!slot_record_is_at_home(record) && log_begins_copy(attempt) &&
						   stream_option(stream, OPT_SLOT) == NULL))
		record = log_new_record(stream);
	log_require_home(stream, record);
	log->record = record;
	if (attempt->run->joint != NULL)
		return;

	/* Whoever has it is another member, whose copy this has to wait for in any case. */
	if (attempt->run->request->is_impatient)
	{
		LOCKTAG tag = slot_lock_tag(stream, record);

		lock_acquire_patiently(&tag, ExclusiveLock, true);
	}
	else
		slot_lock(stream, record, true);
}

/* If it has the lock, which in a joint is not its own. */
void
log_release_slot(const Attempt *attempt)
{
	const LogAttempt *log = attempt->state;

	if (log->record != NULL && attempt->run->joint == NULL)
		slot_unlock(attempt->stream, log->record);
}

static void
wait_for_slot(LogAttempt *log)
{
	Reader *reader = log->plan->reader;
	SlotState *slot = &log->setup->slot;

	if (slot->active_pid == 0)
		return;

	/* It would wait for the source's transactions, and then find no one to tell. */
	if (log->record->made_slot && XLogRecPtrIsInvalid(slot->confirmed))
		(void) reader_query(reader, QUERY_CATALOG,
							psprintf("SELECT pg_terminate_backend(%d)", slot->active_pid));
	*slot = slot_await_idle(reader, log->record->slot);
}

static void
look_and_protect(Attempt *attempt)
{
	LogAttempt *log = attempt->state;
	const Warning *withdrawal;

	log->setup = log_look_at_source(log->plan, log->record);
	withdrawal = log_withdraw_harmful_publication(log->plan->reader, log->record, log->setup);
	run_report(attempt->run, withdrawal);
	if (withdrawal != NULL)
		log->setup = log_look_at_source(log->plan, log->record);
}

/* Only a copy can go on after a gap. */
static void
check_continuity(Attempt *attempt)
{
	LogAttempt *log = attempt->state;
	SlotRecord *record = log->record;
	const char *gap = XLogRecPtrIsInvalid(record->position)
						  ? "the stream has no position in the log"
						  : log_find_gap(log->plan, log->setup, record);

	log->is_continuous = gap == NULL;
	if (log->is_continuous)
		record->binding = log_binding(log->plan, log->setup);
	else if (!log_begins_copy(attempt))
		log_report_gap(attempt->run->stream, gap);
	else if (!XLogRecPtrIsInvalid(record->position))
		run_warn(attempt->run,
				 psprintf("%s, so the changes after %s arrive only as the rows now are", gap,
						  lsn_to_text(record->position)),
				 log_former_server_hint(log));
}

void
log_check_source(Attempt *attempt)
{
	LogAttempt *log = attempt->state;
	const StreamPlan *plan = attempt->plan;
	Validation validation = {attempt->run->stream, attempt->plan, log};

	take_record(attempt);
	look_and_protect(attempt);
	log_require_fitting_source(plan, log->setup);
	(void) log_check_wal_level(&validation);
	(void) log_check_privileges(&validation);
	(void) log_check_identity(&validation);
	require_same_columns(plan, log->setup);
	log->column_names = column_names_by_number(plan->table, log->setup);
	log_require_usable_slot(log);
	if (!log_joint_is_reading(attempt->run))
		wait_for_slot(log);
	check_continuity(attempt);
	(void) log_check_publication(&validation);
	heirs_check(attempt);
	if (attempt->checkpoint->overwriting && log_begins_copy(attempt) &&
		log_slot_can_move(attempt->stream, log->record, log->setup))
		log_move_slot(attempt);
	(void) log_check_slot(&validation);
	if (log->is_continuous && !log_joint_is_reading(attempt->run))
		log_enable_failover(attempt);
	if (!log->setup->end_is_flushed && !log_begins_copy(attempt) && attempt->run->joint == NULL)
		log_flush(plan->reader);
}

/*
 * A new slot waits for every transaction that has written. One of this server may in turn wait for
 * the run, which no deadlock detector would see.
 */
static void
require_no_writer_waits(const LogAttempt *log, int caller_pid)
{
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

/* One from before the source was upgraded to PostgreSQL 18 is renewed while that loses nothing. */
static bool
needs_new_publication(const LogAttempt *log)
{
	const LogSetup *setup = log->setup;

	return !publication_is_whole(&setup->publication) ||
		   (log->record->made_publication && setup->publication.omits_generated &&
			!log->is_continuous && setup->may_create && setup->owns_table);
}

/* The publication comes first: the log is read with the catalogs as they were at each change. */
static void
take_own_snapshot(Attempt *attempt)
{
	Run *run = attempt->run;
	LogAttempt *log = attempt->state;
	const StreamPlan *plan = attempt->plan;
	const SlotRecord *record = log->record;
	bool has_slot = log->setup->slot.exists && !log->setup->slot.is_lost;
	StartingPoint start;
	WalReceiver *receiver;

	Assert(!TransactionIdIsValid(GetTopTransactionIdIfAny()));
	require_no_writer_waits(log, run->request->waiting_pid);
	if (needs_new_publication(log))
		run_at_source(plan->reader, psprintf("%s; %s", drop_publication_sql(record->publication),
											 create_publication_sql(plan->reader, plan->table,
																	record->publication)));
	if (log->phase == LOG_TAKING_SNAPSHOT)
		heirs_publish(attempt);
	companions_publish(attempt);
	if (log->setup->slot.is_lost)
		(void) reader_query(plan->reader, QUERY_WRITE, drop_slot_sql(record->slot));
	if (!has_slot)
		ereport(
			NOTICE,
			(errmsg(
				"stream \"%s\": creating replication slot \"%s\", once the source's open transactions have ended",
				stream_name(run->stream), record->slot)));
	run->request->host->between_batches();

	receiver = receiver_open(plan->reader);
	receiver_ask_for_slot(receiver, has_slot ? NULL : record->slot);
	while (!receiver_await_slot(receiver, DeadlockTimeout, &start))
		require_no_writer_waits(log, run->request->waiting_pid);
	remote_reader_adopt_snapshot(plan->reader, start.snapshot);
	log->snapshot_timeline = receiver_timeline(receiver);
	receiver_close(receiver);
	log->until = start.position;
	companions_share(attempt);
}

void
log_take_snapshot(Attempt *attempt)
{
	LogAttempt *log = attempt->state;
	const StreamPlan *plan = attempt->plan;
	MemoryContext context = MemoryContextSwitchTo(attempt->memory);
	bool is_shared = log->phase == LOG_TAKING_SNAPSHOT && companion_adopt_snapshot(attempt);

	if (!is_shared)
		take_own_snapshot(attempt);
	if (table_was_rewritten_since_snapshot(plan->reader, plan->table))
		report_changed_table(plan);
	if (!is_shared)
		log->setup = log_look_at_source(plan, log->record);
	require_same_columns(plan, log->setup);
	MemoryContextSwitchTo(context);
}
