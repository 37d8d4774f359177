/*
 * The database that has the copies: what it is like, and running a statement there.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "catalog/streams.h"
#include "common/names.h"
#include "common/query.h"
#include "common/settings.h"
#include "mirror/internal.h"
#include "site/site.h"
#include "site/transaction.h"

static char *
creation_schema(const Mirror *mirror)
{
	int level = settings_push();
	char *schema;

	settings_set("search_path", stream_option(mirror->head, OPT_SEARCH_PATH));
	schema = site_current_schema(mirror->place.server);
	settings_pop(level);
	return schema ? schema : "public";
}

void
place_describe(Mirror *mirror)
{
	Reader *reader = place_reader(mirror->head);
	const TextRows *rows = reader_query(
		reader, QUERY_CATALOG,
		"SELECT rolname, rolsuper OR rolbypassrls FROM pg_roles ORDER BY rolname <> current_user");
	Place *place = &mirror->place;

	*place = (Place){stream_server(mirror->head), reader->server_version, rows_required(rows, 0, 0),
					 rows_bool(rows, 0, 1)};
	for (int row = 0; row < rows->nrows; row++)
		(void) name_map_add(&place->roles, rows_required(rows, row, 0), place);
	place->creation_schema = creation_schema(mirror);
}

/* It does not see what a stream has changed only for the sake of its rows. */
Reader *
place_reader(const Stream *head)
{
	if (stream_server(head) != NULL)
		remote_settle(stream_server(head));
	return site_reader(stream_server(head));
}

/* As of the last reading. */
bool
place_has_schema(const Mirror *mirror, const char *schema)
{
	return name_map_find(mirror->outline->by_key,
						 psprintf("schema %s", quote_identifier(schema))) != NULL;
}

/* Of any kind, and now. */
bool
place_has_relation(const Mirror *mirror, const char *sql_name)
{
	TableName name = table_name_from_sql(sql_name);

	return site_catalog_query(
			   mirror->place.server,
			   psprintf(
				   "SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = %s AND relname = %s",
				   quote_literal_cstr(name.schema), quote_literal_cstr(name.table)))
			   ->nrows > 0;
}

/* These have no place for the schema of their operator, so that search_path alone finds it. */
static bool
has_implied_operator(const char *sql)
{
	static const char *const constructs[] = {"USING (", "DISTINCT FROM", "NULLIF(", "CASE"};

	for (int i = 0; sql != NULL && i < lengthof(constructs); i++)
		if (strstr(sql, constructs[i]) != NULL)
			return true;
	return false;
}

/* Those that its statements need beyond pg_catalog: the schemas of its extensions, or none. */
List *
schemas_in_path(const SchemaObject *original)
{
	List *schemas = NIL;

	foreach_ptr (const SchemaObject, needed,
				 has_implied_operator(original->definition) ||
						 has_implied_operator(original->variant)
					 ? original->needs
					 : NIL)
		if (needed->kind == KIND_EXTENSION && needed->match != NULL)
			schemas = lappend(schemas, needed->match->extra);
	foreach_ptr (const SchemaObject, part, original->kind == KIND_TABLE ? original->children : NIL)
		if (part->kind == KIND_COLUMN)
			schemas = list_concat(schemas, schemas_in_path(part));

	/* A refresh runs functions, whose bodies may count on the application's search_path. */
	foreach_ptr (const SchemaObject, schema,
				 original->kind == KIND_CONTENTS && mirror_trusts_source(original->mirror)
					 ? original->mirror->originals->objects
					 : NIL)
		if (schema->kind == KIND_SCHEMA)
			schemas = lappend(schemas, schema->name);
	return schemas;
}

/* Inside mirror_enter. The original, which the statement is made from, may be NULL. */
void
place_execute(const Mirror *mirror, const SchemaObject *original, const char *sql)
{
	const char *server = stream_server(mirror->head);
	const List *schemas = original ? schemas_in_path(original) : NIL;
	const char *path = psprintf("pg_catalog, %s, pg_temp", join_identifiers(schemas));
	int level = settings_push();

	if (schemas != NIL)
		settings_set("search_path", path);
	site_alter(server, schemas != NIL && server != NULL
						   ? psprintf("SET LOCAL search_path = %s; %s", path, sql)
						   : sql);
	settings_pop(level);
}

bool
is_table_of_stream(const SchemaObject *object, const Stream *stream)
{
	return object->kind == KIND_TABLE &&
		   same_text(object_full_name(object), stream_table_name(stream));
}
