/*
 * Finding a destination table by name, or creating it.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "nodes/makefuncs.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "common/names.h"
#include "common/query.h"
#include "schema/create.h"
#include "site/site.h"

/* InvalidOid if there is none. */
Oid
destination_find(const char *typed)
{
	foreach_ptr (TableName, name, table_name_spellings(typed))
	{
		Oid relid = RangeVarGetRelid(makeRangeVar(name->schema, name->table, -1), NoLock, true);

		if (OidIsValid(relid))
			return relid;
	}
	return InvalidOid;
}

static char *
find_at_server(const char *server, const char *typed)
{
	foreach_ptr (const TableName, name, table_name_spellings(typed))
	{
		const TextRows *rows = site_query(
			server, 0,
			psprintf(
				"SELECT nspname, relname FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid OPERATOR(pg_catalog.=) relnamespace"
				" WHERE c.oid OPERATOR(pg_catalog.=) pg_catalog.to_regclass(%s)",
				quote_literal_cstr(quote_qualified_identifier(name->schema, name->table))));

		if (rows->nrows > 0)
			return quote_qualified_identifier(rows_required(rows, 0, 0), rows_required(rows, 0, 1));
	}
	return NULL;
}

bool
destination_locate(Stream *stream, const char *typed)
{
	char *name = stream_server(stream) ? find_at_server(stream_server(stream), typed) : NULL;

	stream->destination = stream_server(stream) ? InvalidOid : destination_find(typed);
	if (name != NULL)
		stream->options.values[OPT_DESTINATION] = name;
	return name != NULL || OidIsValid(stream->destination);
}

/* The best spelling whose schema exists, after creating that schema if need be. */
static TableName *
choose_name(const char *server, const char *typed)
{
	List *spellings = table_name_spellings(typed);
	TableName *best = linitial(spellings);

	foreach_ptr (TableName, name, spellings)
		if (name->schema == NULL || site_has_schema(server, name->schema))
			return name;
	site_alter(server, psprintf("CREATE SCHEMA %s", quote_identifier(best->schema)));
	ereport(NOTICE, (errmsg("created schema %s", quote_identifier(best->schema))));
	return best;
}

static char *
creation_schema(const char *server, const TableName *name)
{
	char *schema;

	if (server == NULL)
		return get_namespace_name(
			RangeVarGetCreationNamespace(makeRangeVar(name->schema, name->table, -1)));
	schema = name->schema ? name->schema : site_current_schema(server);
	if (schema == NULL)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_SCHEMA),
						errmsg("destination server \"%s\" has no schema to create table %s in",
							   server, quote_identifier(name->table)),
						errhint("Put a schema in the destination's name.")));
	return schema;
}

/* For messages. */
const char *
column_type_label(const NewColumn *column)
{
	return column->remote_type ? column->remote_type
							   : format_type_with_typemod(column->type, column->typmod);
}

/* With its collation. */
char *
column_type_sql(const NewColumn *column)
{
	Oid usual_collation = get_typcollation(column->type);
	const char *collation = OidIsValid(column->collation) && column->collation != usual_collation
								? collation_sql_name(column->collation)
								: column->remote_collation;
	bool collate = collation != NULL && OidIsValid(usual_collation);

	return psprintf("%s%s%s",
					column->remote_type ? column->remote_type
										: format_type_extended(column->type, column->typmod,
															   FORMAT_TYPE_TYPEMOD_GIVEN |
																   FORMAT_TYPE_FORCE_QUALIFY),
					collate ? " COLLATE " : "", collate ? collation : "");
}

char *
column_definition_sql(const NewColumn *column)
{
	return psprintf("%s %s%s%s", quote_identifier(column->name), column_type_sql(column),
					column->constraints ? " " : "", column->constraints ? column->constraints : "");
}

/* With no constraint but the key, so that nothing the source accepts is refused here. */
void
destination_create(Stream *stream, const char *typed, const List *columns, const List *key_names)
{
	const char *server = stream_server(stream);
	TableName *name = choose_name(server, typed);
	List *definitions = NIL;

	name->schema = creation_schema(server, name);
	foreach_ptr (const NewColumn, column, columns)
		definitions = lappend(definitions, column_definition_sql(column));
	if (key_names != NIL)
		definitions =
			lappend(definitions, psprintf("PRIMARY KEY (%s)", join_identifiers(key_names)));

	site_alter(server, psprintf("CREATE TABLE %s (%s)", table_sql_name(name),
								join_strings(definitions, ", ")));

	/* Or a publication of all tables would forbid its deletes. */
	if (key_names == NIL)
		site_alter(server, psprintf("ALTER TABLE %s REPLICA IDENTITY FULL", table_sql_name(name)));
	ereport(
		stream_notice_level(stream),
		(errmsg("created table %s%s", table_sql_name(name),
				key_names ? psprintf(" with primary key (%s)", join_identifiers(key_names)) : "")));
	stream->options.values[OPT_DESTINATION] = table_sql_name(name);
	stream->destination =
		server ? InvalidOid
			   : get_relname_relid(name->table, get_namespace_oid(name->schema, false));
}
