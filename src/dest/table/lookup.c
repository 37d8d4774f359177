/*
 * The sink that looks each row up in the key's index as it arrives.
 *
 * It drops unchanged rows, and hands the others to INSERT ... ON CONFLICT.  Where
 * no trigger can tell the difference, it updates or adds the row itself, which saves
 * a second search; if another row or transaction is in the way, the INSERT
 * decides.  No key may come twice, since a lookup does not see the rows before it.
 */
#include "postgres.h"

#include "dest/table/sinks.h"
#include "dest/table/statements.h"
#include "dest/table/stored.h"

typedef struct LookupSink
{
	Sink base;
	const Target *target;
	bool writes_directly;
	bool takes_new_rows; /* directly too */
	Sink *upserts;
	StoredRows *stored;
	Datum update_op;
} LookupSink;

/* Put the values that differ in the replacement, and return whether there is any. */
static bool
merge_values(const LookupSink *sink, const Datum *values, const bool *nulls)
{
	bool differs = false;

	foreach_int (column, sink->stored->compared_columns)
	{
		if (!stored_row_differs(sink->stored, column, values, nulls))
			continue;
		stored_row_set(sink->stored, column, values[column], nulls[column]);
		differs = true;
	}
	return differs;
}

static bool
update_stored_row(LookupSink *sink, const Datum *values, const bool *nulls)
{
	stored_row_take_stamps(sink->stored, values, nulls);
	if (target_fills(sink->target, META_OP))
		stored_row_set(sink->stored, sink->target->metadata[META_OP], sink->update_op, false);
	if (!stored_row_replace(sink->stored))
		return false;
	sink->base.updated++;
	return true;
}

static bool
add_new_row(LookupSink *sink, const Datum *values, const bool *nulls)
{
	if (!sink->takes_new_rows || !stored_row_add(sink->stored, values, nulls))
		return false;
	sink->base.inserted++;
	return true;
}

static void
write_row(Sink *base, const Batch *batch, int row)
{
	LookupSink *sink = (LookupSink *) base;
	const Datum *values = batch_values(batch, row);
	const bool *nulls = batch_nulls(batch, row);
	bool is_stored = stored_row_find(sink->stored, values);

	if (is_stored && !merge_values(sink, values, nulls))
		return;
	if (sink->writes_directly &&
		(is_stored ? update_stored_row(sink, values, nulls) : add_new_row(sink, values, nulls)))
		return;

	/* Later rows must not overtake it, or a writer of the same keys could deadlock. */
	sink->writes_directly = false;
	staged_sink_add(sink->upserts, batch, row, is_stored ? ROW_CHANGED : ROW_NEW);
}

static void
look_up_batch(Sink *base, const Batch *batch)
{
	LookupSink *sink = (LookupSink *) base;

	stored_rows_visit(sink->stored, batch, write_row, base);
	staged_sink_write_if_full(sink->upserts);
}

static void
finish_lookups(Sink *base)
{
	LookupSink *sink = (LookupSink *) base;

	stored_rows_close(sink->stored);
	sink->upserts->finish(sink->upserts);
	base->inserted += sink->upserts->inserted;
	base->updated += sink->upserts->updated;
}

Sink *
lookup_sink_open(const Target *target, WriteMethod method, RowFocus *focus)
{
	LookupSink *sink = palloc0(sizeof(LookupSink));

	sink->base.write = look_up_batch;
	sink->base.finish = finish_lookups;
	sink->target = target;
	sink->writes_directly = method == WRITE_LOOKUP_UPDATE;
	sink->takes_new_rows = sink->writes_directly && target_takes_rows_directly(target);
	sink->upserts = staged_sink_open(target, method, focus);
	sink->stored = stored_rows_open(target);
	if (target_fills(target, META_OP))
		sink->update_op = target_metadata_datum(target, META_OP, OP_UPDATE).value;
	return &sink->base;
}
