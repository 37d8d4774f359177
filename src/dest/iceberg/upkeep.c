/*
 * What a table needs beside its rows: to be created, shown, mended, changed and compacted.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/memutils.h"

#include "catalog/standings.h"
#include "common/error.h"
#include "common/list.h"
#include "dest/iceberg/show.h"
#include "dest/iceberg/table.h"
#include "run/deletes.h"
#include "source/state.h"

#define TAG_BYTES 6

typedef struct Upkeep
{
	Run *run;
	const Export *export;
	Lake *lake;
	Registry *registry;
} Upkeep;

/* Returns whether that has changed the record.  Two streams of one table would have the same name.
 */
static bool
choose_listed_name(const Upkeep *upkeep)
{
	const Stream *stream = upkeep->lake->stream;
	LakeRecord *record = upkeep->lake->record;
	CatalogName wanted = catalog_name_of(stream);
	char *other = psprintf("%s_%d", wanted.table, stream->id);

	if (same_text(record->namespace, wanted.namespace) &&
		(same_text(record->table, wanted.table) || same_text(record->table, other)))
		return false;
	if (lake_name_is_taken(stream, wanted.namespace, wanted.table))
	{
		if (stream_option(stream, OPT_CATALOG) == NULL)
			run_warn(
				upkeep->run,
				psprintf(
					"another stream's table is named %s.%s in incsync.iceberg_tables, so this one is %s",
					wanted.namespace, wanted.table, other),
				"To choose its name, set option catalog_table.");
		wanted.table = other;
	}
	record->namespace = wanted.namespace;
	record->table = wanted.table;
	return true;
}

/* With a snapshot that has no rows.  Of a table that exists, that becomes the next one. */
static void
begin_table(const Upkeep *upkeep, const TableMetadata *metadata)
{
	Lake *lake = upkeep->lake;
	Layout *stored = metadata ? layout_of_metadata(metadata) : layout_empty();
	LakeRecord *record = palloc(sizeof(LakeRecord));

	foreach_ptr (LakeFile, file, lake_files(lake, LAKE_DATA))
		lake_drop_file(lake, file);
	*record = (LakeRecord){lake->store->location->url, .tag = random_hex(TAG_BYTES),
						   .sequence_number = lake->record ? lake->record->sequence_number : 0,
						   .next_seq = 1};
	if (metadata != NULL)
	{
		record->sequence_number = Max(record->sequence_number,
									  document_integer(metadata->json, "last-sequence-number", 0));
		record->shown_snapshot_id = metadata_current_snapshot(metadata);
		record->shown_schema_id = document_integer(metadata->json, "current-schema-id", 0);
		record->shown_spec_id = document_integer(metadata->json, "default-spec-id", 0);
		record->uuid = document_text(metadata->json, "table-uuid");
	}
	lake->record = record;
	lake->replaces_all = true;
	(void) choose_listed_name(upkeep);
	layout_skip_ids(stored, metadata);
	lake->layout = layout_plan(upkeep->export, stored, false);
	layout_take_ids(lake->layout, metadata);
	lake_rebuild_index(lake);
	lake_make_snapshot(lake, true);
}

/* Catalogs number the fields anew, and not all alike, so the table is then taken as it is found. */
static const TableMetadata *
create_in_catalog(const Upkeep *upkeep)
{
	Registry *registry = upkeep->registry;
	Layout *layout = layout_plan(upkeep->export, layout_empty(), false);
	const char *url = upkeep->lake->store->location->url;
	const TableMetadata *metadata;

	layout_take_ids(layout, NULL);
	registry->create(registry, url, layout);
	metadata = registry->load(registry, NULL);
	if (metadata == NULL || metadata_current_snapshot(metadata) != 0)
		ereport_domain(
			ERROR, ERROR_TRANSIENT,
			(errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			 errmsg("another writer has changed Iceberg table %s as it was created", url),
			 errhint("Run the stream again.")));
	return metadata;
}

/* One that has never had a snapshot may be from an attempt that has ended just after creating it.
 */
static bool
may_take_over(const Upkeep *upkeep, const TableMetadata *metadata)
{
	const Lake *lake = upkeep->lake;

	if (metadata != NULL && document_integer(metadata->json, "format-version", 0) != FORMAT_VERSION)
		return false;
	return upkeep->run->must_overwrite ||
		   (lake->record == NULL &&
			(metadata == NULL ||
			 ((option_bool(&lake->stream->options, OPT_ADOPT_FILES) ||
			   document_objects(metadata->json, "snapshots") == NIL) &&
			  same_text(document_text(metadata->json, "location"), lake->store->location->url))));
}

/* Each of these returns whether it has changed the catalog. */
static bool
claim_table(const Upkeep *upkeep)
{
	const Lake *lake = upkeep->lake;
	const TableMetadata *metadata;

	if (lake->record != NULL && (!upkeep->run->must_overwrite || upkeep->run->has_mended))
		return false;
	metadata = upkeep->registry->load(upkeep->registry, NULL);
	if (lake->record != NULL && lake_divergence(lake, metadata) == NULL)
		return false;
	if (!may_take_over(upkeep, metadata))
		lake_require_own_table(lake, metadata);
	if (metadata == NULL && upkeep->registry->create != NULL)
		metadata = create_in_catalog(upkeep);
	if (lake->record != NULL)
		checkpoint_reset(lake->stream, &(Checkpoint){0});
	begin_table(upkeep, metadata);
	upkeep->run->has_mended = true;
	return true;
}

static bool
show_table(Lake *lake, Registry *registry)
{
	Showing showing = lake_show(lake, registry);

	if (showing == SHOWS_NOT_YET)
		lake_make_snapshot(lake, true);
	return showing != SHOWS_ALREADY;
}

/* Only a commit lets them be removed, and a stream that keeps failing would never make one. */
static bool
disown_leftovers(const Upkeep *upkeep)
{
	Lake *lake = upkeep->lake;
	bool follows_failure =
		upkeep->run->faults > 0 ||
		standings_load(list_make1(unconstify(Stream *, lake->stream)))->has_failed;

	if (!follows_failure || !lake_has_leftovers(lake))
		return false;
	lake_require_own_table(lake, upkeep->registry->load(upkeep->registry, NULL));
	lake_make_snapshot(lake, false);
	return true;
}

/* The catalog has all that is in the other files, and only the source has the rows. */
static bool
mend_table(const Upkeep *upkeep)
{
	Lake *lake = upkeep->lake;
	Run *run = upkeep->run;
	Spool *content = spool_create();
	int64 rows;

	if (run->has_mended || !(run->must_overwrite || run->request->mode.is_repair))
		return false;
	rows = lake_count_rows(lake);
	foreach_ptr (LakeFile, file, lake->files)
	{
		if (lake_get_file(lake, file, content))
			continue;
		lake->renews_metadata = true;
		if (file->kind == LAKE_DATA)
			lake_drop_file(lake, file);
	}
	if (rows > lake_count_rows(lake))
	{
		run_warn(run,
				 psprintf("files with " INT64_FORMAT
						  " rows were gone or damaged, so all rows are read again",
						  rows - lake_count_rows(lake)),
				 NULL);
		checkpoint_reset(lake->stream,
						 &(Checkpoint){.overwriting = run->must_overwrite ||
													  checkpoint_load(lake->stream)->overwriting});
		lake_rebuild_index(lake);
	}
	if (run->request->mode.is_repair && stream_removes_rows(lake->stream) &&
		stream_finds_by_key(lake->stream))
		standing_save_deletes_pending(lake->stream);
	if (lake->renews_metadata)
		lake_commit(lake, true);
	run->has_mended = true;
	return true;
}

static void
rewrite_all(void *argument)
{
	Lake *lake = argument;

	lake_rewrite_files(lake, lake_files(lake, LAKE_DATA));
}

static void
convert_rows(Lake *lake)
{
	ErrorData *error = catch_error(rewrite_all, lake);

	if (error != NULL && ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_DATA_EXCEPTION)
	{
		error->detail = "A column has another type now, and a stored value does not fit that.";
		error->hint = psprintf(
			"Give the column the type string in option column_types.%s",
			stream_keeping(lake->stream) != KEEP_LATEST
				? ""
				: psprintf(
					  " Or, to take all values from the source, run: SELECT incsync_run(%s, overwrite => true);",
					  quote_literal_cstr(stream_name(lake->stream))));
	}
	if (error != NULL)
		ReThrowError(error);

	/* From here on the files have the new fields. */
	foreach_ptr (Field, field, lake->layout->fields)
		field->predecessor = NULL;
}

static bool
follow_layout(const Upkeep *upkeep)
{
	Lake *lake = upkeep->lake;
	bool keeps_values = !upkeep->run->must_overwrite || stream_keeping(lake->stream) != KEEP_LATEST;
	const StreamPlan *plan = upkeep->export->plan;
	char *database = source_identity(plan->reader, plan->table->may_identify_server);
	Layout *stored = lake->layout;
	const TableMetadata *metadata;
	LayoutChange change;

	if (!same_text(stored->database, database))
		stored->table = InvalidOid;
	stored->database = database;
	if (same_text(layout_to_json(layout_plan(upkeep->export, stored, keeps_values)),
				  lake->record->layout))
		return false;
	metadata = upkeep->registry->load(upkeep->registry, NULL);
	lake_require_own_table(lake, metadata);
	layout_skip_ids(stored, metadata);
	lake->layout = layout_plan(upkeep->export, stored, keeps_values);
	layout_take_ids(lake->layout, metadata);
	change = layout_compare(stored, lake->layout);

	lake->replaces_all = change.needs_rewrite;
	if (change.needs_rewrite)
		convert_rows(lake);
	if (change.needs_index || change.needs_rewrite)
		lake_rebuild_index(lake);
	if (change.is_visible)
		lake_commit(lake, !change.needs_rewrite);
	lake->record->layout = layout_to_json(lake->layout);
	lake_record_save(lake->stream, lake->record);
	return true;
}

static bool
follow_name(const Upkeep *upkeep)
{
	if (!choose_listed_name(upkeep))
		return false;
	lake_record_save(upkeep->lake->stream, upkeep->lake->record);
	return true;
}

bool
iceberg_catch_up(Attempt *attempt)
{
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "incsync upkeep", ALLOCSET_DEFAULT_SIZES);
	MemoryContext context = MemoryContextSwitchTo(memory);
	Upkeep upkeep = {attempt->run,
					 ((IcebergTable *) destination_open(attempt->plan, AccessShareLock))->export};
	bool has_changed;

	lake_lock(attempt->stream, ExclusiveLock);
	upkeep.lake = lake_open(attempt->stream);
	upkeep.registry = registry_open(upkeep.lake);
	has_changed = claim_table(&upkeep) || show_table(upkeep.lake, upkeep.registry) ||
				  mend_table(&upkeep) || disown_leftovers(&upkeep) || follow_layout(&upkeep) ||
				  follow_name(&upkeep);
	if (!has_changed)
		lake_unlock(attempt->stream, ExclusiveLock);
	MemoryContextSwitchTo(context);
	MemoryContextDelete(memory);
	return has_changed;
}

/* A pass would have its files merged again and again, and its other workers rely on them. */
void
iceberg_settle(Chunk *chunk)
{
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "incsync upkeep", ALLOCSET_DEFAULT_SIZES);
	MemoryContext context = MemoryContextSwitchTo(memory);
	const Stream *stream = chunk->attempt->stream;
	bool may_tidy = chunk->range == NULL && (chunk->pass == NULL || chunk->is_last);
	Lake *lake;

	lake_lock(stream, ExclusiveLock);
	lake = lake_open(stream);
	lake->is_shared = chunk->range != NULL;
	if (lake->record->pending != NULL)
		chunk->must_settle =
			show_table(lake, registry_open(lake)) && (may_tidy || lake->record->pending != NULL);
	else
		chunk->must_settle = may_tidy && lake_tidy(lake);
	MemoryContextSwitchTo(context);
	MemoryContextDelete(memory);
}
