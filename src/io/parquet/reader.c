/*
 * Reading back the files of our own writer, a page of each column at a time.
 *
 * Whoever can write to the store can put any bytes here, so no length is taken on trust.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "common/list.h"
#include "io/parquet/column.h"

#define TAIL_BYTES 8
#define LONGEST_FOOTER (64 * 1024 * 1024)
#define LONGEST_PAGE_HEADER 64
#define WIDEST_FIXED 16
#define WIDEST_INDEX_BITS 32

struct ParquetFile
{
	SpooledFile content;
	const ThriftValue *footer;
};

/* Numbers in runs, each either bit-packed or of one value. */
typedef struct Hybrid
{
	Bytes input;
	int bit_width;
	uint64 left; /* in this run */
	bool is_packed;
	uint64 pending;
	int bits;
} Hybrid;

struct ColumnReader
{
	const ParquetFile *file;
	ParquetField field;
	int place;		/* among the columns */
	int row_groups; /* that it has begun */

	/* Of the column's chunk in the current one. */
	MemoryContext chunk_memory;
	Codec codec;
	int64 next_page;
	int64 chunk_entries; /* after this page */
	Bytes *dictionary;
	int64 dictionary_size;

	/* Of the current page. */
	MemoryContext page_memory;
	int64 page_entries;
	Hybrid repetitions;
	Hybrid definitions;
	Hybrid indexes; /* or the booleans */
	Bytes values;
	bool has_indexes;
	bool continues; /* the next entry, a list */
};

static Bytes
read_range(const ParquetFile *file, int64 offset, int64 length)
{
	char *data;

	if (offset < 0 || length < 0 || length > file->content.bytes ||
		offset > file->content.bytes - length || !AllocSizeIsValid(length))
		report_damaged_bytes();
	data = palloc(length);
	spool_read(&file->content, offset, data, length);
	return (Bytes){data, (int) length};
}

ParquetFile *
parquet_open(SpooledFile content)
{
	ParquetFile *file = palloc(sizeof(ParquetFile));
	int64 length;
	Bytes footer;

	file->content = content;
	length = (int64) read_little_endian(
		read_range(file, content.bytes - TAIL_BYTES, LENGTH_BYTES).data, LENGTH_BYTES);
	if (length > LONGEST_FOOTER)
		report_damaged_bytes();
	footer = read_range(file, content.bytes - TAIL_BYTES - length, length);
	file->footer = thrift_read(&footer);
	return file;
}

static int64
number_of(const ThriftValue *value, int field)
{
	return thrift_member(value, field)->number;
}

static ParquetField
field_of_leaf(const ThriftValue *leaf, bool is_list)
{
	int64 type = number_of(leaf, 1 /* type */);
	int64 width = type == PHYSICAL_FIXED ? number_of(leaf, 2 /* type_length */)
				  : type == PHYSICAL_INT32 || type == PHYSICAL_FLOAT  ? 4
				  : type == PHYSICAL_INT64 || type == PHYSICAL_DOUBLE ? 8
																	  : type == PHYSICAL_BOOLEAN;

	if (type != PHYSICAL_BYTE_ARRAY && (width < 1 || width > WIDEST_FIXED))
		report_damaged_bytes();
	return (ParquetField){(PhysicalType) type, .width = (int) width, .is_list = is_list};
}

ColumnReader *
parquet_open_column(ParquetFile *file, int id, ParquetField *found)
{
	const List *elements = thrift_member(file->footer, 2 /* schema */)->members;

	/* A list is two groups and a leaf. */
	for (int first = 1, place = 0; first < list_length(elements); place++)
	{
		const ThriftValue *element = list_nth(elements, first);
		bool is_list = number_of(element, 5 /* num_children */) > 0;
		ColumnReader *reader;

		first += is_list ? 3 : 1;
		if (number_of(element, 9 /* field_id */) != id || first > list_length(elements))
			continue;
		*found = field_of_leaf(list_nth(elements, first - 1), is_list);
		reader = palloc(sizeof(ColumnReader));
		*reader = (ColumnReader){file, *found, place};
		reader->chunk_memory =
			AllocSetContextCreate(CurrentMemoryContext, "incsync column", ALLOCSET_SMALL_SIZES);
		reader->page_memory =
			AllocSetContextCreate(CurrentMemoryContext, "incsync page", ALLOCSET_SMALL_SIZES);
		return reader;
	}
	return NULL;
}

static uint32
take_bits(Hybrid *hybrid)
{
	uint32 value;

	for (; hybrid->bits < hybrid->bit_width; hybrid->bits += BITS_PER_BYTE)
		hybrid->pending |= (uint64) (uint8) bytes_take(&hybrid->input, 1).data[0] << hybrid->bits;
	value = (uint32) (hybrid->pending & ((UINT64CONST(1) << hybrid->bit_width) - 1));
	hybrid->pending >>= hybrid->bit_width;
	hybrid->bits -= hybrid->bit_width;
	return value;
}

static uint32
next_number(Hybrid *hybrid)
{
	while (hybrid->left == 0)
	{
		uint64 header = bytes_take_varint(&hybrid->input);

		*hybrid = (Hybrid){hybrid->input, hybrid->bit_width,
						   header & 1 ? (header >> 1) * BITS_PER_BYTE : header >> 1, header & 1};
		if (!hybrid->is_packed)
			hybrid->pending = take_bits(hybrid);
	}
	hybrid->left--;
	return hybrid->is_packed ? take_bits(hybrid) : (uint32) hybrid->pending;
}

/* After its length. */
static Bytes
take_counted(Bytes *input)
{
	return bytes_take(input,
					  read_little_endian(bytes_take(input, LENGTH_BYTES).data, LENGTH_BYTES));
}

static Bytes
take_plain(const ColumnReader *reader, Bytes *input)
{
	return reader->field.width == 0 ? take_counted(input) : bytes_take(input, reader->field.width);
}

static Bytes
read_page(ColumnReader *reader, const ThriftValue **header)
{
	Bytes start = read_range(
		reader->file, reader->next_page,
		Min(LONGEST_PAGE_HEADER, reader->file->content.bytes - Max(reader->next_page, 0)));
	Bytes rest = start;
	int64 length;
	Bytes frame;

	CHECK_FOR_INTERRUPTS();
	*header = thrift_read(&rest);
	reader->next_page += start.length - rest.length;
	frame = read_range(reader->file, reader->next_page,
					   number_of(*header, 3 /* compressed_page_size */));
	reader->next_page += frame.length;
	length = number_of(*header, 2 /* uncompressed_page_size */);
	if (!AllocSizeIsValid(length))
		report_damaged_bytes();
	return decompress_frame(reader->codec, frame, (int) length);
}

static void
read_dictionary(ColumnReader *reader)
{
	const ThriftValue *header;
	Bytes page = read_page(reader, &header);
	int64 count =
		number_of(thrift_member(header, 7 /* dictionary_page_header */), 1 /* num_values */);

	if (count < 0 || count > page.length)
		report_damaged_bytes();
	reader->dictionary = palloc(sizeof(Bytes) * count);
	for (; reader->dictionary_size < count; reader->dictionary_size++)
		reader->dictionary[reader->dictionary_size] = take_plain(reader, &page);
}

static const ThriftValue *
element_at(const ThriftValue *list, int place)
{
	if (place >= list_length(list->members))
		report_damaged_bytes();
	return list_nth(list->members, place);
}

static void
begin_chunk(ColumnReader *reader)
{
	const ThriftValue *group =
		element_at(thrift_member(reader->file->footer, 4 /* row_groups */), reader->row_groups++);
	const ThriftValue *chunk = thrift_member(
		element_at(thrift_member(group, 1 /* columns */), reader->place), 3 /* meta_data */);

	MemoryContextReset(reader->chunk_memory);
	MemoryContextSwitchTo(reader->chunk_memory);
	for (Codec codec = 0; codec < lengthof(codec_numbers); codec++)
		if (codec_numbers[codec] == number_of(chunk, 4 /* codec */))
			reader->codec = codec;
	reader->chunk_entries = number_of(chunk, 5 /* num_values */);
	reader->dictionary_size = 0;
	reader->next_page = number_of(chunk, 11 /* dictionary_page_offset */);
	if (reader->next_page != 0)
		read_dictionary(reader);
	reader->next_page = number_of(chunk, 9 /* data_page_offset */);
}

static void
begin_page(ColumnReader *reader)
{
	MemoryContext context = CurrentMemoryContext;
	bool is_list = reader->field.is_list;
	const ThriftValue *header;
	Bytes page;

	if (reader->chunk_entries <= 0)
		begin_chunk(reader);
	MemoryContextReset(reader->page_memory);
	MemoryContextSwitchTo(reader->page_memory);
	page = read_page(reader, &header);
	MemoryContextSwitchTo(context);

	header = thrift_member(header, 5 /* data_page_header */);
	reader->page_entries = number_of(header, 1 /* num_values */);
	if (reader->page_entries <= 0 ||
		reader->page_entries > Min(reader->chunk_entries, PG_INT32_MAX))
		report_damaged_bytes();
	reader->chunk_entries -= reader->page_entries;
	if (is_list)
	{
		reader->repetitions = (Hybrid){take_counted(&page), 1};
		(void) next_number(&reader->repetitions);
	}
	reader->definitions = (Hybrid){take_counted(&page), is_list ? 2 : 1};
	reader->has_indexes = number_of(header, 2 /* encoding */) == ENCODING_RLE_DICTIONARY;
	reader->indexes =
		(Hybrid){.bit_width = reader->has_indexes ? (uint8) bytes_take(&page, 1).data[0] : 1};
	if (reader->indexes.bit_width > WIDEST_INDEX_BITS)
		report_damaged_bytes();
	reader->values = reader->indexes.input = page;
}

Presence
parquet_read_entry(ColumnReader *reader, Bytes *value)
{
	Presence presence;

	if (reader->page_entries == 0)
		begin_page(reader);
	reader->page_entries--;
	presence = next_number(&reader->definitions);
	if (!reader->field.is_list)
		presence = presence ? PRESENCE_VALUE : PRESENCE_NULL;
	reader->continues =
		reader->field.is_list && reader->page_entries > 0 && next_number(&reader->repetitions) != 0;
	if (presence != PRESENCE_VALUE)
		return presence;

	if (reader->has_indexes)
	{
		uint32 index = next_number(&reader->indexes);

		if (index >= reader->dictionary_size)
			report_damaged_bytes();
		*value = reader->dictionary[index];
	}
	else if (reader->field.physical == PHYSICAL_BOOLEAN)
		*value = (Bytes){take_bits(&reader->indexes) ? "\1" : "", 1};
	else
		*value = take_plain(reader, &reader->values);
	return presence;
}

bool
parquet_list_continues(const ColumnReader *reader)
{
	return reader->continues;
}
