/*
 * Writing position delete files.
 *
 * A snapshot has at most one new one for each partition.  That also takes over the rows of the
 * partition's smallest ones, once those are many.  The catalog has all positions, so none is read.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "common/list.h"
#include "dest/iceberg/lake.h"

/* The specification reserves these ids. */
static Field path_field = {2147483546, .name = "file_path", {VALUE_STRING}};
static Field position_field = {2147483545, .name = "pos", {VALUE_INT64}};

/* Only the rows of data files that stay count. */
static void
count_live_rows(Lake *lake)
{
	foreach_ptr (const Deletion, deletion, deletions_load_all(lake->stream))
	{
		const LakeFile *data = lake_find_file(lake, deletion->data_file);

		if (data != NULL && !data->is_dropped)
			lake_find_file(lake, deletion->delete_file)->live_rows += deletion->rows;
	}
	foreach_ptr (LakeFile, file, lake_files(lake, LAKE_DELETES))
		if (file->live_rows == 0)
			lake_drop_file(lake, file);
}

static int
compare_names(const ListCell *left, const ListCell *right)
{
	return strcmp(((const LakeFile *) lfirst(left))->name,
				  ((const LakeFile *) lfirst(right))->name);
}

static Bitmapset *
positions_to_write(Lake *lake, const LakeFile *data, bool takes_over)
{
	Bitmapset *positions = data->newly_deleted;

	foreach_ptr (Deletion, deletion,
				 takes_over && data->live_rows < data->rows ? deletions_load(data->id) : NIL)
		if (lake_find_file(lake, deletion->delete_file)->is_dropped)
			positions = bms_join(positions, deletion->positions);
	return positions;
}

/* By path and position, as readers expect. */
static void
write_file(Lake *lake, LakeFile *file, const List *deletions)
{
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "incsync deletes", ALLOCSET_DEFAULT_SIZES);
	MemoryContext context = MemoryContextSwitchTo(memory);
	const List *fields = list_make2(&path_field, &position_field);
	Spool *spool = spool_create();
	ParquetWriter *writer = lake_parquet_writer(lake, fields, true, spool);

	foreach_ptr (Deletion, deletion, deletions)
	{
		Cell path = text_as_utf8(lake_file_url(lake, lake_find_file(lake, deletion->data_file)));
		CellRoom room;

		CHECK_FOR_INTERRUPTS();
		deletion->delete_file = file->id;
		for (int position = -1; (position = bms_next_member(deletion->positions, position)) >= 0;
			 file->rows++)
		{
			cell_write(parquet_column(writer, 0), &path_field.type, path);
			cell_write(parquet_column(writer, 1), &position_field.type,
					   cell_of_number(position, &room));
			parquet_end_row(writer);
		}
	}
	parquet_end_file(writer);
	lake_put_file(lake, file, spool_as_file(spool));
	describe_file(lake, file, fields, writer);
	MemoryContextSwitchTo(context);
	MemoryContextDelete(memory);
}

/* Takes its data files and its delete files. */
static List *
write_partition(Lake *lake, const List *files)
{
	List *data_files = NIL;
	List *merged = NIL;
	List *deletions = NIL;

	foreach_ptr (LakeFile, file, files)
		if (file->kind == LAKE_DATA)
			data_files = lappend(data_files, file);
		else
			merged = lappend(merged, file);
	if (!lake->renews_metadata)
		merged = list_truncate(merged, choose_to_merge(merged));
	foreach_ptr (LakeFile, file, merged)
		lake_drop_file(lake, file);

	list_sort(data_files, compare_names);
	foreach_ptr (const LakeFile, data, data_files)
	{
		Deletion deletion = {data->id, .positions = positions_to_write(lake, data, merged != NIL)};

		if (!bms_is_empty(deletion.positions))
			deletions =
				lappend(deletions, memcpy(palloc(sizeof(Deletion)), &deletion, sizeof(Deletion)));
	}
	if (deletions != NIL)
		write_file(lake,
				   lake_add_file(lake, LAKE_DELETES, ((LakeFile *) linitial(files))->partition),
				   deletions);
	return deletions;
}

List *
write_delete_files(Lake *lake)
{
	List *deletions = NIL;

	count_live_rows(lake);
	foreach_ptr (const List, files,
				 group_by_partition(
					 list_concat(lake_files(lake, LAKE_DATA), lake_files(lake, LAKE_DELETES))))
		deletions = list_concat(deletions, write_partition(lake, files));
	return deletions;
}
