/*
 * The views and tables in schema incsync that belong to a dynamic table.
 *
 * They are ordinary objects, so that PostgreSQL follows renames, guards against drops, and dumps
 * them.  The stream's owner owns them.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/toasting.h"
#include "commands/tablecmds.h"
#include "commands/view.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"

#include "common/query.h"
#include "common/settings.h"
#include "dynamic/objects.h"
#include "dynamic/query/algebra.h"

/* A NULL kind stands for the view of the query. */
char *
object_name(int32 stream_id, const char *kind, int number)
{
	return kind ? psprintf("dynamic_%d_%s_%d", stream_id, kind, number)
				: psprintf("dynamic_%d", stream_id);
}

char *
object_sql_name(int32 stream_id, const char *kind, int number)
{
	return psprintf(OBJECT_SCHEMA ".%s", object_name(stream_id, kind, number));
}

/* InvalidOid if there is none. On PostgreSQL 15, its owner can turn an empty table into a view. */
Oid
object_find(int32 stream_id, const char *kind, int number)
{
	Oid object = get_relname_relid(object_name(stream_id, kind, number),
								   get_namespace_oid(OBJECT_SCHEMA, false));
	bool is_view = kind == NULL || strcmp(kind, SOURCE_VIEW) == 0;

	return get_rel_relkind(object) == (is_view ? RELKIND_VIEW : RELKIND_RELATION) ? object
																				  : InvalidOid;
}

/* For tables, whose numbers have no gaps. */
List *
objects_of_kind(int32 stream_id, const char *kind)
{
	List *objects = NIL;
	Oid object;

	while (OidIsValid(object = object_find(stream_id, kind, list_length(objects) + 1)))
		objects = lappend_oid(objects, object);
	return objects;
}

/*
 * It goes when the dynamic table is dropped.  A dump leaves that out, so a refresh says it
 * again.
 */
void
object_belongs_to(const ObjectAddress *object, const Stream *stream)
{
	ObjectAddress table;

	ObjectAddressSet(table, RelationRelationId, stream->destination);
	deleteDependencyRecordsForSpecific(object->classId, object->objectId, DEPENDENCY_AUTO,
									   table.classId, table.objectId);
	recordDependencyOn(object, &table, DEPENDENCY_AUTO);
	CommandCounterIncrement();
}

/* Only the extension's owner may create in the schema.  No user's code runs here. */
static Oid
define_relation(const Stream *stream, const char *name, char kind, List *definitions)
{
	RoleSwitch caller = role_enter(extension_owner(), CATALOG_SEARCH_PATH);
	CreateStmt *statement = makeNode(CreateStmt);
	ObjectAddress relation;

	statement->relation = makeRangeVar(OBJECT_SCHEMA, pstrdup(name), -1);
	statement->tableElts = definitions;
	relation = DefineRelation(statement, kind, stream->owner, NULL, NULL);
	CommandCounterIncrement();
	if (kind == RELKIND_RELATION)
		NewRelationCreateToastTable(relation.objectId, (Datum) 0);
	object_belongs_to(&relation, stream);
	role_leave(caller);
	return relation.objectId;
}

Oid
object_create_view(const Stream *stream, const char *name, Query *query)
{
	List *definitions = NIL;
	Oid view;

	foreach_ptr (const TargetEntry, entry, query->targetList)
	{
		const Node *value = (Node *) entry->expr;

		if (!entry->resjunk)
			definitions =
				lappend(definitions, makeColumnDef(entry->resname, exprType(value),
												   exprTypmod(value), exprCollation(value)));
	}
	view = define_relation(stream, name, RELKIND_VIEW, definitions);
	StoreViewQuery(view, query, false);
	CommandCounterIncrement();
	return view;
}

/* Of Columns.  Without a replica identity, a publication of all tables would forbid deletes. */
void
object_create_table(const Stream *stream, const char *name, const List *columns)
{
	List *definitions = NIL;
	RoleSwitch caller;

	foreach_ptr (Column, output, columns)
	{
		const NewColumn *column = &output->definition;

		definitions = lappend(definitions, makeColumnDef(column->name, column->type, column->typmod,
														 column->collation));
	}
	(void) define_relation(stream, name, RELKIND_RELATION, definitions);

	caller = role_enter(extension_owner(), CATALOG_SEARCH_PATH);
	spi_query(psprintf("ALTER TABLE " OBJECT_SCHEMA ".%s REPLICA IDENTITY FULL", name), 0, NULL);
	role_leave(caller);
}

static char *
index_name(const char *table, const List *columns)
{
	return psprintf("%s_%s_idx", table, join_strings(columns, "_"));
}

/* The columns are names. */
bool
object_has_index(const char *table, const List *columns)
{
	return OidIsValid(
		get_relname_relid(index_name(table, columns), get_namespace_oid(OBJECT_SCHEMA, false)));
}

/* Unless it is there. */
void
object_provide_index(const char *table, const List *columns, const char *method)
{
	RoleSwitch caller;

	if (object_has_index(table, columns))
		return;
	caller = role_enter(extension_owner(), CATALOG_SEARCH_PATH);
	spi_query(psprintf("CREATE INDEX %s ON " OBJECT_SCHEMA ".%s USING %s (%s)",
					   index_name(table, columns), table, method, join_strings(columns, ", ")),
			  0, NULL);
	role_leave(caller);
}

/* Whoever owns it, and only if it exists. */
void
object_drop(Oid catalog, Oid object)
{
	if (!OidIsValid(object))
		return;
	performDeletion(&(ObjectAddress){catalog, object}, DROP_RESTRICT, PERFORM_DELETION_INTERNAL);
	CommandCounterIncrement();
}
