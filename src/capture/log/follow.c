/*
 * Following the log: chunks of whole transactions, each saved with its position.
 *
 * The slot moves only after that commit, so a change is either delivered or still in the log.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_type.h"
#include "utils/memutils.h"

#include "capture/log/capture.h"
#include "capture/log/failover.h"
#include "capture/log/gaps.h"
#include "capture/log/heirs.h"
#include "capture/log/needs.h"
#include "capture/log/translate.h"
#include "capture/log/writers.h"
#include "run/deletes.h"
#include "run/joint.h"
#include "run/quarantine.h"
#include "source/types.h"
#include "source/wal/columns.h"
#include "source/xids.h"

/* What a change counts for whose values are still to be found. */
#define UNKNOWN_VALUE_BYTES ((Size) 32 * 1024)

typedef struct Description
{
	Oid table;
	bool identity_lacks_key;
	List *columns; /* of LoggedColumn */
} Description;

typedef struct Follower
{
	Chunk *chunk;
	LogAttempt *log;
	Caution caution;
	Quarantine *quarantine; /* may be NULL */
	LoggedTransaction transaction;
	Description other; /* if the last message has described another table */

	/* A destination that publishes takes a chunk as a whole, and so in one set of columns. */
	bool opens_for_each_form;
	EventSink *sink; /* of the chunk's destination */

	/* For one form of the table: the columns that it had at some time. */
	MemoryContext form_memory;
	Translator *translator;

	/* Changes that are written together. */
	MemoryContext buffer_memory;
	List *changes;
	List *xids; /* as OIDs: of the transactions that may not yet be visible at the source */
	Size unknown_bytes;
} Follower;

/* A history gets the values of a column that has since been dropped, if it still has that. */
static const StreamPlan *
plan_with_former_columns(const LogAttempt *log)
{
	StreamPlan *plan = memcpy(palloc(sizeof(StreamPlan)), log->plan, sizeof(StreamPlan));
	const Stream *stream = plan->stream;
	List *columns = list_copy(plan->table->columns);

	if (plan->transform != NULL || stream_option(stream, OPT_MASK) != NULL ||
		stream_option(stream, OPT_COLUMNS) != NULL ||
		stream_option(stream, OPT_EXCLUDE_COLUMNS) != NULL)
		return plan;
	foreach_ptr (const LoggedColumn, logged, log->logged_columns)
	{
		const char *name = logged->name;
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

static void
open_destination(Follower *follower, const StreamPlan *plan)
{
	Chunk *chunk = follower->chunk;

	chunk->destination = destination_open(plan, RowExclusiveLock);
	follower->sink = chunk->destination->methods->open_events(chunk->destination, chunk);
}

static void
open_form(Follower *follower)
{
	LogAttempt *log = follower->log;
	MemoryContext context = MemoryContextSwitchTo(follower->form_memory);

	if (follower->opens_for_each_form)
		open_destination(follower, plan_with_former_columns(log));
	follower->translator = translator_create(&(TranslationRequest){
		follower->chunk->destination->plan, log->setup, log->logged_columns, follower->sink,
		log->record->ahead_until, follower->caution == CAUTION_READ_AGAIN,
		&follower->chunk->attempt->focus, &log->has_guessed, follower->quarantine});
	MemoryContextSwitchTo(context);
}

/* Leaves the buffer's memory, which has the message that is being taken. */
static void
write_pending_changes(Follower *follower)
{
	xids_await_end(follower->log->plan->reader, follower->xids);
	follower->xids = NIL;
	if (follower->changes != NIL)
		translator_write(follower->translator, follower->changes);
	follower->changes = NIL;
	follower->unknown_bytes = 0;
}

/* In the buffer's memory, which it empties. */
static void
write_changes(Follower *follower)
{
	write_pending_changes(follower);
	MemoryContextReset(follower->buffer_memory);
	chunk_note_batch(follower->chunk, follower->chunk->counts.read);
}

static void
close_form(Follower *follower)
{
	Chunk *chunk = follower->chunk;
	EventSink *sink = follower->sink;

	if (follower->translator == NULL)
		return;
	chunk->counts.inserted += sink->inserted;
	chunk->counts.updated += sink->updated;
	chunk->counts.deleted += sink->deleted;
	chunk->attempt->checkpoint->deletes_pending |= sink->keeps_referenced_rows;
	sink->inserted = sink->updated = sink->deleted = 0;
	if (follower->opens_for_each_form)
	{
		chunk_finish_writing(chunk);
		chunk->destination = NULL;
	}
	follower->translator = NULL;
	MemoryContextReset(follower->form_memory);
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

/* For the changes of that table, which follow. */
static void
use_description(Follower *follower, const Description *description)
{
	LogAttempt *log = follower->log;

	if (log->plan->table->kind != RELKIND_PARTITIONED_TABLE)
		log->key_may_move_unseen = description->identity_lacks_key;
	if (description->columns == log->logged_columns)
		return;

	if (!are_same_columns(description->columns, log->logged_columns))
	{
		write_pending_changes(follower);
		close_form(follower);
	}
	log->logged_columns = description->columns;
}

static bool
identity_lacks_key(const LogAttempt *log, const List *logged_columns)
{
	const StreamPlan *plan = log->plan;
	List *key = stream_finds_by_key(plan->stream) ? log_finding_columns(plan, log->setup) : NIL;

	foreach_ptr (const LoggedColumn, column, logged_columns)
		if (!column->is_in_identity && names_contain(key, column->name))
			return true;
	return false;
}

/* One that has come and gone since the last run has taken its rows along. */
static void
take_partition(const Attempt *attempt, const Description *partition)
{
	LogAttempt *log = attempt->state;

	log->key_may_move_unseen |= partition->identity_lacks_key;
	if (list_member_oid(log->plan->table->relations, partition->table) ||
		!stream_removes_rows(attempt->stream))
		return;
	if (stream_finds_by_key(attempt->stream))
		attempt->checkpoint->deletes_pending = true;
	else
		run_report(attempt->run,
				   log_warn_of_missing_events(log->plan, "may have lost a partition"));
}

/* That of the table or of a followed heir, which is empty until the log has given one.  NULL for
 * any other. */
static Description *
description_of(const Follower *follower, Oid table)
{
	LogAttempt *log = follower->log;
	bool is_followed = table == log->plan->table->oid;
	MemoryContext context;

	foreach_ptr (Description, description, log->descriptions)
		if (description->table == table)
			return description;

	foreach_ptr (const Heir, heir, log->heirs)
		is_followed |= heir->oid == table && heir_is_followed(heir);
	if (!is_followed)
		return NULL;

	context = MemoryContextSwitchTo(follower->chunk->attempt->memory);
	log->descriptions = lappend(log->descriptions, palloc0(sizeof(Description)));
	MemoryContextSwitchTo(context);
	((Description *) llast(log->descriptions))->table = table;
	return llast(log->descriptions);
}

static bool
table_has_column(const LogSetup *setup, const char *name)
{
	foreach_ptr (const TableColumn, column, setup->columns)
		if (same_text(column->name, name))
			return true;
	return false;
}

/* In the attempt's memory.  An heir's own columns lose their names, as those do that are to be
 * passed over. */
static List *
keep_columns(const Follower *follower, const List *logged_columns, bool are_of_heir)
{
	MemoryContext context = MemoryContextSwitchTo(follower->chunk->attempt->memory);
	List *columns = NIL;

	foreach_ptr (const LoggedColumn, logged, logged_columns)
	{
		LoggedColumn *column = memcpy(palloc(sizeof(*column)), logged, sizeof(*column));

		column->name = pstrdup(are_of_heir && !table_has_column(follower->log->setup, column->name)
								   ? ""
								   : column->name);
		columns = lappend(columns, column);
	}
	MemoryContextSwitchTo(context);
	return columns;
}

static void
take_description(Follower *follower, const LogMessage *message)
{
	LogAttempt *log = follower->log;
	Description *description = description_of(follower, message->table);
	bool is_of_heir = message->table != log->plan->table->oid;
	List *columns;

	if (description == NULL)
	{
		follower->other = (Description){message->table, identity_lacks_key(log, message->columns)};
		return;
	}

	follower->other = (Description){0};
	columns = is_of_heir ? message->columns
						 : logged_columns_as_now(message->columns, log->record->column_names,
												 log->setup->columns);
	description->identity_lacks_key = identity_lacks_key(log, columns);
	if (!are_same_columns(columns, description->columns))
		description->columns = keep_columns(follower, columns, is_of_heir);
}

/* Of the table with all its heirs.  If only some were truncated, their new files cause a copy. */
static bool
truncates_table(const LogAttempt *log, const LogMessage *message)
{
	foreach_ptr (const Heir, heir, log->heirs)
		if (!list_member_oid(message->truncated, heir->oid))
			return false;
	return list_member_oid(message->truncated, log->plan->table->oid);
}

static void
take_change(Follower *follower, const LogMessage *message, const Description *description)
{
	Change *change;

	use_description(follower, description);

	if (follower->translator == NULL)
		open_form(follower);
	follower->chunk->counts.read++;
	follower->chunk->counts.removals_read +=
		message->kind == LOG_DELETE || message->kind == LOG_TRUNCATE;
	if (message->kind == LOG_TRUNCATE)
	{
		write_changes(follower);
		follower->sink->truncate(follower->sink, follower->transaction.committed_at);
		if (follower->quarantine != NULL)
			quarantine_clear_all(follower->quarantine);
		return;
	}
	change = translator_read(follower->translator, message, follower->transaction,
							 follower->log->key_may_move_unseen);
	follower->changes = lappend(follower->changes, change);
	if (translator_must_find_values(follower->translator, change))
		follower->unknown_bytes += UNKNOWN_VALUE_BYTES;
}

static void
take_message(Follower *follower, const LogMessage *message)
{
	Oid table = follower->log->plan->table->oid;

	/* The description that comes right before a change of the table is that of its partition. */
	if (message->kind != LOG_RELATION && message->table == table &&
		OidIsValid(follower->other.table))
		take_partition(follower->chunk->attempt, &follower->other);
	if (message->kind != LOG_RELATION)
		follower->other = (Description){0};

	/* A feed has waited for its own. */
	if (message->kind == LOG_BEGIN && follower->log->feed == NULL)
		follower->xids = lappend_oid(follower->xids, message->transaction.xid);

	if (message->kind == LOG_BEGIN)
		follower->transaction = message->transaction;
	else if (message->kind == LOG_RELATION)
		take_description(follower, message);
	else if (truncates_table(follower->log, message))
		take_change(follower, message, description_of(follower, table));
	else if (description_of(follower, message->table) != NULL)
		take_change(follower, message, description_of(follower, message->table));

	if (MemoryContextMemAllocated(follower->buffer_memory, false) + follower->unknown_bytes >=
			BUFFER_BYTES ||
		(follower->caution == CAUTION_ONE_BY_ONE && follower->changes != NIL))
		write_changes(follower);
}

static void
write_transactions(Chunk *chunk)
{
	const Run *run = chunk->attempt->run;
	Follower follower = {chunk, chunk->attempt->state, ((LogRun *) run->state)->caution,
						 quarantine_open(chunk)};
	int64 most = run_chunk_rows(run);
	MemoryContext context;
	LogMessage message;

	follower.opens_for_each_form = !destination_publishes(run->stream);
	if (!follower.opens_for_each_form)
		open_destination(&follower, follower.log->plan);
	follower.form_memory =
		AllocSetContextCreate(CurrentMemoryContext, "incsync form", ALLOCSET_DEFAULT_SIZES);
	follower.buffer_memory =
		AllocSetContextCreate(CurrentMemoryContext, "incsync changes", ALLOCSET_DEFAULT_INITSIZE,
							  ALLOCSET_DEFAULT_INITSIZE, BUFFER_BYTES / 8);
	context = MemoryContextSwitchTo(follower.buffer_memory);
	while (follower.log->feed ? feed_next(follower.log->feed, follower.log->subscriber, &message)
							  : receiver_next(follower.log->receiver, &message))
	{
		take_message(&follower, &message);
		if (message.kind == LOG_COMMIT && chunk->counts.read >= most)
			break;
	}
	write_changes(&follower);
	close_form(&follower);
	chunk->counts.rejected = follower.quarantine ? follower.quarantine->rejected : 0;
	MemoryContextSwitchTo(context);
}

/* A slot that all its streams have left behind must be moved, even if there is nothing to read. */
static bool
has_work(const Run *run, const LogAttempt *log)
{
	XLogRecPtr confirmed = log->setup->slot.confirmed;

	return !log->has_followed && run_rows_left(run) > 0 &&
		   (log->record->position < log->until ||
			slot_lowest_position(log->record, confirmed) > confirmed);
}

/*
 * Makes the chunk one of changes, unless the log is read up to until, or max_run_rows is reached.
 * The slot's lock is held.
 */
bool
log_follow(Chunk *chunk)
{
	Attempt *attempt = chunk->attempt;
	LogAttempt *log = attempt->state;

	Assert(log->phase == LOG_READING_BACKLOG || log->phase == LOG_CATCHING_UP);
	if (log->receiver == NULL)
	{
		MemoryContext context;

		if (!has_work(attempt->run, log))
			return false;
		context = MemoryContextSwitchTo(attempt->memory);
		log->receiver = receiver_open(log->plan->reader);
		log_require_history(attempt->stream, log->record, log->receiver, log->plan->reader);
		receiver_start(log->receiver,
					   &(ReceiverRange){log->record->slot, list_make1(log->record->publication),
										log->record->position, log->until});
		MemoryContextSwitchTo(context);
	}
	write_transactions(chunk);
	return true;
}

/* In a joint, the chunk has all that the batch has for it. */
void
log_follow_feed(Chunk *chunk)
{
	write_transactions(chunk);
	chunk->next = NEXT_NOTHING;
}

/* In the checkpoint, which an attempt may save very many times. */
void
log_show_position(Attempt *attempt)
{
	LogAttempt *log = attempt->state;

	strlcpy(log->shown_position, lsn_to_text(log->record->position), sizeof(log->shown_position));
	attempt->checkpoint->value = log->shown_position;
}

/* No position may be lost in a crash once the source has been told. */
void
log_save_position(Chunk *chunk)
{
	Attempt *attempt = chunk->attempt;
	LogAttempt *log = attempt->state;
	XLogRecPtr position = log->feed ? feed_position(log->feed) : receiver_position(log->receiver);

	if (log->has_guessed && stream_keeping(attempt->stream) != KEEP_LATEST)
		run_warn(
			attempt->run,
			"some large values that an update left unchanged were read from the source, and may be newer than their event, or NULL",
			log_whole_rows_hint(log->setup));
	if (log->has_guessed)
		log->record->ahead_until = UNKNOWN_LSN;
	Assert(position >= log->record->position);
	log->record->position = position;
	log->record->timeline = log->feed ? feed_timeline(log->feed) : receiver_timeline(log->receiver);
	if (run_is_writing_jointly(attempt->run))
		return;
	if (log->record->position >= log->setup->end)
		log->record->column_names = log->column_names;
	slot_record_save(attempt->stream, log->record);
	if (attempt->checkpoint->value != NULL)
		log_show_position(attempt);
	chunk->must_be_durable = chunk->is_progress = true;
}

/* Moves the slot as far as all its streams have got. */
void
log_acknowledge(Chunk *chunk)
{
	LogAttempt *log = chunk->attempt->state;
	XLogRecPtr lowest;

	if (log->record == NULL)
		return;

	/* The position of a copy has just committed, if this is its first chunk. */
	if (log->phase == LOG_COPYING)
		log_release_slot(chunk->attempt);
	if (log->receiver == NULL)
		return;

	Assert(chunk->must_be_durable);
	lowest = slot_lowest_position(log->record, log->setup->slot.confirmed);
	if (!XLogRecPtrIsInvalid(lowest))
		receiver_confirm(log->receiver, lowest);
	if (log->record->position < log->until && run_rows_left(chunk->attempt->run) > 0)
		return;
	receiver_finish(log->receiver);
	receiver_close(log->receiver);
	log->receiver = NULL;
	log->has_followed = true;
}
