/*
 * Making the next snapshot out of a lake's changes, and saving it in the catalog.
 */
#include "postgres.h"

#include "common/list.h"
#include "dest/iceberg/show.h"

/* Of the data files or of the delete files. */
typedef struct Totals
{
	int64 files;
	int64 rows;
	int64 added_files;
	int64 added_rows;
	int64 removed_files;
	int64 removed_rows;
	int64 bytes;
} Totals;

static Totals
add_up(const Lake *lake, LakeFileKind kind)
{
	Totals totals = {0};

	foreach_ptr (const LakeFile, file, lake->files)
	{
		if (file->kind != kind || (file->is_new && file->is_dropped))
			continue;
		totals.files += !file->is_dropped;
		totals.rows += file->is_dropped ? 0 : file->rows;
		totals.bytes += file->is_dropped ? 0 : file->bytes;
		totals.added_files += file->is_new;
		totals.added_rows += file->is_new ? file->rows : 0;
		totals.removed_files += file->is_dropped;
		totals.removed_rows += file->is_dropped ? file->rows : 0;
	}
	return totals;
}

static char *
summarize(const Lake *lake, bool changes_rows)
{
	Totals data = add_up(lake, LAKE_DATA);
	Totals deletes = add_up(lake, LAKE_DELETES);
	const struct
	{
		const char *name;
		int64 count;
	} counts[] = {{"total-data-files", data.files},
				  {"total-records", data.rows},
				  {"total-delete-files", deletes.files},
				  {"total-position-deletes", deletes.rows},
				  {"total-equality-deletes", 0},
				  {"total-files-size", data.bytes + deletes.bytes},
				  {"added-data-files", data.added_files},
				  {"added-records", data.added_rows},
				  {"deleted-data-files", data.removed_files},
				  {"deleted-records", data.removed_rows},
				  {"added-delete-files", deletes.added_files},
				  {"added-position-deletes", deletes.added_rows}};
	const char *operation = !changes_rows									? "replace"
							: data.removed_files + deletes.added_files == 0 ? "append"
							: data.added_files > 0							? "overwrite"
																			: "delete";
	List *members = list_make2(document_text_member("operation", operation),
							   document_text_member(ENGINE_PROPERTY, ENGINE_NAME));

	for (int i = 0; i < lengthof(counts); i++)
		if (counts[i].count > 0 || counts[i].name[0] == 't')
			members = lappend(members,
							  document_text_member(counts[i].name, int_to_text(counts[i].count)));
	return document_object(members);
}

/* One that is both new and dropped has no snapshot, and is swept away with the leftovers of failed
 * runs. */
static void
save_files(const Lake *lake, const List *deletions)
{
	List *retired = NIL;

	foreach_ptr (LakeFile, file, lake->files)
		if (file->is_dropped && !file->is_new)
			retired = lappend(retired, file);
		else if (file->is_new && !file->is_dropped)
		{
			file->snapshot_id = lake->record->snapshot_id;
			file->sequence_number = lake->record->sequence_number;
			lake_file_insert(lake->stream, file);
		}
	lake_files_retire(lake->stream, retired, lake->record->sequence_number);
	foreach_ptr (const Deletion, deletion, deletions)
		deletion_insert(lake->stream, deletion);
}

/* The lake is of no further use.  Its last snapshot must be shown, or never to be. */
void
lake_make_snapshot(Lake *lake, bool changes_rows)
{
	LakeRecord *record = lake->record;
	int64 parent = record->shown_snapshot_id;
	const List *deletions;
	const LakeFile *list;
	List *members;

	fill_at_random(&record->snapshot_id, sizeof(record->snapshot_id));
	record->snapshot_id = (record->snapshot_id & PG_INT64_MAX) | 1;
	record->sequence_number++;
	foreach_ptr (LakeFile, file, lake_files(lake, LAKE_DATA))
		if (file->live_rows == 0)
			lake_drop_file(lake, file);
	deletions = write_delete_files(lake);
	list = write_manifests(lake, parent);
	lake->store->settle(lake->store, DATA_FOLDER);
	lake->store->settle(lake->store, METADATA_FOLDER);
	save_files(lake, deletions);

	members = list_make5(document_integer_member("snapshot-id", record->snapshot_id),
						 document_integer_member("sequence-number", record->sequence_number),
						 document_integer_member("schema-id", lake->layout->schema_id),
						 document_text_member("manifest-list", lake_file_url(lake, list)),
						 document_json_member("summary", summarize(lake, changes_rows)));
	record->pending = document_object(
		parent != 0 ? lappend(members, document_integer_member("parent-snapshot-id", parent))
					: members);
	record->layout = layout_to_json(lake->layout);

	/* Other workers may still be writing files of this one. */
	record->epoch += !lake->is_shared;
	lake_record_save(lake->stream, record);
}

void
lake_commit(Lake *lake, bool changes_rows)
{
	List *partly_deleted = NIL;

	foreach_ptr (LakeFile, file,
				 option_is(&lake->stream->options, OPT_ICEBERG_UPDATES, "rewrite") && changes_rows
					 ? lake_files(lake, LAKE_DATA)
					 : NIL)
		if (file->live_rows > 0 && file->live_rows < file->rows)
			partly_deleted = lappend(partly_deleted, file);
	lake_rewrite_files(lake, partly_deleted);

	lake_lock(lake->stream, ExclusiveLock);
	lake_refresh(lake);

	/* Another worker has committed it here, and is about to show it. */
	if (lake->record->pending != NULL)
		(void) lake_show(lake, registry_open(lake));
	lake_make_snapshot(lake, changes_rows);
}
