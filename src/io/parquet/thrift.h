/*
 * Writing and reading Thrift's compact protocol, in which Parquet describes itself.
 */
#ifndef INCSYNC_IO_PARQUET_THRIFT_H
#define INCSYNC_IO_PARQUET_THRIFT_H

#include "lib/stringinfo.h"
#include "nodes/pg_list.h"

#include "common/bytes.h"

#define THRIFT_MAX_DEPTH 8

typedef enum ThriftType
{
	THRIFT_TRUE = 1,
	THRIFT_FALSE = 2,
	THRIFT_BYTE = 3,
	THRIFT_I32 = 5,
	THRIFT_I64 = 6,
	THRIFT_BINARY = 8,
	THRIFT_LIST = 9,
	THRIFT_STRUCT = 12
} ThriftType;

/* In place of a field's id: an element of a list, or the outermost struct. */
#define THRIFT_ELEMENT 0

typedef struct Thrift
{
	StringInfo out;
	int depth;
	int last_field[THRIFT_MAX_DEPTH];
} Thrift;

extern void thrift_bool(Thrift *thrift, int field, bool value);
extern void thrift_byte(Thrift *thrift, int field, int8 value);
extern void thrift_i32(Thrift *thrift, int field, int32 value);
extern void thrift_i64(Thrift *thrift, int field, int64 value);
extern void thrift_binary(Thrift *thrift, int field, const char *data, int length);
extern void thrift_string(Thrift *thrift, int field, const char *text);
extern void thrift_list(Thrift *thrift, int field, ThriftType elements, int count);
extern void thrift_begin(Thrift *thrift, int field);
extern void thrift_end(Thrift *thrift);
extern void thrift_empty_struct(Thrift *thrift, int field);

/* A number, or the members of a struct or list. */
typedef struct ThriftValue
{
	int field;
	int64 number;
	List *members; /* of ThriftValue */
} ThriftValue;

/* Takes a struct from the front of input. */
extern ThriftValue *thrift_read(Bytes *input);

/* One that is absent is zero, and has no members. */
extern const ThriftValue *thrift_member(const ThriftValue *value, int field);

#endif
