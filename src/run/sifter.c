/*
 * The sink that puts the rows of a scan through a sieve.
 *
 * A value that cannot be converted would end the scan. So rows come as text, and are converted,
 * transformed and written a piece at a time, as often as the sieve asks.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/tuptable.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "common/list.h"
#include "common/settings.h"
#include "common/stage.h"
#include "run/quarantine.h"
#include "source/convert.h"
#include "transform/apply.h"

/* A piece with a bad row is written about four times, and each piece is a subtransaction. */
#define PIECE_ROWS 10000

typedef struct Sifter
{
	Sink base;
	Sieve sieve;
	FlowRequest request;
	Quarantine *quarantine; /* NULL if bad rows are only skipped */
	Flow *flow;
	TupleDesc descriptor; /* of the texts: the columns of batch, and then the key */
	bool has_bytes;
	ColumnInput *inputs;
	Batch *batch;
	List *columns; /* of the source, for those of batch */

	/* For one piece. */
	MemoryContext memory;
	Tuplestorestate *piece;
	TupleTableSlot *slot;
	Sink written; /* the counts of the last try */
} Sifter;

/* Leaves it to the sifter to finish the next one. */
typedef struct Relay
{
	Sink base;
	Sink *next; /* may be NULL */
} Relay;

static void
relay_batch(Sink *base, const Batch *batch)
{
	Sink *next = ((Relay *) base)->next;

	if (next != NULL)
		next->write(next, batch);
}

static char *
text_of(const Sifter *sifter, int column, bool may_fail)
{
	const text *value =
		sifter->slot->tts_isnull[column] ? NULL : DatumGetTextPP(sifter->slot->tts_values[column]);

	if (value == NULL || !sifter->has_bytes || column >= sifter->batch->shape->nread)
		return value ? text_to_cstring(value) : NULL;
	return decode_text(VARDATA_ANY(value), (int) VARSIZE_ANY_EXHDR(value),
					   sifter->request.plan->reader->encoding, may_fail);
}

/* A row from disk is a copy, which must last until the next is read. */
static void
read_row(const Sifter *sifter, int skipped)
{
	MemoryContext context = MemoryContextSwitchTo(sifter->memory);

	if (!tuplestore_skiptuples(sifter->piece, skipped, true) ||
		!tuplestore_gettupleslot(sifter->piece, true, false, sifter->slot))
		elog(ERROR, "a piece lacks a row");
	slot_getallattrs(sifter->slot);
	MemoryContextSwitchTo(context);
}

static void
convert_row(const Sifter *sifter)
{
	Batch *batch = sifter->batch;

	for (int i = 0; i < batch->shape->nread; i++)
	{
		ColumnInput *input = &sifter->inputs[i];
		char *text;

		focus_enter_column(batch, input);
		text = text_of(sifter, input->column, false);
		batch->bytes += text ? strlen(text) : 0;
		batch_values(batch, batch->nrows)[input->column] =
			column_input_from_text(input, text, &batch_nulls(batch, batch->nrows)[input->column]);
		focus_leave_column(batch, input);
	}
	batch_finish_row(batch);
}

/* Returns the last row that it has taken. */
static int
fill_batch(const Sifter *sifter, const Bitmapset *rows, int last)
{
	int level = settings_push_fixed_text();
	MemoryContext context;

	batch_clear(sifter->batch);
	context = MemoryContextSwitchTo(sifter->batch->memory);
	for (int row; !batch_is_full(sifter->batch) && (row = bms_next_member(rows, last)) >= 0;
		 last = row)
	{
		read_row(sifter, row - last - 1);
		convert_row(sifter);
	}
	MemoryContextSwitchTo(context);
	settings_pop(level);
	return last;
}

/* Finishes the sink. */
static void
pass_rows(const Sifter *sifter, const Bitmapset *rows, Sink *sink, int64 *rows_made)
{
	const FlowRequest *request = &sifter->request;

	if (request->plan->transform != NULL)
		sink = transform_sink_open(
			&(TransformRequest){request->plan->transform, sifter->batch->shape, request->scan.shape,
								request->keeps_order, sink, request->focus, rows_made});
	tuplestore_rescan(sifter->piece);
	for (int last = -1; bms_next_member(rows, last) >= 0;)
	{
		CHECK_FOR_INTERRUPTS();
		last = fill_batch(sifter, rows, last);
		sink->write(sink, sifter->batch);
	}
	sink->finish(sink);
}

static void
try_rows(Sieve *sieve, const Bitmapset *rows)
{
	Sifter *sifter = (Sifter *) ((char *) sieve - offsetof(Sifter, sieve));
	SinkMaker *maker = sifter->request.maker;
	Relay nowhere = {{relay_batch, sink_holds_nothing_back}, sifter->request.trial};
	Sink *sink = maker ? maker->open(maker) : &nowhere.base;
	int64 rows_made = 0;

	pass_rows(sifter, rows, sink, &rows_made);
	if (maker != NULL)
		quarantine_check_rows(sifter->quarantine);
	sifter->written = *sink;
}

static void
reject_row(const Sifter *sifter, char *const *key, ErrorData *error)
{
	List *columns = NIL;
	List *values = NIL;

	foreach_ptr (SourceColumn, column, sifter->columns)
	{
		char *text = text_of(sifter, foreach_current_index(column), true);

		if (text == NULL && !sifter->slot->tts_isnull[foreach_current_index(column)])
			continue;
		columns = lappend(columns, column);
		values = lappend(values, text);
	}
	quarantine_reject(sifter->quarantine, key, columns, values, error);
}

/* In their order, since a later row may be the newer version of an earlier one. */
static void
note_outcomes(const Sifter *sifter, ErrorData **errors, int count)
{
	MemoryContext context = MemoryContextSwitchTo(sifter->batch->memory);
	int length = list_length(sifter->quarantine->finding);

	tuplestore_rescan(sifter->piece);
	for (int row = 0; row < count; row++)
	{
		char **key;

		if (row % BATCH_MAX_ROWS == 0)
			batch_clear(sifter->batch);
		read_row(sifter, 0);
		key = palloc(sizeof(char *) * length);
		for (int place = 0; place < length; place++)
			key[place] = text_of(sifter, sifter->batch->shape->nread + place, false);
		if (errors != NULL && errors[row] != NULL)
			reject_row(sifter, key, errors[row]);
		else
			quarantine_clear(sifter->quarantine, key);
	}
	MemoryContextSwitchTo(context);
}

static void
pass_good_rows(const Sifter *sifter, ErrorData **errors, int count)
{
	Relay relay = {{relay_batch, sink_holds_nothing_back}, sifter->request.sink};
	Bitmapset *good = bms_add_range(NULL, 0, count - 1);

	for (int row = 0; errors != NULL && row < count; row++)
		if (errors[row] != NULL)
			good = bms_del_member(good, row);
	sifter->flow->rows_skipped += count - bms_num_members(good);
	pass_rows(sifter, good, &relay.base, &sifter->flow->rows_delivered);
}

static void
sift_piece(Sifter *sifter)
{
	MemoryContext context = MemoryContextSwitchTo(sifter->memory);
	int count = (int) tuplestore_tuple_count(sifter->piece);
	SinkMaker *maker = sifter->request.maker;
	ErrorData **errors = sieve_write(&sifter->sieve, count);

	if (maker == NULL)
		pass_good_rows(sifter, errors, count);
	else
	{
		maker->totals.inserted += sifter->written.inserted;
		maker->totals.updated += sifter->written.updated;
		maker->totals.superseded += sifter->written.superseded;
		if (errors != NULL || sifter->quarantine->count > 0)
			note_outcomes(sifter, errors, count);
	}
	ExecClearTuple(sifter->slot);
	tuplestore_end(sifter->piece);
	sifter->piece = NULL;
	MemoryContextSwitchTo(context);
	MemoryContextReset(sifter->memory);
}

static void
add_to_piece(Sink *base, const Batch *batch)
{
	Sifter *sifter = (Sifter *) base;
	const SinkMaker *maker = sifter->request.maker;

	if (sifter->piece == NULL)
		sifter->piece = stage_create(sifter->memory);
	for (int row = 0; row < batch->nrows; row++)
		stage_add(sifter->piece, sifter->descriptor, batch, row, 0);
	if ((maker == NULL || !maker->needs_all_rows) &&
		(tuplestore_tuple_count(sifter->piece) >= PIECE_ROWS ||
		 stage_is_full(sifter->piece, sifter->memory)))
		sift_piece(sifter);
}

static void
finish_sifting(Sink *base)
{
	Sifter *sifter = (Sifter *) base;

	if (sifter->piece != NULL)
		sift_piece(sifter);
	if (sifter->request.maker == NULL)
		sifter->request.sink->finish(sifter->request.sink);
}

static void
ask_for_texts(const Sifter *sifter, ScanRequest *scan, const RowShape *read)
{
	const List *finding = sifter->quarantine ? sifter->quarantine->finding : NIL;
	RowShape *texts = palloc(sizeof(RowShape));

	*texts = (RowShape){CreateTemplateTupleDesc(read->nread + list_length(finding))};
	foreach_ptr (const SourceColumn, column, list_concat_copy(sifter->columns, finding))
	{
		bool is_bytes = sifter->has_bytes && texts->nread < read->nread;

		TupleDescInitEntry(texts->columns, (AttrNumber) ++texts->nread, column->name,
						   is_bytes ? BYTEAOID : TEXTOID, -1, 0);
	}
	scan->table =
		source_table_with(scan->table, list_concat_copy(scan->table->columns, finding), NULL);
	scan->shape = texts;
	scan->raw_for = read;
	scan->nprinted = list_length(finding);
}

Sink *
sifter_open(const FlowRequest *request, ScanRequest *scan, Flow *flow)
{
	const StreamPlan *plan = request->plan;
	const RowShape *read = plan_read_shape(plan, scan->shape);
	Quarantine *quarantine = request->maker ? request->maker->quarantine : NULL;
	Sifter *sifter = palloc(sizeof(Sifter));

	*sifter =
		(Sifter){{add_to_piece, finish_sifting},
				 quarantine ? quarantine_sieve(quarantine)
							: (Sieve){plan->stream, request->focus, .most_refusals = PG_INT32_MAX},
				 *request,
				 quarantine,
				 flow,
				 .has_bytes = plan->reader->encoding != GetDatabaseEncoding(),
				 .inputs = column_inputs_create(scan_layout_of_texts(plan->table, read), false),
				 .batch = batch_create(read, request->focus),
				 .columns = plan_read_columns(plan, scan->shape),
				 .memory = AllocSetContextCreate(CurrentMemoryContext, "incsync piece",
												 ALLOCSET_DEFAULT_SIZES)};
	sifter->sieve.write = try_rows;
	ask_for_texts(sifter, scan, read);
	sifter->descriptor = stage_descriptor(scan->shape);
	sifter->slot = MakeSingleTupleTableSlot(sifter->descriptor, &TTSOpsMinimalTuple);
	return &sifter->base;
}
