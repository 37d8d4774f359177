/*
 * The values of one field in one row group.  For use inside parquet/.
 */
#ifndef INCSYNC_IO_PARQUET_COLUMN_H
#define INCSYNC_IO_PARQUET_COLUMN_H

#include "port/pg_bswap.h"

#include "io/parquet/parquet.h"
#include "io/parquet/thrift.h"

#define LENGTH_BYTES 4
#define LONGEST_STATISTIC 128

struct ParquetColumn
{
	const ParquetField *field;
	StringInfoData entries; /* a Presence each, with CONTINUES_LIST */
	StringInfoData values;	/* in the encoding PLAIN, but with a byte for each boolean */
	int value_count;
	ParquetSummary summary;
};

#define CONTINUES_LIST 0x80

typedef enum Encoding
{
	ENCODING_PLAIN = 0,
	ENCODING_RLE = 3,
	ENCODING_RLE_DICTIONARY = 8
} Encoding;

typedef enum PageType
{
	PAGE_DATA = 0,
	PAGE_DICTIONARY = 2
} PageType;

static const int codec_numbers[] = {
	[CODEC_NONE] = 0, [CODEC_SNAPPY] = 1, [CODEC_GZIP] = 2, [CODEC_ZSTD] = 6};

/* The value at *offset in a buffer like ParquetColumn's, which then moves past it. */
static inline Bytes
next_value(const ParquetField *field, const StringInfoData *values, int *offset)
{
	Bytes value = {values->data + *offset, field->width};

	if (field->width == 0)
		value =
			(Bytes){value.data + LENGTH_BYTES, (int) read_little_endian(value.data, LENGTH_BYTES)};
	*offset = (int) (value.data - values->data) + value.length;
	return value;
}

/* In encoding.c. */
typedef struct Dictionary
{
	StringInfoData values; /* the different ones */
	int count;
	int bit_width;
	uint32 *indexes; /* for each of the column's values */
} Dictionary;

extern void append_bit_packed(StringInfo out, const uint32 *values, int count, int bit_width);
extern void append_hybrid(StringInfo out, const uint32 *values, int count, int bit_width);
extern Dictionary *build_dictionary(const ParquetColumn *column);

/* In metadata.c. */
extern void describe_schema(Thrift *thrift, int field_id, const ParquetField *fields, int count);
extern void describe_path(Thrift *thrift, int field_id, const ParquetField *field);
extern void describe_statistics(Thrift *thrift, int field_id, ParquetColumn *column,
								const StringInfoData *values);

/* In column.c. */
typedef struct ChunkOutput
{
	Spool *spool;
	int64 file_offset; /* in the spool */
	Codec codec;
	Compressor *compressor;
	int64 plain_bytes; /* of all chunks, before compression */
} ChunkOutput;

extern void write_column_chunk(ParquetColumn *column, ChunkOutput *output, Thrift *description);

#endif
