/*
 * Writing and reading Thrift's compact protocol, in which Parquet describes itself.
 */
#include "postgres.h"

#include "common/list.h"
#include "io/parquet/thrift.h"

/* A number up to this shares its byte with a type. */
#define NIBBLE_MAX 15

static void
begin_field(Thrift *thrift, int field, ThriftType type)
{
	int step = field - thrift->last_field[thrift->depth];

	if (field == THRIFT_ELEMENT)
		return;
	if (step > 0 && step <= NIBBLE_MAX)
		appendStringInfoChar(thrift->out, (char) (step << 4 | type));
	else
	{
		appendStringInfoChar(thrift->out, (char) type);
		append_zigzag(thrift->out, field);
	}
	thrift->last_field[thrift->depth] = field;
}

void
thrift_bool(Thrift *thrift, int field, bool value)
{
	begin_field(thrift, field, value ? THRIFT_TRUE : THRIFT_FALSE);
}

void
thrift_byte(Thrift *thrift, int field, int8 value)
{
	begin_field(thrift, field, THRIFT_BYTE);
	appendStringInfoChar(thrift->out, (char) value);
}

void
thrift_i32(Thrift *thrift, int field, int32 value)
{
	begin_field(thrift, field, THRIFT_I32);
	append_zigzag(thrift->out, value);
}

void
thrift_i64(Thrift *thrift, int field, int64 value)
{
	begin_field(thrift, field, THRIFT_I64);
	append_zigzag(thrift->out, value);
}

void
thrift_binary(Thrift *thrift, int field, const char *data, int length)
{
	begin_field(thrift, field, THRIFT_BINARY);
	append_varint(thrift->out, length);
	appendBinaryStringInfo(thrift->out, data, length);
}

void
thrift_string(Thrift *thrift, int field, const char *text)
{
	thrift_binary(thrift, field, text, (int) strlen(text));
}

/* Its elements follow, and it has no end. */
void
thrift_list(Thrift *thrift, int field, ThriftType elements, int count)
{
	begin_field(thrift, field, THRIFT_LIST);
	appendStringInfoChar(thrift->out, (char) (Min(count, NIBBLE_MAX) << 4 | elements));
	if (count >= NIBBLE_MAX)
		append_varint(thrift->out, count);
}

/* A struct or a union. */
void
thrift_begin(Thrift *thrift, int field)
{
	begin_field(thrift, field, THRIFT_STRUCT);
	Assert(thrift->depth + 1 < THRIFT_MAX_DEPTH);
	thrift->last_field[++thrift->depth] = 0;
}

void
thrift_end(Thrift *thrift)
{
	appendStringInfoChar(thrift->out, 0);
	thrift->depth--;
}

void
thrift_empty_struct(Thrift *thrift, int field)
{
	thrift_begin(thrift, field);
	thrift_end(thrift);
}

static int64
take_zigzag(Bytes *input)
{
	uint64 bits = bytes_take_varint(input);

	return (int64) (bits & 1 ? ~(bits >> 1) : bits >> 1);
}

static uint8
take_byte(Bytes *input)
{
	return (uint8) bytes_take(input, 1).data[0];
}

static ThriftValue *read_value(Bytes *input, int type, int depth);

static List *
read_elements(Bytes *input, int depth)
{
	uint8 header = take_byte(input);
	List *elements = NIL;

	/* Each of the others takes a byte or more, so the input bounds the count. */
	if ((header & NIBBLE_MAX) <= THRIFT_FALSE)
		report_damaged_bytes();
	for (uint64 left = header >> 4 == NIBBLE_MAX ? bytes_take_varint(input) : header >> 4; left > 0;
		 left--)
		elements = lappend(elements, read_value(input, header & NIBBLE_MAX, depth));
	return elements;
}

static List *
read_fields(Bytes *input, int depth)
{
	List *fields = NIL;
	int16 field = 0;

	for (uint8 header; (header = take_byte(input)) != 0;)
	{
		field = (int16) (header >> 4 != 0 ? field + (header >> 4) : take_zigzag(input));
		fields = lappend(fields, read_value(input, header & NIBBLE_MAX, depth));
		((ThriftValue *) llast(fields))->field = field;
	}
	return fields;
}

static ThriftValue *
read_value(Bytes *input, int type, int depth)
{
	ThriftValue *value = palloc0(sizeof(ThriftValue));

	if (depth > 2 * THRIFT_MAX_DEPTH)
		report_damaged_bytes();
	if (type == THRIFT_STRUCT)
		value->members = read_fields(input, depth + 1);
	else if (type == THRIFT_LIST)
		value->members = read_elements(input, depth + 1);
	else if (type == THRIFT_I32 || type == THRIFT_I64)
		value->number = take_zigzag(input);
	else if (type == THRIFT_BINARY || type == THRIFT_BYTE)
		(void) bytes_take(input, type == THRIFT_BYTE ? 1 : bytes_take_varint(input));
	else if (type != THRIFT_TRUE && type != THRIFT_FALSE)
		report_damaged_bytes();
	return value;
}

ThriftValue *
thrift_read(Bytes *input)
{
	return read_value(input, THRIFT_STRUCT, 0);
}

const ThriftValue *
thrift_member(const ThriftValue *value, int field)
{
	static const ThriftValue absent;

	foreach_ptr (const ThriftValue, member, value->members)
		if (member->field == field)
			return member;
	return &absent;
}
