/*
 * A Parquet writer, and a reader for what that writes.  They know nothing of PostgreSQL's types:
 * values come as Parquet stores them. Names and numbers are those of parquet.thrift in
 * apache/parquet-format.
 */
#ifndef INCSYNC_IO_PARQUET_PARQUET_H
#define INCSYNC_IO_PARQUET_PARQUET_H

#include "common/bytes.h"
#include "io/store/compress.h"
#include "io/store/spool.h"

typedef enum PhysicalType
{
	PHYSICAL_BOOLEAN = 0,
	PHYSICAL_INT32 = 1,
	PHYSICAL_INT64 = 2,
	PHYSICAL_FLOAT = 4,
	PHYSICAL_DOUBLE = 5,
	PHYSICAL_BYTE_ARRAY = 6,
	PHYSICAL_FIXED = 7
} PhysicalType;

typedef enum LogicalType
{
	LOGICAL_NONE,
	LOGICAL_INT16,
	LOGICAL_STRING,
	LOGICAL_JSON,
	LOGICAL_UUID,
	LOGICAL_DECIMAL,
	LOGICAL_DATE,
	LOGICAL_TIME, /* these three in microseconds */
	LOGICAL_LOCAL_TIMESTAMP,
	LOGICAL_UTC_TIMESTAMP
} LogicalType;

/* The elements of a list may be null. */
typedef struct ParquetField
{
	PhysicalType physical;
	LogicalType logical;
	int width; /* of a value in bytes: 1 for a boolean, 0 for a byte array */
	int precision;
	int scale;
	bool is_list;
	bool is_required;
	bool has_no_bounds;
	const char *name; /* in UTF-8 */
	int id;			  /* 0 for none */
	int element_id;
} ParquetField;

#define LONGEST_SUMMARY_BOUND 2048

/* Of one field with an id, in the last file that has ended. */
typedef struct ParquetSummary
{
	int64 nulls;
	int64 bytes;
	bool has_nan;
	bool has_values;
	StringInfoData smallest; /* these two may be cut short */
	StringInfoData largest;
} ParquetSummary;

/* Definition levels.  A field that is no list has only the first and the last. */
typedef enum Presence
{
	PRESENCE_NULL,
	PRESENCE_EMPTY_LIST,
	PRESENCE_NULL_ELEMENT,
	PRESENCE_VALUE
} Presence;

typedef struct ParquetColumn ParquetColumn;
typedef struct ParquetWriter ParquetWriter;

/* It writes one file after another to the spool. */
extern ParquetWriter *parquet_create(const ParquetField *fields, int count, Codec codec,
									 Spool *spool);
extern ParquetColumn *parquet_column(const ParquetWriter *writer, int field);
extern void parquet_end_row(ParquetWriter *writer);
extern void parquet_end_row_group(ParquetWriter *writer);
extern void parquet_end_file(ParquetWriter *writer);
extern int64 parquet_unwritten_bound(const ParquetWriter *writer);
extern const ParquetSummary *parquet_summary(const ParquetWriter *writer, int field);

/* A row has one entry for each field, or one for each element of its list. */
extern void parquet_add_entry(ParquetColumn *column, Presence presence, bool continues_list);

/* One of these follows each PRESENCE_VALUE.  A float comes as its bits.  A field of fixed width
 * takes the last bytes. */
extern void parquet_add_number(ParquetColumn *column, uint64 bits);
extern void parquet_add_bytes(ParquetColumn *column, const char *data, int length);

/* Reading, in reader.c.  Whatever the writer would not have written is an error. */
typedef struct ParquetFile ParquetFile;
typedef struct ColumnReader ColumnReader;

extern ParquetFile *parquet_open(SpooledFile content);

/* NULL if the file has no such field.  Sets the physical type and is_list of found. */
extern ColumnReader *parquet_open_column(ParquetFile *file, int id, ParquetField *found);

/* A value lasts until the next call.  That of a boolean is one byte. */
extern Presence parquet_read_entry(ColumnReader *reader, Bytes *value);
extern bool parquet_list_continues(const ColumnReader *reader);

#endif
