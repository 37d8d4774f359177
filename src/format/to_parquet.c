/*
 * Turning PostgreSQL's values into Parquet's.
 */
#include "postgres.h"

#include "common/int.h"
#include "port/pg_bswap.h"
#include "utils/array.h"
#include "utils/date.h"
#include "utils/timestamp.h"
#include "utils/uuid.h"

#include "common/compat.h"
#include "common/query.h"
#include "format/format.h"
#include "io/parquet/parquet.h"

#define DAYS_SINCE_1970 (POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE)
#define DIGITS_OF_INT32 9
#define DIGITS_OF_INT64 18
#define LIMBS 4 /* of 32 bits, for the widest decimal */
#define LARGEST_EXPONENT 100000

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
	[VALUE_DECIMAL] = {PHYSICAL_FIXED, LOGICAL_DECIMAL, LIMBS * 4},
	[VALUE_JSON] = {PHYSICAL_BYTE_ARRAY, LOGICAL_JSON},
	[VALUE_STRING] = {PHYSICAL_BYTE_ARRAY, LOGICAL_STRING},
};

typedef struct ParquetFormatter
{
	Formatter base;
	const FileSchema *schema;
	ParquetWriter *writer;
} ParquetFormatter;

static void
report_unrepresentable(const FileColumn *column, const char *value)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_DATA_EXCEPTION),
		 errmsg("%s cannot be written to Parquet as %s", value, file_column_label(column)),
		 errhint(
			 "Give the column another type with option column_types, where string holds any value, or change the value in a query or transform.")));
}

static void
report_value(const FileColumn *column, Datum value)
{
	char *text = value_to_text(value, value_kind_type(column->kind));

	report_unrepresentable(
		column, psprintf("value \"%.*s\"", pg_mbcliplen(text, (int) strlen(text), 100), text));
}

/* A number's digits, the lowest limb first. */
typedef struct Unscaled
{
	uint32 limbs[LIMBS];
	int digits;
} Unscaled;

static inline void
append_digit(Unscaled *number, int digit)
{
	uint64 carry = digit;

	number->digits += number->digits > 0 || digit != 0;
	for (int i = 0; i < LIMBS; i++, carry >>= 32)
	{
		carry += (uint64) number->limbs[i] * 10;
		number->limbs[i] = (uint32) carry;
	}
}

static void
negate(Unscaled *number)
{
	uint64 carry = 1;

	for (int i = 0; i < LIMBS; i++, carry >>= 32)
	{
		carry += (uint32) ~number->limbs[i];
		number->limbs[i] = (uint32) carry;
	}
}

/* For the text after the digits, which a float may have.  Returns false if it is something else. */
static bool
read_exponent(const char *text, const char *end, long *exponent)
{
	char *rest;

	*exponent = 0;
	if (text == end)
		return true;
	*exponent = strtol(pnstrdup(text + 1, end - text - 1), &rest, 10);
	return (*text == 'e' || *text == 'E') && end - text > 1 && *rest == '\0' &&
		   *exponent > -LARGEST_EXPONENT && *exponent < LARGEST_EXPONENT;
}

/* Returns false unless the text is a number that fits without rounding. */
static bool
parse_decimal(const FileColumn *column, const char *text, const char *end, Unscaled *number)
{
	bool is_negative = text < end && *text == '-';
	const char *point = NULL;
	const char *next;
	long wanted; /* digits, up to the last place of the scale */

	text += is_negative;
	for (next = text;
		 next < end && ((*next >= '0' && *next <= '9') || (*next == '.' && point == NULL)); next++)
		point = *next == '.' ? next : point;
	if (next - text == (point != NULL) || !read_exponent(next, end, &wanted))
		return false;

	wanted += (point ? point : next) - text + column->scale;
	for (; (text < next || wanted > 0) && number->digits <= column->precision; text += text < next)
	{
		int digit = text < next ? *text - '0' : 0;

		if (text == point)
			continue;
		if (wanted-- > 0)
			append_digit(number, digit);
		else if (digit != 0)
			return false;
	}
	if (is_negative)
		negate(number);
	return number->digits <= column->precision;
}

static void
add_decimal(ParquetColumn *out, const FileColumn *column, Datum value)
{
	const char *text = VARDATA_ANY(DatumGetPointer(value));
	Unscaled number = {0};
	uint32 big_endian[LIMBS];

	if (!parse_decimal(column, text, text + VARSIZE_ANY_EXHDR(DatumGetPointer(value)), &number))
		report_value(column, value);
	if (column->precision <= DIGITS_OF_INT64)
	{
		parquet_add_number(out, (uint64) number.limbs[1] << 32 | number.limbs[0]);
		return;
	}
	for (int i = 0; i < LIMBS; i++)
		big_endian[i] = pg_hton32(number.limbs[LIMBS - 1 - i]);
	parquet_add_bytes(out, (const char *) big_endian, sizeof(big_endian));
}

static int64
since_1970(const FileColumn *column, Datum value)
{
	int64 microseconds = 0;

	if (column->kind == VALUE_DATE && !DATE_NOT_FINITE(DatumGetDateADT(value)))
		return DatumGetDateADT(value) + DAYS_SINCE_1970;
	if (column->kind == VALUE_DATE || TIMESTAMP_NOT_FINITE(DatumGetTimestamp(value)) ||
		pg_add_s64_overflow(DatumGetTimestamp(value), DAYS_SINCE_1970 * USECS_PER_DAY,
							&microseconds))
		report_value(column, value);
	return microseconds;
}

static void
add_value(ParquetColumn *out, const FileColumn *column, Datum value)
{
	const char *data;
	int length;

	switch (column->kind)
	{
		case VALUE_BOOL:
			parquet_add_number(out, DatumGetBool(value));
			break;
		case VALUE_INT16:
			parquet_add_number(out, (int64) DatumGetInt16(value));
			break;
		case VALUE_INT32:
		case VALUE_FLOAT:
			parquet_add_number(out, DatumGetUInt32(value));
			break;
		case VALUE_TIME:
			if (DatumGetTimeADT(value) == USECS_PER_DAY)
				report_value(column, value);
			parquet_add_number(out, DatumGetTimeADT(value));
			break;
		case VALUE_INT64:
		case VALUE_DOUBLE:
			parquet_add_number(out, DatumGetInt64(value));
			break;
		case VALUE_DATE:
		case VALUE_TIMESTAMP:
		case VALUE_TIMESTAMPTZ:
			parquet_add_number(out, since_1970(column, value));
			break;
		case VALUE_UUID:
			parquet_add_bytes(out, DatumGetPointer(value), UUID_LEN);
			break;
		case VALUE_DECIMAL:
			add_decimal(out, column, value);
			break;
		case VALUE_BYTES:
		case VALUE_JSON:
		case VALUE_STRING:
			data = VARDATA_ANY(DatumGetPointer(value));
			length = VARSIZE_ANY_EXHDR(DatumGetPointer(value));
			data = column->kind == VALUE_BYTES ? data : as_utf8(data, &length);
			parquet_add_bytes(out, data, length);
			break;
	}
}

static void
add_list(ParquetColumn *out, const FileColumn *column, ArrayType *array)
{
	ArrayIterator elements = array_create_iterator(array, 0, NULL);
	bool continues = false;
	Datum value;
	bool isnull;

	if (ARR_NDIM(array) > 1)
		report_unrepresentable(column, psprintf("an array of %d dimensions", ARR_NDIM(array)));
	for (; array_iterate(elements, &value, &isnull); continues = true)
	{
		parquet_add_entry(out, isnull ? PRESENCE_NULL_ELEMENT : PRESENCE_VALUE, continues);
		if (!isnull)
			add_value(out, column, value);
	}
	if (!continues)
		parquet_add_entry(out, PRESENCE_EMPTY_LIST, false);
}

static void
add_row(Formatter *base, const Datum *values, const bool *nulls, RowFocus *focus)
{
	const ParquetFormatter *formatter = (const ParquetFormatter *) base;
	const FileSchema *schema = formatter->schema;

	for (int i = 0; i < schema->shape.columns->natts; i++)
	{
		ParquetColumn *out = parquet_column(formatter->writer, i);

		focus->column = shape_column_name(&schema->shape, i);
		if (nulls[i])
			parquet_add_entry(out, PRESENCE_NULL, false);
		else if (schema->columns[i].is_list)
			add_list(out, &schema->columns[i], DatumGetArrayTypeP(values[i]));
		else
		{
			parquet_add_entry(out, PRESENCE_VALUE, false);
			add_value(out, &schema->columns[i], values[i]);
		}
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

static ParquetField
field_of_column(const FileColumn *column, const char *name)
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
		fields[i] = field_of_column(&schema->columns[i], shape_column_name(&schema->shape, i));
	*formatter = (ParquetFormatter){{add_row, unwritten_bound, flush, end_file},
									schema,
									parquet_create(fields, count, schema->codec, spool)};
	return &formatter->base;
}
