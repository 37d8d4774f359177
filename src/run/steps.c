/*
 * The steps of a run: the chunks of one pass, each saved with its position, and then the deletes.
 *
 * The invariant lives here: a step's rows and the checkpoint that covers them are
 * written between the same two commits.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "capture/cursor/backfill.h"
#include "capture/cursor/pass.h"
#include "capture/cursor/split.h"
#include "capture/log/protect.h"
#include "capture/log/run.h"
#include "catalog/schedules.h"
#include "common/error.h"
#include "dest/files/run.h"
#include "dest/table/sequences.h"
#include "dynamic/run.h"
#include "run/deletes.h"
#include "run/evolve.h"
#include "run/failure.h"
#include "run/flow.h"
#include "run/order.h"
#include "run/steps.h"
#include "stream/rediscover.h"
#include "stream/resolve.h"

void
run_commit(const Run *run)
{
	MemoryContext context = CurrentMemoryContext;

	if (run->host != NULL)
		run->host->commit();
	MemoryContextSwitchTo(context);
}

/* Once, however many tries come upon it. It takes NULL for none. */
void
run_warn(Run *run, const Warning *warning)
{
	MemoryContext context;

	if (warning == NULL || names_contain(run->record->warnings, warning->message))
		return;

	context = MemoryContextSwitchTo(run->memory);
	run->record->warnings = lappend(run->record->warnings, pstrdup(warning->message));
	MemoryContextSwitchTo(context);
	ereport(warning->is_routine ? NOTICE : WARNING,
			(errmsg("stream \"%s\": %s", stream_name(run->stream), warning->message),
			 warning->hint ? errhint("%s", warning->hint) : 0));
}

static void
run_warn_of_each(Run *run, const List *warnings)
{
	ListCell *cell;

	foreach (cell, warnings)
		run_warn(run, lfirst(cell));
}

void
run_use_stream(Run *run, const Stream *stored)
{
	Stream *stream = palloc(sizeof(Stream));

	*stream = *stored;
	if (!run->request->mode.is_backfill)
		options_apply(&stream->options, run->request->options, SCOPE_ONE_RUN);
	run->stream = stream;
}

char *
run_keep_text(const Run *run, const char *text)
{
	return text ? MemoryContextStrdup(run->memory, text) : NULL;
}

static void
announce_pass(Run *run, const Pass *pass)
{
	if (!stream_follows_log(run->stream) || run->record->counts.chunks == 0)
		run->record->cursor_from = run_keep_text(run, pass->from);
	run->record->cursor_to = run_keep_text(run, pass->to);
	run->progress.rows_read = pass->rows;
	run->progress.rows_resumed = pass->rows - run->record->counts.read;

	/* Most later passes are small, and not worth a count. */
	if (pass->from == NULL || pass_has_begun(pass))
		run->progress.rows_estimated = pass_estimate_rows(run->plan, pass);
	progress_publish(&run->progress, run->stream->destination);

	if (pass_has_begun(pass) && run->record->counts.chunks == 0)
		ereport(NOTICE, (errmsg("stream \"%s\": resuming after %lld rows%s%s",
								stream_name(run->stream), (long long) pass->rows,
								pass->reads_all || !pass->to ? "" : ", up to cursor value ",
								pass->reads_all || !pass->to ? "" : pass->to)));
}

/* All that a group's own run does. */
static void
rediscover_if_due(void *argument)
{
	Run *run = argument;
	ListCell *cell;

	if (stream_health(run->stream->id)->rediscover_at <= GetCurrentTimestamp())
		foreach (cell, rediscover(stream_reload(run->stream->id), false))
			run_warn(run, discovery_warning(lfirst(cell)));
}

/* This may change the stream and its destination, which must then commit before any row is read. */
static void
open_plan(void *argument)
{
	Run *run = argument;
	RoleSwitch caller = stream_act_as_owner(run->stream);
	List *warnings = NIL;

	run->stream_has_changed = run->stream->is_unchecked;
	if (run->stream_has_changed)
		resolve_waiting_stream(run->stream);
	else
	{
		run->plan = plan_open_for_pass(run->stream);
		run->stream_has_changed = schema_evolve(run->plan, &warnings);
	}
	run_warn_of_each(run, warnings);
	role_leave(caller);
}

static void
prepare_pass(void *argument)
{
	Run *run = argument;
	RoleSwitch caller = stream_act_as_owner(run->stream);
	PassRequest request = {run->must_overwrite, true, run->request->waiting_pid, &run->focus};
	Pass *pass;

	run->checkpoint = pass_prepare(run->plan, &request);
	run_warn_of_each(run, request.warnings);
	if (run->checkpoint->overwriting && !run->request->mode.overwrite)
		run_warn(run, make_routine_warning(
						  "finishing an earlier overwrite, which incsync_reset would abandon"));

	pass = run->checkpoint->pass;
	pass->into_empty &= !run->must_merge;
	run->loaded_whole_pass = pass->into_empty && !pass_has_begun(pass);
	run->plan->provenance = pass_provenance(run->stream, run->checkpoint, run->record->id);
	if (plan_uses_ledger(run->plan))
		run->ledger = ledger_open(run->plan, run->checkpoint);
	announce_pass(run, pass);
	role_leave(caller);
}

static void
prepare_backfill(void *argument)
{
	Run *run = argument;
	RoleSwitch caller = stream_act_as_owner(run->stream);
	List *warnings = NIL;
	Pass *pass = backfill_pass(run->plan, run->request->options, &warnings);

	run_warn_of_each(run, warnings);
	if (!stream_writes_files(run->stream))
		pass_note_other_writes(run->stream, checkpoint_load(run->stream));
	pass->position = run->backfilled.position;
	pass->order = run->backfilled.order;
	pass->rows = run->backfilled.rows;
	run->checkpoint = palloc0(sizeof(Checkpoint));
	run->checkpoint->pass = pass;
	run->plan->provenance = (Provenance){run->record->id};
	announce_pass(run, pass);
	role_leave(caller);
}

static void
warn_of_repeated_keys(Run *run)
{
	run_warn(
		run,
		make_warning(
			"the transform makes several rows with the same key out of one, and only one of them is kept",
			"Join on unique columns, or give the stream an upsert_key that tells the rows apart."));
}

void
run_note_batch(Run *run, int64 rows_read)
{
	wake_wal_writer();
	run->progress.rows_read = rows_read;
	progress_publish(&run->progress, run->stream->destination);
	if (run->host != NULL)
		run->host->between_batches();
}

void
run_move_rows(Run *run, Flow *flow)
{
	while (flow_move_batch(flow))
		run_note_batch(run, run->checkpoint->pass->rows + flow->rows_read);
}

static Scan *
transfer_rows(Run *run, const Target *target)
{
	const StreamPlan *plan = run->plan;
	Pass *pass = run->checkpoint->pass;
	ScanRequest request = plan_scan(plan, target, pass, run_chunk_rows(run));
	Sink *sink = table_sink_open(target, plan_write_method(plan, target, pass), &run->focus);
	bool has_own_keys = plan_rows_have_own_keys(plan, target);
	Flow *flow = flow_open(
		&(FlowRequest){plan, request, ledger_gate(run->ledger), !has_own_keys, sink, &run->focus});

	run_move_rows(run, flow);
	run->step_counts =
		(RunCounts){flow->rows_read, sink->inserted, sink->updated, .chunks = flow->rows_read > 0};
	if (sink->superseded > 0 && has_own_keys && plan->transform != NULL)
		warn_of_repeated_keys(run);
	return flow->scan;
}

/* It must outlive the chunk's memory, but not the next chunk. */
void
run_keep_position(Run *run, const List *position)
{
	Pass *pass = run->checkpoint->pass;
	MemoryContext previous = run->position_memory;
	MemoryContext context;
	ListCell *cell;

	run->position_memory =
		AllocSetContextCreate(run->memory, "incsync position", ALLOCSET_SMALL_SIZES);
	context = MemoryContextSwitchTo(run->position_memory);
	pass->order = copy_text(pass->order);
	pass->position = list_copy(position);
	foreach (cell, pass->position)
		lfirst(cell) = copy_text(lfirst(cell));
	MemoryContextSwitchTo(context);
	if (previous != NULL)
		MemoryContextDelete(previous);
}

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

/* At a worker's commit, their errors could be neither explained nor retried. */
static void
check_deferred_constraints(const Run *run)
{
	if (run->host != NULL)
		spi_query("SET CONSTRAINTS ALL IMMEDIATE", 0, NULL);
}

void
run_end_writing(const Run *run, const Target *target, bool is_last)
{
	check_deferred_constraints(run);
	if (is_last && option_bool(&run->stream->options, OPT_SYNC_SEQUENCES))
		sequences_advance(target, shape_column_names(&target->shape));
}

/* The destination is opened anew, since it may change whenever no transaction locks it. */
void
run_write_chunk(void *argument)
{
	Run *run = argument;
	RoleSwitch caller = stream_act_as_owner(run->stream);
	Checkpoint *checkpoint = run->checkpoint;
	Pass *pass = checkpoint->pass;
	Target *target = plan_open_target(run->plan, RowExclusiveLock);
	Scan *scan = transfer_rows(run, target);

	run_end_writing(run, target, scan_reached_end(scan) && run->range == NULL);
	if (!checkpoint->destination_has_rows)
		checkpoint->destination_has_rows = !target_is_empty(target);

	run->pass_is_over = scan_reached_end(scan);
	if (!run->pass_is_over && run->progress.rows_estimated == 0 && run->range == NULL)
		run->progress.rows_estimated = pass_estimate_rows(run->plan, pass);
	if (run->ledger != NULL)
		ledger_save_chunk(run->ledger, run->pass_is_over);

	run_keep_position(run, scan_position(scan));
	pass->rows += run->step_counts.read;

	target_close(target);
	role_leave(caller);
}

static void
apply_deletes(void *argument)
{
	Run *run = argument;
	RoleSwitch caller = stream_act_as_owner(run->stream);
	Checkpoint *checkpoint = run->checkpoint;

	run->step_counts.deleted =
		deletes_apply(run->plan, checkpoint, run->request->mode.has_peers, &run->focus);
	check_deferred_constraints(run);
	checkpoint->deletes_checked_at =
		MemoryContextStrdup(run->try_memory, checkpoint->deletes_checked_at);
	if (checkpoint->deletes_pending && !run->request->mode.has_peers)
		run_warn(
			run,
			make_warning(
				"some deleted rows stay, because rows of another stream's destination refer to them",
				"Turn on deletes for that stream too, and run both with incsync_run_all."));
	role_leave(caller);
}

ErrorData *
run_try_step(Run *run, void (*step)(void *), MemoryContext memory)
{
	MemoryContext context;
	ErrorData *error;

	MemoryContextReset(run->step_memory);
	run->focus = (RowFocus){0};
	run->step_counts = (RunCounts){0};

	context = MemoryContextSwitchTo(memory);
	error = catch_error(step, run);
	if (error != NULL)
		failure_explain(error, run->stream, &run->focus);
	MemoryContextSwitchTo(context);
	return error;
}

static void
save_source_facts(const Run *run)
{
	SourceFacts facts = source_facts(run->plan);

	if (!checkpoint_has_source_facts(run->checkpoint, &facts))
		checkpoint_save_source_facts(run->stream, &facts);
}

void
run_save_step(Run *run, bool is_last)
{
	MemoryContext context = MemoryContextSwitchTo(run->step_memory);

	if (run->checkpoint != NULL && !run->request->mode.is_backfill && !run->is_helper)
	{
		checkpoint_save(run->stream, run->checkpoint);
		if (!stream_is_dynamic(run->stream))
			save_source_facts(run);
		run->must_overwrite = false;
	}
	run_record_add(run->record, &run->step_counts);
	if (is_last)
		run->result = run_keep_text(run, run_record_succeed(run->record, run->checkpoint != NULL));
	MemoryContextSwitchTo(context);
	run_commit(run);
}

/* After the copy of a stream in mode log, its run goes on. */
static void
save_step_of_pass(Run *run, bool is_last)
{
	run->pass_is_done = is_last;
	run_save_step(run, is_last && !(run->pass_is_over && stream_follows_log(run->stream)));
}

void
run_report_chunk(Run *run)
{
	run->progress.chunks = run->record->counts.chunks;
	progress_publish(&run->progress, run->stream->destination);
	if (run->step_counts.chunks > 0 && (run->progress.chunks > 1 || !run->pass_is_over))
		progress_report_chunk(&run->progress, stream_name(run->stream), run->pass_is_over);
}

/* After the step that has written it. */
void
run_end_chunk(Run *run)
{
	Checkpoint *checkpoint = run->checkpoint;
	bool is_last;

	if (run->request->mode.is_backfill)
	{
		run->backfilled = *checkpoint->pass;
		is_last = run->pass_is_over;
	}
	else if (run->pass_is_over)
	{
		checkpoint_end_pass(checkpoint);
		checkpoint->overwriting &= stream_finds_by_key(run->stream);
		checkpoint->deletes_pending &= checkpoint->overwriting || stream_removes_rows(run->stream);
		is_last = stream_writes_files(run->stream) || run->postpones_deletes ||
				  !deletes_are_due(run->stream, checkpoint, run->request->mode.is_scheduled) ||
				  (run->loaded_whole_pass && !checkpoint->overwriting);
	}
	else
		is_last = run_rows_left(run) <= run->step_counts.read;

	save_step_of_pass(run, is_last);
	run_report_chunk(run);

	/* A fault in the deletes brings the run back here, and must not go on for ever. */
	run->has_ended_a_pass |= run->pass_is_over;
	if (!run->has_ended_a_pass)
		run->faults = 0;
	run->tries_to_make_room = 0;
}

static ErrorData *
run_chunk(Run *run)
{
	ErrorData *error = run_try_step(run, run_write_chunk, run->step_memory);

	if (error == NULL)
		run_end_chunk(run);
	return error;
}

/* At the end of a pass, or before one of its chunks to make room for it. */
ErrorData *
run_deletes(Run *run)
{
	ErrorData *error = run_try_step(run, apply_deletes, run->step_memory);

	if (error != NULL)
		return error;

	run->checkpoint->overwriting &= !run->pass_is_over || run->checkpoint->deletes_pending;
	save_step_of_pass(run, run->pass_is_over);
	run->must_make_room = false;
	run->tries_to_make_room += run->step_counts.deleted > 0 ? 1 : MAX_TRIES_TO_MAKE_ROOM;
	return NULL;
}

/* For one that is prepared. */
ErrorData *
run_pass(Run *run)
{
	ErrorData *error = NULL;

	if (stream_writes_files(run->stream))
		return export_run(run);
	if (run->must_make_room)
		error = run_deletes(run);
	if (error == NULL)
		error = split_run_ranges(run);
	while (error == NULL && !run->pass_is_done)
		error = run->pass_is_over ? run_deletes(run) : run_chunk(run);
	return error;
}

void
run_require_host(const Run *run)
{
	if (run->host == NULL)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_IN_USE),
						errmsg("stream \"%s\" was changed while its run was starting, and now %s",
							   stream_name(run->stream), stream_lasting_effect(run->stream)),
						errhint("Run it again.")));
}

/*
 * Without an error or a result, it is to be called again.  Also drops the last try's
 * connection, which may be in the middle of a result.
 */
ErrorData *
run_try_to_finish(Run *run)
{
	ErrorData *error;

	MemoryContextReset(run->try_memory);
	run->checkpoint = NULL;
	run->ledger = NULL;
	run->log = NULL;
	run->range = NULL;
	run->pass_is_over = run->pass_is_done = run->postpones_deletes = false;
	if (stream_is_dynamic(run->stream))
		return dynamic_run(run);

	error =
		run_try_step(run, run->stream->is_group ? rediscover_if_due : open_plan, run->try_memory);
	if (error == NULL && (run->stream->is_group || run->stream_has_changed))
	{
		run_save_step(run, run->stream->is_group);
		run_use_stream(run, stream_reload(run->stream->id));
		return NULL;
	}

	if (error == NULL)
		error = run_try_step(run, run->request->mode.is_backfill ? prepare_backfill : prepare_pass,
							 run->try_memory);
	if (error != NULL && !failure_is_transient(error) && !error_is_cancel(error))
		run_warn(run, log_protect_writers(run->stream));
	if (error != NULL)
		return error;
	return stream_follows_log(run->stream) ? log_run(run) : run_pass(run);
}
