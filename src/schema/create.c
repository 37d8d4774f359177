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

/* The best spelling whose schema exists, after creating that schema if need be. */
static TableName *
choose_name(const char *typed)
{
	List *spellings = table_name_spellings(typed);
	TableName *best = linitial(spellings);

	foreach_ptr (TableName, name, spellings)
		if (name->schema == NULL || OidIsValid(get_namespace_oid(name->schema, true)))
			return name;

	spi_query(psprintf("CREATE SCHEMA %s", quote_identifier(best->schema)), 0, NULL);
	ereport(NOTICE, (errmsg("created schema %s", quote_identifier(best->schema))));
	return best;
}

/* With its collation. */
char *
column_type_sql(const NewColumn *column)
{
	Oid usual_collation = get_typcollation(column->type);
	bool collate = OidIsValid(column->collation) && OidIsValid(usual_collation) &&
				   column->collation != usual_collation;

	return psprintf("%s%s%s",
					format_type_extended(column->type, column->typmod,
										 FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY),
					collate ? " COLLATE " : "",
					collate ? collation_sql_name(column->collation) : "");
}

char *
column_definition_sql(const NewColumn *column)
{
	return psprintf("%s %s%s%s", quote_identifier(column->name), column_type_sql(column),
					column->constraints ? " " : "", column->constraints ? column->constraints : "");
}

/* With no constraint but the key, so that nothing the source accepts is refused here. */
Oid
destination_create(const char *typed, const List *columns, const List *key_names)
{
	TableName *name = choose_name(typed);
	Oid schema = RangeVarGetCreationNamespace(makeRangeVar(name->schema, name->table, -1));
	List *definitions = NIL;

	name->schema = get_namespace_name(schema);
	foreach_ptr (const NewColumn, column, columns)
		definitions = lappend(definitions, column_definition_sql(column));
	if (key_names != NIL)
		definitions =
			lappend(definitions, psprintf("PRIMARY KEY (%s)", join_identifiers(key_names)));

	spi_query(
		psprintf("CREATE TABLE %s (%s)", table_sql_name(name), join_strings(definitions, ", ")), 0,
		NULL);

	/* Or a publication of all tables would forbid its deletes. */
	if (key_names == NIL)
		spi_query(psprintf("ALTER TABLE %s REPLICA IDENTITY FULL", table_sql_name(name)), 0, NULL);
	ereport(
		NOTICE,
		(errmsg("created table %s%s", table_sql_name(name),
				key_names ? psprintf(" with primary key (%s)", join_identifiers(key_names)) : "")));
	return get_relname_relid(name->table, schema);
}
