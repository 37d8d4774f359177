/*
 * Writing the data files of a table.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "common/list.h"
#include "dest/iceberg/lake.h"

#define DEFAULT_FILE_BYTES ((int64) 128 * 1024 * 1024)
#define MOST_FILE_ROWS ((int64) 1 << POSITION_BITS)

/* A file with so many rows, or such a share of the limit in bytes, is not worth merging. */
#define AMPLE_ROWS 200000
#define AMPLE_DIVISOR 8

struct DataWriter
{
	Lake *lake;
	Spool *spool;
	ParquetWriter *parquet;
	int64 most_rows;
	int64 most_bytes;
	LakeFile *file; /* may be NULL */
	MemoryContext scratch;
};

static int64
most_rows(const Lake *lake)
{
	int64 given = option_int(&lake->stream->options, OPT_FILE_MAX_ROWS);

	return given > 0 ? Min(given, MOST_FILE_ROWS) : MOST_FILE_ROWS;
}

static int64
most_bytes(const Lake *lake)
{
	int64 given = option_int(&lake->stream->options, OPT_FILE_MAX_BYTES);

	return given > 0 ? given : DEFAULT_FILE_BYTES;
}

bool
data_file_is_small(const Lake *lake, const LakeFile *file)
{
	return file->live_rows < Min(AMPLE_ROWS, most_rows(lake) / 2) &&
		   file->bytes < most_bytes(lake) / AMPLE_DIVISOR;
}

ParquetWriter *
lake_parquet_writer(const Lake *lake, const List *fields, bool are_required, Spool *spool)
{
	ParquetField *described = palloc(sizeof(ParquetField) * list_length(fields));

	foreach_ptr (const Field, field, fields)
	{
		ParquetField *next = &described[foreach_current_index(field)];

		*next = parquet_field_of(&field->type, field->name);
		next->id = field->id;
		next->element_id = field->element_id;
		next->is_required = are_required;

		/* Iceberg's Java library orders them as signed, and would skip files that have the value.
		 */
		next->has_no_bounds = next->logical == LOGICAL_UUID;
		if (next->logical == LOGICAL_DECIMAL && next->physical == PHYSICAL_FIXED)
			next->width = decimal_bytes(field->type.precision);
	}
	return parquet_create(described, list_length(fields), codec_of_options(&lake->stream->options),
						  spool);
}

DataWriter *
data_writer_create(Lake *lake)
{
	DataWriter *writer = palloc(sizeof(DataWriter));
	Spool *spool = spool_create();

	*writer =
		(DataWriter){lake, spool, lake_parquet_writer(lake, lake->layout->fields, false, spool),
					 most_rows(lake), most_bytes(lake)};
	writer->scratch =
		AllocSetContextCreate(CurrentMemoryContext, "incsync file", ALLOCSET_DEFAULT_SIZES);
	return writer;
}

void
data_writer_end_file(DataWriter *writer)
{
	MemoryContext context;

	if (writer->file == NULL)
		return;
	context = MemoryContextSwitchTo(writer->scratch);
	parquet_end_file(writer->parquet);
	lake_put_file(writer->lake, writer->file, spool_as_file(writer->spool));
	describe_file(writer->lake, writer->file, writer->lake->layout->fields, writer->parquet);
	spool_truncate(writer->spool, 0);
	writer->file = NULL;
	MemoryContextSwitchTo(context);
	MemoryContextReset(writer->scratch);
}

/* Only compressing what is held back tells how much room is left. */
static bool
is_full(const DataWriter *writer)
{
	if (writer->file->rows == writer->most_rows)
		return true;
	if (spool_size(writer->spool) + parquet_unwritten_bound(writer->parquet) < writer->most_bytes)
		return false;
	parquet_end_row_group(writer->parquet);
	return spool_size(writer->spool) + parquet_unwritten_bound(writer->parquet) >=
		   writer->most_bytes - writer->most_bytes / AMPLE_DIVISOR;
}

/* Returns its place. */
uint64
data_writer_add(DataWriter *writer, Bytes partition, const Cell *row)
{
	if (writer->file != NULL &&
		(bytes_compare(writer->file->partition, partition) != 0 || is_full(writer)))
		data_writer_end_file(writer);
	if (writer->file == NULL)
		writer->file = lake_add_file(writer->lake, LAKE_DATA, partition);
	foreach_ptr (const Field, field, writer->lake->layout->fields)
		cell_write(parquet_column(writer->parquet, foreach_current_index(field)), &field->type,
				   row[foreach_current_index(field)]);
	parquet_end_row(writer->parquet);
	writer->file->live_rows++;
	return (uint64) writer->file->id << POSITION_BITS | writer->file->rows++;
}
