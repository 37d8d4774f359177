/*
 * Following the log: chunks of whole transactions, each saved with its position.
 *
 * The slot moves only after that commit, so a change is either delivered or still in the log.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "catalog/pg_class.h"
#include "catalog/pg_type.h"
#include "utils/memutils.h"

#include "capture/cursor/continuity.h"
#include "capture/log/gaps.h"
#include "capture/log/needs.h"
#include "capture/log/steps.h"
#include "capture/log/translate.h"
#include "catalog/dependencies.h"
#include "dest/files/events.h"
#include "dest/table/apply.h"
#include "run/deletes.h"
#include "run/order.h"
#include "source/types.h"
#include "source/wal/columns.h"

/* What a change counts for whose values are still to be found. */
#define UNKNOWN_VALUE_BYTES ((Size) 32 * 1024)

typedef struct Description
{
	Oid table;
	bool identity_lacks_key;
} Description;

typedef struct Chunk
{
	LogRun *log;
	LoggedTransaction transaction;
	Description other; /* if the last message has described another table */
	RunCounts counts;
	EventSink *files; /* may be NULL */

	/* For one form of the table. */
	MemoryContext form_memory;
	Target *target;
	EventSink *sink;
	Translator *translator;

	/* Changes that are written together. */
	MemoryContext buffer_memory;
	List *changes;
	Size unknown_bytes;
} Chunk;

/* A history gets the values of a column that has since been dropped, if it still has that. */
static const StreamPlan *
plan_with_former_columns(const LogRun *log)
{
	StreamPlan *plan = memcpy(palloc(sizeof(StreamPlan)), log->run->plan, sizeof(StreamPlan));
	const Stream *stream = plan->stream;
	List *columns = list_copy(plan->table->columns);
	ListCell *cell;

	if (stream_writes_files(stream) || plan->transform != NULL ||
		stream_option(stream, OPT_COLUMNS) != NULL ||
		stream_option(stream, OPT_EXCLUDE_COLUMNS) != NULL)
		return plan;
	foreach (cell, log->logged_columns)
	{
		const char *name = ((LoggedColumn *) lfirst(cell))->name;
		SourceColumn *column = name[0] == '\0' || source_column_find(plan->table, name)
								   ? NULL
								   : make_local_column(name, TEXTOID, -1, InvalidOid);

		if (column == NULL)
			continue;
		column->original_name = column->name;
		columns = lappend(columns, column);
	}
	plan->table = plan->output = source_table_with(plan->table, columns, NULL);
	return plan;
}

static EventSink *
open_table_sink(Chunk *chunk, const StreamPlan *plan)
{
	const Stream *stream = plan->stream;
	TableEvents *sink = palloc(sizeof(TableEvents));
	bool deletes_rows =
		stream_keeping(stream) == KEEP_LATEST && option_is(&stream->options, OPT_DELETES, "hard");

	chunk->target = plan_open_target(plan, RowExclusiveLock);
	*sink =
		(TableEvents){.target = chunk->target,
					  .keys_are_unique = plan_rows_have_own_keys(plan, chunk->target),
					  .unreferenced = deletes_rows ? stream_unreferenced_conditions(stream) : NIL,
					  .focus = &chunk->log->run->focus};
	return table_events_open(sink);
}

static void
open_form(Chunk *chunk)
{
	LogRun *log = chunk->log;
	MemoryContext context = MemoryContextSwitchTo(chunk->form_memory);
	const StreamPlan *plan = plan_with_former_columns(log);

	chunk->sink = chunk->files ? chunk->files : open_table_sink(chunk, plan);
	chunk->translator = translator_create(&(TranslationRequest){
		plan, log->setup, log->logged_columns, chunk->sink, log->record->ahead_until,
		log->run->caution == CAUTION_READ_AGAIN, &log->run->focus, &log->has_guessed});
	MemoryContextSwitchTo(context);
}

/* In the buffer's memory, which it empties. */
static void
write_changes(Chunk *chunk)
{
	Run *run = chunk->log->run;

	if (chunk->changes != NIL)
		translator_write(chunk->translator, chunk->changes);
	chunk->changes = NIL;
	chunk->unknown_bytes = 0;
	MemoryContextReset(chunk->buffer_memory);
	run_note_batch(run, run->record->counts.read + chunk->counts.read);
}

static void
close_form(Chunk *chunk)
{
	Run *run = chunk->log->run;
	EventSink *sink = chunk->sink;

	if (sink == NULL)
		return;
	chunk->counts.inserted += sink->inserted;
	chunk->counts.updated += sink->updated;
	chunk->counts.deleted += sink->deleted;
	run->checkpoint->deletes_pending |= sink->keeps_referenced_rows;
	sink->inserted = sink->updated = sink->deleted = 0;
	if (chunk->target != NULL)
	{
		run_end_writing(run, chunk->target, true);
		run->checkpoint->destination_has_rows = !target_is_empty(chunk->target);
		target_close(chunk->target);
	}
	chunk->sink = NULL;
	MemoryContextReset(chunk->form_memory);
}

static bool
are_same_columns(const List *left, const List *right)
{
	ListCell *a;
	ListCell *b;

	forboth (a, left, b, right)
		if (!same_text(((LoggedColumn *) lfirst(a))->name, ((LoggedColumn *) lfirst(b))->name) ||
			((LoggedColumn *) lfirst(a))->type != ((LoggedColumn *) lfirst(b))->type)
			return false;
	return list_length(left) == list_length(right);
}

static void
change_form(Chunk *chunk, const List *logged_columns)
{
	LogRun *log = chunk->log;
	MemoryContext context = MemoryContextSwitchTo(log->run->try_memory);
	List *columns = NIL;
	ListCell *cell;

	foreach (cell, logged_columns)
	{
		LoggedColumn *column =
			memcpy(palloc(sizeof(LoggedColumn)), lfirst(cell), sizeof(LoggedColumn));

		column->name = pstrdup(column->name);
		columns = lappend(columns, column);
	}
	MemoryContextSwitchTo(context);
	write_changes(chunk);
	close_form(chunk);
	log->logged_columns = columns;
}

static bool
identity_lacks_key(const LogRun *log, const List *logged_columns)
{
	const StreamPlan *plan = log->run->plan;
	List *key = stream_finds_by_key(plan->stream) ? log_finding_columns(plan, log->setup) : NIL;
	ListCell *cell;

	foreach (cell, logged_columns)
		if (!((LoggedColumn *) lfirst(cell))->is_in_identity &&
			names_contain(key, ((LoggedColumn *) lfirst(cell))->name))
			return true;
	return false;
}

/* One that has come and gone since the last run has taken its rows along. */
static void
take_partition(LogRun *log, const Description *partition)
{
	Run *run = log->run;

	log->key_may_move_unseen |= partition->identity_lacks_key;
	if (list_member_oid(run->plan->table->relations, partition->table) ||
		!stream_removes_rows(run->stream))
		return;
	if (stream_finds_by_key(run->stream))
		run->checkpoint->deletes_pending = true;
	else
		run_warn(run, log_warn_of_missing_events(run->plan, "may have lost a partition"));
}

static void
take_description(Chunk *chunk, const LogMessage *message)
{
	LogRun *log = chunk->log;
	const SourceTable *table = log->run->plan->table;
	List *columns;

	if (message->table != table->oid)
	{
		chunk->other = (Description){message->table, identity_lacks_key(log, message->columns)};
		return;
	}
	chunk->other = (Description){0};
	columns =
		logged_columns_as_now(message->columns, log->record->column_names, log->setup->columns);
	if (table->kind != RELKIND_PARTITIONED_TABLE)
		log->key_may_move_unseen = identity_lacks_key(log, columns);
	if (!are_same_columns(columns, log->logged_columns))
		change_form(chunk, columns);
}

static void
take_change(Chunk *chunk, const LogMessage *message)
{
	Change *change;

	if (chunk->sink == NULL)
		open_form(chunk);
	chunk->counts.read++;
	chunk->counts.removals_read += message->kind == LOG_DELETE || message->kind == LOG_TRUNCATE;
	if (message->kind == LOG_TRUNCATE)
	{
		write_changes(chunk);
		chunk->sink->truncate(chunk->sink, chunk->transaction.committed_at);
		return;
	}
	change = translator_read(chunk->translator, message, chunk->transaction,
							 chunk->log->key_may_move_unseen);
	chunk->changes = lappend(chunk->changes, change);
	if (translator_must_find_values(chunk->translator, change))
		chunk->unknown_bytes += UNKNOWN_VALUE_BYTES;
}

static void
take_message(Chunk *chunk, const LogMessage *message)
{
	Run *run = chunk->log->run;
	Oid table = run->plan->table->oid;

	/* The description that comes right before a change of the table is that of its partition. */
	if (message->kind != LOG_RELATION && message->table == table && OidIsValid(chunk->other.table))
		take_partition(chunk->log, &chunk->other);
	if (message->kind != LOG_RELATION)
		chunk->other = (Description){0};

	if (message->kind == LOG_BEGIN)
		chunk->transaction = message->transaction;
	else if (message->kind == LOG_RELATION)
		take_description(chunk, message);
	else if (message->table == table || list_member_oid(message->truncated, table))
		take_change(chunk, message);

	if (MemoryContextMemAllocated(chunk->buffer_memory, false) + chunk->unknown_bytes >=
			BUFFER_BYTES ||
		(run->caution == CAUTION_ONE_BY_ONE && chunk->changes != NIL))
		write_changes(chunk);
}

static void
read_transactions(Chunk *chunk)
{
	int64 most = run_chunk_rows(chunk->log->run);
	MemoryContext context = MemoryContextSwitchTo(chunk->buffer_memory);
	LogMessage message;

	while (receiver_next(chunk->log->receiver, &message))
	{
		take_message(chunk, &message);
		if (message.kind == LOG_COMMIT && chunk->counts.read >= most)
			break;
	}
	write_changes(chunk);
	close_form(chunk);
	MemoryContextSwitchTo(context);
}

static void
write_chunk(void *argument)
{
	Run *run = argument;
	RoleSwitch caller = stream_act_as_owner(run->stream);
	Chunk chunk = {run->log,
				   .files = stream_writes_files(run->stream) ? export_events_open(run) : NULL};

	chunk.form_memory =
		AllocSetContextCreate(CurrentMemoryContext, "incsync form", ALLOCSET_DEFAULT_SIZES);
	chunk.buffer_memory =
		AllocSetContextCreate(CurrentMemoryContext, "incsync changes", ALLOCSET_DEFAULT_INITSIZE,
							  ALLOCSET_DEFAULT_INITSIZE, BUFFER_BYTES / 8);
	read_transactions(&chunk);
	chunk.counts.chunks = chunk.counts.read > 0;
	if (chunk.files != NULL)
		export_events_claim(chunk.files, chunk.counts);
	else
		run->step_counts = chunk.counts;
	role_leave(caller);
}

static void
start_receiver(void *argument)
{
	Run *run = argument;
	LogRun *log = run->log;
	RoleSwitch caller = stream_act_as_owner(run->stream);

	log->receiver = receiver_open(stream_option(run->stream, OPT_SOURCE));
	receiver_start(log->receiver, &(ReceiverRange){log->record->slot, log->record->publication,
												   log->record->position, log->until});
	log->logged_columns = NIL;
	role_leave(caller);
}

static void
save_position(LogRun *log)
{
	Run *run = log->run;
	MemoryContext context = MemoryContextSwitchTo(run->step_memory);

	if (log->has_guessed && stream_keeping(run->stream) != KEEP_LATEST)
		run_warn(
			run,
			make_warning(
				"some large values that an update left unchanged were read from the source, and may be newer than their event, or NULL",
				psprintf(
					"To have them logged, run at the source: ALTER TABLE %s REPLICA IDENTITY FULL;",
					run->plan->table->sql_name)));
	if (log->has_guessed)
		log->record->ahead_until = UNKNOWN_LSN;
	log->record->position = receiver_position(log->receiver);
	if (log->record->position >= log->setup->end)
		log->record->column_names = log->column_names;
	slot_record_save(run->stream, log->record);
	if (run->checkpoint->value != NULL)
		run->checkpoint->value = run_keep_text(run, lsn_to_text(log->record->position));
	MemoryContextSwitchTo(context);
	run_save_step(run, false);
	run->faults = 0;
}

/* Whatever synchronous_commit says, no position may be lost in a crash once the source has been
 * told. */
static void
move_slot(void *argument)
{
	const LogRun *log = ((Run *) argument)->log;
	XLogRecPtr lowest = slot_lowest_position(log->record, log->setup->slot.confirmed);

	XLogFlush(XactLastCommitEnd);
	if (!XLogRecPtrIsInvalid(lowest))
		receiver_confirm(log->receiver, lowest);
	if (log->record->position >= log->until || run_rows_left(log->run) <= 0)
		receiver_finish(log->receiver);
}

/* Up to until, or max_run_rows. The caller holds the slot's lock. */
ErrorData *
log_follow(LogRun *log, XLogRecPtr until)
{
	Run *run = log->run;
	MemoryContext chunk_memory =
		AllocSetContextCreate(run->try_memory, "incsync chunk", ALLOCSET_DEFAULT_SIZES);
	ErrorData *error;

	if (run_rows_left(run) <= 0 || (log->record->position >= until &&
									slot_lowest_position(log->record, log->setup->slot.confirmed) <=
										log->setup->slot.confirmed))
		return NULL;
	log->until = until;
	error = run_try_step(run, start_receiver, run->try_memory);
	while (error == NULL)
	{
		MemoryContextReset(chunk_memory);
		error = run_try_step(run, write_chunk, chunk_memory);
		if (error == NULL && stream_writes_files(run->stream))
			error = export_events_publish(run, chunk_memory);
		if (error != NULL)
			break;
		save_position(log);
		error = run_try_step(run, move_slot, chunk_memory);
		if (log->record->position >= until || run_rows_left(run) <= 0)
			break;
	}
	if (log->receiver != NULL)
		receiver_close(log->receiver);
	return error;
}
