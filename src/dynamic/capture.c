/*
 * The triggers, change logs and stored groups of a dynamic table, and whether they can be trusted.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/relation.h"
#include "access/table.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "commands/trigger.h"
#include "common/hashfn.h"
#include "nodes/makefuncs.h"
#include "parser/analyze.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "common/compat.h"
#include "common/query.h"
#include "common/settings.h"
#include "common/usersql.h"
#include "dynamic/capture.h"
#include "dynamic/groups.h"
#include "dynamic/objects.h"
#include "dynamic/rows.h"
#include "dynamic/tables.h"

static char *
trigger_name(const Stream *stream)
{
	return psprintf("incsync_dynamic_%d", stream->id);
}

void
capture_name_objects(const Stream *stream, const Algebra *algebra)
{
	foreach_ptr (Source, source, algebra->sources)
	{
		source->view = object_sql_name(stream->id, SOURCE_VIEW, source->number);
		source->log = object_sql_name(stream->id, CHANGE_LOG, source->number);
		source->log_table = object_find(stream->id, CHANGE_LOG, source->number);
	}
	foreach_ptr (Operation, operation, algebra->groups)
		operation->state =
			object_sql_name(stream->id, GROUP_STATE, foreach_current_index(operation) + 1);
}

static Oid
rule_of(Oid view)
{
	Relation relation = relation_open(view, AccessShareLock);
	Oid rule = relation->rd_rules->rules[0]->ruleId;

	relation_close(relation, NoLock);
	return rule;
}

/* It changes with any view that the query reads, and with a restore.  algebra may be NULL. */
char *
capture_layout(const Stream *stream, const Algebra *algebra)
{
	List *parts = list_make1(int_to_text(rule_of(object_find(stream->id, NULL, 0))));
	char *layout;

	foreach_oid (view, algebra ? algebra->views : NIL)
		parts = lappend(parts, nodeToString(view_query(view)));
	foreach_ptr (const Operation, group, algebra ? algebra->groups : NIL)
		parts = list_concat(parts, column_names(group_state_columns(group)));
	layout = join_strings(parts, " ");
	return int_to_text(
		(int64) hash_bytes_extended((unsigned char *) layout, (int) strlen(layout), 0));
}

/* Its row's identity and version, or NULL unless it always fires. */
static char *
trigger_version(const Stream *stream, Oid table)
{
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple tuple;
	char *version = NULL;

	ScanKeyInit(&keys[0], Anum_pg_trigger_tgrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(table));
	ScanKeyInit(&keys[1], Anum_pg_trigger_tgname, BTEqualStrategyNumber, F_NAMEEQ,
				CStringGetDatum(trigger_name(stream)));
	scan = systable_beginscan(catalog, TriggerRelidNameIndexId, true, NULL, lengthof(keys), keys);
	tuple = systable_getnext(scan);
	if (HeapTupleIsValid(tuple) &&
		((Form_pg_trigger) GETSTRUCT(tuple))->tgenabled == TRIGGER_FIRES_ALWAYS)
		version = psprintf("%u/%u", ((Form_pg_trigger) GETSTRUCT(tuple))->oid,
						   HeapTupleHeaderGetRawXmin(tuple->t_data));
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return version;
}

bool
capture_is_intact(const Stream *stream, const Algebra *algebra)
{
	foreach_ptr (const Source, source, algebra->sources)
	{
		if (!OidIsValid(object_find(stream->id, SOURCE_VIEW, source->number)) ||
			trigger_version(stream, source->table) == NULL)
			return false;
		foreach_oid (leaf_id, leaves_of(source->table))
			if (trigger_version(stream, leaf_id) == NULL)
				return false;
	}
	return list_length(objects_of_kind(stream->id, CHANGE_LOG)) == list_length(algebra->sources) &&
		   list_length(objects_of_kind(stream->id, GROUP_STATE)) == list_length(algebra->groups);
}

/* Returns the columns of the log. */
static List *
create_source_view(const Stream *stream, const Source *source)
{
	List *items = NIL;
	List *columns = NIL;
	Column *column;
	char *sql;

	foreach_int (attnum, source->attributes)
	{
		NewColumn definition = {psprintf("v%d", foreach_current_index(attnum) + 1)};

		get_atttypetypmodcoll(source->table, (AttrNumber) attnum, &definition.type,
							  &definition.typmod, &definition.collation);
		items = lappend(items, psprintf("%s AS %s",
										quote_identifier(
											get_attname(source->table, (AttrNumber) attnum, false)),
										definition.name));
		column = palloc(sizeof(Column));
		*column = (Column){definition};
		columns = lappend(columns, column);
	}
	sql = psprintf("SELECT %s FROM %s%s", join_strings(items, ", "),
				   get_rel_relkind(source->table) == RELKIND_PARTITIONED_TABLE ? "" : "ONLY ",
				   relation_sql_name(source->table));
	(void) object_create_view(
		stream, object_name(stream->id, SOURCE_VIEW, source->number),
		parse_analyze_fixedparams(user_sql_parse("query", sql), sql, NULL, 0, NULL));
	return lappend(columns, plain_column("w", INT8OID));
}

/*
 * A row trigger that always fires sees writes straight to a partition, and logical
 * replication's.
 */
static void
create_trigger(const Stream *stream, const Source *source)
{
	CreateTrigStmt *statement = makeNode(CreateTrigStmt);
	ObjectAddress trigger;

	statement->trigname = trigger_name(stream);
	statement->relation = makeRangeVar(NULL, get_rel_name(source->table), -1);
	statement->funcname = list_make2(makeString(OBJECT_SCHEMA), makeString("log_change"));
	statement->args =
		list_make2(makeString(int_to_text(stream->id)), makeString(int_to_text(source->number)));
	statement->row = true;
	statement->timing = TRIGGER_TYPE_AFTER;
	statement->events = TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE;
	trigger =
		CreateTriggerFiringOn(statement, NULL, source->table, InvalidOid, InvalidOid, InvalidOid,
							  InvalidOid, InvalidOid, NULL, false, false, TRIGGER_FIRES_ALWAYS);
	object_belongs_to(&trigger, stream);
}

/* Writers of the sources wait from here until the transaction ends. */
void
capture_create(const Stream *stream, const Algebra *algebra)
{
	foreach_ptr (const Source, source, algebra->sources)
	{
		create_trigger(stream, source);
		object_create_table(stream, object_name(stream->id, CHANGE_LOG, source->number),
							create_source_view(stream, source), NULL);
	}
	foreach_ptr (const Operation, group, algebra->groups)
		object_create_table(stream,
							object_name(stream->id, GROUP_STATE, foreach_current_index(group) + 1),
							group_state_columns(group), "hash");
}

/* The triggers go first, which is the order in which writers lock. */
void
capture_drop(const Stream *stream)
{
	const char *arguments[] = {trigger_name(stream),
							   psprintf("%s\\_%%", object_name(stream->id, NULL, 0))};
	RoleSwitch caller = role_enter(extension_owner(), CATALOG_SEARCH_PATH);
	TextRows *rows = spi_read_latest(
		"SELECT tableoid, oid, 1 FROM pg_trigger WHERE tgname = $1 AND tgparentid = 0 AND tgfoid = 'incsync.log_change'::regproc"
		" UNION ALL SELECT tableoid, oid, 2 FROM pg_class WHERE relname LIKE $2 AND relkind IN ('r', 'v')"
		" AND relnamespace = '" OBJECT_SCHEMA "'::regnamespace ORDER BY 3, 2",
		lengthof(arguments), arguments);

	role_leave(caller);
	for (int row = 0; row < rows->nrows; row++)
		object_drop((Oid) rows_int(rows, row, 0), (Oid) rows_int(rows, row, 1));
}

/* TRUNCATE gives a table another file, unless this transaction has just given it one. */
static char *
file_of(Oid table, bool *is_telling)
{
	Relation relation = relation_open(table, AccessShareLock);
	Oid file = relation->rd_rel->relfilenode;

	*is_telling &= relation->rd_createSubid == InvalidSubTransactionId &&
				   relation->rd_newRelfilelocatorSubid == InvalidSubTransactionId;
	relation_close(relation, NoLock);
	return int_to_text(file);
}

/* It changes with whatever adds or removes rows behind the triggers' back. */
char *
capture_source_storage(const Stream *stream, const Algebra *algebra, bool *is_telling)
{
	List *parts = NIL;

	*is_telling = true;
	foreach_ptr (const Source, source, algebra->sources)
	{
		foreach_oid (leaf_id, leaves_of(source->table))
		{
			const char *version = trigger_version(stream, leaf_id);

			parts = lappend(
				parts, psprintf("%s:%s", file_of(leaf_id, is_telling), version ? version : ""));
		}
	}
	return join_strings(parts, " ");
}

char *
capture_own_storage(const Stream *stream)
{
	List *tables = list_concat(objects_of_kind(stream->id, CHANGE_LOG),
							   objects_of_kind(stream->id, GROUP_STATE));
	List *parts = NIL;
	bool is_telling = true;

	foreach_oid (leaf_id, list_concat(tables, leaves_of(stream->destination)))
		parts = lappend(parts, file_of(leaf_id, &is_telling));
	return join_strings(parts, " ");
}
