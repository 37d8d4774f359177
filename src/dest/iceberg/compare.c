/*
 * Comparing a table with its source, by reading all of both.
 *
 * Each side's rows become entries with a key and a hash, as in the index, and are sorted.  The
 * index itself has no part in it, so that it is the files that are proven.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "mb/pg_wchar.h"
#include "utils/memutils.h"

#include "common/list.h"
#include "common/settings.h"
#include "common/stage.h"
#include "dest/iceberg/show.h"
#include "dest/iceberg/table.h"
#include "run/key.h"
#include "run/order.h"
#include "run/quarantine.h"

#define LONGEST_SAMPLE_BYTES 200

typedef struct Collector
{
	Sink sink;
	Encoder *encoder; /* NULL for stored rows */
	RowNamer *namer;
	SortedRows *rows;
	RowFocus *focus;
	StringInfoData key;
	uint64 last_place;
} Collector;

/* For the rows that a stream with a quarantine could not have written. */
typedef struct Trial
{
	Sink sink;
	Collector *collector;
} Trial;

typedef struct Comparison
{
	const IcebergTable *table;
	Lake *lake;
	const CompareRequest *request;
	SortedRows *stored;
	RowTally missing;
	RowTally extra;
	RowTally different;
} Comparison;

/* The rows of one side that have one key. */
typedef struct Group
{
	IndexEntry last;
	int64 count; /* with a key, 0 or 1 */
	int64 rows;
	StringInfoData key;
} Group;

static Collector
make_collector(const Lake *lake)
{
	Collector collector = {.namer = row_namer_create(lake), .rows = sorted_rows_create()};

	initStringInfo(&collector.key);
	return collector;
}

/* With the cells of its key, for a sample. */
static void
collect(Collector *collector, const IndexEntry *entry)
{
	resetStringInfo(&collector->key);
	foreach_int (index, collector->namer->layout->key)
		cell_append(&collector->key, collector->namer->cells[index]);
	sorted_rows_add(collector->rows, entry, bytes_of_buffer(&collector->key));
	collector->last_place = Max(collector->last_place, entry->place);
}

static void
collect_stored(void *context, Bytes row, uint64 place)
{
	IndexEntry entry = entry_of_stored_row(((Collector *) context)->namer, row, place);

	collect(context, &entry);
}

static void
collect_batch(Sink *sink, const Batch *batch)
{
	Collector *collector = (Collector *) sink;
	MemoryContext context = MemoryContextSwitchTo(batch->memory);

	for (int row = 0; row < batch->nrows; row++)
	{
		IndexEntry entry =
			entry_of_row(collector->namer, encode_row(collector->encoder, batch_values(batch, row),
													  batch_nulls(batch, row), collector->focus));

		entry.place = collector->last_place + 1;
		collect(collector, &entry);
	}
	MemoryContextSwitchTo(context);
}

static void
try_encoding(Sink *sink, const Batch *batch)
{
	Collector *collector = ((Trial *) sink)->collector;
	MemoryContext context = MemoryContextSwitchTo(batch->memory);

	for (int row = 0; row < batch->nrows; row++)
		(void) encode_row(collector->encoder, batch_values(batch, row), batch_nulls(batch, row),
						  collector->focus);
	MemoryContextSwitchTo(context);
}

static SourceRows
read_source(const IcebergTable *table, const Lake *lake, bool only_keys, ScanRequest scan,
			RowFocus *focus)
{
	const StreamPlan *plan = table->base.plan;
	Collector collector = make_collector(lake);
	Trial trial = {{try_encoding, sink_holds_nothing_back}, &collector};
	const Flow *flow;

	collector.sink = (Sink){collect_batch, sink_holds_nothing_back};
	collector.encoder = encoder_create(table->export, lake->layout, only_keys);
	collector.focus = focus;
	scan.table = plan->table;
	scan.shape = &collector.encoder->shape;
	scan.max_rows = ALL_ROWS;
	if (only_keys)
		rejected_keys_read(plan, scan.shape, &collector.sink, focus);
	flow = flow_move_all(
		&(FlowRequest){plan, scan, NULL, scan.order != NIL || scan.orders_ties, &collector.sink,
					   focus, .skips_bad_rows = plan->skips_bad_rows, .trial = &trial.sink});
	sorted_rows_sort(collector.rows);
	return (SourceRows){collector.rows, flow->rows_delivered, flow->rows_skipped};
}

/* Without a key, those are the whole rows. */
SourceRows
read_source_keys(const IcebergTable *table, Lake *lake, RowFocus *focus)
{
	return read_source(table, lake, lake->layout->key != NIL, (ScanRequest){0}, focus);
}

static void
add_sample(RowTally *tally, char *sample)
{
	if (list_length(tally->samples) < SAMPLE_KEYS)
		tally->samples = lappend(tally->samples, sample);
}

/* The rows of a data file that is lost count as missing. */
static List *
read_stored(Comparison *comparison)
{
	Lake *lake = comparison->lake;
	Collector collector = make_collector(lake);
	Spool *content = spool_create();
	RowTally damaged = {0};

	foreach_ptr (LakeFile, file, lake->files)
	{
		if (file->kind == LAKE_DATA ? lake_try_scan(lake, file, collect_stored, &collector)
									: lake_get_file(lake, file, content))
			continue;
		add_sample(&damaged, psprintf("damaged %s", lake_file_url(lake, file)));
		comparison->different.count++;
	}
	comparison->stored = collector.rows;
	collector.rows->lowest_place = stream_keeping(lake->stream) == KEEP_SNAPSHOTS
									   ? collector.last_place
								   : lake->record ? lake->record->truncated_seq
												  : 0;
	sorted_rows_sort(collector.rows);
	return damaged.samples;
}

/* Of those that have the key, which may be none. */
static void
take_group(const Comparison *comparison, SortedRows *rows, IndexEntry key, Group *group)
{
	group->rows = 0;
	for (; sorted_rows_seek(rows, &key); sorted_rows_advance(rows), group->rows++)
	{
		group->last = rows->entry;
		resetStringInfo(&group->key);
		appendBinaryStringInfo(&group->key, rows->extra.data, rows->extra.length);
	}
	group->count = comparison->lake->layout->key == NIL
					   ? group->rows
					   : group->rows > 0 && group->last.hash != NO_ROW;
}

static char *
describe_key(const Layout *layout, Bytes cells)
{
	int level = settings_push_fixed_text();
	List *names = NIL;
	List *values = NIL;

	foreach_int (index, layout->key)
	{
		const char *text = cell_to_text(&layout_field(layout, index)->type, cell_take(&cells));

		names = lappend(names, layout_field(layout, index)->name);
		values = lappend(values, text ? pnstrdup(text, pg_mbcliplen(text, (int) strlen(text),
																	LONGEST_SAMPLE_BYTES))
									  : "null");
	}
	settings_pop(level);
	return psprintf("(%s)=(%s)", join_identifiers(names), join_strings(values, ", "));
}

static void
note_difference(const Comparison *comparison, RowTally *tally, const char *kind, const Group *group,
				int64 count)
{
	const Layout *layout = comparison->lake->layout;

	if (count <= 0 ||
		!suspects_note_hash(comparison->request->suspects,
							hash_bytes((const unsigned char *) group->last.key, KEY_BYTES)))
		return;
	tally->count += count;
	if (layout->key != NIL && list_length(tally->samples) < SAMPLE_KEYS)
		add_sample(tally,
				   psprintf("%s %s", kind, describe_key(layout, bytes_of_buffer(&group->key))));
}

/* Returns how many rows the table has. */
static int64
find_extras(Comparison *comparison, SortedRows *source)
{
	Group stored = {.key = *makeStringInfo()};
	Group original = {.key = *makeStringInfo()};
	int64 count = 0;

	for (sorted_rows_rewind(comparison->stored); comparison->stored->has_row;)
	{
		take_group(comparison, comparison->stored, comparison->stored->entry, &stored);
		take_group(comparison, source, stored.last, &original);

		/* A merged table has two rows with one key only if that has been narrowed. */
		stored.count =
			stream_keeping(comparison->lake->stream) == KEEP_LATEST ? stored.rows : stored.count;
		note_difference(comparison, &comparison->extra, "extra", &stored,
						stored.count - original.count);
		count += stored.count;
	}
	return count;
}

static void
find_missing(Comparison *comparison, SortedRows *source, bool only_keys)
{
	bool counts_namesakes =
		!comparison->request->skips_extra && key_collapses_rows(comparison->table->base.plan);
	Group stored = {.key = *makeStringInfo()};
	Group original = {.key = *makeStringInfo()};

	sorted_rows_rewind(comparison->stored);
	for (sorted_rows_rewind(source); source->has_row;)
	{
		take_group(comparison, source, source->entry, &original);
		take_group(comparison, comparison->stored, original.last, &stored);
		note_difference(comparison, &comparison->missing, "missing", &original,
						(counts_namesakes ? original.rows : original.count) - stored.count);
		if (stored.count > 0 && !only_keys && stored.last.hash != original.last.hash)
			note_difference(comparison, &comparison->different, "different", &original, 1);
	}
}

/* All that it needs of the catalog, as of one moment at which the table showed that or was about
 * to. */
static Lake *
open_proven_lake(const IcebergTable *table)
{
	const Stream *stream = table->base.plan->stream;
	Registry *registry;
	Lake *lake;

	lake_lock(stream, ShareLock);
	lake = table_open_lake(table);
	registry = registry_open(lake);
	lake_require_own_table(lake, registry->load(registry, NULL));
	foreach_ptr (LakeFile, file, lake_files(lake, LAKE_DATA))
		(void) lake_deleted_rows(lake, file);
	lake_unlock(stream, ShareLock);
	return lake;
}

static Verification
compare_sides(Comparison *comparison)
{
	const CompareRequest *request = comparison->request;
	const IcebergTable *table = comparison->table;
	bool only_keys = request->only_keys && comparison->lake->layout->key != NIL;
	Verification result = {.sample_keys = read_stored(comparison)};
	ScanRequest audited = plan_audit_scan(table->base.plan, &table->base, request);
	SourceRows rows = request->skips_missing ? (SourceRows){0}
											 : read_source(table, comparison->lake, only_keys,
														   audited, request->focus);

	if (!request->skips_extra)
	{
		bool has_all_keys = rows.sorted != NULL && audited.conditions == NIL && rows.skipped == 0;
		SourceRows keys =
			has_all_keys ? rows : read_source_keys(table, comparison->lake, request->focus);

		result.source_rows = keys.count;
		result.destination_rows = find_extras(comparison, keys.sorted);
		if (!has_all_keys)
			sorted_rows_end(keys.sorted);
		comparison->missing.count = rows.skipped;
		if (rows.skipped > 0)
			add_sample(&comparison->missing, "missing " UNWRITABLE_SAMPLE);
	}
	if (rows.sorted != NULL)
	{
		find_missing(comparison, rows.sorted, only_keys);
		sorted_rows_end(rows.sorted);
	}
	sorted_rows_end(comparison->stored);
	return result;
}

Verification
iceberg_compare(const StreamPlan *plan, const CompareRequest *request)
{
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "incsync comparison", ALLOCSET_DEFAULT_SIZES);
	MemoryContext context = MemoryContextSwitchTo(memory);
	const IcebergTable *table = (IcebergTable *) destination_open(plan, AccessShareLock);
	Comparison comparison = {table, open_proven_lake(table), request};
	Verification result = compare_sides(&comparison);
	const List *samples =
		list_concat(list_concat(list_concat(result.sample_keys, comparison.missing.samples),
								comparison.extra.samples),
					comparison.different.samples);

	Assert(!request->repairs);
	MemoryContextSwitchTo(context);
	result = (Verification){result.source_rows, result.destination_rows, comparison.missing.count,
							comparison.extra.count, comparison.different.count};
	foreach_ptr (const char, sample, samples)
		result.sample_keys = lappend(result.sample_keys, pstrdup(sample));
	MemoryContextDelete(memory);
	return result;
}
