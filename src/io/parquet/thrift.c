/*
 * Writing Thrift's compact protocol, in which Parquet describes itself.
 */
#include "postgres.h"

#include "io/parquet/thrift.h"

/* A number up to this shares its byte with a type. */
#define NIBBLE_MAX 15

void
append_varint(StringInfo out, uint64 value)
{
	for (; value >= 0x80; value >>= 7)
		appendStringInfoCharMacro(out, (char) (value | 0x80));
	appendStringInfoCharMacro(out, (char) value);
}

static void
append_zigzag(StringInfo out, int64 value)
{
	append_varint(out, value < 0 ? ~((uint64) value << 1) : (uint64) value << 1);
}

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
