/*
 * The tables incsync.lake_files and incsync.lake_deletes.
 */
#include "postgres.h"

#include "catalog/access.h"
#include "catalog/lake_files.h"
#include "common/list.h"

#define SELECT_FILES \
	"SELECT id, kind, name, bytes, rows, checksum, encode(partition, 'hex'), manifest, snapshot_id, sequence_number FROM incsync.lake_files f WHERE stream = $1"

static const char *const kind_names[] = {[LAKE_DATA] = "data",
										 [LAKE_DELETES] = "deletes",
										 [LAKE_MANIFEST] = "manifest",
										 [LAKE_DELETE_MANIFEST] = "delete manifest",
										 [LAKE_MANIFEST_LIST] = "manifest list"};

static List *
files_from_rows(const TextRows *rows)
{
	List *files = NIL;

	for (int row = 0; row < rows->nrows; row++)
	{
		LakeFile *file = palloc(sizeof(LakeFile));

		*file = (LakeFile){rows_int(rows, row, 0),
						   LAKE_DATA,
						   rows_text(rows, row, 2),
						   rows_int(rows, row, 3),
						   rows_int(rows, row, 4),
						   rows_int(rows, row, 5),
						   bytes_from_hex(rows_required(rows, row, 6)),
						   rows_int(rows, row, 7),
						   rows_int(rows, row, 8),
						   rows_int(rows, row, 9)};
		while (file->kind < LAKE_MANIFEST_LIST &&
			   !same_text(kind_names[file->kind], rows_text(rows, row, 1)))
			file->kind++;
		files = lappend(files, file);
	}
	return files;
}

static char *
ids_of(const List *files)
{
	List *ids = NIL;

	foreach_ptr (const LakeFile, file, files)
		ids = lappend(ids, int_to_text(file->id));
	return list_to_array_text(ids);
}

static char *
in_hex(Bytes bytes)
{
	return bytes_to_hex(bytes.data, bytes.length);
}

List *
lake_files_load(const Stream *stream)
{
	return files_from_rows(catalog_query(SELECT_FILES " AND retired_sequence IS NULL ORDER BY id",
										 stream_name(stream)));
}

bool
lake_has_data(const Stream *stream)
{
	return catalog_query(
			   "SELECT FROM incsync.lake_files WHERE stream = $1 AND retired_sequence IS NULL AND kind = 'data' LIMIT 1",
			   stream_name(stream))
			   ->nrows > 0;
}

Bytes
lake_file_entry(const LakeFile *file)
{
	return file->is_new
			   ? file->entry
			   : bytes_from_hex(rows_required(
					 catalog_query(
						 "SELECT encode(entry, 'hex') FROM incsync.lake_files WHERE id = $1::bigint",
						 int_to_text(file->id)),
					 0, 0));
}

NameMap *
lake_file_names(const Stream *stream, const char *prefix)
{
	const TextRows *rows =
		catalog_query("SELECT name FROM incsync.lake_files WHERE stream = $1 AND name ^@ $2",
					  stream_name(stream), prefix);
	NameMap *names = NULL;

	for (int row = 0; row < rows->nrows; row++)
		(void) name_map_add(&names, rows_required(rows, row, 0), rows_required(rows, row, 0));
	return names;
}

void
lake_file_insert(const Stream *stream, const LakeFile *file)
{
	catalog_query(
		"INSERT INTO incsync.lake_files VALUES ($2::bigint, $1, $3, $4, $5::bigint, $6::bigint, $7::bigint, decode($8, 'hex'), decode($9, 'hex'), $10::bigint, $11::bigint, $12::bigint)",
		stream_name(stream), int_to_text(file->id), kind_names[file->kind], file->name,
		int_to_text(file->bytes), int_to_text(file->rows), int_to_text(file->checksum),
		in_hex(file->partition), in_hex(file->entry), int_to_text(file->manifest),
		int_to_text(file->snapshot_id), int_to_text(file->sequence_number));
}

void
lake_files_move(const List *files, int64 manifest)
{
	if (files != NIL)
		catalog_query(
			"UPDATE incsync.lake_files SET manifest = $2::bigint WHERE id = ANY ($1::bigint[])",
			ids_of(files), int_to_text(manifest));
}

void
lake_files_retire(const Stream *stream, const List *files, int64 sequence_number)
{
	catalog_query(
		"WITH gone AS (DELETE FROM incsync.lake_deletes WHERE stream = $1 AND (data_file = ANY ($2::bigint[]) OR delete_file = ANY ($2::bigint[])))"
		" UPDATE incsync.lake_files SET retired_sequence = $3::bigint, entry = '', partition = '' WHERE id = ANY ($2::bigint[])",
		stream_name(stream), ids_of(files), int_to_text(sequence_number));
}

void
lake_files_note_shown(const Stream *stream)
{
	catalog_query(
		"UPDATE incsync.lake_files SET retired_at = clock_timestamp() WHERE stream = $1 AND retired_sequence IS NOT NULL AND retired_at IS NULL",
		stream_name(stream));
}

/* Each snapshot retires at least the manifest list of the one before. */
int64
lake_sequence_shown_for(const Stream *stream, int64 milliseconds)
{
	return rows_int(
		catalog_query(
			"SELECT max(retired_sequence) FROM incsync.lake_files WHERE stream = $1 AND retired_at <= clock_timestamp() - $2::float8 * interval '1 ms'",
			stream_name(stream), int_to_text(milliseconds)),
		0, 0);
}

List *
lake_files_load_garbage(const Stream *stream, int64 retired_by, const List *kept, int64 held_until)
{
	return files_from_rows(catalog_query(
		SELECT_FILES
		" AND retired_sequence <= $2::bigint AND sequence_number > $4::bigint AND NOT EXISTS (SELECT FROM unnest($3::bigint[]) kept WHERE kept >= f.sequence_number AND kept < f.retired_sequence)",
		stream_name(stream), int_to_text(retired_by), list_to_array_text(kept),
		int_to_text(held_until)));
}

void
lake_files_delete(const List *files)
{
	catalog_query("DELETE FROM incsync.lake_files WHERE id = ANY ($1::bigint[])", ids_of(files));
}

static Bitmapset *
positions_from_steps(Bytes steps)
{
	Bitmapset *positions = NULL;
	Bytes rest = steps;
	int last = 0;

	/* The highest first, so that the set is allocated once. */
	while (rest.length > 0)
		last += (int) bytes_take_varint(&rest);
	positions = steps.length > 0 ? bms_make_singleton(last) : NULL;
	for (int position = 0; steps.length > 0;)
	{
		position += (int) bytes_take_varint(&steps);
		positions = bms_add_member(positions, position);
	}
	return positions;
}

static List *
deletions_from_rows(const TextRows *rows)
{
	List *deletions = NIL;

	for (int row = 0; row < rows->nrows; row++)
	{
		Deletion *deletion = palloc(sizeof(Deletion));

		*deletion =
			(Deletion){rows_int(rows, row, 0), rows_int(rows, row, 1), rows_int(rows, row, 2),
					   positions_from_steps(bytes_from_hex(rows_required(rows, row, 3)))};
		deletions = lappend(deletions, deletion);
	}
	return deletions;
}

List *
deletions_load_all(const Stream *stream)
{
	return deletions_from_rows(catalog_query(
		"SELECT data_file, delete_file, rows, '' FROM incsync.lake_deletes WHERE stream = $1",
		stream_name(stream)));
}

List *
deletions_load(int64 data_file)
{
	return deletions_from_rows(catalog_query(
		"SELECT data_file, delete_file, rows, encode(positions, 'hex') FROM incsync.lake_deletes WHERE data_file = $1::bigint",
		int_to_text(data_file)));
}

void
deletion_insert(const Stream *stream, const Deletion *deletion)
{
	StringInfo steps = makeStringInfo();

	for (int last = 0, position = -1;
		 (position = bms_next_member(deletion->positions, position)) >= 0; last = position)
		append_varint(steps, position - last);
	catalog_query(
		"INSERT INTO incsync.lake_deletes VALUES ($2::bigint, $3::bigint, $1, $4::bigint, decode($5, 'hex'))",
		stream_name(stream), int_to_text(deletion->data_file), int_to_text(deletion->delete_file),
		int_to_text(bms_num_members(deletion->positions)), in_hex(bytes_of_buffer(steps)));
}
