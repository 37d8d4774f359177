/*
 * A table without a catalog, whose metadata is the vN.metadata.json with the highest N.
 *
 * Whoever creates the next one has committed.  version-hint.text follows, for readers that do not
 * list.
 */
#include "postgres.h"

#include "common/string.h"
#include "mb/pg_wchar.h"

#include "common/error.h"
#include "common/list.h"
#include "dest/iceberg/registry.h"

#define VERSION_PREFIX "v"
#define VERSION_ENDING ".metadata.json"
#define HINT_FILE "version-hint.text"
#define LARGEST_METADATA_BYTES (128 * 1024 * 1024)

/* So the hint never changes its length.  A reader of S3 that asks for the length first would take
 * 10 for 100.  Java's readers need it to be an int. */
#define FIRST_VERSION 1000000001

typedef struct FolderRegistry
{
	Registry base;
	Store *store;
	List *listed;
	int64 version; /* 0 for none */
} FolderRegistry;

typedef struct Parsing
{
	Spool *content;
	Document *json;
} Parsing;

/* 0 for another kind of file. */
static int64
version_of(const ListedFile *file)
{
	return pg_str_endswith(file->name, VERSION_ENDING)
			   ? Min(strtoi64(file->name + strlen(VERSION_PREFIX), NULL, 10), PG_INT32_MAX)
			   : 0;
}

static char *
name_of(int64 version)
{
	return psprintf(VERSION_PREFIX INT64_FORMAT VERSION_ENDING, version);
}

static TableMetadata *
current_metadata(const FolderRegistry *registry, Document *json)
{
	TableMetadata *metadata = palloc(sizeof(TableMetadata));

	*metadata = (TableMetadata){
		location_describe(registry->store->location, METADATA_FOLDER, name_of(registry->version)),
		json};
	return metadata;
}

static void
parse_metadata(void *argument)
{
	Parsing *parsing = argument;
	SpooledFile file = spool_as_file(parsing->content);
	char *text = palloc0(file.bytes + 1);

	spool_read(&file, 0, text, file.bytes);
	parsing->json = document_parse(pg_any_to_server(text, (int) file.bytes, PG_UTF8));
}

static TableMetadata *
load_from_folder(Registry *base, const char *known)
{
	FolderRegistry *registry = (FolderRegistry *) base;
	Parsing parsing = {spool_create()};
	TableMetadata *metadata;

	registry->listed = registry->store->list(registry->store, METADATA_FOLDER, VERSION_PREFIX);
	registry->version = 0;
	foreach_ptr (const ListedFile, file, registry->listed)
		registry->version = Max(registry->version, version_of(file));
	if (registry->version == 0)
		return NULL;
	metadata = current_metadata(registry, NULL);
	if (same_text(metadata->location, known))
		return metadata;

	/* The error would quote the file. */
	if (!registry->store->get(registry->store, METADATA_FOLDER, name_of(registry->version),
							  parsing.content) ||
		spool_size(parsing.content) > LARGEST_METADATA_BYTES ||
		catch_all_but_cancel(parse_metadata, &parsing) != NULL)
		ereport(ERROR, (errcode(ERRCODE_DATA_CORRUPTED),
						errmsg("could not read %s as the metadata of an Iceberg table",
							   metadata->location),
						errdetail("It must be uncompressed JSON of up to 128 MB."),
						errhint("Put the file back, or give the stream another destination.")));
	metadata->json = parsing.json;
	return metadata;
}

static TableMetadata *
commit_to_folder(Registry *base, const TableMetadata *before, const TableUpdate *update)
{
	FolderRegistry *registry = (FolderRegistry *) base;
	char *json = metadata_after(before, update);
	int64 next = registry->version > 0 ? registry->version + 1 : FIRST_VERSION;

	if (!registry->store->put_new(registry->store, METADATA_FOLDER, name_of(next),
								  text_as_utf8(json)))
		return NULL;
	registry->version = next;
	return current_metadata(registry, document_parse(json));
}

static void
write_hint(Registry *base)
{
	const FolderRegistry *registry = (FolderRegistry *) base;
	SpooledFile hint = spool_bytes(bytes_of_text(int_to_text(registry->version)));
	Store *store = registry->store;

	/* No crash may leave a hint without its version. */
	store->settle(store, METADATA_FOLDER);
	store->put(store, METADATA_FOLDER, HINT_FILE, &hint);
	foreach_ptr (const ListedFile, file, registry->listed)
		if (version_of(file) > 0 && version_of(file) < registry->version - EARLIER_VERSIONS)
			store->remove(store, METADATA_FOLDER, file->name);

	/* A bucket has such leftovers only of files that go in parts. */
	if (store->location->bucket == NULL)
		store->discard_unfinished(store, METADATA_FOLDER, name_of(registry->version));
	store->settle(store, METADATA_FOLDER);
}

Registry *
folder_registry_open(Store *store)
{
	FolderRegistry *registry = palloc(sizeof(FolderRegistry));

	*registry = (FolderRegistry){{load_from_folder, commit_to_folder, write_hint}, store};
	return &registry->base;
}
