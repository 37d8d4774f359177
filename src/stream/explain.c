/*
 * Showing what the next run would do, without doing it.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "capture/cursor/pass.h"
#include "capture/log/define.h"
#include "run/evolve.h"
#include "run/order.h"
#include "source/mask.h"
#include "stream/dynamic.h"
#include "stream/inspect.h"
#include "stream/kinds.h"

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

	foreach_ptr (const ScanField, field, scan_layout(scan)->fields)
		if (field->as_text)
			as_text = lappend(as_text, field->column->name);
	return psprintf("Transfer: %s%s%s", way, as_text ? "; as text: " : "",
					join_identifiers(as_text));
}

static char *
describe_order(const ScanRequest *request)
{
	return psprintf("Order: %s, in %s",
					request->order ? join_identifiers(source_column_names(request->order)) : "any",
					request->max_rows == ALL_ROWS
						? "one chunk"
						: psprintf("chunks of " INT64_FORMAT " rows", request->max_rows));
}

static List *
describe_reading(const StreamPlan *plan, ScanRequest request)
{
	Scan *scan;
	List *lines;

	request.shape = plan_read_shape(plan, request.shape);
	scan = scan_create(plan->reader, &request);
	lines = list_make2(describe_transfer(plan, scan), psprintf("Read SQL: %s", scan_sql(scan)));
	if (plan->transform != NULL)
		lines =
			lappend(lines, psprintf("Transform: revision %d: %s", plan->stream->transform->number,
									plan->stream->transform->sql));
	return lines;
}

static List *
describe_chunks(const StreamPlan *plan, const Destination *destination, Pass *pass)
{
	ScanRequest request =
		plan_scan(plan, destination, pass, option_int(&plan->stream->options, OPT_CHUNK_ROWS));
	List *lines = NIL;

	if (pass->split != NULL)
		lines = list_make1("Resume: each key range from its place in incsync.ranges");
	else if (request.after != NIL && plan->secret != NULL)
	{
		lines = list_make1(psprintf("Resume: after " INT64_FORMAT
									" rows, at a key that the SQL below leaves out",
									pass->rows));
		request.after = NIL;
	}
	else if (request.after != NIL)
		lines = list_make1(psprintf("Resume: after " INT64_FORMAT " rows, at %s", pass->rows,
									list_to_array_text(request.after)));
	return list_concat(lappend(lines, describe_order(&request)), describe_reading(plan, request));
}

static List *
describe_pass(const StreamPlan *plan, const Checkpoint *checkpoint)
{
	Destination *destination = destination_open(plan, AccessShareLock);
	List *lines = list_make2(psprintf("Destination: %s", destination->name),
							 describe_range(plan, checkpoint));

	lines = list_concat(
		lines, stream_keeping(plan->stream) == KEEP_PARTITIONS
				   ? describe_reading(plan, (ScanRequest){plan->table, destination->shape,
														  .order = destination->partition_order,
														  .max_rows = ALL_ROWS})
				   : describe_chunks(plan, destination, checkpoint->pass));
	if (destination->methods->explain != NULL)
		lines = list_concat(lines, destination->methods->explain(destination, checkpoint));
	destination_close(destination);
	return lines;
}

/* A copy comes first if there is no position yet. */
static List *
describe_log_run(const StreamPlan *plan, const Checkpoint *checkpoint)
{
	const Stream *stream = plan->stream;
	const SlotRecord *record = log_record_of(stream);
	List *lines =
		list_make1(psprintf("Log: the transactions after %s, from slot %s and publication %s",
							checkpoint->value ? checkpoint->value : "the copy", record->slot,
							quote_identifier(record->publication)));

	return lappend(
		lines,
		psprintf("Apply: to %s, %s", stream_option(stream, OPT_DESTINATION),
				 stream_appends_events(stream)
					 ? "a row for each event"
					 : psprintf(stream_keeps_history(stream)
									? "a period for each version of a key (%s), with deletes %s"
									: "the last state of each key (%s), with deletes %s",
								join_identifiers(stream->key_columns),
								stream_option(stream, OPT_DELETES))));
}

static List *
describe_masks(const StreamPlan *plan)
{
	List *masks = NIL;

	foreach_ptr (const SourceColumn, column, plan->table->columns)
		if (column->mask != NULL)
			masks = lappend(masks, psprintf("%s (%s)", quote_identifier(column->name),
											mask_kind_name(column->mask->kind)));
	return masks ? list_make1(psprintf("Mask: %s", join_strings(masks, ", "))) : NIL;
}

static List *
describe_run(const Stream *stream)
{
	StreamPlan *plan = plan_open(stream);
	PassRequest preparation = {0};
	Checkpoint *checkpoint = pass_prepare(plan, &preparation);
	List *lines = NIL;

	if (!stream_follows_log(stream) || checkpoint->value == NULL)
		lines = describe_pass(plan, checkpoint);
	if (stream_follows_log(stream))
		lines = list_concat(lines, describe_log_run(plan, checkpoint));

	lines = list_concat(describe_masks(plan), lines);
	lines = lcons(psprintf("Source: %s in %s",
						   plan->table->is_query ? "a query" : plan->table->sql_name,
						   reader_label(plan->reader)),
				  lines);
	foreach_ptr (const Warning, warning, list_concat(schema_warnings(plan), preparation.warnings))
		lines = lappend(lines, psprintf("Warning: %s", warning->message));
	plan_close(plan);
	return lines;
}

/* Lines of text. */
List *
explain_stream(const Stream *stream)
{
	return stream_is_dynamic(stream) ? dynamic_explain(stream) : describe_run(stream);
}
