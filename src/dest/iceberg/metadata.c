/*
 * The metadata of a table, as its file or its catalog has it.
 */
#include "postgres.h"

#include "utils/fmgrprotos.h"

#include "common/list.h"
#include "common/namemap.h"
#include "dest/iceberg/metadata.h"

#define NEW_TABLE \
	"{\"format-version\": 2, \"properties\": {}, \"default-sort-order-id\": 0, \"sort-orders\": [{\"order-id\": 0, \"fields\": []}]}"

int64
metadata_current_snapshot(const TableMetadata *metadata)
{
	int64 id = document_integer(metadata->json, "current-snapshot-id", -1);

	return id == -1 ? 0 : id;
}

static Document *
find_by_id(const TableMetadata *metadata, const char *list, const char *key, int64 id)
{
	foreach_ptr (Document, item, metadata ? document_objects(metadata->json, list) : NIL)
		if (document_integer(item, key, -1) == id)
			return item;
	return NULL;
}

Document *
metadata_snapshot(const TableMetadata *metadata, int64 id)
{
	return find_by_id(metadata, "snapshots", "snapshot-id", id);
}

Document *
metadata_schema(const TableMetadata *metadata, int64 id)
{
	return find_by_id(metadata, "schemas", "schema-id", id);
}

Document *
metadata_spec(const TableMetadata *metadata, int64 id)
{
	return find_by_id(metadata, "partition-specs", "spec-id", id);
}

bool
snapshot_is_ours(Document *snapshot)
{
	return snapshot != NULL &&
		   same_text(document_text(document_object_member(snapshot, "summary"), ENGINE_PROPERTY),
					 ENGINE_NAME);
}

/* Writers differ in whether a decimal has a space. */
static char *
without_spaces(const char *text)
{
	return join_strings(split_outside_quotes(text ? text : "", ' '), "");
}

/* Of a schema or a spec: a text that is the same for those that mean the same. */
static char *
describe_fields(Document *object)
{
	List *parts = NIL;

	foreach_ptr (Document, field, document_objects(object, "fields"))
	{
		Document *list = document_object_member(field, "type");
		const char *name = document_text(field, "name");

		parts = lappend(
			parts, psprintf("%s " INT64_FORMAT " " INT64_FORMAT " " INT64_FORMAT " %s %s %s",
							document_text_member("name", name),
							document_integer(field, "id", document_integer(field, "field-id", 0)),
							document_integer(field, "source-id", 0),
							document_integer(list, "element-id", 0),
							without_spaces(document_text(field, "type")),
							without_spaces(document_text(list, "element")),
							without_spaces(document_text(field, "transform"))));
	}
	return join_strings(parts, "\n");
}

static bool
has_fields_of(Document *object, const char *json)
{
	return object != NULL &&
		   strcmp(describe_fields(object), describe_fields(document_parse(json))) == 0;
}

bool
metadata_has_layout(const TableMetadata *metadata, const Layout *layout)
{
	return has_fields_of(metadata_schema(metadata, layout->schema_id),
						 layout_schema_json(layout)) &&
		   has_fields_of(metadata_spec(metadata, layout->spec_id), layout_spec_json(layout));
}

static bool
parse_type(const char *name, FileColumn *type)
{
	char *rest;

	if (strncmp(name, "decimal(", strlen("decimal(")) == 0)
	{
		type->precision =
			(int) Min(strtoul(name + strlen("decimal("), &rest, 10), MAX_DECIMAL_DIGITS);
		type->scale = (int) Min(strtoul(rest + (*rest == ','), NULL, 10), MAX_DECIMAL_DIGITS);
	}
	for (type->kind = 0; type->kind <= VALUE_STRING; type->kind++)
		if (type->kind != VALUE_INT16 && type->kind != VALUE_JSON &&
			same_text(without_spaces(iceberg_type_name(type)), name))
			return true;
	return false;
}

Layout *
layout_of_metadata(const TableMetadata *metadata)
{
	Document *schema =
		metadata_schema(metadata, document_integer(metadata->json, "current-schema-id", 0));
	Layout *layout = layout_empty();

	foreach_ptr (Document, described, schema ? document_objects(schema, "fields") : NIL)
	{
		Field field = {(int) document_integer(described, "id", 0),
					   .name = document_text(described, "name"), .is_copied = true, .column = -1};

		if (field.name != NULL &&
			parse_type(without_spaces(document_text(described, "type")), &field.type))
			layout->fields =
				lappend(layout->fields, memcpy(palloc(sizeof(Field)), &field, sizeof(Field)));
	}
	return layout;
}

/* So that adding to it cannot overflow. */
static int
bounded_id(Document *object, const char *key)
{
	return (int) Min(document_integer(object, key, 0), PG_INT32_MAX / 2);
}

void
layout_skip_ids(Layout *stored, const TableMetadata *metadata)
{
	if (metadata == NULL)
		return;
	stored->last_field_id =
		Max(stored->last_field_id, bounded_id(metadata->json, "last-column-id"));
	stored->last_partition_id =
		Max(stored->last_partition_id, bounded_id(metadata->json, "last-partition-id"));
}

/* That of one with the same fields, as a catalog would choose, or else the next. */
static int
choose_id(const TableMetadata *metadata, const char *list, const char *key, const char *json)
{
	int next = 0;

	foreach_ptr (Document, item, metadata ? document_objects(metadata->json, list) : NIL)
	{
		if (has_fields_of(item, json))
			return bounded_id(item, key);
		next = Max(next, bounded_id(item, key) + 1);
	}
	return next;
}

static void
take_partition_id(Layout *layout, PartitionField *field, const TableMetadata *metadata)
{
	foreach_ptr (Document, spec,
				 metadata ? document_objects(metadata->json, "partition-specs") : NIL)
		foreach_ptr (Document, earlier, document_objects(spec, "fields"))
			if (document_integer(earlier, "source-id", 0) ==
					layout_field(layout, field->source)->id &&
				same_text(document_text(earlier, "transform"), partition_transform_name(field)))
				field->id = bounded_id(earlier, "field-id");
			else if (same_text(document_text(earlier, "name"), field->name) && field->id == 0)
				field->name = psprintf("%s_%d", field->name, layout->last_partition_id + 1);
	if (field->id == 0)
		field->id = ++layout->last_partition_id;
}

void
layout_take_ids(Layout *planned, const TableMetadata *metadata)
{
	foreach_ptr (PartitionField, field, planned->partitioning)
		if (field->id == 0)
			take_partition_id(planned, field, metadata);
	planned->schema_id = choose_id(metadata, "schemas", "schema-id", layout_schema_json(planned));
	planned->spec_id = choose_id(metadata, "partition-specs", "spec-id", layout_spec_json(planned));
}

/* An object that is being edited: its new members come first, and the others are filled in. */
typedef struct Edit
{
	Document *base;
	List *members;
	List *keys;
} Edit;

static void
set_member(Edit *edit, const char *key, const char *json)
{
	edit->members = lappend(edit->members, document_json_member(key, json));
	edit->keys = lappend(edit->keys, pstrdup(key));
}

static char *
finish_edit(Edit *edit)
{
	foreach_ptr (const char, key, document_keys(edit->base))
		if (!names_contain(edit->keys, key))
			set_member(edit, key, document_member_json(edit->base, key));
	return document_object(edit->members);
}

static void
set_number(Edit *edit, const char *key, int64 number)
{
	set_member(edit, key, int_to_text(number));
}

/* added may be NULL. */
static void
set_list(Edit *edit, const char *key, const List *kept, char *added)
{
	List *items = NIL;

	foreach_ptr (Document, item, kept)
		items = lappend(items, document_json(item));
	set_member(edit, key,
			   psprintf("[%s]", join_strings(added ? lappend(items, added) : items, ", ")));
}

/* A log loses all before an expired snapshot too, or it would name the wrong one for that time. */
static List *
without_expired(List *items, NameMap *expired, bool is_log)
{
	List *kept = NIL;

	foreach_ptr (Document, item, items)
		if (name_map_find(expired, int_to_text(document_integer(item, "snapshot-id", 0))) == NULL)
			kept = lappend(kept, item);
		else if (is_log)
			kept = NIL;
	return kept;
}

static void
set_main_branch(Edit *edit, int64 snapshot_id)
{
	Edit refs = {document_object_member(edit->base, "refs")};
	Edit branch = {document_object_member(refs.base, MAIN_BRANCH)};

	set_number(&branch, "snapshot-id", snapshot_id);
	set_member(&branch, "type", "\"branch\"");
	set_member(&refs, MAIN_BRANCH, finish_edit(&branch));
	set_member(edit, "refs", finish_edit(&refs));
	set_number(edit, "current-snapshot-id", snapshot_id);
}

static void
edit_snapshots(Edit *edit, const TableUpdate *update)
{
	static const char *const lists_by_snapshot[] = {"statistics", "partition-statistics"};
	NameMap *expired = NULL;

	foreach_ptr (char, id, update->expired)
		(void) name_map_add(&expired, id, id);
	set_list(edit, "snapshots",
			 without_expired(document_objects(edit->base, "snapshots"), expired, false),
			 update->snapshot);
	set_list(edit, "snapshot-log",
			 without_expired(document_objects(edit->base, "snapshot-log"), expired, true),
			 update->snapshot
				 ? document_object(list_make2(
					   document_integer_member("snapshot-id", update->record->snapshot_id),
					   document_integer_member("timestamp-ms", update->now)))
				 : NULL);
	for (int i = 0; i < lengthof(lists_by_snapshot); i++)
		if (!document_is_null(edit->base, lists_by_snapshot[i]))
			set_list(
				edit, lists_by_snapshot[i],
				without_expired(document_objects(edit->base, lists_by_snapshot[i]), expired, false),
				NULL);
	if (update->snapshot == NULL)
		return;
	set_number(edit, "last-sequence-number", update->record->sequence_number);
	set_main_branch(edit, update->record->snapshot_id);
}

static void
edit_layout(Edit *edit, const TableMetadata *base, const TableUpdate *update)
{
	const Layout *layout = update->layout;
	List *specs = NIL;

	foreach_ptr (Document, spec, document_objects(edit->base, "partition-specs"))
		if (!names_contain(update->removed_specs,
						   int_to_text(document_integer(spec, "spec-id", 0))))
			specs = lappend(specs, spec);
	set_number(edit, "last-column-id",
			   Max(layout->last_field_id, bounded_id(edit->base, "last-column-id")));
	set_number(edit, "last-partition-id",
			   Max(layout->last_partition_id, bounded_id(edit->base, "last-partition-id")));
	set_number(edit, "current-schema-id", layout->schema_id);
	set_number(edit, "default-spec-id", layout->spec_id);
	set_list(edit, "schemas", document_objects(edit->base, "schemas"),
			 metadata_schema(base, layout->schema_id) ? NULL : layout_schema_json(layout));
	set_list(edit, "partition-specs", specs,
			 metadata_spec(base, layout->spec_id) ? NULL : layout_spec_json(layout));
}

char *
metadata_after(const TableMetadata *base, const TableUpdate *update)
{
	Edit edit = {base ? base->json : document_parse(NEW_TABLE)};
	List *log = document_objects(edit.base, "metadata-log");

	if (base == NULL)
		edit.members = list_make2(
			document_text_member("table-uuid",
								 value_to_text(DirectFunctionCall1(gen_random_uuid, 0), UUIDOID)),
			document_text_member("location", update->record->location));
	set_number(&edit, "last-updated-ms", update->now);
	edit_layout(&edit, base, update);
	edit_snapshots(&edit, update);
	set_list(&edit, "metadata-log",
			 list_copy_tail(log, Max(list_length(log) + 1 - EARLIER_VERSIONS, 0)),
			 base ? document_object(list_make2(
						document_text_member("metadata-file", base->location),
						document_integer_member(
							"timestamp-ms", document_integer(base->json, "last-updated-ms", 0))))
				  : NULL);
	return finish_edit(&edit);
}
