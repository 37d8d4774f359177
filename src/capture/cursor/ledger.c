/*
 * Telling the rows that are delivered already, where they have no key to be found by.
 *
 * Passes overlap: each reads the checkpoint's own value again, and any lookback and late rows.  A
 * merge does not mind, but an append would add those rows twice.  So a pass keeps a ledger: the
 * hash of each row that it reads at or above the lowest value where a row may still appear.  The
 * next pass reads that whole range again, and for each hash in the ledger leaves out one row that
 * has it.
 *
 * The ledger counts, so two equal rows stay two, and a third that comes later is the one let
 * through. Equal rows have the same cursor value, and so come in the same chunk: a resumed pass
 * never has to know how many of them an earlier run has matched.  A chunk's hashes commit with its
 * position, and the old ledger goes with the last chunk, so a ledger has the rows of exactly the
 * committed chunks. The source computes the hashes, from the columns that the ledger was made with,
 * which is why each row brings two: one to look up, and one to note.  Two rows are confused only if
 * their 64-bit hashes collide.
 *
 * A ledger is trusted only if it covers all that the pass reads, and nothing else has written
 * since. Otherwise the pass counts the destination's rows instead, which takes a scan of that.
 *
 * For partitions, the ledger only keeps one from being rewritten for rows that it has already.  To
 * do that once too often is harmless, so their ledger need not cover anything.
 */
#include "postgres.h"

#include "capture/cursor/ledger.h"
#include "catalog/ledgers.h"
#include "common/secret.h"
#include "source/deparse.h"

#define FIRST_ROOM 1024
#define KNOWN_HASH_COLUMN "_incsync_known_hash"
#define NOTED_HASH_COLUMN "_incsync_noted_hash"

struct Ledger
{
	Gate gate;
	const StreamPlan *plan;
	bool starts_over; /* as the pass does, in one chunk */
	LedgerNote before;
	LedgerNote now;
	Hashes known; /* sorted */
	bits8 *is_matched;
	Hashes noted; /* in this chunk */
	size_t room;
};

typedef struct LedgerSink
{
	Sink base;
	Ledger *ledger;
	Sink *next;
	Batch *unknown;
} LedgerSink;

/* NIL if one is gone. */
static List *
find_columns(const StreamPlan *plan, const List *names)
{
	List *columns = NIL;

	foreach_ptr (const char, name, names)
		columns = lappend(columns, source_column_find(plan->table, name));
	return list_member_ptr(columns, NULL) ? NIL : columns;
}

static char *
describe_form(const StreamPlan *plan, const List *names)
{
	return psprintf("%s in %s", join_strings(source_column_types(find_columns(plan, names)), ", "),
					plan->reader->uses_own_zone ? plan->reader->time_zone : "UTC");
}

static bool
hashes_as_noted(const StreamPlan *plan, const LedgerNote *note)
{
	return note->pass != NULL && same_text(note->form, describe_form(plan, note->columns));
}

/* The lowest cursor value at which a row may still appear, or NULL for any. */
static char *
lowest_unsettled_value(const Horizon *horizon)
{
	const Cursor *cursor = horizon->plan->cursor;

	return cursor_has_values(cursor)
			   ? cursor_value_less_lookback(cursor, horizon_lowest_floor(horizon))
			   : NULL;
}

static char *
lower_value(const Cursor *cursor, char *value, char *other)
{
	if (value == NULL || other == NULL)
		return NULL;
	if (cursor_is_time_or_number(cursor))
		return cursor_lower_floor(cursor, value, other);
	return same_text(value, other) || !cursor_value_is_above(cursor, value, other) ? value : other;
}

bool
plan_uses_ledger(const StreamPlan *plan)
{
	return (stream_keeping(plan->stream) == KEEP_ROWS &&
			!capture_of(plan->stream)->delivers_events) ||
		   (stream_keeping(plan->stream) == KEEP_PARTITIONS && cursor_has_values(plan->cursor) &&
			!horizon_follows_xids(plan));
}

static char *
higher_value(const Cursor *cursor, char *value, char *other)
{
	return same_text(lower_value(cursor, value, other), value) ? other : value;
}

/* Files cannot be compared with, so a longer lookback must not reach below what was noted. */
static char *
within_earlier_ledger(const Horizon *horizon, char *value)
{
	const StreamPlan *plan = horizon->plan;

	if (destination_of(plan->stream)->compares_rows || horizon->before == NULL ||
		horizon_follows_xids(plan) || !hashes_as_noted(plan, &horizon->before->ledger))
		return value;
	return higher_value(plan->cursor, value, horizon->before->ledger.floor);
}

/* Rather than read a crowd of rows only to find each in the ledger, a pass keeps that, and reads
 * nothing. */
static bool
may_carry_over(const Horizon *horizon, const Pass *pass)
{
	const LedgerNote *before = horizon->before ? &horizon->before->ledger : NULL;

	return stream_keeping(horizon->plan->stream) == KEEP_ROWS && before != NULL &&
		   horizon->now->crowded_value != NULL && same_text(pass->to, horizon->checkpoint) &&
		   hashes_as_noted(horizon->plan, before) &&
		   same_text(lower_value(horizon->plan->cursor, before->floor, horizon->now->ledger.floor),
					 before->floor) &&
		   horizon_is_crowded_and_idle(horizon, before->floor);
}

static bool
is_carried_over(const LedgerNote *before, const LedgerNote *now)
{
	return before->pass != NULL && same_text(before->pass, now->pass);
}

/* Completes the state of a new pass, which reads those columns. */
void
ledger_plan(const Horizon *horizon, const List *columns, const Pass *pass)
{
	const StreamPlan *plan = horizon->plan;
	SourceState *state = horizon->now;
	List *names = source_column_names(list_union_ptr(columns, cursor_columns(plan->cursor)));
	char *floor =
		stream_keeping(plan->stream) == KEEP_PARTITIONS
			? cursor_value_less_lookback(plan->cursor, state->floor)
			: within_earlier_ledger(horizon, lowest_unsettled_value(&(Horizon){
												 plan, pass->next_checkpoint, state, state}));

	state->ledger = (LedgerNote){pass->started_at, floor, names, describe_form(plan, names)};
	if (may_carry_over(horizon, pass))
		state->ledger = horizon->before->ledger;
}

bool
ledger_can_resume(const StreamPlan *plan, const Pass *pass)
{
	return pass->source_state != NULL &&
		   hashes_as_noted(plan, &source_state_from_json(pass->source_state)->ledger);
}

/* If not, a row could be taken for a stored one from outside the range that is read. */
bool
stored_rows_show_cursor(const StreamPlan *plan)
{
	foreach_ptr (const char, name, plan->stream->compared_columns)
		if (plan->cursor->column != NULL && plan_origin(plan, name) == plan->cursor->column)
			return true;
	return false;
}

/* Sets the lower bound of a pass, and whether the ledger knows the delivered rows above it. */
void
ledger_choose_rows(const Horizon *horizon, Pass *pass)
{
	const StreamPlan *plan = horizon->plan;
	const Cursor *cursor = plan->cursor;
	const LedgerNote *before;
	char *lowest = NULL;

	pass->trusts_ledger = pass->into_empty;
	if (horizon->before == NULL)
		return;

	before = &horizon->before->ledger;
	if (stream_keeping(plan->stream) == KEEP_PARTITIONS)
	{
		pass->trusts_ledger = hashes_as_noted(plan, before);
		return;
	}

	if (is_carried_over(before, &horizon->now->ledger))
	{
		pass->trusts_ledger = true;
		pass->conditions = list_make1("false");
		return;
	}

	if (cursor_has_values(cursor))
		lowest = within_earlier_ledger(
			horizon,
			lower_value(cursor, lower_value(cursor, pass->from, horizon->now->ledger.floor),
						lowest_unsettled_value(horizon)));
	pass->trusts_ledger = hashes_as_noted(plan, before) &&
						  same_text(lower_value(cursor, before->floor, lowest), before->floor) &&
						  ledger_is_whole(plan->stream, before->pass, pass->started_at);
	if (!pass->trusts_ledger && destination_of(plan->stream)->compares_rows &&
		!stored_rows_show_cursor(plan))
		lowest = cursor_has_values(cursor)
					 ? lower_value(cursor, lowest, horizon->before->skipped_below)
					 : NULL;
	if (lowest == NULL)
		return;

	pass->lowest = deparse_literal(cursor->column, lowest);
	pass->conditions = list_concat(pass->conditions, cursor_range_conditions(cursor, lowest, NULL));
}

static int
compare_hashes(const void *left, const void *right, void *context)
{
	return (*(const int64 *) left > *(const int64 *) right) -
		   (*(const int64 *) left < *(const int64 *) right);
}

static bool
is_matched(const Ledger *ledger, size_t place)
{
	return ledger->is_matched[place / BITS_PER_BYTE] & (1 << (place % BITS_PER_BYTE));
}

/* Uses up one entry with this hash, if one is left.  Of equal ones, the used come first. */
static bool
match_known_row(Ledger *ledger, int64 hash)
{
	const int64 *known = ledger->known.values;
	size_t low = 0;
	size_t high = ledger->known.count;

	while (low < high)
	{
		size_t middle = low + (high - low) / 2;

		if (known[middle] < hash || (known[middle] == hash && is_matched(ledger, middle)))
			low = middle + 1;
		else
			high = middle;
	}
	if (low == ledger->known.count || known[low] != hash)
		return false;
	ledger->is_matched[low / BITS_PER_BYTE] |= 1 << (low % BITS_PER_BYTE);
	return true;
}

static void
note_hash(Ledger *ledger, int64 hash)
{
	if (ledger->noted.count == ledger->room)
	{
		ledger->room *= 2;
		ledger->noted.values = repalloc_huge(ledger->noted.values, sizeof(int64) * ledger->room);
	}
	ledger->noted.values[ledger->noted.count++] = hash;
}

/* Or whoever reads the ledger could try out masked values. */
static int64
disguised(const Ledger *ledger, Datum hash)
{
	const char *secret = ledger->plan->secret;

	return secret ? keyed_number(secret, DatumGetInt64(hash)) : DatumGetInt64(hash);
}

static void
pass_on_unknown_rows(Sink *base, const Batch *batch)
{
	LedgerSink *sink = (LedgerSink *) base;
	int known = sink->unknown->shape->nread;
	int noted = known + 1;

	batch_clear(sink->unknown);
	for (int row = 0; row < batch->nrows; row++)
	{
		const Datum *values = batch_values(batch, row);
		const bool *nulls = batch_nulls(batch, row);

		if (!nulls[noted])
			note_hash(sink->ledger, disguised(sink->ledger, values[noted]));
		if (nulls[known] || !match_known_row(sink->ledger, disguised(sink->ledger, values[known])))
			batch_add_row(sink->unknown, batch, row);
	}
	if (sink->unknown->nrows > 0)
		sink->next->write(sink->next, sink->unknown);
}

static void
finish_chunk(Sink *base)
{
	LedgerSink *sink = (LedgerSink *) base;

	sink->next->finish(sink->next);
}

/*
 * It is NULL for a row that does not meet conditions.  A partition is read later than this, so a
 * row that has changed and changed back must count as new.
 */
static SourceColumn *
hash_column(const StreamPlan *plan, const char *name, const List *hashed_names,
			const List *conditions)
{
	List *columns = find_columns(plan, hashed_names);

	if (stream_keeping(plan->stream) == KEEP_PARTITIONS && plan->table->shows_xmin)
		columns = lappend(columns, computed_column("xmin", XIDOID, "s.xmin"));
	return computed_column(name, INT8OID,
						   psprintf("(CASE WHEN %s THEN %s END)", join_conditions(conditions),
									deparse_row_hash(columns)));
}

/* It reads two hashes, since the columns may have changed since the last pass. */
static Sink *
open_gate(Gate *gate, ScanRequest *request, Sink *next, RowFocus *focus)
{
	Ledger *ledger = (Ledger *) gate;
	const StreamPlan *plan = ledger->plan;
	const char *floor = ledger->now.floor;
	LedgerSink *sink = palloc(sizeof(LedgerSink));

	*sink = (LedgerSink){
		{pass_on_unknown_rows, finish_chunk}, ledger, next, batch_create(request->shape, focus)};
	request_add_columns(
		request,
		list_make2(hash_column(plan, KNOWN_HASH_COLUMN, ledger->before.columns,
							   ledger->known.count > 0 ? NIL : list_make1("false")),
				   hash_column(plan, NOTED_HASH_COLUMN, ledger->now.columns,
							   floor ? cursor_range_conditions(plan->cursor, floor, NULL) : NIL)));
	return &sink->base;
}

/* For the checkpoint's pass.  It must be opened anew after a failed chunk. */
Ledger *
ledger_open(const StreamPlan *plan, const Checkpoint *checkpoint)
{
	const Pass *pass = checkpoint->pass;
	Ledger *ledger = palloc(sizeof(Ledger));

	*ledger = (Ledger){{open_gate},
					   plan,
					   !pass->trusts_ledger && destination_of(plan->stream)->compares_rows,
					   .now = source_state_from_json(pass->source_state)->ledger};
	ledger->room = FIRST_ROOM;
	ledger->noted.values = palloc(sizeof(int64) * ledger->room);
	if (!pass->trusts_ledger || checkpoint->value == NULL)
		return ledger;

	ledger->before = source_state_from_json(checkpoint->source_state)->ledger;
	if (is_carried_over(&ledger->before, &ledger->now))
		return ledger;

	ledger->known = ledger_load(plan->stream, ledger->before.pass);
	ledger->is_matched = palloc0(ledger->known.count / BITS_PER_BYTE + 1);
	qsort_interruptible(ledger->known.values, ledger->known.count, sizeof(int64), compare_hashes,
						NULL);
	return ledger;
}

/* For one chunk.  NULL gives NULL. */
Gate *
ledger_gate(Ledger *ledger)
{
	return ledger ? &ledger->gate : NULL;
}

/* The lowest cursor value that it notes, or NULL for any. */
const char *
ledger_floor(const Ledger *ledger)
{
	return ledger->now.floor;
}

/* In the transaction that saves the chunk's position. */
void
ledger_save_chunk(Ledger *ledger, bool is_last)
{
	const Stream *stream = ledger->plan->stream;

	Assert(is_last || !ledger->starts_over);
	if (is_carried_over(&ledger->before, &ledger->now))
		return;

	if (ledger->starts_over)
		ledgers_drop_others(stream, NULL);
	ledger_add(stream, ledger->now.pass, ledger->noted);
	if (is_last)
		ledgers_drop_others(stream, ledger->now.pass);
	ledger->noted.count = 0;
}
