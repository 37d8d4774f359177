/*
 * The source's side of partitions: counting their rows, picking them, and cutting a scan into them.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "common/settings.h"
#include "dest/files/partitions.h"
#include "source/deparse.h"

#define TIME_COLUMN "_incsync_partition_time"

typedef struct Cutter
{
	Gate gate;
	const Export *export;
	PartitionCallback callback;
	void *context;
} Cutter;

typedef struct CutterSink
{
	Sink base;
	const Cutter *cutter;
	Sink *next;
	Batch *batch;

	/* Of the current partition. */
	Timestamp start;
	Timestamp end;
	int64 rows;
} CutterSink;

/* As SQL.  NULL where the column's own values are cut. */
static char *
foreign_zone(const Export *export)
{
	const char *zone = stream_option(export->plan->stream, OPT_PARTITION_TIMEZONE);

	return export->column->base_type != TIMESTAMPTZOID || strcmp(zone, "UTC") == 0
			   ? NULL
			   : quote_literal_cstr(zone);
}

/* The local time of a row.  In UTC it may be an instant, which has the same bits. */
SourceColumn *
partition_time_column(const Export *export)
{
	const SourceColumn *column = export->column;

	if (column == NULL)
		return computed_column(TIME_COLUMN, TIMESTAMPOID, "NULL::pg_catalog.timestamp");
	if (foreign_zone(export) != NULL)
		return computed_column(
			TIME_COLUMN, TIMESTAMPOID,
			psprintf("pg_catalog.timezone(%s, %s)", foreign_zone(export), deparse_value(column)));
	if (column->base_type == DATEOID)
		return computed_column(TIME_COLUMN, TIMESTAMPOID,
							   psprintf("%s::pg_catalog.timestamp", deparse_value(column)));
	return computed_column(TIME_COLUMN, column->base_type, deparse_value(column));
}

/* When clocks go back, local time does not rise with the column. */
List *
partition_order(const Export *export)
{
	if (export->column == NULL)
		return NIL;
	return list_make1(foreign_zone(export) ? partition_time_column(export) : export->column);
}

/*
 * The local time under the zone's offsets of the day before, that day and the next, for
 * LEAST or GREATEST.
 */
static char *
possible_instants(const char *zone, const char *time)
{
	List *instants = NIL;

	for (int hours = -HOURS_PER_DAY; hours <= HOURS_PER_DAY; hours += HOURS_PER_DAY)
		instants = lappend(
			instants,
			psprintf(
				"pg_catalog.timezone(%s, %s OPERATOR(pg_catalog.+) '%d hours'::pg_catalog.interval) OPERATOR(pg_catalog.-) '%d hours'::pg_catalog.interval",
				zone, time, hours, hours));
	return join_strings(instants, ", ");
}

static char *
range_condition(const Export *export, Timestamp start, Timestamp end)
{
	const SourceColumn *time = partition_time_column(export);
	const char *zone = foreign_zone(export);
	char *from = deparse_literal(time, value_to_fixed_text(TimestampGetDatum(start), time->type));
	char *to = deparse_literal(time, value_to_fixed_text(TimestampGetDatum(end), time->type));

	if (zone == NULL)
		return join_conditions(list_make2(deparse_compare(export->column, ">=", from),
										  deparse_compare(export->column, "<", to)));

	/* The first two are for an index. */
	return join_conditions(list_make4(
		deparse_compare(export->column, ">=", psprintf("LEAST(%s)", possible_instants(zone, from))),
		deparse_compare(export->column, "<", psprintf("GREATEST(%s)", possible_instants(zone, to))),
		deparse_compare(time, ">=", from), deparse_compare(time, "<", to)));
}

/* SQL for the rows of these, which come by rising start. */
char *
partitions_condition(const Export *export, const List *partitions)
{
	List *ranges = NIL;

	if (export->column == NULL)
		return "true";
	for (int next = 0; next < list_length(partitions);)
	{
		Timestamp start = ((Partition *) list_nth(partitions, next))->start;
		Timestamp end = start;

		if (start == DEFAULT_PARTITION)
		{
			ranges = lappend(ranges, deparse_null_test(export->column, true));
			break;
		}
		for (; next < list_length(partitions) &&
			   ((Partition *) list_nth(partitions, next))->start == end;
			 next++)
			end = partition_end(export->location, end);
		ranges = lappend(ranges, psprintf("(%s)", range_condition(export, start, end)));
	}
	return join_strings(ranges, " OR ");
}

Partition *
make_partition(const Export *export, Timestamp start, int64 rows)
{
	Partition *partition = palloc(sizeof(Partition));

	*partition = (Partition){start, partition_folder(export->location, export->label, start), rows,
							 .pending_rows = rows};
	return partition;
}

static char *
truncated_time(const Export *export)
{
	const SourceColumn *time = partition_time_column(export);
	char *value = deparse_column(time);

	if (export->column == NULL)
		return value;
	if (time->type == TIMESTAMPTZOID && export->plan->reader->uses_own_zone)
		value = psprintf("pg_catalog.timezone('UTC', %s)", value);
	return psprintf("pg_catalog.date_trunc('%s', %s)", partition_unit(export->location), value);
}

/* Those that have rows which meet conditions, by rising start, with the number of such rows. */
List *
partitions_at_source(const Export *export, const SourceTable *table, const List *conditions)
{
	TextRows *rows = reader_query(
		export->plan->reader, QUERY_DATA,
		psprintf(
			"SELECT * FROM (SELECT %s, pg_catalog.count(*) FROM %s WHERE %s GROUP BY 1 OFFSET 0) g ORDER BY 1",
			truncated_time(export), deparse_from(table), join_conditions(conditions)));
	List *partitions = NIL;
	Partition *last = NULL;

	for (int row = 0; row < rows->nrows; row++)
	{
		const char *time = rows_text(rows, row, 0);
		Timestamp start =
			time ? partition_start(export->location,
								   DatumGetTimestamp(value_from_text(time, TIMESTAMPOID)))
				 : DEFAULT_PARTITION;

		if (last == NULL || last->start != start)
		{
			last = make_partition(export, start, 0);
			partitions = lappend(partitions, last);
		}
		last->pending_rows = last->source_rows += rows_int(rows, row, 1);
	}
	return partitions;
}

static int
compare_with_partition(const void *start, const void *cell)
{
	return timestamp_cmp_internal(*(const Timestamp *) start,
								  ((const Partition *) lfirst((const ListCell *) cell))->start);
}

/* In a list by rising start.  NULL if it is not there. */
Partition *
partitions_find(const List *partitions, Timestamp start)
{
	const ListCell *cell = partitions
							   ? bsearch(&start, list_head(partitions), list_length(partitions),
										 sizeof(ListCell), compare_with_partition)
							   : NULL;

	return cell ? lfirst(cell) : NULL;
}

static void
pass_on_batch(const CutterSink *sink)
{
	if (sink->batch->nrows > 0)
		sink->next->write(sink->next, sink->batch);
	batch_clear(sink->batch);
}

static void
end_partition(Sink *base)
{
	CutterSink *sink = (CutterSink *) base;

	if (sink->rows == 0)
		return;
	pass_on_batch(sink);
	sink->next->finish(sink->next);
	sink->cutter->callback(sink->cutter->context, sink->start, sink->rows);
	sink->rows = 0;
}

static void
begin_partition(CutterSink *sink, bool is_default, Timestamp time)
{
	const Location *location = sink->cutter->export->location;
	Timestamp start = is_default ? DEFAULT_PARTITION : partition_start(location, time);

	/* Its second part would replace the first. */
	if (start <= sink->start)
		ereport(
			ERROR,
			(errcode(ERRCODE_DATA_EXCEPTION),
			 errmsg("the source did not return its rows in the order of the partition column"),
			 errhint(
				 "Choose a partition_column whose value is stored, and the same each time that it is read.")));
	end_partition(&sink->base);
	sink->start = start;
	sink->end = is_default ? DEFAULT_PARTITION : partition_end(location, start);
}

static void
cut_batch(Sink *base, const Batch *batch)
{
	CutterSink *sink = (CutterSink *) base;
	int column = sink->batch->shape->nread;

	for (int row = 0; row < batch->nrows; row++)
	{
		bool is_default = batch_nulls(batch, row)[column];
		Timestamp time = is_default ? 0 : DatumGetTimestamp(batch_values(batch, row)[column]);

		if (is_default ? sink->start != DEFAULT_PARTITION : time < sink->start || time >= sink->end)
			begin_partition(sink, is_default, time);
		batch_add_row(sink->batch, batch, row);
		sink->rows++;
	}
	pass_on_batch(sink);
}

static Sink *
open_cutter(Gate *gate, ScanRequest *request, Sink *next, RowFocus *focus)
{
	const Cutter *cutter = (const Cutter *) gate;
	CutterSink *sink = palloc(sizeof(CutterSink));

	*sink = (CutterSink){{cut_batch, end_partition},		  cutter,	  next,
						 batch_create(request->shape, focus), DT_NOBEGIN, DT_NOBEGIN};
	request_add_columns(request, list_make1(partition_time_column(cutter->export)));
	return &sink->base;
}

Gate *
partition_gate(const Export *export, PartitionCallback callback, void *context)
{
	Cutter *cutter = palloc(sizeof(Cutter));

	*cutter = (Cutter){{open_cutter}, export, callback, context};
	return &cutter->gate;
}
