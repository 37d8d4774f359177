/*
 * Entries that are sorted by key and place, however many they are.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "fmgr.h"
#include "utils/typcache.h"

#include "common/compat.h"
#include "dest/iceberg/sorted.h"

#define SORT_KILOBYTES (24 * 1024)

SortedRows *
sorted_rows_create(void)
{
	SortedRows *rows = palloc0(sizeof(SortedRows));
	TupleDesc columns = CreateTemplateTupleDesc(1);
	Oid less = lookup_type_cache(BYTEAOID, TYPECACHE_LT_OPR)->lt_opr;

	TupleDescInitEntry(columns, 1, "record", BYTEAOID, -1, 0);
	rows->sort = tuplesort_begin_heap(columns, 1, &(AttrNumber){1}, &less, &(Oid){InvalidOid},
									  &(bool){false}, SORT_KILOBYTES, NULL, TUPLESORT_RANDOMACCESS);
	rows->in = MakeSingleTupleTableSlot(columns, &TTSOpsVirtual);
	rows->out = MakeSingleTupleTableSlot(columns, &TTSOpsMinimalTuple);
	initStringInfo(&rows->record);
	return rows;
}

void
sorted_rows_add(SortedRows *rows, const IndexEntry *entry, Bytes extra)
{
	IndexEntry ordered = *entry;

	ordered.place = pg_hton64(entry->place);
	rows->record.len = VARHDRSZ;
	appendBinaryStringInfo(&rows->record, (const char *) &ordered, sizeof(ordered));
	appendBinaryStringInfo(&rows->record, extra.data, extra.length);
	SET_VARSIZE(rows->record.data, rows->record.len);
	ExecClearTuple(rows->in);
	rows->in->tts_values[0] = PointerGetDatum(rows->record.data);
	rows->in->tts_isnull[0] = false;
	tuplesort_puttupleslot(rows->sort, ExecStoreVirtualTuple(rows->in));
}

void
sorted_rows_advance(SortedRows *rows)
{
	while ((rows->has_row = tuplesort_gettupleslot(rows->sort, true, false, rows->out, NULL)))
	{
		bool isnull;
		const bytea *record = DatumGetByteaPP(slot_getattr(rows->out, 1, &isnull));

		rows->extra = (Bytes){VARDATA_ANY(record), (int) VARSIZE_ANY_EXHDR(record)};
		memcpy(&rows->entry, bytes_take(&rows->extra, sizeof(IndexEntry)).data, sizeof(IndexEntry));
		rows->entry.place = pg_ntoh64(rows->entry.place);
		if (rows->entry.place >= rows->lowest_place)
			return;
	}
}

void
sorted_rows_sort(SortedRows *rows)
{
	tuplesort_performsort(rows->sort);
	sorted_rows_advance(rows);
}

void
sorted_rows_rewind(SortedRows *rows)
{
	tuplesort_rescan(rows->sort);
	sorted_rows_advance(rows);
}

bool
sorted_rows_seek(SortedRows *rows, const IndexEntry *key)
{
	while (rows->has_row && compare_keys(&rows->entry, key) < 0)
		sorted_rows_advance(rows);
	return rows->has_row && compare_keys(&rows->entry, key) == 0;
}

void
sorted_rows_end(SortedRows *rows)
{
	ExecClearTuple(rows->out);
	tuplesort_end(rows->sort);
}
