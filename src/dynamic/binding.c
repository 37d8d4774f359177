/*
 * Binding a dynamic table's query to tables, and giving the table the query's columns.
 *
 * The query is kept as a view.  Its columns are the table's first ones, whatever they are called
 * now.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/index.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/analyze.h"
#include "parser/parse_relation.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/ruleutils.h"

#include "common/query.h"
#include "common/settings.h"
#include "common/usersql.h"
#include "dynamic/binding.h"
#include "dynamic/capture.h"
#include "dynamic/objects.h"
#include "dynamic/query/tables.h"

/*
 * Under settings that give the query one meaning in every session.  With pg_catalog first, the
 * exact matches that generated SQL calls for are PostgreSQL's own.
 */
RoleSwitch
dynamic_act_as_owner(const Stream *stream)
{
	RoleSwitch caller = stream_act_as_owner(stream);
	const char *path = stream_option(stream, OPT_SEARCH_PATH);

	for (const Setting *setting = fixed_text_settings; setting->name; setting++)
		settings_set(setting->name, setting->value);
	settings_set("search_path",
				 path[0] ? psprintf("pg_catalog, %s, pg_temp", path) : CATALOG_SEARCH_PATH);
	settings_set("TimeZone", stream_option(stream, OPT_QUERY_TIMEZONE));
	settings_set("standard_conforming_strings", "on");
	settings_set("transform_null_equals", "off");
	settings_set("row_security", stream_option(stream, OPT_ROW_SECURITY));
	settings_set("quote_all_identifiers", "off");
	settings_set("xmlbinary", "base64");
	settings_set("lc_numeric", "C");
	settings_set("lc_time", "C");
	settings_set("jit", "off");
	return caller;
}

Query *
binding_parse(const char *sql)
{
	RawStmt *statement = user_sql_parse("query", sql);
	ErrorContextCallback callback;
	Query *query;

	user_sql_context_push(&callback, sql);
	query = parse_analyze_fixedparams(statement, sql, NULL, 0, NULL);
	error_context_stack = callback.previous;
	if (isQueryUsingTempRelation(query))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("the query of a dynamic table cannot read a temporary table"),
						errhint("Make that table a permanent one.")));
	return query;
}

/* As NewColumns. */
List *
binding_columns(const Query *query)
{
	List *columns = NIL;
	List *names = NIL;

	foreach_ptr (const TargetEntry, entry, query->targetList)
	{
		const Node *value = (Node *) entry->expr;
		NewColumn *column = palloc(sizeof(NewColumn));

		if (entry->resjunk)
			continue;
		require_output_name("query", names, entry->resname);
		*column =
			(NewColumn){entry->resname, exprType(value), exprTypmod(value), exprCollation(value)};
		columns = lappend(columns, column);
		names = lappend(names, entry->resname);
	}
	if (columns == NIL)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("the query has no columns"), errhint("Select at least one.")));
	return columns;
}

static List *
columns_of(Oid table)
{
	Relation relation = relation_open(table, AccessShareLock);
	List *columns = NIL;

	for (int i = 0; i < RelationGetNumberOfAttributes(relation); i++)
	{
		const FormData_pg_attribute *attribute = TupleDescAttr(RelationGetDescr(relation), i);
		NewColumn *column = palloc(sizeof(NewColumn));

		*column = (NewColumn){pstrdup(NameStr(attribute->attname)), attribute->atttypid,
							  attribute->atttypmod, attribute->attcollation};
		if (!attribute->attisdropped)
			columns = lappend(columns, column);
	}
	relation_close(relation, NoLock);
	return columns;
}

static bool
holds(const NewColumn *stored, const NewColumn *wanted)
{
	return stored->type == wanted->type && (stored->typmod == wanted->typmod || stored->typmod < 0);
}

static void
alter_result(const Stream *stream, const char *action)
{
	binding_release_table(stream->destination);
	spi_query(psprintf("ALTER TABLE %s %s", relation_sql_name(stream->destination), action), 0,
			  NULL);
}

/* The refresh that follows fills them, in the same transaction. */
static void
reshape_result(const Stream *stream, const List *wanted, bool may_replace_columns)
{
	List *stored = columns_of(stream->destination);
	int kept = 0;

	for (; kept < Min(list_length(stored), list_length(wanted)); kept++)
	{
		const NewColumn *has = list_nth(stored, kept);
		const NewColumn *wants = list_nth(wanted, kept);

		if (may_replace_columns && strcmp(has->name, wants->name) != 0)
			break;
		if (!holds(has, wants) || has->collation != wants->collation)
			alter_result(stream, psprintf("ALTER %s TYPE %s USING NULL",
										  quote_identifier(has->name), column_type_sql(wants)));
	}
	for (int i = kept; may_replace_columns && i < list_length(stored); i++)
		alter_result(stream, psprintf("DROP %s",
									  quote_identifier(((NewColumn *) list_nth(stored, i))->name)));
	for (int i = kept; may_replace_columns && i < list_length(wanted); i++)
		alter_result(stream, psprintf("ADD %s", column_definition_sql(list_nth(wanted, i))));
}

static List *
unbind(const Stream *stream)
{
	List *tables = capture_drop(stream);

	object_drop(RelationRelationId, object_find(stream->id, NULL, 0));
	return tables;
}

void
binding_drop(const Stream *stream)
{
	capture_tidy(unbind(stream));
}

/* Of the logs that it has read, those that the new query may read stay as they are. */
void
binding_create(const Stream *stream, Query *query, bool may_replace_columns)
{
	List *former = unbind(stream);
	Oid view;

	if (may_replace_columns)
		binding_drop_index(stream);
	if (stream->made_destination)
		reshape_result(stream, binding_columns(query), may_replace_columns);
	view = object_create_view(stream, object_name(stream->id, NULL, 0), query);
	if (!option_is(&stream->options, OPT_REFRESH_MODE, "full"))
		former = list_difference_oid(former, lock_tables_read_by(view, &(List *){NIL}));
	capture_tidy(former);
}

char *
binding_definition(Oid view)
{
	int level = settings_push_fixed_text();
	char *sql;

	settings_set("search_path", CATALOG_SEARCH_PATH);
	settings_set("standard_conforming_strings", "on");
	sql = trim_spaces(pg_get_querydef(view_query(view), false));
	settings_pop(level);
	return sql;
}

/* A view keeps the types of its table's columns from changing.  The next refresh makes it again. */
void
binding_release_table(Oid table)
{
	foreach_int (id, dynamic_streams_reading(table))
	{
		const Stream *stream = stream_reload(id);
		Oid view = object_find(stream->id, NULL, 0);
		DynamicRecord *record;

		if (!OidIsValid(view))
			continue;
		LockRelationOid(view, AccessExclusiveLock);
		record = dynamic_record_load(stream);
		record->definition = binding_definition(view);
		record->binds_itself = true;
		dynamic_record_save(stream, record);
		binding_drop(stream);
	}
}

ResultTable
binding_result_table(const Stream *stream, Oid view)
{
	ResultTable table = {relation_sql_name(stream->destination)};
	List *stored = columns_of(stream->destination);

	foreach_ptr (const NewColumn, wanted, columns_of(view))
	{
		int index = foreach_current_index(wanted);

		if (index >= list_length(stored) || !holds(list_nth(stored, index), wanted))
			ereport(ERROR,
					(errcode(ERRCODE_DATATYPE_MISMATCH),
					 errmsg("column %d of %s must have type %s, as column \"%s\" of its query has",
							index + 1, table.name,
							format_type_with_typemod(wanted->type, wanted->typmod), wanted->name),
					 errhint("Alter the table, or cast the column in the query.")));
		table.columns =
			lappend(table.columns,
					pstrdup(quote_identifier(((NewColumn *) list_nth(stored, index))->name)));
		table.aliases = lappend(table.aliases, psprintf("c%d", index + 1));
	}
	return table;
}

static char *
index_name(const Stream *stream)
{
	return psprintf("incsync_dynamic_%d_rows", stream->id);
}

static Oid
find_index(const Stream *stream)
{
	Oid index = get_relname_relid(index_name(stream), get_rel_namespace(stream->destination));

	return OidIsValid(index) && IndexGetRelation(index, true) == stream->destination ? index
																					 : InvalidOid;
}

static int
columns_in_index(Oid index_id)
{
	Relation index = relation_open(index_id, AccessShareLock);
	Bitmapset *columns = NULL;

	pull_varattnos((Node *) RelationGetIndexExpressions(index), 1, &columns);
	relation_close(index, AccessShareLock);
	return bms_num_members(columns);
}

/* It has too many columns if one has become a stamp. */
void
binding_index_result(const Stream *stream, const ResultTable *table)
{
	Oid index = find_index(stream);
	int level;

	if (OidIsValid(index) && columns_in_index(index) == list_length(table->columns))
		return;
	level = settings_push_lock_timeout(MENDING_LOCK_TIMEOUT);
	object_drop(RelationRelationId, index);
	spi_query(psprintf("CREATE INDEX %s ON %s (%s)", index_name(stream), table->name,
					   result_hash_sql(table->columns)),
			  0, NULL);
	settings_pop(level);
}

void
binding_drop_index(const Stream *stream)
{
	object_drop(RelationRelationId, find_index(stream));
}
