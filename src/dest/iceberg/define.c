/*
 * Checking the definition of a stream that writes an Iceberg table.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "common/error.h"
#include "common/list.h"
#include "common/pattern.h"
#include "common/settings.h"
#include "dest/files/files.h"
#include "dest/iceberg/show.h"
#include "dest/iceberg/table.h"
#include "dest/table/table.h"
#include "io/rest/catalog.h"
#include "run/failure.h"
#include "source/mask.h"

static void
refuse_combination(const Stream *stream, const char *what, const char *reason, const char *hint)
{
	refuse_stream(stream, psprintf("have %s with format iceberg", what), reason, hint);
}

void
iceberg_check_options(const Stream *stream)
{
	const Options *options = &stream->options;

	if (template_has_partitions(stream_option(stream, OPT_DESTINATION)) ||
		options->values[OPT_PARTITION_COLUMN] != NULL ||
		options->values[OPT_PARTITION_TIMEZONE] != NULL)
		refuse_combination(
			stream, "partition variables or their options",
			"An Iceberg table has its partitions in its metadata, and cuts them in UTC.",
			"Leave them out, and set option partition_by, as in month(created_at).");
	if (option_is(options, OPT_WRITE_MODE, "scd2"))
		refuse_combination(
			stream, "write_mode scd2", "No period is ever closed in its files.",
			"Use write_mode append. Or write a table, and export that with a second stream.");
	if (option_is(options, OPT_DELETES, "soft"))
		refuse_combination(stream, "deletes soft", "No row is ever marked in its files.",
						   "Set option deletes to hard or ignore, or use write_mode append.");
	if (options->values[OPT_SOURCE_TAG] != NULL)
		refuse_combination(stream, "option source_tag", "An Iceberg table has only one stream.",
						   "Leave it out. For a constant column, use a transform.");
	if (option_bool(options, OPT_SYNC_SEQUENCES))
		refuse_combination(stream, "option sync_sequences", "An Iceberg table has no sequences.",
						   "Leave it out.");
	partition_by_check_syntax(stream_option(stream, OPT_PARTITION_BY));
	(void) catalog_name_of(stream);
	if (!stream->is_group)
		return;
	(void) location_parse(template_expand(stream_option(stream, OPT_DESTINATION),
										  stream_name(stream), &(TableName){"s", "t"}));
	if (options->values[OPT_CATALOG_TABLE] != NULL &&
		!template_has_table(options->values[OPT_CATALOG_TABLE]))
		refuse_stream(stream, "have the same catalog_table for every table",
					  "Its source_table is a pattern, which makes it a group.",
					  "Put " TABLE_VARIABLE " in it.");
}

static char *
describe_registration(const Stream *stream)
{
	CatalogName name = catalog_name_of(stream);

	return stream_option(stream, OPT_CATALOG)
			   ? psprintf("%s.%s in catalog \"%s\"", name.namespace, name.table,
						  stream_option(stream, OPT_CATALOG))
			   : NULL;
}

void
iceberg_resolve(Stream *stream, StreamPlan *plan)
{
	char **catalog = &stream->options.values[OPT_CATALOG];

	table_resolve_key(stream, plan, false);
	stream->compared_columns =
		stream->key_columns ? NIL : source_column_names(plan->output->columns);
	files_resolve_folder(stream, plan);
	if (*catalog != NULL)
		*catalog = server_get(&catalog_kind, *catalog)->servername;
	if (lake_record_load(stream) != NULL &&
		!same_text(describe_registration(stream), describe_registration(stream_reload(stream->id))))
		refuse_stream(
			stream, "change its catalog, or its name there",
			"It has begun its table, and only one catalog can say what is current in that.",
			"Give it another destination too.");
}

typedef struct Constant
{
	const FileColumn *type;
	const char *text;
} Constant;

static void
try_constant(void *argument)
{
	int level = settings_push_fixed_text();

	cell_append_text(makeStringInfo(), ((Constant *) argument)->type,
					 ((Constant *) argument)->text);
	settings_pop(level);
}

/* NULL if it can apply. */
static const char *
why_mask_fails(const Export *export, int column, const Mask *mask)
{
	const FileColumn *type = &export->schema->columns[column];
	const ErrorData *error;

	if (mask->kind == MASK_HASH)
		return type->kind == VALUE_STRING && !type->is_list
				   ? NULL
				   : "A hash is a string, and option column_types gives the column another type.";
	if (export->plan->stream->key_columns != NIL &&
		list_member_int(export->schema->shape.key, column))
		return "It is part of the key, and only keep and hash tell the rows apart.";
	error = catch_all_but_cancel(try_constant, &(Constant){type, mask->constant});
	return error ? psprintf("Its type refuses the value: %s.", error->message) : NULL;
}

/* Or every row would fail, and a stream with a quarantine would take that for the rows' fault. */
void
iceberg_check_masks(const Export *export)
{
	foreach_ptr (const SourceColumn, output,
				 stream_option(export->plan->stream, OPT_MASK) ? export->outputs : NIL)
	{
		const SourceColumn *origin = plan_origin(export->plan, output->name);
		const char *reason =
			origin && origin->mask
				? why_mask_fails(export, foreach_current_index(output), origin->mask)
				: NULL;

		if (reason != NULL)
			ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
							errmsg("mask rule \"%s\" cannot apply to column \"%s\" of %s",
								   origin->mask->pattern, output->name, export->location->url),
							errdetail("%s", reason), errhint("Give that column another rule.")));
	}
}

void
iceberg_mask_stored(const StreamPlan *plan, const List *changes)
{
	if (changes != NIL && lake_record_load(plan->stream) != NULL)
		ereport(
			WARNING,
			(errmsg(
				 "the next run of stream \"%s\" masks the rows of its table, and older snapshots keep the values until they expire",
				 stream_name(plan->stream)),
			 errhint(
				 "To end those at once, set option snapshot_retention to 0, and run it twice.")));
}

/* The next attempt builds the index anew. */
const char *
iceberg_change_key(const StreamPlan *plan, List *key, bool may_remove_rows)
{
	const LakeRecord *record = lake_record_load(plan->stream);

	foreach_ptr (const char, name,
				 record != NULL && !(may_remove_rows && !stream_keeps_history(plan->stream)) ? key
																							 : NIL)
		if (!layout_has_column(layout_from_json(record->layout), plan, name))
			return stream_keeps_history(plan->stream)
					   ? psprintf(
							 "Its versions lack the new key. Give it another destination, and set upsert_key to %s.",
							 join_identifiers(key))
					   : overwrite_hint(plan->stream);
	if (stream_option(plan->stream, OPT_UPSERT_KEY) == NULL &&
		stream_schema_policy_is(plan->stream, "evolve"))
		return NULL;
	return psprintf("To take the source's key, run: %s",
					stream_alter_command(plan->stream, OPT_UPSERT_KEY, join_identifiers(key)));
}

static char *
check_destination(Validation *validation)
{
	Lake *lake = lake_open(validation->stream);
	Registry *registry = registry_open(lake);
	const char *registration = describe_registration(validation->stream);

	(void) lake->store->list(lake->store, METADATA_FOLDER, "version-hint");
	(void) registry->load(registry, lake->record ? lake->record->metadata_location : NULL);
	return psprintf("reached %s%s%s", lake->store->location->url, registration ? " and " : "",
					registration ? registration : "");
}

static char *
check_table(Validation *validation)
{
	const TableMetadata *metadata;
	Registry *registry;
	Lake *lake;

	lake_lock(validation->stream, ShareLock);
	lake = lake_open(validation->stream);
	registry = registry_open(lake);
	metadata = registry->load(registry, NULL);
	if (lake->record != NULL || !option_bool(&validation->stream->options, OPT_ADOPT_FILES))
		lake_require_own_table(lake, metadata);
	lake_unlock(validation->stream, ShareLock);
	return lake->record ? "the table is as the stream has left it"
						: "the first run begins the table";
}

static char *
check_columns(Validation *validation)
{
	const Layout *layout =
		table_open_lake((IcebergTable *) destination_open(validation->plan, AccessShareLock))
			->layout;

	return describe_layout_fields(layout);
}

const Check iceberg_checks[] = {
	{"destination", check_destination, 0, PROVEN_DESTINATION},
	{"table", check_table, PROVEN_DESTINATION, .is_of_source = true},
	{"columns", check_columns, PROVEN_SOURCE_TABLE | PROVEN_TRANSFORM | PROVEN_DESTINATION,
	 PROVEN_COLUMNS},
	{NULL},
};
