/*
 * Cells: values as Parquet has them, in the widest type of their family.
 *
 * So a value has the same bytes before and after its column is widened.  A boolean, an integer, a
 * date or a time is 8 bytes in little-endian order, and a float those of a double.  A decimal is 16
 * bytes in big-endian order, and a string is in UTF-8.  In a row or a list, each comes after its
 * length.
 */
#ifndef INCSYNC_FORMAT_CELL_H
#define INCSYNC_FORMAT_CELL_H

#include "utils/array.h"

#include "format/schema.h"
#include "io/parquet/parquet.h"

/* Its data is NULL for NULL. */
typedef Bytes Cell;

#define NUMBER_BYTES 8
#define DECIMAL_BYTES 16

/* For the bytes of one that has a fixed width. */
typedef struct CellRoom
{
	char bytes[DECIMAL_BYTES];
} CellRoom;

static inline Cell
cell_of_number(int64 number, CellRoom *room)
{
	write_little_endian(room->bytes, number);
	return (Cell){room->bytes, NUMBER_BYTES};
}

static inline int64
cell_number(Cell cell)
{
	return (int64) read_little_endian(cell.data, NUMBER_BYTES);
}

static inline bool
kind_is_number(ValueKind kind)
{
	return kind <= VALUE_TIMESTAMPTZ;
}

static inline bool
kind_is_float(ValueKind kind)
{
	return kind == VALUE_FLOAT || kind == VALUE_DOUBLE;
}

static inline void
cell_append(StringInfo out, Cell cell)
{
	if (unlikely(out->maxlen - out->len <= (int64) cell.length + NUMBER_BYTES))
		enlargeStringInfo(out, cell.length + NUMBER_BYTES);
	write_little_endian(out->data + out->len, cell.data ? cell.length : -1);
	out->len += sizeof(int32);
	if (cell.data != NULL)
		memcpy(out->data + out->len, cell.data, cell.length);
	out->len += cell.length;
}

/* From the front of a row or list that this process has made. */
static inline Cell
cell_take(Bytes *cells)
{
	int32 length = (int32) read_little_endian(cells->data, sizeof(int32));
	Cell cell = length < 0 ? (Cell){0} : (Cell){cells->data + sizeof(int32), length};

	*cells = (Bytes){cells->data + sizeof(int32) + cell.length,
					 cells->length - (int) sizeof(int32) - cell.length};
	return cell;
}

/* These may leak into the current memory context.  The first is for what is no list, and detoasted.
 */
extern Cell cell_of_scalar(const FileColumn *column, Datum value, CellRoom *room);
extern void cell_append_value(StringInfo out, const FileColumn *column, Datum value);

/* Under the fixed settings for text.  Either text may be NULL. */
extern char *cell_to_text(const FileColumn *column, Cell cell);
extern void cell_append_text(StringInfo out, const FileColumn *column, const char *text);

extern double cell_double(Cell cell);
extern Cell cell_of_double(double number, CellRoom *room);
extern uint32 cell_float_bits(Cell cell);

/* In the fewest bytes that keep its sign. */
extern Bytes decimal_shortened(Cell cell);

/* In to_parquet.c. */
extern ParquetField parquet_field_of(const FileColumn *column, const char *name);
extern int decimal_bytes(int precision);
extern void cell_write(ParquetColumn *out, const FileColumn *column, Cell cell);

/* In from_parquet.c.  stored is the field as the file has it, which may be narrower. */
extern Cell cell_of_stored(const FileColumn *column, const ParquetField *stored, Bytes value,
						   CellRoom *room);
extern void cell_append_stored(StringInfo out, const FileColumn *column, const ParquetField *stored,
							   ColumnReader *reader);

/* For use inside format/. */
extern ArrayIterator list_elements(const FileColumn *column, Datum array);

#endif
