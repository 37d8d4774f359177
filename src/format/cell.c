/*
 * Turning PostgreSQL's values into cells, and back into text.
 */
#include "postgres.h"

#include "common/int.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"
#include "utils/timestamp.h"
#include "utils/uuid.h"

#include "common/compat.h"
#include "common/query.h"
#include "format/cell.h"
#include "format/format.h"
#include "format/respell.h"

#define DAYS_SINCE_1970 (POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE)
#define LIMBS 4 /* of 32 bits, for the widest decimal */
#define LARGEST_EXPONENT 100000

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

static Cell
cell_of_decimal(const FileColumn *column, Datum value, CellRoom *room)
{
	const char *text = VARDATA_ANY(DatumGetPointer(value));
	Unscaled number = {0};
	uint32 big_endian[LIMBS];

	if (!parse_decimal(column, text, text + VARSIZE_ANY_EXHDR(DatumGetPointer(value)), &number))
		report_value(column, value);
	for (int i = 0; i < LIMBS; i++)
		big_endian[i] = pg_hton32(number.limbs[LIMBS - 1 - i]);
	return (Cell){memcpy(room->bytes, big_endian, DECIMAL_BYTES), DECIMAL_BYTES};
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

double
cell_double(Cell cell)
{
	int64 bits = cell_number(cell);
	double number;

	memcpy(&number, &bits, sizeof(number));
	return number;
}

Cell
cell_of_double(double number, CellRoom *room)
{
	int64 bits;

	memcpy(&bits, &number, sizeof(bits));
	return cell_of_number(bits, room);
}

uint32
cell_float_bits(Cell cell)
{
	return DatumGetUInt32(Float4GetDatum((float) cell_double(cell)));
}

Cell
cell_of_scalar(const FileColumn *column, Datum value, CellRoom *room)
{
	Cell cell;

	switch (column->kind)
	{
		case VALUE_BOOL:
			return cell_of_number(DatumGetBool(value), room);
		case VALUE_INT16:
			return cell_of_number(DatumGetInt16(value), room);
		case VALUE_INT32:
			return cell_of_number(DatumGetInt32(value), room);
		case VALUE_INT64:
			return cell_of_number(DatumGetInt64(value), room);
		case VALUE_FLOAT:
			return cell_of_double(DatumGetFloat4(value), room);
		case VALUE_DOUBLE:
			return cell_of_double(DatumGetFloat8(value), room);
		case VALUE_TIME:
			if (DatumGetTimeADT(value) == USECS_PER_DAY)
				report_value(column, value);
			return cell_of_number(DatumGetTimeADT(value), room);
		case VALUE_DATE:
		case VALUE_TIMESTAMP:
		case VALUE_TIMESTAMPTZ:
			return cell_of_number(since_1970(column, value), room);
		case VALUE_UUID:
			return (Cell){DatumGetPointer(value), UUID_LEN};
		case VALUE_DECIMAL:
			return cell_of_decimal(column, value, room);
		default:
			cell = (Cell){VARDATA_ANY(DatumGetPointer(value)),
						  VARSIZE_ANY_EXHDR(DatumGetPointer(value))};
			if (column->kind != VALUE_BYTES)
				cell.data = as_utf8(cell.data, &cell.length);
			return cell;
	}
}

ArrayIterator
list_elements(const FileColumn *column, Datum array)
{
	ArrayType *whole = DatumGetArrayTypeP(array);

	if (ARR_NDIM(whole) > 1)
		report_unrepresentable(column, psprintf("an array of %d dimensions", ARR_NDIM(whole)));
	return array_create_iterator(whole, 0, NULL);
}

static Cell
cell_of_list(const FileColumn *column, Datum array)
{
	ArrayIterator elements = list_elements(column, array);
	StringInfo cells = makeStringInfo();
	CellRoom room;
	Datum value;
	bool isnull;

	while (array_iterate(elements, &value, &isnull))
		cell_append(cells, isnull ? (Cell){0} : cell_of_scalar(column, value, &room));
	return bytes_of_buffer(cells);
}

void
cell_append_value(StringInfo out, const FileColumn *column, Datum value)
{
	CellRoom room;

	if (OidIsValid(column->respelled))
		value = respell_value(column, value);
	if (!column->is_list && column->kind >= VALUE_BYTES)
		value = PointerGetDatum(PG_DETOAST_DATUM_PACKED(value));
	cell_append(out, column->is_list ? cell_of_list(column, value)
									 : cell_of_scalar(column, value, &room));
}

void
cell_append_text(StringInfo out, const FileColumn *column, const char *text)
{
	Oid type = value_kind_type(column->kind);

	if (text == NULL)
		cell_append(out, (Cell){0});
	else
		cell_append_value(out, column,
						  value_from_text(text, column->is_list ? get_array_type(type) : type));
}

Bytes
decimal_shortened(Cell cell)
{
	while (cell.length > 1 && cell.data[0] == ((int8) cell.data[1] < 0 ? (char) 0xFF : 0))
		cell = (Cell){cell.data + 1, cell.length - 1};
	return cell;
}

static char *
decimal_to_text(const FileColumn *column, Cell cell)
{
	Datum base = NumericGetDatum(int64_to_numeric(1 << BITS_PER_BYTE));
	Datum number = NumericGetDatum(int64_to_numeric((int8) cell.data[0]));

	for (int i = 1; i < cell.length; i++)
		number = DirectFunctionCall2(numeric_add, DirectFunctionCall2(numeric_mul, number, base),
									 NumericGetDatum(int64_to_numeric((uint8) cell.data[i])));
	return value_to_text(
		value_from_text(psprintf("%se-%d", value_to_text(number, NUMERICOID), column->scale),
						NUMERICOID),
		NUMERICOID);
}

static Datum
number_as_datum(ValueKind kind, Cell cell)
{
	switch (kind)
	{
		case VALUE_FLOAT:
			return Float4GetDatum((float) cell_double(cell));
		case VALUE_DATE:
			return DateADTGetDatum((DateADT) (cell_number(cell) - DAYS_SINCE_1970));
		case VALUE_TIME:
			return TimeADTGetDatum((TimeADT) ((uint64) cell_number(cell) % USECS_PER_DAY));
		case VALUE_TIMESTAMP:
		case VALUE_TIMESTAMPTZ:
			return TimestampGetDatum(
				(Timestamp) ((uint64) cell_number(cell) - DAYS_SINCE_1970 * USECS_PER_DAY));
		default:
			return Int64GetDatum(cell_number(cell));
	}
}

static char *
scalar_to_text(const FileColumn *column, Cell cell)
{
	if (cell.data == NULL)
		return NULL;
	if (column->kind == VALUE_BOOL)
		return cell_number(cell) ? "true" : "false";
	if (kind_is_number(column->kind))
		return value_to_text(number_as_datum(column->kind, cell), value_kind_type(column->kind));
	if (column->kind == VALUE_UUID)
		return value_to_text(PointerGetDatum(cell.data), UUIDOID);
	if (column->kind == VALUE_DECIMAL)
		return decimal_to_text(column, decimal_shortened(cell));
	if (column->kind == VALUE_BYTES)
		return psprintf("\\x%s", bytes_to_hex(cell.data, cell.length));
	return pg_any_to_server(pnstrdup(cell.data, cell.length), (int) strnlen(cell.data, cell.length),
							PG_UTF8);
}

char *
cell_to_text(const FileColumn *column, Cell cell)
{
	List *elements = NIL;

	if (!column->is_list || cell.data == NULL)
		return scalar_to_text(column, cell);
	while (cell.length > 0)
		elements = lappend(elements, scalar_to_text(column, cell_take(&cell)));
	return list_to_array_text(elements);
}
