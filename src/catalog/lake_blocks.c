/*
 * The tables incsync.lake_segments and incsync.lake_blocks.
 *
 * Blocks are too many and too small for a statement each, so they are read and written directly.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "catalog/access.h"
#include "catalog/lake_blocks.h"
#include "common/compat.h"
#include "common/list.h"

enum
{
	SEGMENT_COLUMN = 1,
	LAST_KEY_COLUMN,
	ENTRIES_COLUMN
};

struct Blocks
{
	Relation table;
	Relation index;
	Snapshot snapshot;
	MemoryContext scratch; /* for one block: PostgreSQL leaves the descriptions of indexes behind */
};

List *
segments_load(const Stream *stream)
{
	const TextRows *rows = catalog_query(
		"SELECT id, entries FROM incsync.lake_segments WHERE stream = $1 ORDER BY entries, id",
		stream_name(stream));
	List *segments = NIL;

	for (int row = 0; row < rows->nrows; row++)
	{
		segments = lappend(segments, palloc(sizeof(Segment)));
		*(Segment *) llast(segments) = (Segment){rows_int(rows, row, 0), rows_int(rows, row, 1)};
	}
	return segments;
}

void
segment_insert(const Stream *stream, const Segment *segment)
{
	catalog_query("INSERT INTO incsync.lake_segments VALUES ($2::bigint, $1, $3::bigint)",
				  stream_name(stream), int_to_text(segment->id), int_to_text(segment->entries));
}

void
segment_delete(const Segment *segment)
{
	catalog_query(
		"WITH gone AS (DELETE FROM incsync.lake_blocks WHERE segment = $1::bigint) DELETE FROM incsync.lake_segments WHERE id = $1::bigint",
		int_to_text(segment->id));
}

void
segments_delete_all(const Stream *stream)
{
	foreach_ptr (const Segment, segment, segments_load(stream))
		segment_delete(segment);
}

Blocks *
blocks_open(void)
{
	Blocks *blocks = palloc(sizeof(Blocks));
	Oid schema = get_namespace_oid("incsync", false);

	CommandCounterIncrement();
	blocks->table = table_open(get_relname_relid("lake_blocks", schema), RowExclusiveLock);
	blocks->index = index_open(get_relname_relid("lake_blocks_pkey", schema), AccessShareLock);
	blocks->snapshot = RegisterSnapshot(GetLatestSnapshot());
	blocks->scratch =
		AllocSetContextCreate(CurrentMemoryContext, "incsync block", ALLOCSET_DEFAULT_SIZES);
	return blocks;
}

void
blocks_close(Blocks *blocks)
{
	MemoryContextDelete(blocks->scratch);
	UnregisterSnapshot(blocks->snapshot);
	index_close(blocks->index, NoLock);
	table_close(blocks->table, NoLock);
}

static Datum
as_bytea(Bytes bytes)
{
	return PointerGetDatum(cstring_to_text_with_len(bytes.data, bytes.length));
}

void
block_insert(const Blocks *blocks, int64 segment, Bytes last_key, Bytes entries)
{
	MemoryContext context = MemoryContextSwitchTo(blocks->scratch);
	Datum values[] = {Int64GetDatum(segment), as_bytea(last_key), as_bytea(entries)};
	bool nulls[lengthof(values)] = {0};
	HeapTuple tuple = heap_form_tuple(RelationGetDescr(blocks->table), values, nulls);

	CatalogTupleInsert(blocks->table, tuple);
	MemoryContextSwitchTo(context);
	MemoryContextReset(blocks->scratch);
}

void
block_find(const Blocks *blocks, int64 segment, Bytes key, StringInfo entries)
{
	MemoryContext context = MemoryContextSwitchTo(blocks->scratch);
	Datum lowest = as_bytea(key);
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&keys[0], SEGMENT_COLUMN, BTEqualStrategyNumber, F_INT8EQ, Int64GetDatum(segment));
	ScanKeyInit(&keys[1], LAST_KEY_COLUMN, BTGreaterEqualStrategyNumber, F_BYTEAGE, lowest);
	scan = systable_beginscan_ordered(blocks->table, blocks->index, blocks->snapshot,
									  lengthof(keys), keys);
	tuple = systable_getnext_ordered(scan, ForwardScanDirection);
	resetStringInfo(entries);
	if (tuple != NULL)
	{
		bool isnull;
		const bytea *value = DatumGetByteaPP(
			heap_getattr(tuple, ENTRIES_COLUMN, RelationGetDescr(blocks->table), &isnull));

		appendBinaryStringInfo(entries, VARDATA_ANY(value), (int) VARSIZE_ANY_EXHDR(value));
	}
	systable_endscan_ordered(scan);
	MemoryContextSwitchTo(context);
	MemoryContextReset(blocks->scratch);
}
