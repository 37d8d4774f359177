/*
 * Reading the rows of a table back from its files.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "common/list.h"
#include "common/settings.h"
#include "dest/iceberg/lake.h"
#include "source/mask.h"

/* One field of one file. */
typedef struct Input
{
	const Field *field;
	ColumnReader *reader; /* NULL if the file is older than the field */
	ParquetField stored;
} Input;

static void
convert_value(const Field *field, Bytes stored, StringInfo row)
{
	char *text = cell_to_text(&field->predecessor->type, cell_take(&stored));

	cell_append_text(row, &field->type,
					 field->masked_by ? mask_value(field->masked_by, text) : text);
}

static void
read_value(const Input *input, bool is_wanted, StringInfo row)
{
	const Field *predecessor = input->field->predecessor;
	StringInfo out = predecessor ? makeStringInfo() : row;

	if (input->reader == NULL)
		cell_append(out, (Cell){0});
	else
		cell_append_stored(out, predecessor ? &predecessor->type : &input->field->type,
						   &input->stored, input->reader);
	if (predecessor != NULL && is_wanted)
		convert_value(input->field, bytes_of_buffer(out), row);
}

static Input *
open_inputs(const Layout *layout, ParquetFile *file)
{
	Input *inputs = palloc(sizeof(Input) * list_length(layout->fields));

	foreach_ptr (const Field, field, layout->fields)
	{
		Input *input = &inputs[foreach_current_index(field)];

		input->field = field;
		input->reader = parquet_open_column(
			file, field->predecessor ? field->predecessor->id : field->id, &input->stored);
	}
	return inputs;
}

static void
scan_rows(Lake *lake, LakeFile *file, Spool *content, RowVisitor visit, void *context)
{
	const Input *inputs = open_inputs(lake->layout, parquet_open(spool_as_file(content)));
	const Bitmapset *deleted = bms_copy(lake_deleted_rows(lake, file));
	MemoryContext row_memory =
		AllocSetContextCreate(CurrentMemoryContext, "incsync row", ALLOCSET_DEFAULT_SIZES);
	StringInfo row = makeStringInfo();
	int level = settings_push_fixed_text();

	MemoryContextSwitchTo(row_memory);
	for (int position = 0; position < file->rows; position++)
	{
		bool is_wanted = !bms_is_member(position, deleted);

		CHECK_FOR_INTERRUPTS();
		resetStringInfo(row);
		for (int i = 0; i < list_length(lake->layout->fields); i++)
			read_value(&inputs[i], is_wanted, row);
		if (is_wanted)
			visit(context, bytes_of_buffer(row), (uint64) file->id << POSITION_BITS | position);
		MemoryContextReset(row_memory);
	}
	settings_pop(level);
}

/* Returns false, and visits none, if the file is gone or damaged. */
bool
lake_try_scan(Lake *lake, LakeFile *file, RowVisitor visit, void *context)
{
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "incsync scan", ALLOCSET_DEFAULT_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(memory);
	Spool *content = spool_create();
	bool is_whole = lake_get_file(lake, file, content);

	if (is_whole)
		scan_rows(lake, file, content, visit, context);
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(memory);
	return is_whole;
}

void
lake_scan(Lake *lake, const List *files, RowVisitor visit, void *context)
{
	foreach_ptr (LakeFile, file, files)
		if (!lake_try_scan(lake, file, visit, context))
			ereport(
				ERROR,
				(errcode(ERRCODE_DATA_CORRUPTED),
				 errmsg("file %s is gone or damaged", lake_file_url(lake, file)),
				 errhint(
					 "Put it back. Or, to read its rows from the source again, run: SELECT incsync_run(%s, overwrite => true);",
					 quote_literal_cstr(stream_name(lake->stream)))));
}
