/*
 * Reading cells from Parquet.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/uuid.h"

#include "format/cell.h"

static int64
stored_integer(const ParquetField *stored, Bytes value)
{
	if (stored->physical == PHYSICAL_BOOLEAN)
		return value.data[0];
	if (stored->physical == PHYSICAL_INT32)
		return (int32) read_little_endian(value.data, sizeof(int32));
	if (stored->physical != PHYSICAL_INT64)
		report_damaged_bytes();
	return (int64) read_little_endian(value.data, sizeof(int64));
}

static Cell
stored_decimal(const ParquetField *stored, Bytes value, CellRoom *room)
{
	uint64 big_endian;

	if (stored->physical != PHYSICAL_FIXED)
	{
		big_endian = pg_hton64(stored_integer(stored, value));
		value = (Bytes){(const char *) &big_endian, sizeof(big_endian)};
	}
	memset(room->bytes, (int8) value.data[0] < 0 ? 0xFF : 0, DECIMAL_BYTES);
	memcpy(room->bytes + DECIMAL_BYTES - value.length, value.data, value.length);
	return (Cell){room->bytes, DECIMAL_BYTES};
}

Cell
cell_of_stored(const FileColumn *column, const ParquetField *stored, Bytes value, CellRoom *room)
{
	if (kind_is_float(column->kind) && stored->physical == PHYSICAL_FLOAT)
		return cell_of_double(
			DatumGetFloat4(UInt32GetDatum((uint32) read_little_endian(value.data, sizeof(float)))),
			room);
	if (kind_is_float(column->kind) && stored->physical == PHYSICAL_DOUBLE)
		return value;
	if (kind_is_number(column->kind))
		return cell_of_number(stored_integer(stored, value), room);
	if (column->kind == VALUE_DECIMAL)
		return stored_decimal(stored, value, room);
	if (column->kind == VALUE_UUID && value.length != UUID_LEN)
		report_damaged_bytes();
	return value;
}

void
cell_append_stored(StringInfo out, const FileColumn *column, const ParquetField *stored,
				   ColumnReader *reader)
{
	Bytes value = {0};
	Presence presence = parquet_read_entry(reader, &value);
	CellRoom room;
	int start;

	if (column->is_list != stored->is_list)
		report_damaged_bytes();
	if (!column->is_list || presence == PRESENCE_NULL)
	{
		cell_append(out, presence == PRESENCE_NULL ? (Cell){0}
												   : cell_of_stored(column, stored, value, &room));
		return;
	}

	/* Its length is filled in afterwards. */
	cell_append(out, bytes_of_text(""));
	start = out->len;
	while (presence != PRESENCE_EMPTY_LIST)
	{
		cell_append(out, presence == PRESENCE_VALUE ? cell_of_stored(column, stored, value, &room)
													: (Cell){0});
		presence = parquet_list_continues(reader) ? parquet_read_entry(reader, &value)
												  : PRESENCE_EMPTY_LIST;
		CHECK_FOR_INTERRUPTS();
	}
	memcpy(out->data + start - sizeof(int32), cell_of_number(out->len - start, &room).data,
		   sizeof(int32));
}
