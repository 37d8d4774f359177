/*
 * The sink that adds versions to a plain history table, as the SQL of history.c would.  It finds
 * the last version through the index, and loads the new ones in bulk.  No key may come twice.
 */
#include "postgres.h"

#include "utils/datum.h"
#include "utils/timestamp.h"

#include "common/error.h"
#include "dest/table/sinks.h"
#include "dest/table/stored.h"

typedef struct VersionsSink
{
	Sink base;
	const Target *target;
	bool has_periods;
	StoredRows *stored;
	Sink *loader;
	Batch *versions;
	Datum update_op;
	Datum delete_op;
} VersionsSink;

static bool
last_version_is_current(const VersionsSink *sink)
{
	const int *metadata = sink->target->metadata;
	NullableDatum op;

	if (sink->has_periods)
		return stored_row_value(sink->stored, metadata[META_VALID_TO]).isnull;
	op = stored_row_value(sink->stored, metadata[META_OP]);
	return op.isnull || !datum_image_eq(op.value, sink->delete_op, false, -1);
}

static bool
differs_from_last_version(const VersionsSink *sink, const Datum *values, const bool *nulls)
{
	foreach_int (column, sink->stored->compared_columns)
		if (stored_row_differs(sink->stored, column, values, nulls))
			return true;
	return false;
}

/* A clock may step back, and periods must not. */
static Datum
start_after_last_version(const VersionsSink *sink, Datum now)
{
	NullableDatum from = stored_row_value(sink->stored, sink->target->metadata[META_VALID_FROM]);
	NullableDatum to = stored_row_value(sink->stored, sink->target->metadata[META_VALID_TO]);
	TimestampTz start = DatumGetTimestampTz(now);

	if (!from.isnull && DatumGetTimestampTz(from.value) >= start)
		start =
			DatumGetTimestampTz(from.value) + !TIMESTAMP_IS_NOEND(DatumGetTimestampTz(from.value));
	return TimestampTzGetDatum(to.isnull ? start : Max(start, DatumGetTimestampTz(to.value)));
}

static void
close_last_version(const VersionsSink *sink, const Datum *values, const bool *nulls)
{
	const int *metadata = sink->target->metadata;

	stored_row_set(sink->stored, metadata[META_VALID_TO], values[metadata[META_VALID_FROM]], false);
	stored_row_take_stamps(sink->stored, values, nulls);
	if (!stored_row_replace(sink->stored))
		ereport_domain(
			ERROR, ERROR_TRANSIENT,
			(errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			 errmsg("another transaction changed a current row of %s", sink->target->sql_name),
			 errhint("Run the stream again.")));
}

static void
add_version(Sink *base, const Batch *batch, int row)
{
	VersionsSink *sink = (VersionsSink *) base;
	const int *metadata = sink->target->metadata;
	const bool *nulls = batch_nulls(batch, row);
	bool has_last = stored_row_find(sink->stored, batch_values(batch, row));
	bool replaces = has_last && last_version_is_current(sink);
	Datum *values = batch_values(sink->versions, sink->versions->nrows);

	if (replaces && !differs_from_last_version(sink, batch_values(batch, row), nulls))
		return;

	batch_add_row(sink->versions, batch, row);
	if (metadata[META_OP] >= 0)
		values[metadata[META_OP]] =
			replaces ? sink->update_op : batch_values(batch, row)[metadata[META_OP]];
	if (sink->has_periods)
	{
		Datum now = batch_values(batch, row)[metadata[META_VALID_FROM]];

		values[metadata[META_VALID_FROM]] = has_last ? start_after_last_version(sink, now) : now;
	}
	if (sink->has_periods && replaces)
		close_last_version(sink, values, nulls);
	sink->base.updated += replaces;
	sink->base.inserted += !replaces;
}

static void
add_versions(Sink *base, const Batch *batch)
{
	VersionsSink *sink = (VersionsSink *) base;

	batch_clear(sink->versions);
	stored_rows_visit(sink->stored, batch, add_version, base);
	if (sink->versions->nrows > 0)
		sink->loader->write(sink->loader, sink->versions);
}

static void
finish_versions(Sink *base)
{
	VersionsSink *sink = (VersionsSink *) base;

	sink->loader->finish(sink->loader);
	stored_rows_close(sink->stored);
}

Sink *
versions_sink_open(const Target *target, RowFocus *focus)
{
	VersionsSink *sink = palloc0(sizeof(VersionsSink));

	sink->base.write = add_versions;
	sink->base.finish = finish_versions;
	sink->target = target;
	sink->has_periods = stream_keeping(target->stream) == KEEP_PERIODS;
	sink->stored = stored_rows_open(target);
	sink->loader = bulk_sink_open(target);
	sink->versions = batch_create(&target->shape, focus);
	if (target_fills(target, META_OP))
	{
		sink->update_op = target_metadata_datum(target, META_OP, OP_UPDATE).value;
		sink->delete_op = target_metadata_datum(target, META_OP, OP_DELETE).value;
	}
	return &sink->base;
}
