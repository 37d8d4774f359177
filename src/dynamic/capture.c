/*
 * What a dynamic table needs for incremental refreshes, and whether that can be trusted.
 *
 * For each source it is a reader of the change log, and has a view of the columns that it reads.
 * For each operation that stores rows it has a table.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/namespace.h"
#include "catalog/pg_trigger.h"
#include "common/hashfn.h"
#include "parser/analyze.h"
#include "parser/parsetree.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/typcache.h"

#include "catalog/dynamic.h"
#include "common/compat.h"
#include "common/query.h"
#include "common/settings.h"
#include "common/usersql.h"
#include "dynamic/capture.h"
#include "dynamic/log.h"
#include "dynamic/log_rows.h"
#include "dynamic/objects.h"
#include "dynamic/private_logs.h"
#include "dynamic/query/tables.h"
#include "dynamic/rows.h"
#include "dynamic/states.h"

#define MAX_INDEXED_COLUMNS 3

void
capture_name_objects(const Stream *stream, const Algebra *algebra)
{
	foreach_ptr (Source, source, algebra->sources)
		source->view = object_sql_name(stream->id, SOURCE_VIEW, source->number);
	foreach_ptr (Operation, operation, algebra->stored)
		operation->state =
			object_sql_name(stream->id, STORED_ROWS, foreach_current_index(operation) + 1);
}

static Oid
rule_of(Oid view)
{
	Relation relation = relation_open(view, AccessShareLock);
	Oid rule = relation->rd_rules->rules[0]->ruleId;

	relation_close(relation, NoLock);
	return rule;
}

/* It changes with any view or row type that the query reads, and with a restore.  algebra may be
 * NULL. */
char *
capture_layout(const Stream *stream, const Algebra *algebra)
{
	List *parts = list_make1(int_to_text(rule_of(object_find(stream->id, NULL, 0))));
	char *layout;

	foreach_oid (view, algebra ? algebra->views : NIL)
		parts = lappend(parts, nodeToString(view_query(view)));
	foreach_ptr (const Operation, stored, algebra ? algebra->stored : NIL)
		parts = list_concat(parts, column_names(state_methods_of(stored)->columns(stored)));
	foreach_ptr (const Operation, operation, algebra ? algebra->operations : NIL)
		foreach_ptr (const Column, column, operation->columns)
			parts = list_concat(parts, field_names(column->definition.type));
	layout = join_strings(parts, " ");
	return int_to_text(
		(int64) hash_bytes_extended((unsigned char *) layout, (int) strlen(layout), 0));
}

/* As its view has it.  NULL if that is gone, or has been replaced by another kind of query. */
static Source *
source_of_view(const Stream *stream, int number)
{
	Oid view = object_find(stream->id, SOURCE_VIEW, number);
	const Query *query = OidIsValid(view) ? view_query(view) : NULL;
	const List *from = query ? query->jointree->fromlist : NIL;
	Source *source = palloc(sizeof(Source));

	if (list_length(from) != 1 || !IsA(linitial(from), RangeTblRef))
		return NULL;
	*source =
		(Source){rt_fetch(linitial_node(RangeTblRef, from)->rtindex, query->rtable)->relid, number};
	foreach_node (TargetEntry, entry, query->targetList)
	{
		if (!IsA(entry->expr, Var))
			return NULL;
		source->attributes = lappend_int(source->attributes, ((Var *) entry->expr)->varattno);
	}
	return OidIsValid(source->table) ? source : NULL;
}

/* Whether its views and tables are those that the algebra names. */
bool
capture_has_columns(const Stream *stream, const Algebra *algebra)
{
	foreach_ptr (const Source, wanted, algebra->sources)
	{
		const Source *source = source_of_view(stream, wanted->number);

		if (source == NULL || source->table != wanted->table ||
			!equal(source->attributes, wanted->attributes))
			return false;
	}
	return list_length(objects_of_kind(stream->id, STORED_ROWS)) == list_length(algebra->stored);
}

/* NULL if none of them is for it. */
const LogReader *
capture_reader_of(const List *readers, const Source *source)
{
	foreach_ptr (const LogReader, reader, readers)
		if (reader->source == source->table && equal(reader->attributes, source->attributes))
			return reader;
	return NULL;
}

/* Whether the logs have missed nothing. */
bool
capture_is_intact(const Stream *stream, const Algebra *algebra)
{
	const List *readers = readers_of_stream(stream->id);

	foreach_ptr (const Source, source, algebra->sources)
	{
		const LogReader *reader = capture_reader_of(readers, source);
		const char *trigger = log_trigger_name(source->table);

		if (reader == NULL || !OidIsValid(log_find(source->table)) ||
			!trigger_always_fires(source->table, trigger) ||
			!same_text(reader->trigger_version, trigger_version(source->table, trigger)))
			return false;
	}
	return true;
}

/* It follows renames, and keeps the columns from being dropped or given another type. */
static Oid
create_source_view(const Stream *stream, const Source *source)
{
	List *items = NIL;
	char *sql;

	foreach_int (attnum, source->attributes)
		items = lappend(items, psprintf("%s AS v%d",
										quote_identifier(
											get_attname(source->table, (AttrNumber) attnum, false)),
										foreach_current_index(attnum) + 1));
	sql = psprintf("SELECT %s FROM %s%s", join_strings(items, ", "),
				   get_rel_relkind(source->table) == RELKIND_PARTITIONED_TABLE ? "" : "ONLY ",
				   relation_sql_name(source->table));
	return object_create_view(
		stream, object_name(stream->id, SOURCE_VIEW, source->number),
		parse_analyze_fixedparams(user_sql_parse("query", sql), sql, NULL, 0, NULL));
}

/* If a log has to be made or changed, writers of its table wait until the transaction ends. */
void
capture_create(const Stream *stream, const Algebra *algebra)
{
	foreach_ptr (const Source, source, algebra->sources)
		log_add_reader(source->table, stream->id, create_source_view(stream, source),
					   source->attributes);
	foreach_ptr (const Operation, stored, algebra->stored)
		object_create_table(stream,
							object_name(stream->id, STORED_ROWS, foreach_current_index(stored) + 1),
							state_methods_of(stored)->columns(stored));
}

static bool
values_recur_often(const char *table, const Column *column)
{
	return spi_query(psprintf("SELECT FROM (SELECT %1$s FROM " OBJECT_SCHEMA
							  ".%2$s LIMIT 100000) AS sample GROUP BY %1$s HAVING count(*) > 1000",
							  column->definition.name, table),
					 0, NULL)
			   ->nrows > 0;
}

/* A B-tree takes no long value, and a hash index is slow for a value that many rows have. */
static void
index_for_lookup(const char *table, const Lookup *lookup)
{
	const Column *first = linitial(lookup->columns);
	const TypeCacheEntry *type =
		lookup_type_cache(first->definition.type, TYPECACHE_LT_OPR | TYPECACHE_HASH_PROC);
	List *names = NIL;

	foreach_ptr (const Column, column, lookup->columns)
		if (get_typlen(column->definition.type) > 0 && list_length(names) < MAX_INDEXED_COLUMNS &&
			OidIsValid(lookup_type_cache(column->definition.type, TYPECACHE_LT_OPR)->lt_opr))
			names = lappend(names, pstrdup(column->definition.name));
	if (names != NIL)
		object_provide_index(table, names, "btree");
	else if (OidIsValid(type->lt_opr) &&
			 !object_has_index(table,
							   names = column_names(list_make1(unconstify(Column *, first)))))
		object_provide_index(
			table, names,
			OidIsValid(type->hash_proc) && !values_recur_often(table, first) ? "hash" : "btree");
}

/* Makes those that it lacks.  That is quicker once it has its rows. */
void
capture_index_state(const Algebra *algebra, const Operation *stored)
{
	const char *table = strchr(stored->state, '.') + 1;

	if (stored->kind == OP_GROUP || stored->kind == OP_WINDOW)
		object_provide_index(table, list_make1("hash"), "btree");
	foreach_ptr (const Lookup, lookup, algebra->lookups)
		if (lookup->in == stored)
			index_for_lookup(table, lookup);
}

/* The class and OID of each.  Triggers come first, which is the order in which writers lock. */
static TextRows *
find_objects(const Stream *stream, const char *kinds)
{
	const char *arguments[] = {private_trigger_name(stream->id),
							   psprintf("%s\\_%s", object_name(stream->id, NULL, 0), kinds)};
	RoleSwitch caller = role_enter(extension_owner(), CATALOG_SEARCH_PATH);
	TextRows *rows = spi_read_latest(
		"SELECT tableoid, oid, 1 FROM pg_trigger WHERE tgname = $1 AND tgparentid = 0 AND tgfoid = 'incsync.log_change'::regproc"
		" UNION ALL SELECT tableoid, oid, 2 FROM pg_class WHERE relname LIKE $2 AND relkind IN ('r', 'v')"
		" AND relnamespace = '" OBJECT_SCHEMA "'::regnamespace ORDER BY 3, 2",
		lengthof(arguments), arguments);

	role_leave(caller);
	return rows;
}

static void
drop_objects(const TextRows *rows)
{
	for (int row = 0; row < rows->nrows; row++)
		object_drop((Oid) rows_int(rows, row, 0), (Oid) rows_int(rows, row, 1));
}

/* Those of its views, which a restored dynamic table has though it is no reader. */
static List *
sources_of_views(const Stream *stream)
{
	List *sources = NIL;
	Source *source;

	while ((source = source_of_view(stream, list_length(sources) + 1)) != NULL)
		sources = lappend(sources, source);
	return sources;
}

/* Leaves the shared logs, which may be needed again at once.  Returns their tables for
 * capture_tidy. */
List *
capture_drop(const Stream *stream)
{
	List *tables = NIL;

	foreach_ptr (const Source, source, sources_of_views(stream))
		if (pg_class_aclcheck(source->table, stream->owner, ACL_TRIGGER) == ACLCHECK_OK)
			tables = list_append_unique_oid(tables, source->table);
	foreach_ptr (const LogReader, reader, readers_of_stream(stream->id))
	{
		tables = list_append_unique_oid(tables, reader->source);
		log_remove_reader(reader);
	}
	drop_objects(find_objects(stream, "%"));
	return tables;
}

void
capture_tidy(const List *tables)
{
	foreach_oid (table, tables)
		log_tidy(table, true);
}

/* Once a refresh has applied their rows, or has no need of them. */
void
capture_drop_private_logs(const Stream *stream)
{
	foreach_oid (log, objects_of_kind(stream->id, PRIVATE_LOG))
		object_drop(RelationRelationId, log);
}

/*
 * For a dynamic table of version 0.1.0.  Its private logs stay for its next refresh.  If its
 * triggers are not as they were left, so does all else, and that refresh rebuilds.
 */
void
capture_share_logs(const Stream *stream)
{
	DynamicRecord *record = dynamic_record_load(stream);
	const char *trigger = private_trigger_name(stream->id);
	const List *sources = sources_of_views(stream);
	bool is_telling;
	bool is_unchanged;

	if (list_length(sources) != list_length(objects_of_kind(stream->id, PRIVATE_LOG)))
		return;
	foreach_ptr (const Source, source, sources)
	{
		LockRelationOid(source->table, AccessExclusiveLock);
		if (!trigger_always_fires(source->table, trigger))
			return;
	}
	is_unchanged =
		same_text(record->source_storage, capture_source_storage(sources, trigger, &is_telling));
	drop_objects(find_objects(stream, ""));
	foreach_ptr (const Source, source, sources)
		log_add_reader(source->table, stream->id,
					   object_find(stream->id, SOURCE_VIEW, source->number), source->attributes);
	readers_save_position(stream->id, position_of(GetLatestSnapshot()));
	if (is_unchanged)
		record->source_storage = capture_source_storage(sources, NULL, &is_telling);
	dynamic_record_save(stream, record);
}

/* It changes with whatever adds or removes rows behind the back of the shared trigger, or another.
 */
char *
capture_source_storage(const List *sources, const char *trigger, bool *is_telling)
{
	List *parts = NIL;

	*is_telling = true;
	foreach_ptr (const Source, source, sources)
	{
		foreach_oid (leaf_id, leaves_of(source->table))
		{
			const char *version =
				trigger_version(leaf_id, trigger ? trigger : log_trigger_name(source->table));

			parts = lappend(
				parts, psprintf("%u:%s", file_of(leaf_id, is_telling), version ? version : ""));
		}
	}
	return join_strings(parts, " ");
}

char *
capture_own_storage(const Stream *stream)
{
	List *tables = list_concat(objects_of_kind(stream->id, PRIVATE_LOG),
							   objects_of_kind(stream->id, STORED_ROWS));
	List *parts = NIL;

	foreach_oid (leaf_id, list_concat(tables, leaves_of(stream->destination)))
		parts = lappend(parts, int_to_text(file_of(leaf_id, &(bool){true})));
	return join_strings(parts, " ");
}
