/*
 * The trigger and the change log of a table, which all dynamic tables that read it share.
 *
 * The log has every column that any of its readers needs.  It belongs to the extension's owner, and
 * only C code reads it, for a refresh whose owner may read the table.  Each reader has a position:
 * see log_rows.c.
 *
 * A dynamic table that has no position yet holds LOCK_NEW_READER from before it takes its snapshot
 * until it commits.  While anyone has that, the trigger logs even if there is no reader, no rows or
 * columns are taken from the log, and it is not dropped.  So another transaction can make the log
 * and commit, and writers need not wait while the dynamic table is filled.  If that fails, what is
 * left logs nothing.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_trigger.h"
#include "commands/extension.h"
#include "commands/trigger.h"
#include "nodes/makefuncs.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"

#include "catalog/locks.h"
#include "common/compat.h"
#include "common/query.h"
#include "common/settings.h"
#include "dynamic/log.h"
#include "dynamic/objects.h"
#include "dynamic/query/tables.h"

#define TRIGGER_PREFIX "incsync_log_"

char *
log_name(Oid source)
{
	return psprintf("dynamic_log_%u", source);
}

/* A partition may have that of its parent, and its own. */
char *
log_trigger_name(Oid source)
{
	return psprintf(TRIGGER_PREFIX "%u", source);
}

/* InvalidOid if there is none. */
Oid
log_find(Oid source)
{
	return get_relname_relid(log_name(source), get_namespace_oid(OBJECT_SCHEMA, false));
}

/* Anyone with the TRIGGER privilege can replace it. */
static bool
is_log_trigger(const FormData_pg_trigger *trigger)
{
	return trigger->tgenabled == TRIGGER_FIRES_ALWAYS &&
		   get_func_namespace(trigger->tgfoid) == get_namespace_oid(OBJECT_SCHEMA, false);
}

/* Its row's identity and version, or NULL unless it always fires. */
char *
trigger_version(Oid table, const char *name)
{
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple tuple;
	char *version = NULL;

	ScanKeyInit(&keys[0], Anum_pg_trigger_tgrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(table));
	ScanKeyInit(&keys[1], Anum_pg_trigger_tgname, BTEqualStrategyNumber, F_NAMEEQ,
				CStringGetDatum(name));
	scan = systable_beginscan(catalog, TriggerRelidNameIndexId, true, NULL, lengthof(keys), keys);
	tuple = systable_getnext(scan);
	if (HeapTupleIsValid(tuple) && is_log_trigger((Form_pg_trigger) GETSTRUCT(tuple)))
		version = psprintf("%u/%u", ((Form_pg_trigger) GETSTRUCT(tuple))->oid,
						   HeapTupleHeaderGetRawXmin(tuple->t_data));
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return version;
}

/* On all partitions too. */
bool
trigger_always_fires(Oid source, const char *name)
{
	foreach_oid (table, list_append_unique_oid(leaves_of(source), source))
		if (trigger_version(table, name) == NULL)
			return false;
	return true;
}

static LOCKTAG
new_reader_tag(Oid source)
{
	return lock_tag(LOCK_NEW_READER, 0, source);
}

/* Until the transaction ends. */
void
log_expect_reader(Oid source)
{
	LOCKTAG tag = new_reader_tag(source);

	(void) LockAcquire(&tag, ShareLock, false, false);
}

/* If so, no other transaction expects to read the log, or will until this one ends. */
static bool
shut_out_new_readers(Oid source)
{
	LOCKTAG tag = new_reader_tag(source);

	return LockAcquire(&tag, ExclusiveLock, false, true) != LOCKACQUIRE_NOT_AVAIL;
}

/* By another transaction.  It may also be true for a moment while another asks the same. */
bool
log_is_expected(Oid source)
{
	LOCKTAG tag = new_reader_tag(source);

	if (!shut_out_new_readers(source))
		return true;
	(void) LockRelease(&tag, ExclusiveLock, false);
	return false;
}

/* Whether log_provide has nothing to change. */
bool
log_has_attributes(Oid source, const List *attributes)
{
	List *logged;

	return change_log_load(source, &logged) && list_difference_int(attributes, logged) == NIL &&
		   OidIsValid(log_find(source)) && trigger_always_fires(source, log_trigger_name(source));
}

/* With its partitions. */
static List *
tables_of(Oid source)
{
	return get_rel_relkind(source) == RELKIND_PARTITIONED_TABLE
			   ? find_all_inheritors(source, AccessShareLock, NULL)
			   : list_make1_oid(source);
}

/* Whether log_provide in another process would wait for this one. */
bool
log_is_locked_here(Oid source)
{
	LOCKTAG tag = new_reader_tag(source);

	if (lock_is_held(&tag, ExclusiveLock))
		return true;
	foreach_oid (table, tables_of(source))
	{
		SET_LOCKTAG_RELATION(tag, MyDatabaseId, table);
		for (LOCKMODE mode = RowExclusiveLock; mode <= MaxLockMode; mode++)
			if (lock_is_held(&tag, mode))
				return true;
	}
	return false;
}

/* For those that have begun.  Unlike a lock, it holds up no others. */
static void
wait_for_writers(Oid source)
{
	List *tags = NIL;

	foreach_oid (table, tables_of(source))
	{
		LOCKTAG *tag = palloc(sizeof(LOCKTAG));

		SET_LOCKTAG_RELATION(*tag, MyDatabaseId, table);
		tags = lappend(tags, tag);
	}
	WaitForLockersMultiple(tags, ShareLock, false);
}

/* Triggers keep what they have read of the catalog until any relation changes. */
static void
tell_triggers(void)
{
	CacheInvalidateRelcacheByRelid(
		get_relname_relid("change_logs", get_namespace_oid(OBJECT_SCHEMA, false)));
	CommandCounterIncrement();
}

static void
run_as_extension_owner(const char *sql)
{
	RoleSwitch caller = role_enter(extension_owner(), CATALOG_SEARCH_PATH);

	spi_query(sql, 0, NULL);
	role_leave(caller);
}

/* Row security without a policy voids any default privileges.  An update script must not adopt it.
 */
static void
create_log(Oid source)
{
	const char *name = psprintf(OBJECT_SCHEMA ".%s", log_name(source));

	object_drop(RelationRelationId, log_find(source));
	run_as_extension_owner(psprintf(
		"CREATE TABLE %s (xid bigint NOT NULL, command bigint NOT NULL, file oid NOT NULL, before bytea, after bytea) USING heap",
		name));
	run_as_extension_owner(psprintf("CREATE INDEX ON %s (xid)", name));
	run_as_extension_owner(
		psprintf("ALTER TABLE %s ENABLE ROW LEVEL SECURITY, REPLICA IDENTITY FULL", name));
	if (creating_extension)
		run_as_extension_owner(psprintf("ALTER EXTENSION incsync DROP TABLE %s", name));
	recordDependencyOn(&(ObjectAddress){RelationRelationId, log_find(source)},
					   &(ObjectAddress){RelationRelationId, source}, DEPENDENCY_AUTO);
}

/*
 * A row trigger that always fires sees writes straight to a partition, and logical
 * replication's.  Its new version tells all readers that the log has a gap.
 */
static void
create_trigger(Oid source)
{
	CreateTrigStmt *statement = makeNode(CreateTrigStmt);

	statement->replace = true;
	statement->trigname = log_trigger_name(source);
	statement->relation = makeRangeVar(NULL, get_rel_name(source), -1);
	statement->funcname = list_make2(makeString(OBJECT_SCHEMA), makeString("log_change"));
	statement->args = list_make1(makeString(int_to_text(source)));
	statement->row = true;
	statement->timing = TRIGGER_TYPE_AFTER;
	statement->events = TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE;
	(void) CreateTriggerFiringOn(statement, NULL, source, InvalidOid, InvalidOid, InvalidOid,
								 InvalidOid, InvalidOid, NULL, false, false, TRIGGER_FIRES_ALWAYS);
}

/*
 * Afterwards, every transaction that has not ended logs those attributes.  If that takes a change,
 * writers wait from here until this one ends.
 */
void
log_provide(Oid source, const List *attributes)
{
	List *logged;
	bool is_new;

	log_expect_reader(source);
	if (log_has_attributes(source, attributes) && readers_of_source(source) != NIL)
		return;
	wait_for_writers(source);
	if (log_has_attributes(source, attributes))
		return;

	foreach_oid (table, tables_of(source))
		LockRelationOid(table, ShareRowExclusiveLock);
	is_new = !change_log_load(source, &logged) || !OidIsValid(log_find(source));
	if (is_new)
		create_log(source);
	if (is_new || !trigger_always_fires(source, log_trigger_name(source)))
		create_trigger(source);
	change_log_save(source, list_union_int(logged, attributes));
	tell_triggers();
}

/* It has no position yet. */
void
log_add_reader(Oid source, int32 stream_id, Oid view, List *attributes)
{
	log_provide(source, attributes);
	reader_insert(&(LogReader){source, stream_id, view, attributes,
							   trigger_version(source, log_trigger_name(source))});
	tell_triggers();
}

void
log_remove_reader(const LogReader *reader)
{
	reader_delete(reader);
	tell_triggers();
}

static bool
is_gone(const LogReader *reader)
{
	return get_rel_relkind(reader->view) != RELKIND_VIEW;
}

/* Returns false if there is no reader. */
static bool
find_needed_attributes(Oid source, List **attributes)
{
	bool has_reader = false;

	*attributes = NIL;
	foreach_ptr (const LogReader, reader, readers_of_source(source))
	{
		AcceptInvalidationMessages();
		if (is_gone(reader))
			log_remove_reader(reader);
		else
		{
			*attributes = list_union_int(*attributes, reader->attributes);
			has_reader = true;
		}
	}
	return has_reader;
}

static bool
lock_out_all(Oid source, bool may_wait)
{
	foreach_oid (table, tables_of(source))
	{
		if (may_wait)
			LockRelationOid(table, AccessExclusiveLock);
		else if (!ConditionalLockRelationOid(table, AccessExclusiveLock))
			return false;
	}
	return true;
}

/* A restore brings those that are named after the OID that the table had. */
static void
drop_restored(Oid source, bool may_wait)
{
	const char *arguments[] = {int_to_text(source), log_trigger_name(source)};
	RoleSwitch caller = role_enter(extension_owner(), CATALOG_SEARCH_PATH);
	const TextRows *rows = spi_read_latest(
		"SELECT oid, substring(tgname FROM '[0-9]+$') FROM pg_trigger WHERE tgrelid = $1::oid AND tgparentid = 0"
		" AND tgname <> $2 AND tgname ~ '^" TRIGGER_PREFIX
		"[0-9]+$' AND tgfoid = 'incsync.log_change'::regproc",
		lengthof(arguments), arguments);

	role_leave(caller);
	for (int row = 0; row < rows->nrows && lock_out_all(source, may_wait); row++)
	{
		Oid former = atooid(rows_required(rows, row, 1));

		object_drop(TriggerRelationId, (Oid) rows_int(rows, row, 0));
		if (!change_log_load(former, &(List *){NIL}))
			object_drop(RelationRelationId, log_find(former));
	}
}

/* Takes away what no reader needs: columns, or the log and the trigger. */
void
log_tidy(Oid source, bool may_wait)
{
	List *logged;
	List *needed;
	LOCKTAG tag = lock_tag(LOCK_LOG_TIDY, 0, source);
	bool has_reader;

	/* Or the last two readers might each leave it to the other. */
	if (may_wait)
		(void) LockAcquire(&tag, ExclusiveLock, false, false);
	has_reader = find_needed_attributes(source, &needed);
	drop_restored(source, may_wait);
	(void) change_log_load(source, &logged);
	if ((has_reader ? list_difference_int(logged, needed) == NIL
					: log_is_expected(source) || !lock_out_all(source, may_wait)) ||
		!shut_out_new_readers(source))
		return;
	if (find_needed_attributes(source, &needed))
		change_log_save(source, needed);
	else if (!has_reader)
	{
		object_drop(TriggerRelationId, get_trigger_oid(source, log_trigger_name(source), true));
		object_drop(RelationRelationId, log_find(source));
		change_log_delete(source);
	}
	tell_triggers();
}

/* For the sources of dynamic tables that a command has dropped. */
void
logs_tidy_after_drop(void)
{
	foreach_oid (source, change_log_sources())
	{
		bool has_lost_reader = false;

		foreach_ptr (const LogReader, reader, readers_of_source(source))
			has_lost_reader |= is_gone(reader);
		if (has_lost_reader)
			log_tidy(source, true);
	}
}
