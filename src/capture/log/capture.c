/*
 * Capture from the source's log: a copy if the stream needs one, and the changes from there on.
 *
 * A copy ends its attempt, and the next one catches up: it follows the log to where that ended when
 * the attempt began.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "capture/log/capture.h"
#include "capture/log/gaps.h"
#include "capture/log/needs.h"
#include "capture/log/protect.h"
#include "capture/log/service.h"
#include "catalog/dependencies.h"
#include "catalog/schedules.h"
#include "run/deletes.h"
#include "run/failure.h"
#include "run/quiet.h"

static void
check_options(const Stream *stream)
{
	if (stream_option(stream, OPT_SOURCE) == NULL)
		refuse_stream(
			stream, "read the log of this database without a source",
			"A log is read through a replication connection.",
			"Add a loopback source with incsync_create_source, which connects to this database, and name that as source.");
	if (stream_option(stream, OPT_QUERY) != NULL)
		refuse_stream(stream, "have a query in mode log", "The log has the changes of tables.",
					  "Use source_table, with the options columns and where, or a transform.");
	if (option_bool(&stream->options, OPT_ROW_SECURITY))
		refuse_stream(stream, "have row_security in mode log", "No policy applies to the log.",
					  "Use option where, or a cursor_column.");
}

/* In a cycle of foreign keys, one that cannot go on either may be waiting for this stream. */
static bool
is_worth_waiting_for(const Attempt *attempt, int32 parent)
{
	const StreamHealth *health = stream_health(parent);

	return !(health->awaits_parents || health->failures > 0) ||
		   !stream_is_in_cycle(attempt->stream);
}

/* No row of a child then refers to one that its parent has yet to read. */
static XLogRecPtr
lowest_position_of_parents(const Attempt *attempt, XLogRecPtr lowest)
{
	const LogAttempt *log = attempt->state;

	foreach_ptr (const Dependency, dependency, dependencies_of_all())
	{
		const SlotRecord *parent =
			dependency->by_foreign_key && dependency->child == attempt->stream->id
				? slot_record_load(stream_reload(dependency->parent))
				: NULL;

		if (parent != NULL && same_text(parent->source_database, log->record->source_database) &&
			!XLogRecPtrIsInvalid(parent->position) &&
			(parent->position > log->record->position ||
			 is_worth_waiting_for(attempt, dependency->parent)))
			lowest = Min(lowest, parent->position);
	}
	return lowest;
}

/* It was measured before the run, so only a slot that stays large is worth a warning. */
void
log_warn_of_retained_wal(Run *run, const SlotRecord *record, SlotState slot)
{
	XLogRecPtr was_confirmed = slot.confirmed;
	XLogRecPtr lowest = slot_lowest_position(record, was_confirmed);
	char *warning;

	slot.retained_bytes -= (int64) (Max(lowest, was_confirmed) - was_confirmed);
	slot.is_about_to_be_lost &= lowest < record->position;
	warning = log_slot_warning(run->stream, record, &slot);
	if (warning != NULL)
		run_warn(
			run, warning,
			"Run or drop each stream that shares it, and end the source's oldest transaction.");
}

/*
 * A history looks for unlogged deletes at exactly its position, or a logged one would come
 * twice.
 */
static void
open_catching_up(Attempt *attempt)
{
	LogAttempt *log = attempt->state;
	Run *run = attempt->run;

	log->has_snapshot = run->joint == NULL && stream_keeps_history(run->stream) &&
						deletes_are_due(run->stream, attempt->checkpoint, false);
	if (log->has_snapshot)
		log_take_snapshot(attempt);
	log->end = log->has_snapshot ? log->until : log->setup->end;
	log->until = ((LogRun *) run->state)->caution == CAUTION_NONE || run->joint != NULL
					 ? log->end
					 : lowest_position_of_parents(attempt, log->end);
	if (log->record->ahead_until == UNKNOWN_LSN)
		log->record->ahead_until = log->end;

	log->unsaved_pass = attempt->checkpoint->pass;
	attempt->checkpoint->pass = NULL;
	attempt->plan->provenance = (Provenance){run->record->id};
	run->record->cursor_to = run_keep_text(run, lsn_to_text(log->until));
	log->phase = LOG_CATCHING_UP;
}

/* A helper or a retry, which has nothing to do with the slot. */
static bool
only_copies(const Run *run)
{
	return run->assignment != NULL || run->request->mode.is_backfill;
}

static Next
open_log(Attempt *attempt)
{
	LogAttempt *log = attempt->state;
	Next next = pass_open(attempt, log_continuity);

	log->plan = attempt->plan;
	if (only_copies(attempt->run))
		log->phase = LOG_COPYING;
	if (next != NEXT_CHUNK || only_copies(attempt->run))
		return next;

	log_check_source(attempt);
	if (attempt->checkpoint->value == NULL)
		log_open_copy(attempt);
	else
		open_catching_up(attempt);
	return NEXT_CHUNK;
}

static void
end_catching_up(Chunk *chunk)
{
	Attempt *attempt = chunk->attempt;
	const LogAttempt *log = attempt->state;
	bool is_history = stream_keeps_history(attempt->stream);
	bool has_reached_until = log->record->position >= log->until;

	log_release_slot(attempt);
	if (has_reached_until && deletes_are_due(attempt->stream, attempt->checkpoint, false) &&
		!(is_history && log->until < log->end))
	{
		if (is_history && !log->has_snapshot)
		{
			chunk->next = NEXT_ATTEMPT;
			return;
		}
		pass_remove_deleted(chunk);
	}

	attempt->checkpoint->is_held_back =
		log->until < log->end && attempt->run->record->counts.read == 0;
	if (log->until < log->end)
		run_note(
			attempt->run,
			"some changes need newer rows of a referenced table, and come once its stream has run again");
	if (log->record->position >= log->end)
	{
		attempt->checkpoint->source_state = log->unsaved_pass->source_state;
		attempt->checkpoint->fresh_as_of = log->unsaved_pass->started_at;
	}
	log_warn_of_retained_wal(attempt->run, log->record, log->setup->slot);
	chunk->next = has_reached_until ? NEXT_NOTHING : NEXT_RUN;
}

/* The run goes on after its copy, unless a joint will. */
static void
catch_up_next(Chunk *chunk)
{
	if (chunk->next == NEXT_NOTHING && !only_copies(chunk->attempt->run) &&
		!chunk->attempt->run->request->leaves_log)
		chunk->next = NEXT_ATTEMPT;
}

static void
next_chunk(Chunk *chunk)
{
	const LogAttempt *log = chunk->attempt->state;

	chunk->writes_at_once =
		log->phase != LOG_COPYING && ((LogRun *) chunk->attempt->run->state)->writes_at_once;
	chunk->makes_room = chunk->writes_at_once &&
						((LogRun *) chunk->attempt->run->state)->caution >= CAUTION_ONE_BY_ONE;
	if (log->feed != NULL)
		log_follow_feed(chunk);
	else if (log->phase == LOG_COPYING)
	{
		pass_next_chunk(chunk);
		catch_up_next(chunk);
	}
	else if (log->phase == LOG_CATCHING_UP &&
			 ((PassRun *) chunk->attempt->run->state)->must_make_room)
		pass_remove_deleted(chunk);
	else if (log->phase != LOG_CATCHING_UP)
		log_next_chunk_of_copy(chunk);
	else if (!log_follow(chunk))
		end_catching_up(chunk);
}

static void
save_position(Chunk *chunk)
{
	const LogAttempt *log = chunk->attempt->state;

	if (log->receiver != NULL || log->feed != NULL)
		log_save_position(chunk);
	else if (log->phase == LOG_COPYING)
	{
		pass_save_position(chunk);
		catch_up_next(chunk);
	}
}

static void
close_log(Attempt *attempt)
{
	const LogAttempt *log = attempt->state;

	pass_close(attempt);
	if (log->receiver != NULL)
		receiver_close(log->receiver);
	log_release_slot(attempt);
}

/* Returns whether another way to apply the changes is left. */
static bool
take_more_care(const Attempt *attempt, const ErrorData *error)
{
	LogRun *retries = attempt->run->state;
	bool merges = stream_keeping(attempt->stream) == KEEP_LATEST;
	Caution next = retries->caution + 1;

	if (!error_is_conflict(error))
		return false;
	if (merges && !retries->writes_at_once && rows_depend_on_each_other(attempt->stream, error))
	{
		retries->writes_at_once = true;
		return true;
	}

	/* A joint has no order of streams to wait for, and looks for no deletes. */
	if (attempt->run->joint != NULL && (error->sqlerrcode == ERRCODE_FOREIGN_KEY_VIOLATION ||
										!merges || attempt->checkpoint->deletes_pending))
		return false;

	/* An earlier run may have kept the row that holds the value. */
	if (merges && error->sqlerrcode != ERRCODE_FOREIGN_KEY_VIOLATION &&
		attempt->checkpoint->deletes_pending && retries->pass.tries_to_make_room == 0 &&
		!retries->pass.must_make_room && ((LogAttempt *) attempt->state)->phase == LOG_CATCHING_UP)
	{
		retries->pass.must_make_room = true;
		return true;
	}
	if (next > (merges ? CAUTION_READ_AGAIN : CAUTION_BEHIND_PARENTS))
		return false;
	retries->caution = error->sqlerrcode != ERRCODE_FOREIGN_KEY_VIOLATION && merges
						   ? Max(next, CAUTION_ONE_BY_ONE)
						   : next;
	return true;
}

static Next
work_around(Attempt *attempt, ErrorData *error)
{
	const LogAttempt *log = attempt->state;

	if (log->setup != NULL)
		log_explain_limit(log->setup, error);
	if (log->setup == NULL && !only_copies(attempt->run) && !failure_is_transient(error) &&
		!error_is_cancel(error))
		run_report(attempt->run, log_protect_writers(attempt->stream));
	if (error->sqlerrcode == ERRCODE_FOREIGN_KEY_VIOLATION && error->constraint_name != NULL &&
		attempt->run->joint == NULL && stream_is_in_cycle(attempt->stream))
		error->hint = psprintf(
			"The foreign keys of the destinations form a cycle, and their streams wait for each other. %s, as with: ALTER TABLE %s DROP CONSTRAINT %s;",
			attempt->checkpoint != NULL && attempt->checkpoint->pass != NULL
				? "Drop one until the copies are made"
				: "Run them as one group, or drop one",
			quote_qualified_identifier(error->schema_name, error->table_name),
			quote_identifier(error->constraint_name));
	if (attempt->checkpoint == NULL || attempt->checkpoint->pass != NULL)
		return attempt->run->joint ? NEXT_FAILURE : pass_work_around(attempt, error);
	if (log->phase == LOG_READING_BACKLOG && log_skip_failed_backlog(attempt, error))
		return NEXT_ATTEMPT;
	if (take_more_care(attempt, error))
		return NEXT_ATTEMPT;

	return NEXT_FAILURE;
}

/* A joint opens a member before it reads, and takes the note only once it has come this far. */
static bool
describe_quiet(const Attempt *attempt, Quiet *quiet)
{
	const LogAttempt *log = attempt->state;

	return log->phase == LOG_CATCHING_UP &&
		   (attempt->run->joint != NULL || (log->record->position >= log->end &&
											log->record->ahead_until <= log->record->position));
}

/* Only the log says which tables a transaction has written. */
static void
find_quiet(const Survey *survey, const List *members)
{
	foreach_ptr (Member, member, members)
		member->is_quiet = same_text(member->quiet->snapshot, survey->moment.snapshot) &&
						   stream_option(member_stream(member), OPT_MAX_RUN_ROWS) == NULL &&
						   !stream_is_consistent(member_stream(member));
}

const CaptureMethods log_capture = {
	.delivers_events = true,
	.lasting_effect = "moves a replication slot",
	.check_options = check_options,
	.checks = log_checks,
	.run_state_size = sizeof(LogRun),
	.attempt_state_size = sizeof(LogAttempt),
	.open = open_log,
	.next_chunk = next_chunk,
	.joint = &log_joint,
	.describe_quiet = describe_quiet,
	.find_quiet = find_quiet,
	.save_position = save_position,
	.acknowledge = log_acknowledge,
	.close = close_log,
	.work_around = work_around,
	.release_source = log_let_go_of_wal,
};
