/*
 * What a Parquet file says of its fields: their types, and their smallest and largest values.
 */
#include "postgres.h"

#include <math.h>

#include "io/parquet/column.h"

#define REQUIRED 0
#define OPTIONAL 1
#define REPEATED 2
#define LIST_NAME "list"
#define ELEMENT_NAME "element"

/* The members of the union LogicalType, and for older readers those of ConvertedType, or -1. */
static const struct
{
	int member;
	int converted;
} annotations[] = {
	[LOGICAL_INT16] = {10, 16},		   [LOGICAL_STRING] = {1, 0},
	[LOGICAL_JSON] = {12, 19},		   [LOGICAL_UUID] = {14, -1},
	[LOGICAL_DECIMAL] = {5, 5},		   [LOGICAL_DATE] = {6, 6},
	[LOGICAL_TIME] = {7, 8},		   [LOGICAL_LOCAL_TIMESTAMP] = {8, 10},
	[LOGICAL_UTC_TIMESTAMP] = {8, 10},
};
#define LIST_ANNOTATION 3

static void
describe_logical_type(Thrift *thrift, const ParquetField *field)
{
	LogicalType type = field->logical;

	thrift_begin(thrift, annotations[type].member);
	if (type == LOGICAL_INT16)
	{
		thrift_byte(thrift, 1 /* bitWidth */, 16);
		thrift_bool(thrift, 2 /* isSigned */, true);
	}
	else if (type == LOGICAL_DECIMAL)
	{
		thrift_i32(thrift, 1 /* scale */, field->scale);
		thrift_i32(thrift, 2 /* precision */, field->precision);
	}
	else if (type == LOGICAL_TIME || type == LOGICAL_LOCAL_TIMESTAMP ||
			 type == LOGICAL_UTC_TIMESTAMP)
	{
		thrift_bool(thrift, 1 /* isAdjustedToUTC */, type == LOGICAL_UTC_TIMESTAMP);
		thrift_begin(thrift, 2 /* unit */);
		thrift_empty_struct(thrift, 2 /* MICROS */);
		thrift_end(thrift);
	}
	thrift_end(thrift);
}

static void
describe_leaf(Thrift *thrift, const ParquetField *field)
{
	thrift_begin(thrift, THRIFT_ELEMENT);
	thrift_i32(thrift, 1 /* type */, field->physical);
	if (field->physical == PHYSICAL_FIXED)
		thrift_i32(thrift, 2 /* type_length */, field->width);
	thrift_i32(thrift, 3 /* repetition_type */, field->is_required ? REQUIRED : OPTIONAL);
	thrift_string(thrift, 4 /* name */, field->is_list ? ELEMENT_NAME : field->name);
	if (field->logical != LOGICAL_NONE && annotations[field->logical].converted >= 0)
		thrift_i32(thrift, 6 /* converted_type */, annotations[field->logical].converted);
	if (field->logical == LOGICAL_DECIMAL)
	{
		thrift_i32(thrift, 7 /* scale */, field->scale);
		thrift_i32(thrift, 8 /* precision */, field->precision);
	}
	if (field->id != 0)
		thrift_i32(thrift, 9 /* field_id */, field->is_list ? field->element_id : field->id);
	if (field->logical != LOGICAL_NONE)
	{
		thrift_begin(thrift, 10 /* logicalType */);
		describe_logical_type(thrift, field);
		thrift_end(thrift);
	}
	thrift_end(thrift);
}

static void
begin_group(Thrift *thrift, int repetition, const char *name, int children)
{
	thrift_begin(thrift, THRIFT_ELEMENT);
	if (repetition != 0)
		thrift_i32(thrift, 3 /* repetition_type */, repetition);
	thrift_string(thrift, 4 /* name */, name);
	thrift_i32(thrift, 5 /* num_children */, children);
}

static void
describe_list(Thrift *thrift, const ParquetField *field)
{
	begin_group(thrift, OPTIONAL, field->name, 1);
	thrift_i32(thrift, 6 /* converted_type */, LIST_ANNOTATION);
	if (field->id != 0)
		thrift_i32(thrift, 9 /* field_id */, field->id);
	thrift_begin(thrift, 10 /* logicalType */);
	thrift_empty_struct(thrift, LIST_ANNOTATION);
	thrift_end(thrift);
	thrift_end(thrift);

	begin_group(thrift, REPEATED, LIST_NAME, 1);
	thrift_end(thrift);
}

void
describe_schema(Thrift *thrift, int field_id, const ParquetField *fields, int count)
{
	int elements = 1;

	for (int i = 0; i < count; i++)
		elements += fields[i].is_list ? 3 : 1;
	thrift_list(thrift, field_id, THRIFT_STRUCT, elements);
	begin_group(thrift, 0, "schema", count);
	thrift_end(thrift);
	for (int i = 0; i < count; i++)
	{
		if (fields[i].is_list)
			describe_list(thrift, &fields[i]);
		describe_leaf(thrift, &fields[i]);
	}
}

void
describe_path(Thrift *thrift, int field_id, const ParquetField *field)
{
	const char *const path[] = {field->name, LIST_NAME, ELEMENT_NAME};
	int length = field->is_list ? lengthof(path) : 1;

	thrift_list(thrift, field_id, THRIFT_BINARY, length);
	for (int i = 0; i < length; i++)
		thrift_string(thrift, THRIFT_ELEMENT, path[i]);
}

static bool
is_float(const ParquetField *field)
{
	return field->physical == PHYSICAL_FLOAT || field->physical == PHYSICAL_DOUBLE;
}

static double
as_double(Bytes value)
{
	union
	{
		uint64 bits;
		double number;
	} wide = {read_little_endian(value.data, value.length)};
	union
	{
		uint32 bits;
		float number;
	} narrow = {(uint32) wide.bits};

	return value.length == sizeof(float) ? narrow.number : wide.number;
}

static inline bool
is_less(const ParquetField *field, Bytes a, Bytes b)
{
	int order;

	if (field->physical == PHYSICAL_INT32)
		return (int32) read_little_endian(a.data, 4) < (int32) read_little_endian(b.data, 4);
	if (field->physical == PHYSICAL_INT64)
		return (int64) read_little_endian(a.data, 8) < (int64) read_little_endian(b.data, 8);
	if (is_float(field))
		return as_double(a) < as_double(b);
	if (field->logical == LOGICAL_DECIMAL && a.data[0] != b.data[0])
		return (int8) a.data[0] < (int8) b.data[0];
	order = memcmp(a.data, b.data, Min(a.length, b.length));
	return order < 0 || (order == 0 && a.length < b.length);
}

/* The smallest zero must be negative, and the largest positive. */
static void
describe_bound(Thrift *thrift, int field_id, const ParquetField *field, Bytes value,
			   bool is_smallest)
{
	char zero[sizeof(double)] = {0};

	if (is_float(field) && as_double(value) == 0)
	{
		zero[value.length - 1] = (char) (is_smallest ? 0x80 : 0);
		value.data = zero;
	}
	thrift_binary(thrift, field_id, value.data, value.length);
}

static void
keep_bound(StringInfo bound, Bytes value)
{
	resetStringInfo(bound);
	appendBinaryStringInfo(bound, value.data, Min(value.length, LONGEST_SUMMARY_BOUND));
}

static void
add_to_summary(ParquetColumn *column, Bytes smallest, Bytes largest)
{
	ParquetSummary *summary = &column->summary;

	if (!summary->has_values ||
		is_less(column->field, smallest, bytes_of_buffer(&summary->smallest)))
		keep_bound(&summary->smallest, smallest);
	if (!summary->has_values || is_less(column->field, bytes_of_buffer(&summary->largest), largest))
		keep_bound(&summary->largest, largest);
	summary->has_values = true;
}

/*
 * values are the column's or its dictionary's.  With a NaN there are no bounds, since
 * readers order it differently.
 */
void
describe_statistics(Thrift *thrift, int field_id, ParquetColumn *column,
					const StringInfoData *values)
{
	const ParquetField *field = column->field;
	Bytes smallest = {0};
	Bytes largest = {0};
	bool has_nan = false;

	for (int offset = 0; offset < values->len && !field->has_no_bounds;)
	{
		Bytes value = next_value(field, values, &offset);

		has_nan |= is_float(field) && isnan(as_double(value));
		if (smallest.data == NULL)
			smallest = largest = value;
		else if (is_less(field, largest, value))
			largest = value;
		else if (is_less(field, value, smallest))
			smallest = value;
	}

	column->summary.nulls += column->entries.len - column->value_count;
	column->summary.has_nan |= has_nan;
	if (smallest.data != NULL && field->id != 0)
		add_to_summary(column, smallest, largest);

	thrift_begin(thrift, field_id);
	thrift_i64(thrift, 3 /* null_count */, column->entries.len - column->value_count);
	if (smallest.data != NULL && !has_nan &&
		Max(smallest.length, largest.length) <= LONGEST_STATISTIC)
	{
		describe_bound(thrift, 5 /* max_value */, field, largest, false);
		describe_bound(thrift, 6 /* min_value */, field, smallest, true);
	}
	thrift_end(thrift);
}
