/*
 * The values of one field in one row group: collecting them, and writing them as pages.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/pg_bitutils.h"

#include "io/parquet/column.h"

#define PAGE_BYTES (1024 * 1024)

/* A page has whole rows, so one large value makes it as large. */
#define LARGE_PAGE_BYTES (4 * PAGE_BYTES)

/* A place in a column. */
typedef struct Mark
{
	int entry;
	int value;
	int offset;
} Mark;

typedef struct Chunk
{
	const ParquetColumn *column;
	ChunkOutput *output;
	const Dictionary *dictionary; /* may be NULL */
	StringInfoData page;
	uint32 *numbers; /* room for one for each entry */
} Chunk;

void
parquet_add_entry(ParquetColumn *column, Presence presence, bool continues_list)
{
	appendStringInfoCharMacro(&column->entries,
							  (char) (presence | (continues_list ? CONTINUES_LIST : 0)));
	column->value_count += presence == PRESENCE_VALUE;
}

void
parquet_add_number(ParquetColumn *column, uint64 bits)
{
	append_little_endian(&column->values, bits, column->field->width);
}

void
parquet_add_bytes(ParquetColumn *column, const char *data, int length)
{
	if (column->field->width == 0)
		append_little_endian(&column->values, length, LENGTH_BYTES);
	else
	{
		data += length - column->field->width;
		length = column->field->width;
	}
	appendBinaryStringInfo(&column->values, data, length);
}

static void
write_page_header(const Chunk *chunk, PageType type, int count, int plain_bytes,
				  int compressed_bytes)
{
	ChunkOutput *output = chunk->output;
	Thrift header = {makeStringInfo()};

	CHECK_FOR_INTERRUPTS();
	thrift_begin(&header, THRIFT_ELEMENT);
	thrift_i32(&header, 1 /* type */, type);
	thrift_i32(&header, 2 /* uncompressed_page_size */, plain_bytes);
	thrift_i32(&header, 3 /* compressed_page_size */, compressed_bytes);
	thrift_begin(&header,
				 type == PAGE_DATA ? 5 /* data_page_header */ : 7 /* dictionary_page_header */);
	thrift_i32(&header, 1 /* num_values */, count);
	thrift_i32(&header, 2 /* encoding */,
			   type == PAGE_DATA && chunk->dictionary ? ENCODING_RLE_DICTIONARY : ENCODING_PLAIN);
	if (type == PAGE_DATA)
	{
		thrift_i32(&header, 3 /* definition_level_encoding */, ENCODING_RLE);
		thrift_i32(&header, 4 /* repetition_level_encoding */, ENCODING_RLE);
	}
	thrift_end(&header);
	thrift_end(&header);

	spool_write(output->spool, header.out->data, header.out->len);
	output->plain_bytes += header.out->len + plain_bytes;
}

static void
write_page(const Chunk *chunk, PageType type, const StringInfoData *content, int count)
{
	const StringInfoData *compressed =
		compress_piece(chunk->output->compressor, content, FRAME_END);

	write_page_header(chunk, type, count, content->len, compressed->len);
	spool_write(chunk->output->spool, compressed->data, compressed->len);
}

/*
 * The levels are in the chunk's page, and the values stay where they are.  The header needs the
 * compressed size, so what follows it waits in a file.
 */
static void
write_large_page(const Chunk *chunk, Mark start, Mark end)
{
	int length = end.offset - start.offset;
	Spool *compressed = spool_create();

	compress_large_frame(chunk->output->compressor, &chunk->page,
						 chunk->column->values.data + start.offset, length, compressed);
	write_page_header(chunk, PAGE_DATA, end.entry - start.entry, chunk->page.len + length,
					  (int) spool_size(compressed));
	spool_append(chunk->output->spool, compressed);
}

/* A page has whole rows. */
static Mark
end_of_page(const Chunk *chunk, Mark start)
{
	const ParquetColumn *column = chunk->column;
	Mark end = start;

	if (chunk->dictionary != NULL || column->values.len - start.offset <= PAGE_BYTES)
		return (Mark){column->entries.len, column->value_count, column->values.len};
	for (; end.entry < column->entries.len; end.entry++)
	{
		uint8 entry = column->entries.data[end.entry];

		if (end.offset - start.offset >= PAGE_BYTES && !(entry & CONTINUES_LIST))
			break;
		if ((entry & ~CONTINUES_LIST) != PRESENCE_VALUE)
			continue;
		(void) next_value(column->field, &column->values, &end.offset);
		end.value++;
	}
	return end;
}

/* The levels are the bits of each entry from shift on. */
static void
append_levels(Chunk *chunk, Mark start, Mark end, int shift, int bit_width)
{
	const uint8 *entries = (const uint8 *) chunk->column->entries.data + start.entry;
	StringInfo levels = makeStringInfo();

	for (int i = 0; i < end.entry - start.entry; i++)
		chunk->numbers[i] = (entries[i] >> shift) & ((1U << bit_width) - 1);
	append_hybrid(levels, chunk->numbers, end.entry - start.entry, bit_width);
	append_little_endian(&chunk->page, levels->len, LENGTH_BYTES);
	appendBinaryStringInfo(&chunk->page, levels->data, levels->len);
}

static void
append_values(Chunk *chunk, Mark start, Mark end)
{
	const char *plain = chunk->column->values.data + start.offset;
	int count = end.value - start.value;

	if (chunk->dictionary != NULL)
	{
		appendStringInfoChar(&chunk->page, (char) chunk->dictionary->bit_width);
		append_hybrid(&chunk->page, chunk->dictionary->indexes + start.value, count,
					  chunk->dictionary->bit_width);
	}
	else if (chunk->column->field->physical == PHYSICAL_BOOLEAN)
	{
		for (int i = 0; i < count; i++)
			chunk->numbers[i] = plain[i] != 0;
		append_bit_packed(&chunk->page, chunk->numbers, count, 1);
	}
	else
		appendBinaryStringInfo(&chunk->page, plain, end.offset - start.offset);
}

static void
write_data_pages(Chunk *chunk)
{
	bool is_list = chunk->column->field->is_list;

	for (Mark start = {0}; start.entry < chunk->column->entries.len;)
	{
		Mark end = end_of_page(chunk, start);

		resetStringInfo(&chunk->page);
		if (is_list)
			append_levels(chunk, start, end, pg_rightmost_one_pos32(CONTINUES_LIST), 1);
		if (!chunk->column->field->is_required)
			append_levels(chunk, start, end, 0, is_list ? 2 : 1);
		if (chunk->dictionary == NULL && chunk->column->field->physical == PHYSICAL_BYTE_ARRAY &&
			end.offset - start.offset > LARGE_PAGE_BYTES)
			write_large_page(chunk, start, end);
		else
		{
			append_values(chunk, start, end);
			write_page(chunk, PAGE_DATA, &chunk->page, end.entry - start.entry);
		}
		start = end;
	}
}

static int64
place_in_file(const ChunkOutput *output)
{
	return spool_size(output->spool) - output->file_offset;
}

/*
 * Adds a ColumnChunk to description, and empties the column.  Leaks into the current
 * memory context.
 */
void
write_column_chunk(ParquetColumn *column, ChunkOutput *output, Thrift *description)
{
	const Dictionary *dictionary = build_dictionary(column);
	Chunk chunk = {column, output, dictionary,
				   .numbers = MemoryContextAllocHuge(CurrentMemoryContext,
													 sizeof(uint32) * column->entries.len)};
	int64 plain_bytes_before = output->plain_bytes;
	int64 start = place_in_file(output);
	int64 data_start;

	initStringInfo(&chunk.page);
	if (dictionary != NULL)
		write_page(&chunk, PAGE_DICTIONARY, &dictionary->values, dictionary->count);
	data_start = place_in_file(output);
	write_data_pages(&chunk);

	thrift_begin(description, THRIFT_ELEMENT);
	thrift_i64(description, 2 /* file_offset */, 0);
	thrift_begin(description, 3 /* meta_data */);
	thrift_i32(description, 1 /* type */, column->field->physical);
	thrift_list(description, 2 /* encodings */, THRIFT_I32, dictionary ? 3 : 2);
	thrift_i32(description, THRIFT_ELEMENT, ENCODING_PLAIN);
	thrift_i32(description, THRIFT_ELEMENT, ENCODING_RLE);
	if (dictionary != NULL)
		thrift_i32(description, THRIFT_ELEMENT, ENCODING_RLE_DICTIONARY);
	describe_path(description, 3 /* path_in_schema */, column->field);
	thrift_i32(description, 4 /* codec */, codec_numbers[output->codec]);
	thrift_i64(description, 5 /* num_values */, column->entries.len);
	thrift_i64(description, 6 /* total_uncompressed_size */,
			   output->plain_bytes - plain_bytes_before);
	thrift_i64(description, 7 /* total_compressed_size */, place_in_file(output) - start);
	thrift_i64(description, 9 /* data_page_offset */, data_start);
	if (dictionary != NULL)
		thrift_i64(description, 11 /* dictionary_page_offset */, start);
	describe_statistics(description, 12 /* statistics */, column,
						dictionary ? &dictionary->values : &column->values);
	thrift_end(description);
	thrift_end(description);

	column->summary.bytes += place_in_file(output) - start;
	resetStringInfo(&column->entries);
	resetStringInfo(&column->values);
	column->value_count = 0;
}
