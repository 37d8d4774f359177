/*
 * Showing what the next run would do, without doing it.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "capture/cursor/pass.h"
#include "capture/log/define.h"
#include "dest/files/partitions.h"
#include "run/deletes.h"
#include "run/evolve.h"
#include "run/order.h"
#include "stream/explain.h"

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

static char *
describe_keeping(const Stream *stream)
{
	char *key = join_identifiers(stream->key_columns);

	switch (stream_keeping(stream))
	{
		case KEEP_LATEST:
			return psprintf("Write: merge on (%s), leaving out unchanged rows", key);
		case KEEP_PERIODS:
			return psprintf("Write: a new period for each changed row of a key (%s)", key);
		case KEEP_VERSIONS:
			return psprintf("Write: a new version for each changed row of a key (%s)", key);
		default:
			return "Write: append the rows that the destination has fewer of, which takes a scan of it";
	}
}

static const char *
reason_not_to_compare(const Stream *stream, const Pass *pass)
{
	if (stream_keeping(stream) == KEEP_SNAPSHOTS)
		return "each run appends a snapshot";
	return pass->into_empty ? "the destination started empty"
							: "a ledger leaves out the rows that are delivered already";
}

static List *
describe_writing(const Target *target, WriteMethod method, const Pass *pass)
{
	char *insert = psprintf("Write SQL: %s", insert_statement(target, method != WRITE_INSERT));
	char *keeping = describe_keeping(target->stream);
	const char *reason = reason_not_to_compare(target->stream, pass);

	switch (method)
	{
		case WRITE_BULK_LOAD:
			return list_make1(psprintf("Write: bulk load, since %s", reason));
		case WRITE_INSERT:
			return list_make2(psprintf("Write: plain INSERT, since %s", reason), insert);
		case WRITE_MERGE:
			return list_make3(
				keeping, psprintf("Compare SQL: %s", compare_statement(target, false)), insert);
		case WRITE_LOOKUP:
			return list_make3(keeping, "Compare: by index lookup", insert);
		case WRITE_LOOKUP_UPDATE:
			return list_make3(keeping, "Compare: by index lookup, which updates the rows it finds",
							  insert);
		case WRITE_VERSIONS:
			return list_make2(
				keeping,
				"Compare: by index lookup of the last version; new ones are loaded in bulk");
	}
	pg_unreachable();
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

/* For a table, or for files without partitions. */
static List *
describe_chunks(const StreamPlan *plan, const Target *target, const RowShape *shape, Pass *pass)
{
	ScanRequest request =
		plan_scan(plan, target, pass, option_int(&plan->stream->options, OPT_CHUNK_ROWS));
	List *lines = NIL;

	request.shape = shape;
	if (pass->split != NULL)
		lines = list_make1("Resume: each key range from its place in incsync.ranges");
	else if (request.after != NIL)
		lines = list_make1(psprintf("Resume: after " INT64_FORMAT " rows, at %s", pass->rows,
									list_to_array_text(request.after)));
	return list_concat(lappend(lines, describe_order(&request)), describe_reading(plan, request));
}

static List *
describe_table_run(const StreamPlan *plan, const Checkpoint *checkpoint)
{
	const Transform *transform = plan->transform;
	Target *target = plan_open_target(plan, AccessShareLock);
	List *lines =
		list_make2(psprintf("Destination: %s", target->sql_name), describe_range(plan, checkpoint));

	lines = list_concat(lines, describe_chunks(plan, target, &target->shape, checkpoint->pass));
	lines = list_concat(lines,
						describe_writing(target, plan_write_method(plan, target, checkpoint->pass),
										 checkpoint->pass));
	if (deletes_are_due(plan->stream, checkpoint, false))
		lines =
			lappend(lines, psprintf("Deletes: %s, found by %s",
									option_is(&plan->stream->options, OPT_DELETES, "soft") ? "soft"
																						   : "hard",
									transform && (transform->may_filter || transform->may_repeat ||
												  !plan_key_is_traced(plan))
										? "reading all rows through the transform"
										: "checksums of key ranges"));
	target_close(target);
	return lines;
}

static List *
describe_file_run(const StreamPlan *plan, const Checkpoint *checkpoint)
{
	const Stream *stream = plan->stream;
	const Export *export = export_open(plan);
	const RowShape *shape = &export->schema->shape;
	bool rewrites = stream_keeping(stream) == KEEP_PARTITIONS;
	List *lines = list_make2(psprintf("Destination: %s", export->location->url),
							 describe_range(plan, checkpoint));

	lines = list_concat(
		lines, rewrites ? describe_reading(plan, (ScanRequest){plan->table, shape,
															   .order = partition_order(export),
															   .max_rows = ALL_ROWS})
						: describe_chunks(plan, NULL, shape, checkpoint->pass));
	lines = lappend(
		lines,
		psprintf("Write: %s, as %s with compression %s",
				 !rewrites		  ? "new files"
				 : export->column ? psprintf("each partition of %s that has changed rows, whole",
											 quote_identifier(export->label))
								  : "all files, if any row has changed",
				 stream_option(stream, OPT_FORMAT), stream_option(stream, OPT_COMPRESSION)));
	lines = lappend(lines, psprintf("Columns: %s", export_describe_columns(export)));
	return deletes_are_due(stream, checkpoint, false)
			   ? lappend(lines, "Deletes: hard, found by counting the rows of each partition")
			   : lines;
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

/* Lines of text. */
List *
explain_stream(const Stream *stream)
{
	StreamPlan *plan = plan_open(stream);
	PassRequest preparation = {0};
	Checkpoint *checkpoint = pass_prepare(plan, &preparation);
	List *lines = NIL;
	ListCell *cell;

	if (!stream_follows_log(stream) || checkpoint->value == NULL)
		lines = stream_writes_files(stream) ? describe_file_run(plan, checkpoint)
											: describe_table_run(plan, checkpoint);
	if (stream_follows_log(stream))
		lines = list_concat(lines, describe_log_run(plan, checkpoint));

	lines = lcons(psprintf("Source: %s in %s",
						   plan->table->is_query ? "a query" : plan->table->sql_name,
						   reader_label(plan->reader)),
				  lines);
	foreach (cell, list_concat(schema_warnings(plan), preparation.warnings))
		lines = lappend(lines, psprintf("Warning: %s", ((Warning *) lfirst(cell))->message));
	plan_close(plan);
	return lines;
}
