/*
 * Writing rows and cells to Parquet.
 */
#include "postgres.h"

#include <math.h>

#include "port/pg_bswap.h"
#include "utils/uuid.h"

#include "format/cell.h"
#include "format/format.h"
#include "io/parquet/parquet.h"

#define DIGITS_OF_INT32 9
#define DIGITS_OF_INT64 18

static const ParquetField fields_of_kinds[] = {
	[VALUE_BOOL] = {PHYSICAL_BOOLEAN, LOGICAL_NONE, 1},
	[VALUE_INT16] = {PHYSICAL_INT32, LOGICAL_INT16, 4},
	[VALUE_INT32] = {PHYSICAL_INT32, LOGICAL_NONE, 4},
	[VALUE_INT64] = {PHYSICAL_INT64, LOGICAL_NONE, 8},
	[VALUE_FLOAT] = {PHYSICAL_FLOAT, LOGICAL_NONE, 4},
	[VALUE_DOUBLE] = {PHYSICAL_DOUBLE, LOGICAL_NONE, 8},
	[VALUE_DATE] = {PHYSICAL_INT32, LOGICAL_DATE, 4},
	[VALUE_TIME] = {PHYSICAL_INT64, LOGICAL_TIME, 8},
	[VALUE_TIMESTAMP] = {PHYSICAL_INT64, LOGICAL_LOCAL_TIMESTAMP, 8},
	[VALUE_TIMESTAMPTZ] = {PHYSICAL_INT64, LOGICAL_UTC_TIMESTAMP, 8},
	[VALUE_UUID] = {PHYSICAL_FIXED, LOGICAL_UUID, UUID_LEN},
	[VALUE_BYTES] = {PHYSICAL_BYTE_ARRAY, LOGICAL_NONE},
	[VALUE_DECIMAL] = {PHYSICAL_FIXED, LOGICAL_DECIMAL, DECIMAL_BYTES},
	[VALUE_JSON] = {PHYSICAL_BYTE_ARRAY, LOGICAL_JSON},
	[VALUE_STRING] = {PHYSICAL_BYTE_ARRAY, LOGICAL_STRING},
};

typedef struct ParquetFormatter
{
	Formatter base;
	const FileSchema *schema;
	ParquetWriter *writer;
} ParquetFormatter;

static inline void
add_scalar(ParquetColumn *out, const FileColumn *column, Cell cell)
{
	if (column->kind == VALUE_FLOAT)
		parquet_add_number(out, cell_float_bits(cell));
	else if (kind_is_number(column->kind))
		parquet_add_number(out, cell_number(cell));
	else if (column->kind == VALUE_DECIMAL && column->precision <= DIGITS_OF_INT64)
	{
		uint64 lower_half;

		memcpy(&lower_half, cell.data + sizeof(lower_half), sizeof(lower_half));
		parquet_add_number(out, pg_ntoh64(lower_half));
	}
	else
		parquet_add_bytes(out, cell.data, cell.length);
}

static void
add_element(ParquetColumn *out, const FileColumn *column, Cell cell, bool continues)
{
	parquet_add_entry(out, cell.data ? PRESENCE_VALUE : PRESENCE_NULL_ELEMENT, continues);
	if (cell.data != NULL)
		add_scalar(out, column, cell);
}

void
cell_write(ParquetColumn *out, const FileColumn *column, Cell cell)
{
	if (cell.data == NULL || (column->is_list && cell.length == 0))
		parquet_add_entry(out, cell.data ? PRESENCE_EMPTY_LIST : PRESENCE_NULL, false);
	else if (!column->is_list)
		add_element(out, column, cell, false);
	else
		for (bool continues = false; cell.length > 0; continues = true)
			add_element(out, column, cell_take(&cell), continues);
}

/* It makes no cell of the whole list, which may be large. */
static void
add_list(ParquetColumn *out, const FileColumn *column, Datum array)
{
	ArrayIterator elements = list_elements(column, array);
	bool continues = false;
	CellRoom room;
	Datum value;
	bool isnull;

	for (; array_iterate(elements, &value, &isnull); continues = true)
		add_element(out, column, isnull ? (Cell){0} : cell_of_scalar(column, value, &room),
					continues);
	if (!continues)
		parquet_add_entry(out, PRESENCE_EMPTY_LIST, false);
}

static void
add_row(Formatter *base, const Datum *values, const bool *nulls, RowFocus *focus)
{
	const ParquetFormatter *formatter = (const ParquetFormatter *) base;
	const FileSchema *schema = formatter->schema;
	CellRoom room;

	for (int i = 0; i < schema->shape.columns->natts; i++)
	{
		ParquetColumn *out = parquet_column(formatter->writer, i);

		focus->column = shape_column_name(&schema->shape, i);
		if (nulls[i])
			parquet_add_entry(out, PRESENCE_NULL, false);
		else if (schema->columns[i].is_list)
			add_list(out, &schema->columns[i], values[i]);
		else
			add_element(out, &schema->columns[i],
						cell_of_scalar(&schema->columns[i], values[i], &room), false);
	}
	focus->column = NULL;
	parquet_end_row(formatter->writer);
}

static int64
unwritten_bound(const Formatter *base)
{
	return parquet_unwritten_bound(((const ParquetFormatter *) base)->writer);
}

static void
flush(Formatter *base)
{
	parquet_end_row_group(((ParquetFormatter *) base)->writer);
}

static void
end_file(Formatter *base)
{
	parquet_end_file(((ParquetFormatter *) base)->writer);
}

/* The fewest that hold so many digits and a sign. */
int
decimal_bytes(int precision)
{
	return (int) ceil((precision * log2(10) + 1) / BITS_PER_BYTE);
}

ParquetField
parquet_field_of(const FileColumn *column, const char *name)
{
	ParquetField field = fields_of_kinds[column->kind];
	int length = (int) strlen(name);

	if (column->kind == VALUE_DECIMAL && column->precision <= DIGITS_OF_INT64)
		field = fields_of_kinds[column->precision <= DIGITS_OF_INT32 ? VALUE_INT32 : VALUE_INT64];
	field.logical = fields_of_kinds[column->kind].logical;
	field.precision = column->precision;
	field.scale = column->scale;
	field.is_list = column->is_list;
	field.name = as_utf8(name, &length);
	return field;
}

Formatter *
parquet_formatter_create(const FileSchema *schema, Spool *spool)
{
	ParquetFormatter *formatter = palloc(sizeof(ParquetFormatter));
	int count = schema->shape.columns->natts;
	ParquetField *fields = palloc(sizeof(ParquetField) * count);

	for (int i = 0; i < count; i++)
		fields[i] = parquet_field_of(&schema->columns[i], shape_column_name(&schema->shape, i));
	*formatter = (ParquetFormatter){{add_row, unwritten_bound, flush, end_file},
									schema,
									parquet_create(fields, count, schema->codec, spool)};
	return &formatter->base;
}
