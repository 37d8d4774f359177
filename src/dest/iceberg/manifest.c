/*
 * Writing the manifests of a snapshot, and their list.
 *
 * A manifest stays as it is while it has all its files.  One that loses a file is dissolved, and so
 * are the smallest once they are many.  Their other files go into a new manifest with those that
 * are added.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "common/compat.h"
#include "common/list.h"
#include "dest/iceberg/lake.h"
#include "io/avro/avro.h"

#define MOST_ENTRIES 2000

/* clang-format off */
#define LIST_SCHEMA "{\"type\": \"record\", \"name\": \"manifest_file\", \"fields\": [" \
	AVRO_FIELD(500, "manifest_path", "\"string\"") ", " \
	AVRO_FIELD(501, "manifest_length", "\"long\"") ", " \
	AVRO_FIELD(502, "partition_spec_id", "\"int\"") ", " \
	AVRO_FIELD(517, "content", "\"int\"") ", " \
	AVRO_FIELD(515, "sequence_number", "\"long\"") ", " \
	AVRO_FIELD(516, "min_sequence_number", "\"long\"") ", " \
	AVRO_FIELD(503, "added_snapshot_id", "\"long\"") ", " \
	AVRO_FIELD(504, "added_files_count", "\"int\"") ", " \
	AVRO_FIELD(505, "existing_files_count", "\"int\"") ", " \
	AVRO_FIELD(506, "deleted_files_count", "\"int\"") ", " \
	AVRO_FIELD(512, "added_rows_count", "\"long\"") ", " \
	AVRO_FIELD(513, "existing_rows_count", "\"long\"") ", " \
	AVRO_FIELD(514, "deleted_rows_count", "\"long\"") ", " \
	AVRO_OPTIONAL(507, "partitions", "{\"type\": \"array\", \"element-id\": 508, \"items\": {\"type\": \"record\", \"name\": \"r508\", \"fields\": [" \
		AVRO_FIELD(509, "contains_null", "\"boolean\"") ", " \
		AVRO_OPTIONAL(518, "contains_nan", "\"boolean\"") ", " \
		AVRO_OPTIONAL(510, "lower_bound", "\"bytes\"") ", " \
		AVRO_OPTIONAL(511, "upper_bound", "\"bytes\"") "]}}") "]}"
/* clang-format on */

typedef enum EntryStatus
{
	STATUS_EXISTING,
	STATUS_ADDED,
	STATUS_DELETED
} EntryStatus;

/* As the list has their counts. */
static const EntryStatus counted_statuses[] = {STATUS_ADDED, STATUS_EXISTING, STATUS_DELETED};

static EntryStatus
status_of(const LakeFile *file)
{
	return file->is_dropped ? STATUS_DELETED : file->is_new ? STATUS_ADDED : STATUS_EXISTING;
}

static bool
is_below(ValueKind kind, Cell left, Cell right)
{
	if (kind_is_number(kind))
		return cell_number(left) < cell_number(right);
	if (kind == VALUE_DECIMAL && left.data[0] != right.data[0])
		return (int8) left.data[0] < (int8) right.data[0];
	return bytes_compare(left, right) < 0;
}

/* By which a reader passes over the whole manifest. */
static void
summarize_partition_field(StringInfo out, const FileColumn *type, int place, const List *files)
{
	Cell bounds[2] = {0};
	bool has_null = false;

	foreach_ptr (const LakeFile, file, files)
	{
		Bytes rest = file->partition;
		Cell cell = cell_take(&rest);

		for (int i = 0; i < place; i++)
			cell = cell_take(&rest);
		has_null |= cell.data == NULL;
		if (cell.data != NULL && (bounds[0].data == NULL || is_below(type->kind, cell, bounds[0])))
			bounds[0] = cell;
		if (cell.data != NULL && (bounds[1].data == NULL || is_below(type->kind, bounds[1], cell)))
			bounds[1] = cell;
	}
	appendStringInfoChar(out, (char) has_null);

	/* No partition is of floats, so none has a NaN. */
	avro_presence(out, true);
	appendStringInfoChar(out, false);
	for (int i = 0; i < lengthof(bounds); i++)
	{
		avro_presence(out, bounds[i].data != NULL);
		if (bounds[i].data != NULL)
			avro_bytes(out, bound_of_cell(type, bounds[i]));
	}
}

static void
append_counts(StringInfo out, const List *files, bool of_rows)
{
	for (int i = 0; i < lengthof(counted_statuses); i++)
	{
		int64 count = 0;

		foreach_ptr (const LakeFile, file, files)
			count += status_of(file) != counted_statuses[i] ? 0 : of_rows ? file->rows : 1;
		avro_number(out, count);
	}
}

static Bytes
describe_manifest(const Lake *lake, const LakeFile *manifest, const List *files)
{
	StringInfo out = makeStringInfo();
	StringInfo summaries = makeStringInfo();
	int64 oldest = lake->record->sequence_number;

	foreach_ptr (const LakeFile, file, files)
		oldest = status_of(file) == STATUS_EXISTING ? Min(oldest, file->sequence_number) : oldest;
	avro_string(out, lake_file_url(lake, manifest));
	avro_number(out, manifest->bytes);
	avro_number(out, lake->layout->spec_id);
	avro_number(out, manifest->kind == LAKE_DELETE_MANIFEST);
	avro_number(out, lake->record->sequence_number);
	avro_number(out, oldest);
	avro_number(out, lake->record->snapshot_id);
	append_counts(out, files, false);
	append_counts(out, files, true);

	foreach_ptr (const PartitionField, field, lake->layout->partitioning)
	{
		FileColumn type = partition_type(lake->layout, field);

		summarize_partition_field(summaries, &type, foreach_current_index(field), files);
	}
	avro_presence(out, true);
	avro_array(out, list_length(lake->layout->partitioning), bytes_of_buffer(summaries));
	return bytes_of_buffer(out);
}

static void
append_entry(StringInfo out, const LakeRecord *record, const LakeFile *file)
{
	int64 sequence_number = file->is_new ? record->sequence_number : file->sequence_number;
	const int64 numbers[] = {status_of(file) == STATUS_EXISTING ? file->snapshot_id
																: record->snapshot_id,
							 sequence_number, sequence_number};
	Bytes entry = lake_file_entry(file);

	avro_number(out, status_of(file));
	for (int i = 0; i < lengthof(numbers); i++)
	{
		avro_presence(out, true);
		avro_number(out, numbers[i]);
	}
	appendBinaryStringInfo(out, entry.data, entry.length);
}

static void
write_manifest(Lake *lake, LakeFileKind kind, const List *files)
{
	const Layout *layout = lake->layout;
	LakeFile *manifest = lake_add_file(lake, kind, bytes_of_text(""));
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "incsync manifest", ALLOCSET_DEFAULT_SIZES);
	MemoryContext context = MemoryContextSwitchTo(memory);
	StringInfo entries = makeStringInfo();
	List *moved = NIL;

	foreach_ptr (LakeFile, file, files)
	{
		append_entry(entries, lake->record, file);
		file->manifest = manifest->id;
		if (status_of(file) == STATUS_EXISTING)
			moved = lappend(moved, file);
	}
	lake_files_move(moved, manifest->id);
	manifest->rows = list_length(files);
	lake_put_file(
		lake, manifest,
		spool_bytes(avro_file(
			manifest_schema(layout),
			list_concat(list_concat(list_make4("schema", layout_schema_json(layout), "schema-id",
											   int_to_text(layout->schema_id)),
									list_make4("partition-spec", layout_spec_fields_json(layout),
											   "partition-spec-id", int_to_text(layout->spec_id))),
						list_make4("format-version", "2", "content",
								   kind == LAKE_MANIFEST ? "data" : "deletes")),
			list_length(files), bytes_of_buffer(entries))));
	MemoryContextSwitchTo(context);
	MemoryContextDelete(memory);
	manifest->entry = describe_manifest(lake, manifest, files);
}

static void
dissolve_manifests(Lake *lake, LakeFileKind kind, LakeFileKind of_files)
{
	List *small = NIL;

	foreach_ptr (const LakeFile, file, lake->files)
	{
		LakeFile *manifest =
			file->kind == of_files && !file->is_new ? lake_find_file(lake, file->manifest) : NULL;

		if (manifest != NULL && file->is_dropped)
			lake_drop_file(lake, manifest);
		else if (manifest != NULL)
			manifest->live_rows++;
	}
	foreach_ptr (LakeFile, manifest, lake_files(lake, kind))
		if (manifest->live_rows == 0 || lake->renews_metadata)
			lake_drop_file(lake, manifest);
		else if (manifest->live_rows < MOST_ENTRIES / 2)
			small = lappend(small, manifest);
	foreach_ptr (LakeFile, manifest, list_truncate(small, choose_to_merge(small)))
		lake_drop_file(lake, manifest);
}

static void
write_manifests_of(Lake *lake, LakeFileKind kind, LakeFileKind of_files)
{
	List *files = NIL;

	dissolve_manifests(lake, kind, of_files);
	foreach_ptr (LakeFile, file, lake->files)
		if (file->kind == of_files &&
			(file->is_dropped ? !file->is_new && !lake->replaces_all
							  : file->is_new || lake_find_file(lake, file->manifest)->is_dropped))
			files = lappend(files, file);
	for (; files != NIL; files = list_copy_tail(files, MOST_ENTRIES))
		write_manifest(lake, kind, list_copy_head(files, MOST_ENTRIES));
}

/* For the snapshot that the record has.  Returns the list. */
LakeFile *
write_manifests(Lake *lake, int64 parent_snapshot_id)
{
	StringInfo entries = makeStringInfo();
	List *metadata = list_concat(
		list_make4("snapshot-id", int_to_text(lake->record->snapshot_id), "parent-snapshot-id",
				   parent_snapshot_id != 0 ? int_to_text(parent_snapshot_id) : "null"),
		list_make4("sequence-number", int_to_text(lake->record->sequence_number), "format-version",
				   "2"));
	LakeFile *list;

	write_manifests_of(lake, LAKE_MANIFEST, LAKE_DATA);
	write_manifests_of(lake, LAKE_DELETE_MANIFEST, LAKE_DELETES);
	foreach_ptr (LakeFile, earlier, lake_files(lake, LAKE_MANIFEST_LIST))
		lake_drop_file(lake, earlier);

	list = lake_add_file(lake, LAKE_MANIFEST_LIST, bytes_of_text(""));
	foreach_ptr (
		const LakeFile, manifest,
		list_concat(lake_files(lake, LAKE_MANIFEST), lake_files(lake, LAKE_DELETE_MANIFEST)))
	{
		Bytes entry = lake_file_entry(manifest);

		appendBinaryStringInfo(entries, entry.data, entry.length);
		list->rows++;
	}
	lake_put_file(
		lake, list,
		spool_bytes(avro_file(LIST_SCHEMA, metadata, (int) list->rows, bytes_of_buffer(entries))));
	return list;
}
