/*
 * A Parquet file: its row groups, and the footer that describes them.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "io/parquet/column.h"

#define MAGIC "PAR1"
#define CREATED_BY "incsync version " INCSYNC_VERSION
#define ROW_GROUP_ROWS 250000
#define ROW_GROUP_BYTES ((int64) 48 * 1024 * 1024)
#define KEPT_BUFFER_BYTES (64 * 1024)

/* Page headers, the frames of a codec, and a ColumnChunk without its name and statistics. */
#define CHUNK_OVERHEAD 220
#define FOOTER_OVERHEAD 128

struct ParquetWriter
{
	const ParquetField *fields;
	int count;
	ParquetColumn *columns;
	ChunkOutput output;
	StringInfoData schema; /* the footer's first fields */
	int64 row_group_overhead;
	MemoryContext scratch;

	/* Of the current file. */
	StringInfoData row_groups;
	int row_group_count;
	int64 file_rows;

	/* Of the current row group. */
	int64 rows;
	int64 buffered_bytes;
};

#define SCHEMA_FIELD 2

ParquetWriter *
parquet_create(const ParquetField *fields, int count, Codec codec, Spool *spool)
{
	ParquetWriter *writer = palloc(sizeof(ParquetWriter));
	Thrift schema = {&writer->schema};

	*writer = (ParquetWriter){fields,
							  count,
							  palloc0(sizeof(ParquetColumn) * count),
							  {spool, 0, codec, compressor_create(codec)}};
	writer->scratch =
		AllocSetContextCreate(CurrentMemoryContext, "incsync parquet", ALLOCSET_DEFAULT_SIZES);
	initStringInfo(&writer->row_groups);
	for (int i = 0; i < count; i++)
	{
		writer->columns[i].field = &fields[i];
		initStringInfo(&writer->columns[i].entries);
		initStringInfo(&writer->columns[i].values);
		if (fields[i].id != 0)
		{
			initStringInfo(&writer->columns[i].summary.smallest);
			initStringInfo(&writer->columns[i].summary.largest);
		}
		writer->row_group_overhead += CHUNK_OVERHEAD + (int) strlen(fields[i].name) +
									  2 * (fields[i].width ? fields[i].width : LONGEST_STATISTIC);
	}

	initStringInfo(&writer->schema);
	thrift_begin(&schema, THRIFT_ELEMENT);
	thrift_i32(&schema, 1 /* version */, 1);
	describe_schema(&schema, SCHEMA_FIELD, fields, count);
	return writer;
}

ParquetColumn *
parquet_column(const ParquetWriter *writer, int field)
{
	return &writer->columns[field];
}

void
parquet_end_row(ParquetWriter *writer)
{
	writer->buffered_bytes = 0;
	for (int i = 0; i < writer->count; i++)
		writer->buffered_bytes += writer->columns[i].entries.len + writer->columns[i].values.len;
	if (++writer->rows >= ROW_GROUP_ROWS || writer->buffered_bytes >= ROW_GROUP_BYTES)
		parquet_end_row_group(writer);
}

/* Or each column would keep room for the largest row group that it ever had. */
static void
shrink_if_oversized(StringInfo buffer, int used)
{
	if (buffer->maxlen <= KEPT_BUFFER_BYTES || used >= buffer->maxlen / 4)
		return;
	buffer->data = repalloc(buffer->data, KEPT_BUFFER_BYTES);
	buffer->maxlen = KEPT_BUFFER_BYTES;
}

void
parquet_end_row_group(ParquetWriter *writer)
{
	ChunkOutput *output = &writer->output;
	Thrift description = {&writer->row_groups};

	if (writer->rows == 0)
		return;
	if (writer->row_group_count++ == 0)
	{
		output->file_offset = spool_size(output->spool);
		spool_write(output->spool, MAGIC, strlen(MAGIC));
	}

	output->plain_bytes = 0;
	thrift_begin(&description, THRIFT_ELEMENT);
	thrift_list(&description, 1 /* columns */, THRIFT_STRUCT, writer->count);
	for (int i = 0; i < writer->count; i++)
	{
		MemoryContext context = MemoryContextSwitchTo(writer->scratch);
		int used = writer->columns[i].values.len;
		ParquetSummary *summary = &writer->columns[i].summary;

		if (writer->row_group_count == 1)
			*summary = (ParquetSummary){.smallest = summary->smallest, .largest = summary->largest};

		write_column_chunk(&writer->columns[i], output, &description);
		shrink_if_oversized(&writer->columns[i].values, used);
		MemoryContextSwitchTo(context);
		MemoryContextReset(writer->scratch);
	}
	thrift_i64(&description, 2 /* total_byte_size */, output->plain_bytes);
	thrift_i64(&description, 3 /* num_rows */, writer->rows);
	thrift_end(&description);

	writer->file_rows += writer->rows;
	writer->rows = writer->buffered_bytes = 0;
}

/* The file must have a row. */
void
parquet_end_file(ParquetWriter *writer)
{
	Thrift footer = {makeStringInfo(), 1, {[1] = SCHEMA_FIELD}};

	parquet_end_row_group(writer);
	appendBinaryStringInfo(footer.out, writer->schema.data, writer->schema.len);
	thrift_i64(&footer, 3 /* num_rows */, writer->file_rows);
	thrift_list(&footer, 4 /* row_groups */, THRIFT_STRUCT, writer->row_group_count);
	appendBinaryStringInfo(footer.out, writer->row_groups.data, writer->row_groups.len);
	thrift_string(&footer, 6 /* created_by */, CREATED_BY);
	thrift_list(&footer, 7 /* column_orders */, THRIFT_STRUCT, writer->count);
	for (int i = 0; i < writer->count; i++)
	{
		thrift_begin(&footer, THRIFT_ELEMENT);
		thrift_empty_struct(&footer, 1 /* TYPE_ORDER */);
		thrift_end(&footer);
	}
	thrift_end(&footer);
	append_little_endian(footer.out, footer.out->len, LENGTH_BYTES);
	appendStringInfoString(footer.out, MAGIC);
	spool_write(writer->output.spool, footer.out->data, footer.out->len);
	pfree(footer.out->data);

	resetStringInfo(&writer->row_groups);
	writer->row_group_count = 0;
	writer->file_rows = 0;
}

/* The most that ending the file would yet write. */
int64
parquet_unwritten_bound(const ParquetWriter *writer)
{
	return compressed_bound(writer->buffered_bytes) + writer->row_group_overhead +
		   writer->row_groups.len + writer->schema.len + 3 * (int64) writer->count +
		   FOOTER_OVERHEAD;
}

const ParquetSummary *
parquet_summary(const ParquetWriter *writer, int field)
{
	return &writer->columns[field].summary;
}
