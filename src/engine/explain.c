/*
 * Showing what the next run would do, without doing it.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "nodes/makefuncs.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"

#include "engine/deletes.h"
#include "engine/evolve.h"
#include "engine/explain.h"
#include "engine/pass.h"

static char *
describe_range(const StreamPlan *plan, const Checkpoint *checkpoint)
{
	const Pass *pass = checkpoint->pass;
	const char *cursor = stream_option(plan->stream, OPT_CURSOR_COLUMN);

	if (pass->reads_all)
		return pstrdup("Range: all rows");
	if (plan->cursor->kind == CURSOR_XMIN)
		return psprintf("Range: rows written by transaction %s or a later one", pass->from);
	if (pass->to == NULL)
		return psprintf("Range: none, since no row has a value in %s", cursor);
	if (pass->from == NULL)
		return psprintf("Range: first copy, of %s up to %s", cursor, pass->to);
	return psprintf("Range: %s from %s up to %s (checkpoint %s%s%s)", cursor, pass->from, pass->to,
					checkpoint->value, plan->cursor->lookback ? ", lookback " : "",
					plan->cursor->lookback ? plan->cursor->lookback : "");
}

static char *
describe_transfer(const StreamPlan *plan, const Scan *scan)
{
	const char *way = plan->reader->source ? "binary COPY" : "in-process";
	List *as_text = NIL;
	ListCell *cell;

	foreach (cell, scan_layout(scan)->fields)
		if (((ScanField *) lfirst(cell))->as_text)
			as_text = lappend(as_text, ((ScanField *) lfirst(cell))->column->name);
	return psprintf("Transfer: %s%s%s", way, as_text ? "; as text: " : "",
					join_identifiers(as_text));
}

static List *
describe_writing(const Target *target, WriteMethod method)
{
	char *insert = psprintf("Write SQL: %s", insert_statement(target, method != WRITE_INSERT));
	char *merge = psprintf("Write: merge on (%s), leaving out unchanged rows",
						   join_identifiers(target->stream->key_columns));

	switch (method)
	{
		case WRITE_BULK_LOAD:
			return list_make1("Write: bulk load, since the destination started empty");
		case WRITE_INSERT:
			return list_make2("Write: plain INSERT, since the destination started empty", insert);
		case WRITE_MERGE:
			return list_make3(merge, psprintf("Compare SQL: %s", compare_statement(target)),
							  insert);
		case WRITE_LOOKUP:
			return list_make3(merge, "Compare: by index lookup", insert);
		case WRITE_LOOKUP_UPDATE:
			return list_make3(merge, "Compare: by index lookup, which updates the rows it finds",
							  insert);
	}
	pg_unreachable();
}

/* Lines of text. */
List *
explain_stream(const Stream *stream)
{
	StreamPlan *plan = plan_open(stream);
	PassRequest preparation = {0};
	Checkpoint *checkpoint = pass_prepare(plan, &preparation);
	Target *target = plan_open_target(plan, AccessShareLock);
	ScanRequest request =
		plan_scan(plan, target, checkpoint->pass, option_int(&stream->options, OPT_CHUNK_ROWS));
	Scan *scan = scan_create(plan->reader, &request);
	List *lines;
	ListCell *cell;

	lines =
		list_make3(psprintf("Source: %s in %s", plan->table->sql_name, reader_label(plan->reader)),
				   psprintf("Destination: %s", target->sql_name), describe_range(plan, checkpoint));
	if (request.after != NIL)
		lines = lappend(lines, psprintf("Resume: after " INT64_FORMAT " rows, at %s",
										checkpoint->pass->rows, list_to_array_text(request.after)));
	lines = lappend(lines, psprintf("Order: %s, in chunks of " INT64_FORMAT " rows",
									join_identifiers(source_column_names(request.order)),
									request.max_rows));
	lines = lappend(lines, describe_transfer(plan, scan));
	lines = lappend(lines, psprintf("Read SQL: %s", scan_sql(scan)));
	lines = list_concat(
		lines, describe_writing(target, plan_write_method(plan, target, checkpoint->pass)));
	if (deletes_are_due(stream, checkpoint, false))
		lines = lappend(
			lines, psprintf("Deletes: %s, found by checksums of key ranges",
							option_is(&stream->options, OPT_DELETES, "soft") ? "soft" : "hard"));
	foreach (cell, list_concat(schema_warnings(plan), preparation.warnings))
		lines = lappend(lines, psprintf("Warning: %s", ((Warning *) lfirst(cell))->message));

	target_close(target);
	plan_close(plan);
	return lines;
}

/* to_jsonb learns the type of its argument from the calling expression. */
static FmgrInfo *
prepare_to_jsonb(void)
{
	FmgrInfo *function = palloc(sizeof(FmgrInfo));
	List *arguments = list_make1(makeNullConst(RECORDOID, -1, InvalidOid));

	fmgr_info(F_TO_JSONB, function);
	fmgr_info_set_expr((Node *) makeFuncExpr(F_TO_JSONB, JSONBOID, arguments, InvalidOid,
											 InvalidOid, COERCE_EXPLICIT_CALL),
					   function);
	return function;
}

static void
output_as_json(const Batch *batch, int nrows, Tuplestorestate *output, TupleDesc descriptor)
{
	MemoryContext context = MemoryContextSwitchTo(batch->memory);
	FmgrInfo *to_jsonb = prepare_to_jsonb();
	TupleDesc columns = BlessTupleDesc(batch->shape->columns);

	for (int row = 0; row < nrows; row++)
	{
		HeapTuple tuple =
			heap_form_tuple(columns, batch_values(batch, row), batch_nulls(batch, row));
		Datum json = FunctionCall1(to_jsonb, HeapTupleGetDatum(tuple));
		bool isnull = false;

		tuplestore_putvalues(output, descriptor, &json, &isnull);
	}
	MemoryContextSwitchTo(context);
}

/* The first rows of the next run, in the destination's types, each as one jsonb. */
void
preview_stream(const Stream *stream, int max_rows, Tuplestorestate *output, TupleDesc descriptor)
{
	StreamPlan *plan = plan_open(stream);
	PassRequest preparation = {0};
	Pass *pass = pass_prepare(plan, &preparation)->pass;
	Target *target = plan_open_target(plan, AccessShareLock);
	ScanRequest request = plan_scan(plan, target, pass, max_rows);
	Scan *scan = scan_create(plan->reader, &request);
	RowFocus focus = {0};
	Batch *batch = batch_create(&target->shape, &focus);

	while (scan_next_batch(scan, batch))
	{
		int nrows = Min(batch->nrows, max_rows);

		output_as_json(batch, nrows, output, descriptor);
		max_rows -= nrows;
	}
	target_close(target);
	plan_close(plan);
}
