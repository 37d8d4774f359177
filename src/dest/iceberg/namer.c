/*
 * The key and the hash by which the index knows a row.
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "common/list.h"
#include "dest/iceberg/index.h"
#include "run/metadata.h"

RowNamer *
row_namer_create(const Lake *lake)
{
	const Layout *layout = lake->layout;
	RowNamer *namer = palloc(sizeof(RowNamer));

	*namer = (RowNamer){layout,
						lake->record ? strtou64(lake->record->tag, NULL, 16) : 0,
						layout_find_stamp(layout, OP_COLUMN),
						layout_find_stamp(layout, SEQ_COLUMN),
						layout_find_stamp(layout, SYNCED_AT_COLUMN),
						palloc(sizeof(Cell) * list_length(layout->fields))};
	initStringInfo(&namer->scratch);
	return namer;
}

void
row_split(RowNamer *namer, Bytes row)
{
	for (int i = 0; i < list_length(namer->layout->fields); i++)
		namer->cells[i] = cell_take(&row);
}

/* A short key stands for itself, which is quicker, and keeps rising ids together in the index. */
static bool
spell_out_key(const RowNamer *namer, char *key)
{
	int used = 0;

	foreach_int (index, namer->layout->key)
	{
		const FileColumn *type = &layout_field(namer->layout, index)->type;
		Cell cell = namer->cells[index];
		bool has_length = type->is_list || type->kind == VALUE_BYTES || type->kind == VALUE_STRING;
		uint64 ordered;

		if (cell.data == NULL || used + has_length + cell.length > KEY_BYTES)
			return false;
		if (has_length)
			key[used++] = (char) cell.length;
		else if (kind_is_number(type->kind))
		{
			ordered = pg_hton64((uint64) cell_number(cell) ^ (uint64) PG_INT64_MIN);
			cell.data = (const char *) &ordered;
		}
		memcpy(key + used, cell.data, cell.length);
		used += cell.length;
	}
	return true;
}

static void
digest_key(RowNamer *namer, char *key)
{
	Sha256 digest;

	resetStringInfo(&namer->scratch);
	foreach_int (index, namer->layout->key)
		cell_append(&namer->scratch, namer->cells[index]);
	digest = sha256_of(namer->scratch.data, namer->scratch.len);
	memcpy(key, digest.bytes, KEY_BYTES);
}

/* A NULL adds nothing to the hash, so a row is the same with a new column that is empty. */
IndexEntry
entry_of_row(RowNamer *namer, Bytes row)
{
	IndexEntry entry = {0};

	row_split(namer, row);
	foreach_ptr (const Field, field, namer->layout->fields)
	{
		Cell cell = namer->cells[foreach_current_index(field)];

		if (field->is_copied && cell.data != NULL)
			entry.hash += hash_bytes_extended((const unsigned char *) cell.data, cell.length,
											  namer->salt + field->id);
	}
	entry.hash += entry.hash == NO_ROW;

	if (namer->layout->key == NIL)
		memcpy(entry.key, &entry.hash, sizeof(entry.hash));
	else if (!spell_out_key(namer, entry.key))
		digest_key(namer, entry.key);
	return entry;
}

IndexEntry
entry_of_stored_row(RowNamer *namer, Bytes row, uint64 place)
{
	IndexEntry entry = entry_of_row(namer, row);
	int stamp = Max(namer->seq, namer->synced_at);
	Cell op = namer->op >= 0 ? namer->cells[namer->op] : (Cell){0};

	entry.place =
		stamp >= 0 && namer->cells[stamp].data != NULL ? cell_number(namer->cells[stamp]) : place;
	if (op.length > 0 && (op.data[0] == OP_DELETE[0] || op.data[0] == OP_TRUNCATE[0]))
		entry.hash = NO_ROW;
	return entry;
}
