/*
 * Making a table show the snapshot that has committed here.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "common/error.h"
#include "common/list.h"
#include "dest/iceberg/show.h"

#define MOST_TRIES 6

/* The metadata lists each snapshot, and every commit writes it whole.  One a minute may always
 * stay. */
#define FEWEST_SNAPSHOTS_KEPT 1500
#define MILLISECONDS_PER_MINUTE 60000

static bool
is_known(int64 id, int64 shown, int64 newest, const LakeRecord *record)
{
	return id == shown || (record->pending != NULL && id == newest);
}

static char *
describe_other_snapshot(const TableMetadata *metadata)
{
	int64 id = metadata_current_snapshot(metadata);

	if (!snapshot_is_ours(metadata_snapshot(metadata, id)))
		return psprintf(
			"Its current snapshot is " INT64_FORMAT ", which another writer has committed.", id);
	return psprintf(
		"Its current snapshot is " INT64_FORMAT
		", which is not the stream's last. The table was rolled back, this server was restored, or a copy of it writes there too.",
		id);
}

char *
lake_divergence(const Lake *lake, const TableMetadata *metadata)
{
	const LakeRecord *record = lake->record;
	const Layout *layout = record ? layout_from_json(record->layout) : NULL;

	if (metadata == NULL)
		return record != NULL && record->uuid != NULL ? "It is gone." : NULL;
	if (record == NULL)
		return "It exists already, and the stream has not written it.";
	if (record->uuid != NULL &&
		!same_text(record->uuid, document_text(metadata->json, "table-uuid")))
		return "It was dropped, and another was created in its place.";
	if (!is_known(metadata_current_snapshot(metadata), record->shown_snapshot_id,
				  record->snapshot_id, record))
		return describe_other_snapshot(metadata);
	if (!is_known(document_integer(metadata->json, "current-schema-id", 0), record->shown_schema_id,
				  layout->schema_id, record) ||
		!is_known(document_integer(metadata->json, "default-spec-id", 0), record->shown_spec_id,
				  layout->spec_id, record) ||
		(metadata_schema(metadata, layout->schema_id) != NULL &&
		 metadata_spec(metadata, layout->spec_id) != NULL &&
		 !metadata_has_layout(metadata, layout)))
		return "Another writer has changed its columns or its partitions.";
	return NULL;
}

void
lake_require_own_table(const Lake *lake, const TableMetadata *metadata)
{
	const char *url = lake->store->location->url;
	const char *divergence = lake_divergence(lake, metadata);

	if (metadata != NULL && document_integer(metadata->json, "format-version", 0) != FORMAT_VERSION)
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("Iceberg table %s does not have format version %d", url, FORMAT_VERSION),
				 errhint("Give the stream another destination.")));
	if (divergence != NULL)
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg("Iceberg table %s is not as the stream has left it", url),
			 errdetail_internal("%s", divergence),
			 errhint(
				 "To give it just the rows that the source has now, in a new snapshot, run: SELECT incsync_run(%s, overwrite => true); To leave it alone, give the stream another destination.",
				 quote_literal_cstr(stream_name(lake->stream)))));
}

static int64
sequence_of(Document *snapshot)
{
	return document_integer(snapshot, "sequence-number", 0);
}

static bool
has_tag_or_branch(const TableMetadata *metadata, int64 id)
{
	Document *refs = document_object_member(metadata->json, "refs");

	foreach_ptr (const char, name, document_keys(refs))
		if (!same_text(name, MAIN_BRANCH) &&
			document_integer(document_object_member(refs, name), "snapshot-id", 0) == id)
			return true;
	return false;
}

static bool
may_expire(const TableMetadata *metadata, Document *snapshot)
{
	return snapshot_is_ours(snapshot) &&
		   !has_tag_or_branch(metadata, document_integer(snapshot, "snapshot-id", 0));
}

static List *
choose_expired(const Lake *lake, const TableMetadata *metadata, int64 expired_below)
{
	int64 most = Max(FEWEST_SNAPSHOTS_KEPT,
					 option_milliseconds(&lake->stream->options, OPT_SNAPSHOT_RETENTION) /
						 MILLISECONDS_PER_MINUTE);
	List *ids = NIL;

	foreach_ptr (Document, snapshot, metadata ? document_objects(metadata->json, "snapshots") : NIL)
		if (sequence_of(snapshot) < Max(expired_below, lake->record->sequence_number + 1 - most) &&
			may_expire(metadata, snapshot) &&
			document_integer(snapshot, "snapshot-id", 0) != metadata_current_snapshot(metadata))
			ids = lappend(ids, int_to_text(document_integer(snapshot, "snapshot-id", 0)));
	return ids;
}

/*
 * Trino cannot read a table at all while an earlier spec has a column that is gone, or the name of
 * another.  The new snapshot has no use for such a spec, and any earlier one may, so those go with
 * it. Their files stay for the queries that are under way.
 */
static void
remove_unfit_specs(TableUpdate *update, const TableMetadata *metadata)
{
	List *unfit = NIL;
	List *earlier = NIL;

	foreach_ptr (Document, spec, document_objects(metadata->json, "partition-specs"))
		if (!partition_spec_fits(spec, update->layout))
			unfit = lappend(unfit, int_to_text(document_integer(spec, "spec-id", 0)));
	if (unfit == NIL)
		return;
	foreach_ptr (Document, snapshot, document_objects(metadata->json, "snapshots"))
	{
		if (!may_expire(metadata, snapshot))
			return;
		earlier = lappend(earlier, int_to_text(document_integer(snapshot, "snapshot-id", 0)));
	}
	update->removed_specs = unfit;
	update->expired = earlier;
}

static TableUpdate
plan_update(const Lake *lake, const TableMetadata *metadata, int64 expired_below)
{
	const LakeRecord *record = lake->record;
	int64 now =
		(GetCurrentTimestamp() + (POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE) * USECS_PER_DAY) / 1000;
	TableUpdate update = {
		layout_from_json(record->layout), record,
		metadata ? Max(now, document_integer(metadata->json, "last-updated-ms", 0)) : now, NULL,
		choose_expired(lake, metadata, expired_below)};

	if (record->pending != NULL &&
		(metadata == NULL || metadata_current_snapshot(metadata) != record->snapshot_id))
		update.snapshot = psprintf("{%s, %s", document_integer_member("timestamp-ms", update.now),
								   record->pending + strlen("{"));
	if (update.snapshot != NULL && metadata != NULL)
		remove_unfit_specs(&update, metadata);
	return update;
}

/* No crash may take back here what a reader has seen.  Writing the record puts us after its commit
 * in the log. */
static void
make_snapshot_durable(const Lake *lake)
{
	lake_record_save(lake->stream, lake->record);
	XLogFlush(XactLastRecEnd);
}

/* Returns NULL for SHOWS_NOT_YET. */
static const TableMetadata *
update_table(Lake *lake, Registry *registry, const TableMetadata *metadata, int64 expired_below)
{
	for (int tries = 0; tries < MOST_TRIES; tries++, metadata = registry->load(registry, NULL))
	{
		int64 last_sequence =
			metadata ? document_integer(metadata->json, "last-sequence-number", 0) : 0;
		const TableMetadata *next;
		TableUpdate update;

		lake_require_own_table(lake, metadata);
		update = plan_update(lake, metadata, expired_below);
		if (update.snapshot == NULL && update.expired == NIL)
			return metadata;
		if (update.snapshot != NULL && last_sequence >= lake->record->sequence_number)
		{
			lake->record->sequence_number = last_sequence;
			return NULL;
		}
		make_snapshot_durable(lake);
		next = registry->commit(registry, metadata, &update);
		if (next != NULL && (!metadata_has_layout(next, update.layout) ||
							 metadata_current_snapshot(next) != lake->record->snapshot_id))
			ereport(ERROR, (errcode(ERRCODE_DATA_CORRUPTED),
							errmsg("the catalog has not applied the commit to %s as it was sent",
								   lake->record->location),
							errhint("Use another catalog, or none.")));
		if (next != NULL)
			return next;
	}
	ereport_domain(
		ERROR, ERROR_TRANSIENT,
		(errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
		 errmsg("other writers keep committing to Iceberg table %s", lake->record->location),
		 errhint("Stop them, and run the stream again.")));
}

/* Those with this prefix that the catalog lacks. */
static List *
list_leftovers(Store *store, const char *folder, const char *prefix, NameMap *known)
{
	List *leftovers = NIL;

	foreach_ptr (ListedFile, file, store->list(store, folder, prefix))
		if (name_map_find(known, file->name) == NULL)
			leftovers = lappend(leftovers, file);
	return leftovers;
}

/* Whoever has written these built on a snapshot that is no longer current, and so can never commit
 * them. */
static void
sweep_epoch(const Lake *lake, int64 epoch)
{
	static const char *const folders[] = {DATA_FOLDER, METADATA_FOLDER};
	char *prefix = lake_file_prefix(lake, epoch);
	NameMap *known = lake_file_names(lake->stream, prefix);
	Store *store = lake->store;

	for (int i = 0; i < lengthof(folders); i++)
	{
		foreach_ptr (const ListedFile, file, list_leftovers(store, folders[i], prefix, known))
			store->remove(store, folders[i], file->name);
		store->discard_unfinished(store, folders[i], prefix);
	}
}

bool
lake_has_leftovers(const Lake *lake)
{
	char *prefix = lake_file_prefix(lake, lake->record->epoch);
	NameMap *known = lake_file_names(lake->stream, prefix);

	return list_leftovers(lake->store, DATA_FOLDER, prefix, known) != NIL;
}

/* A snapshot of another writer may have any file that is older.  Returns whether there was any. */
static bool
remove_garbage(const Lake *lake, const TableMetadata *metadata, int64 expired_below)
{
	int64 held_until = 0;
	List *kept = NIL;
	const List *garbage;

	if (expired_below == 0)
		return false;
	foreach_ptr (Document, snapshot, document_objects(metadata->json, "snapshots"))
		if (!snapshot_is_ours(snapshot))
			held_until = Max(held_until, sequence_of(snapshot));
		else if (sequence_of(snapshot) < expired_below)
			kept = lappend(kept, int_to_text(sequence_of(snapshot)));
	garbage = lake_files_load_garbage(lake->stream, expired_below, kept, held_until);
	foreach_ptr (const LakeFile, file, garbage)
		lake_remove_file(lake, file);
	if (garbage != NIL)
		lake_files_delete(garbage);
	return garbage != NIL;
}

static void
note_shown(const Lake *lake, const TableMetadata *metadata)
{
	LakeRecord *record = lake->record;

	for (; record->swept_epoch < record->epoch; record->swept_epoch++)
		sweep_epoch(lake, record->swept_epoch);
	record->pending = NULL;
	record->shown_snapshot_id = record->snapshot_id;
	record->shown_schema_id = document_integer(metadata->json, "current-schema-id", 0);
	record->shown_spec_id = document_integer(metadata->json, "default-spec-id", 0);
	record->uuid = document_text(metadata->json, "table-uuid");
	record->previous_location = record->metadata_location;
	record->metadata_location = metadata->location;
	lake_record_save(lake->stream, record);
	lake_files_note_shown(lake->stream);
}

Showing
lake_show(Lake *lake, Registry *registry)
{
	const LakeRecord *record = lake->record;
	int64 expired_below = lake_sequence_shown_for(
		lake->stream, option_milliseconds(&lake->stream->options, OPT_SNAPSHOT_RETENTION));
	const TableMetadata *metadata = registry->load(
		registry, record->pending == NULL && expired_below == 0 ? record->metadata_location : NULL);
	bool is_news;

	if (metadata != NULL && metadata->json == NULL)
		return SHOWS_ALREADY;
	metadata = update_table(lake, registry, metadata, expired_below);
	if (metadata == NULL)
		return SHOWS_NOT_YET;
	is_news = record->pending != NULL || !same_text(metadata->location, record->metadata_location);
	if (is_news && registry->announce != NULL)
		registry->announce(registry);
	if (is_news)
		note_shown(lake, metadata);
	return remove_garbage(lake, metadata, expired_below) || is_news ? SHOWS_NOW : SHOWS_ALREADY;
}
