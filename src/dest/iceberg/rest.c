/*
 * A table in a REST catalog, which writes the metadata files itself.
 */
#include "postgres.h"

#include "common/compat.h"
#include "common/list.h"
#include "common/pattern.h"
#include "dest/iceberg/registry.h"
#include "io/rest/catalog.h"

#define DEFAULT_NAME SCHEMA_VARIABLE "." TABLE_VARIABLE
#define DEFAULT_NAMESPACE "public"
#define DEFAULT_NAME_OF_QUERY DEFAULT_NAMESPACE "." NAME_VARIABLE
#define LEVEL_SEPARATOR "\x1F"

typedef struct RestRegistry
{
	Registry base;
	RestCatalog *catalog;
	List *levels; /* of its namespace */
	char *table;
	char *tables_path;
	char *path;
} RestRegistry;

CatalogName
catalog_name_of(const Stream *stream)
{
	const char *source = stream_option(stream, OPT_SOURCE_TABLE);
	const char *typed = stream_option(stream, OPT_CATALOG_TABLE);
	TableName table = stream->is_group ? (TableName){"s", "t"}
					  : source		   ? *(TableName *) linitial(table_name_spellings(source))
									   : (TableName){0};
	List *parts = NIL;

	if (table.schema == NULL)
		table.schema = DEFAULT_NAMESPACE;
	foreach_ptr (const char, part,
				 split_outside_quotes(typed	   ? typed
									  : source ? DEFAULT_NAME
											   : DEFAULT_NAME_OF_QUERY,
									  '.'))
		parts =
			lappend(parts, template_expand_text(unquote(part) ? unquote(part) : folded_name(part),
												stream_name(stream), &table));
	if (list_length(parts) < 2 || names_contain(parts, ""))
		ereport(ERROR, (errcode(ERRCODE_INVALID_NAME),
						errmsg("invalid value for option \"catalog_table\": \"%s\"", typed),
						errhint("Write namespace.table, as in lake." TABLE_VARIABLE ".")));
	return (CatalogName){join_strings(list_copy_head(parts, list_length(parts) - 1), "."),
						 llast(parts)};
}

static TableMetadata *
metadata_of_answer(const RestRegistry *registry, const RestAnswer *answer)
{
	TableMetadata *metadata = palloc(sizeof(TableMetadata));

	*metadata = (TableMetadata){document_text(answer->body, "metadata-location"),
								document_object_member(answer->body, "metadata")};
	if (metadata->location == NULL || document_text(metadata->json, "table-uuid") == NULL)
		rest_report(registry->catalog, registry->path, answer);
	return metadata;
}

static TableMetadata *
load_from_catalog(Registry *base, const char *known)
{
	const RestRegistry *registry = (RestRegistry *) base;
	RestAnswer answer = rest_send(registry->catalog, registry->path, NULL);

	return answer.status == HTTP_NOT_FOUND ? NULL : metadata_of_answer(registry, &answer);
}

static void
create_table(Registry *base, const char *location, const Layout *layout)
{
	const RestRegistry *registry = (RestRegistry *) base;
	char *request = document_object(list_make5(
		document_text_member("name", registry->table), document_text_member("location", location),
		document_json_member("schema", layout_schema_json(layout)),
		document_json_member("partition-spec", layout_spec_json(layout)),
		document_json_member("properties", "{\"format-version\": \"2\"}")));
	RestAnswer answer =
		rest_send(registry->catalog,
				  psprintf("namespaces/%s",
						   url_encode(join_strings(registry->levels, LEVEL_SEPARATOR), false)),
				  NULL);

	/* Only if it is missing, since a role may have the right to create tables and no more. */
	for (int depth = 1; answer.status == HTTP_NOT_FOUND && depth <= list_length(registry->levels);
		 depth++)
		(void) rest_send(registry->catalog, "namespaces",
						 document_object(list_make1(document_texts_member(
							 "namespace", list_copy_head(registry->levels, depth)))));
	answer = rest_send(registry->catalog, registry->tables_path, request);
	if (answer.status == HTTP_NOT_FOUND)
		rest_report(registry->catalog, registry->tables_path, &answer);
}

static char *
requirement(const char *type, char *member)
{
	return document_object(list_make2(document_text_member("type", type), member));
}

static List *
requirements_of(const TableMetadata *base)
{
	int64 current = metadata_current_snapshot(base);

	return list_make4(
		requirement("assert-table-uuid",
					document_text_member("uuid", document_text(base->json, "table-uuid"))),
		requirement("assert-ref-snapshot-id",
					psprintf("\"ref\": \"" MAIN_BRANCH "\", \"snapshot-id\": %s",
							 current != 0 ? int_to_text(current) : "null")),
		requirement("assert-current-schema-id",
					document_integer_member("current-schema-id",
											document_integer(base->json, "current-schema-id", 0))),
		requirement("assert-default-spec-id",
					document_integer_member("default-spec-id",
											document_integer(base->json, "default-spec-id", 0))));
}

static List *
add_action(List *actions, const char *name, List *members)
{
	return lappend(actions, document_object(lcons(document_text_member("action", name), members)));
}

static List *
actions_of(const TableMetadata *base, const TableUpdate *update)
{
	const Layout *layout = update->layout;
	List *actions = NIL;

	if (metadata_schema(base, layout->schema_id) == NULL)
		actions = add_action(
			actions, "add-schema",
			list_make2(document_json_member("schema", layout_schema_json(layout)),
					   document_integer_member("last-column-id", layout->last_field_id)));
	if (document_integer(base->json, "current-schema-id", 0) != layout->schema_id)
		actions = add_action(actions, "set-current-schema",
							 list_make1(document_integer_member("schema-id", layout->schema_id)));
	if (metadata_spec(base, layout->spec_id) == NULL)
		actions = add_action(actions, "add-spec",
							 list_make1(document_json_member("spec", layout_spec_json(layout))));
	if (document_integer(base->json, "default-spec-id", 0) != layout->spec_id)
		actions = add_action(actions, "set-default-spec",
							 list_make1(document_integer_member("spec-id", layout->spec_id)));
	if (update->snapshot != NULL)
	{
		actions = add_action(actions, "add-snapshot",
							 list_make1(document_json_member("snapshot", update->snapshot)));
		actions = add_action(
			actions, "set-snapshot-ref",
			list_make3(document_text_member("ref-name", MAIN_BRANCH),
					   document_text_member("type", "branch"),
					   document_integer_member("snapshot-id", update->record->snapshot_id)));
	}
	if (update->expired != NIL)
		actions = add_action(actions, "remove-snapshots",
							 list_make1(document_objects_member("snapshot-ids", update->expired)));
	if (update->removed_specs != NIL)
		actions =
			add_action(actions, "remove-partition-specs",
					   list_make1(document_objects_member("spec-ids", update->removed_specs)));
	return actions;
}

static TableMetadata *
commit_to_catalog(Registry *base, const TableMetadata *before, const TableUpdate *update)
{
	const RestRegistry *registry = (RestRegistry *) base;
	RestAnswer answer = rest_send(
		registry->catalog, registry->path,
		document_object(list_make3(
			document_json_member(
				"identifier",
				document_object(list_make2(document_texts_member("namespace", registry->levels),
										   document_text_member("name", registry->table)))),
			document_objects_member("requirements", requirements_of(before)),
			document_objects_member("updates", actions_of(before, update)))));

	return answer.status == HTTP_CONFLICT ? NULL : metadata_of_answer(registry, &answer);
}

Registry *
rest_registry_open(const Stream *stream)
{
	RestRegistry *registry = palloc(sizeof(RestRegistry));
	CatalogName name = catalog_name_of(stream);

	*registry = (RestRegistry){{load_from_catalog, commit_to_catalog, .create = create_table},
							   rest_catalog_open(stream_option(stream, OPT_CATALOG)),
							   split_outside_quotes(name.namespace, '.'),
							   name.table};
	registry->tables_path = psprintf(
		"namespaces/%s/tables", url_encode(join_strings(registry->levels, LEVEL_SEPARATOR), false));
	registry->path = psprintf("%s/%s", registry->tables_path, url_encode(name.table, false));
	return &registry->base;
}
