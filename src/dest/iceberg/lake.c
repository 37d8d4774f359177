/*
 * The files of a table's newest snapshot, and the rows that are deleted from them.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/pg_crc32c.h"

#include "catalog/locks.h"
#include "common/error.h"
#include "common/list.h"
#include "dest/iceberg/lake.h"

#define NAME_RANDOM_BYTES 8
#define CHECKSUM_STEP ((int64) 256 * 1024)
#define FEWEST_TO_MERGE 8

static const struct
{
	const char *folder;
	const char *ending;
} kinds[] = {[LAKE_DATA] = {DATA_FOLDER, ".parquet"},
			 [LAKE_DELETES] = {DATA_FOLDER, "-deletes.parquet"},
			 [LAKE_MANIFEST] = {METADATA_FOLDER, "-m.avro"},
			 [LAKE_DELETE_MANIFEST] = {METADATA_FOLDER, "-m.avro"},
			 [LAKE_MANIFEST_LIST] = {METADATA_FOLDER, "-snap.avro"}};

Lake *
lake_open(const Stream *stream)
{
	Lake *lake = palloc(sizeof(Lake));
	LakeRecord *record = lake_record_load(stream);

	*lake = (Lake){stream,
				   export_open_store(stream),
				   record,
				   record ? layout_from_json(record->layout) : layout_empty(),
				   CurrentMemoryContext,
				   .has_files = record == NULL};
	return lake;
}

void
lake_lock(const Stream *stream, LOCKMODE mode)
{
	LOCKTAG tag = lock_tag(LOCK_LAKE, 0, stream->id);

	lock_acquire_patiently(&tag, mode, false);
}

void
lake_unlock(const Stream *stream, LOCKMODE mode)
{
	LOCKTAG tag = lock_tag(LOCK_LAKE, 0, stream->id);

	(void) LockRelease(&tag, mode, false);
}

static void
need_files(Lake *lake)
{
	MemoryContext context;

	if (lake->has_files)
		return;
	context = MemoryContextSwitchTo(lake->memory);
	lake->files = lake_files_load(lake->stream);
	lake->has_files = true;
	foreach_ptr (LakeFile, file, lake->files)
		file->live_rows = file->kind == LAKE_DATA ? file->rows : 0;
	foreach_ptr (const Deletion, deletion, deletions_load_all(lake->stream))
	{
		LakeFile *data = lake_find_file(lake, deletion->data_file);

		/* Another worker may have committed it just now. */
		if (data != NULL)
			data->live_rows -= deletion->rows;
	}
	MemoryContextSwitchTo(context);
}

static int
compare_with_id(const void *id, const void *cell)
{
	int64 other = ((const LakeFile *) lfirst((const ListCell *) cell))->id;

	return (*(const int64 *) id > other) - (*(const int64 *) id < other);
}

static int
compare_ids(const ListCell *left, const ListCell *right)
{
	return compare_with_id(&((const LakeFile *) lfirst(left))->id, right);
}

LakeFile *
lake_find_file(Lake *lake, int64 id)
{
	const ListCell *cell;

	need_files(lake);
	cell = lake->files ? bsearch(&id, list_head(lake->files), list_length(lake->files),
								 sizeof(ListCell), compare_with_id)
					   : NULL;
	return cell ? lfirst(cell) : NULL;
}

List *
lake_files(Lake *lake, LakeFileKind kind)
{
	List *files = NIL;

	need_files(lake);
	foreach_ptr (LakeFile, file, lake->files)
		if (file->kind == kind && !file->is_dropped)
			files = lappend(files, file);
	return files;
}

int64
lake_count_rows(Lake *lake)
{
	int64 rows = 0;

	foreach_ptr (const LakeFile, file, lake_files(lake, LAKE_DATA))
		rows += file->live_rows;
	return rows;
}

static void report_overtaken(void) __attribute__((noreturn));

static void
report_overtaken(void)
{
	ereport_domain(ERROR, ERROR_TRANSIENT,
				   (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
					errmsg("another worker of the stream has changed its table meanwhile")));
	pg_unreachable();
}

/* Workers that share a table have different keys, and only add files and delete rows. */
void
lake_refresh(Lake *lake)
{
	LakeRecord *record = lake_record_load(lake->stream);
	const List *own = lake->files;
	List *added = NIL;

	if (record == NULL || !same_text(record->tag, lake->record->tag) ||
		record->epoch != lake->record->epoch ||
		(!lake->is_shared && record->sequence_number != lake->record->sequence_number))
		report_overtaken();
	if (!lake->is_shared)
		return;
	lake->record = record;
	lake->has_files = false;
	need_files(lake);
	foreach_ptr (LakeFile, file, own)
	{
		LakeFile *fresh = lake_find_file(lake, file->id);

		if (file->is_new)
			added = lappend(added, file);
		else if (file->is_dropped || (file->newly_deleted != NULL && fresh == NULL))
			report_overtaken();
		else if (file->newly_deleted != NULL)
		{
			fresh->newly_deleted =
				bms_difference(file->newly_deleted, lake_deleted_rows(lake, fresh));
			fresh->deleted = bms_add_members(fresh->deleted, fresh->newly_deleted);
			fresh->live_rows -= bms_num_members(fresh->newly_deleted);
		}
	}
	lake->files = list_concat(lake->files, added);
	list_sort(lake->files, compare_ids);
}

char *
lake_file_url(const Lake *lake, const LakeFile *file)
{
	return location_describe(lake->store->location, kinds[file->kind].folder, file->name);
}

char *
lake_file_prefix(const Lake *lake, int64 epoch)
{
	return psprintf("%s-" INT64_FORMAT "-", lake->record->tag, epoch);
}

static int
compare_partitions_of(const ListCell *left, const ListCell *right)
{
	return bytes_compare(((const LakeFile *) lfirst(left))->partition,
						 ((const LakeFile *) lfirst(right))->partition);
}

List *
group_by_partition(List *files)
{
	List *groups = NIL;

	list_sort(files, compare_partitions_of);
	foreach_ptr (LakeFile, file, files)
		if (groups != NIL &&
			bytes_compare(((LakeFile *) linitial(llast(groups)))->partition, file->partition) == 0)
			llast(groups) = lappend(llast(groups), file);
		else
			groups = lappend(groups, list_make1(file));
	return groups;
}

LakeFile *
lake_add_file(Lake *lake, LakeFileKind kind, Bytes partition)
{
	MemoryContext context = MemoryContextSwitchTo(lake->memory);
	LakeFile *file = palloc(sizeof(LakeFile));

	need_files(lake);
	*file = (LakeFile){lake_next_id(),
					   kind,
					   psprintf("%s%s%s", lake_file_prefix(lake, lake->record->epoch),
								random_hex(NAME_RANDOM_BYTES), kinds[kind].ending),
					   .partition = bytes_copy(partition),
					   .entry = bytes_of_text(""),
					   .is_new = true};
	if (lake->files != NIL && ((LakeFile *) llast(lake->files))->id >= file->id)
		ereport(
			ERROR,
			(errcode(ERRCODE_DATA_CORRUPTED), errmsg("sequence incsync.lake_ids has gone back"),
			 errhint("Set it above every id in incsync.lake_files and incsync.lake_segments.")));
	lake->files = lappend(lake->files, file);
	lake->has_changes = true;
	MemoryContextSwitchTo(context);
	return file;
}

static int64
checksum_of(SpooledFile content)
{
	char *buffer = palloc(Min(content.bytes, CHECKSUM_STEP));
	pg_crc32c checksum;

	INIT_CRC32C(checksum);
	for (int64 done = 0; done < content.bytes; done += CHECKSUM_STEP)
	{
		size_t length = Min(content.bytes - done, CHECKSUM_STEP);

		CHECK_FOR_INTERRUPTS();
		spool_read(&content, done, buffer, length);
		COMP_CRC32C(checksum, buffer, length);
	}
	FIN_CRC32C(checksum);
	pfree(buffer);
	return checksum;
}

void
lake_put_file(const Lake *lake, LakeFile *file, SpooledFile content)
{
	file->bytes = content.bytes;
	file->checksum = checksum_of(content);
	lake->store->put(lake->store, kinds[file->kind].folder, file->name, &content);
}

bool
lake_get_file(const Lake *lake, const LakeFile *file, Spool *spool)
{
	spool_truncate(spool, 0);
	return lake->store->get(lake->store, kinds[file->kind].folder, file->name, spool) &&
		   spool_size(spool) == file->bytes && checksum_of(spool_as_file(spool)) == file->checksum;
}

void
lake_remove_file(const Lake *lake, const LakeFile *file)
{
	CHECK_FOR_INTERRUPTS();
	lake->store->remove(lake->store, kinds[file->kind].folder, file->name);
}

void
lake_drop_file(Lake *lake, LakeFile *file)
{
	file->is_dropped = lake->has_changes = true;
}

const Bitmapset *
lake_deleted_rows(const Lake *lake, LakeFile *file)
{
	MemoryContext context;

	if (file->deleted != NULL || file->live_rows == file->rows)
		return file->deleted;
	context = MemoryContextSwitchTo(lake->memory);
	foreach_ptr (Deletion, deletion, deletions_load(file->id))
		file->deleted = bms_join(file->deleted, deletion->positions);
	MemoryContextSwitchTo(context);
	return file->deleted;
}

static int
position_of(uint64 place)
{
	return (int) (place & ((1 << POSITION_BITS) - 1));
}

bool
lake_has_row(Lake *lake, uint64 place)
{
	LakeFile *file = lake_find_file(lake, (int64) (place >> POSITION_BITS));

	return file != NULL && !file->is_dropped &&
		   !bms_is_member(position_of(place), lake_deleted_rows(lake, file));
}

void
lake_delete_row(Lake *lake, uint64 place)
{
	LakeFile *file = lake_find_file(lake, (int64) (place >> POSITION_BITS));
	MemoryContext context;

	if (!lake_has_row(lake, place))
		return;
	context = MemoryContextSwitchTo(lake->memory);
	file->deleted = bms_add_member(file->deleted, position_of(place));
	file->newly_deleted = bms_add_member(file->newly_deleted, position_of(place));
	file->live_rows--;
	lake->has_changes = true;
	MemoryContextSwitchTo(context);
}

/*
 * The most such that the heaviest weighs no more than the others together.  So whatever is merged
 * ends in something at least twice its weight, and is written again only a logarithmic number of
 * times.  And beyond the first few, those that stay double from one to the next.
 */
int
count_to_merge(const int64 *rising_weights, int count)
{
	int64 lighter = 0;
	int chosen = 0;

	for (int i = 0; i < count; lighter += rising_weights[i++])
		if (i + 1 >= FEWEST_TO_MERGE && rising_weights[i] <= lighter)
			chosen = i + 1;
	return chosen;
}

static int
compare_live_rows(const ListCell *left, const ListCell *right)
{
	int64 difference = ((const LakeFile *) lfirst(left))->live_rows -
					   ((const LakeFile *) lfirst(right))->live_rows;

	return (difference > 0) - (difference < 0);
}

int
choose_to_merge(List *files)
{
	int64 *weights = palloc(sizeof(int64) * list_length(files));

	list_sort(files, compare_live_rows);
	foreach_ptr (const LakeFile, file, files)
		weights[foreach_current_index(file)] = file->live_rows;
	return count_to_merge(weights, list_length(files));
}
