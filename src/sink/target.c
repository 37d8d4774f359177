/*
 * A destination table: which columns receive rows, and which index identifies them.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/nbtree.h"
#include "access/relation.h"
#include "catalog/catalog.h"
#include "catalog/namespace.h"
#include "catalog/pg_am.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "rewrite/rewriteHandler.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "common/names.h"
#include "common/query.h"
#include "common/settings.h"
#include "sink/target.h"

static bool
can_be_destination(Relation relation)
{
	char kind = relation->rd_rel->relkind;

	return (kind == RELKIND_RELATION || kind == RELKIND_PARTITIONED_TABLE) &&
		   relation->rd_rel->relpersistence != RELPERSISTENCE_TEMP && !IsSystemRelation(relation) &&
		   RelationGetNamespace(relation) != get_namespace_oid("incsync", false);
}

static bool
has_write_rules(Relation relation)
{
	for (int i = 0; relation->rd_rules != NULL && i < relation->rd_rules->numLocks; i++)
		if (relation->rd_rules->rules[i]->event != CMD_DELETE)
			return true;
	return false;
}

/* The lock lasts until the transaction ends. */
Target *
target_open(const Stream *stream, LOCKMODE lock)
{
	Target *target = palloc0(sizeof(Target));
	const char *last_name = stream_option(stream, OPT_DESTINATION);

	target->stream = stream;
	if (OidIsValid(stream->destination))
		target->relation = try_relation_open(stream->destination, lock);
	else if (stream->is_unchecked)
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("stream \"%s\" has no destination yet, since it waits for its source table",
						stream_name(stream)),
				 errhint("Once that exists, call incsync_run or incsync_rediscover.")));
	if (target->relation == NULL)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_TABLE),
						errmsg("destination %s of stream \"%s\" was dropped", last_name,
							   stream_name(stream)),
						errhint("To create it again, or to use the table that now has its name, "
								"run: %s",
								stream_alter_command(stream, OPT_DESTINATION, last_name))));

	target->sql_name = relation_sql_name(stream->destination);
	if (!can_be_destination(target->relation))
		ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
						errmsg("%s cannot be the destination of stream \"%s\"", target->sql_name,
							   stream_name(stream)),
						errhint("Name a plain or partitioned table that is neither temporary nor "
								"a catalog.")));
	if (has_write_rules(target->relation))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("destination %s of stream \"%s\" has an INSERT or UPDATE rule",
							   target->sql_name, stream_name(stream)),
						errdetail("INSERT ... ON CONFLICT does not work with those."),
						errhint("Replace the rule with a trigger.")));
	return target;
}

void
target_close(Target *target)
{
	relation_close(target->relation, NoLock);
}

bool
target_has_column(const Target *target, const char *name)
{
	return get_attnum(RelationGetRelid(target->relation), name) > 0;
}

static int
find_key_column(const Target *target, const char *name)
{
	for (int column = 0; column < target->shape.columns->natts; column++)
		if (strcmp(shape_column_name(&target->shape, column), name) == 0)
			return column;

	ereport(ERROR, (errcode(ERRCODE_UNDEFINED_COLUMN),
					errmsg("upsert key column \"%s\" of stream \"%s\" is missing from %s", name,
						   stream_name(target->stream),
						   target_has_column(target, name) ? "the source" : target->sql_name),
					errhint("Add the column, or set another upsert_key with "
							"incsync_alter_stream.")));
}

/* The columns that flow are those that both sides have, and that the table does not generate. */
void
target_match_columns(Target *target, const List *source_names)
{
	TupleDesc stored = RelationGetDescr(target->relation);
	const List *key_names = target->stream->key_columns;
	int count = 0;
	ListCell *cell;

	target->attnums = palloc(sizeof(AttrNumber) * stored->natts);
	for (int i = 0; i < stored->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(stored, i);
		const char *name = NameStr(attribute->attname);

		if (!attribute->attisdropped && names_contain(source_names, name) &&
			(!attribute->attgenerated || names_contain(key_names, name)))
			target->attnums[count++] = attribute->attnum;
	}

	target->shape.columns = CreateTemplateTupleDesc(count);
	for (int column = 0; column < count; column++)
		TupleDescCopyEntry(target->shape.columns, (AttrNumber) (column + 1), stored,
						   target->attnums[column]);

	target->shape.key = NIL;
	foreach (cell, key_names)
		target->shape.key = lappend_int(target->shape.key, find_key_column(target, lfirst(cell)));
}

/* The column's index in the shape, or -1. */
static int
column_of_attnum(const Target *target, AttrNumber attnum)
{
	for (int column = 0; column < target->shape.columns->natts; column++)
		if (target->attnums[column] == attnum)
			return column;
	return -1;
}

/* Whether a new row leaves this column to its default. */
bool
target_omits(const Target *target, Form_pg_attribute attribute)
{
	return !attribute->attisdropped && !attribute->attgenerated &&
		   column_of_attnum(target, attribute->attnum) < 0;
}

/* Whether ON CONFLICT on the upsert key would choose this index. */
static bool
index_matches_key(const Target *target, Relation index)
{
	Form_pg_index form = index->rd_index;
	List *columns = NIL;

	if (!form->indisunique || !form->indisvalid || index->rd_rel->relam != BTREE_AM_OID ||
		RelationGetIndexPredicate(index) != NIL)
		return false;

	for (int i = 0; i < form->indnkeyatts; i++)
		columns = list_append_unique_int(columns, column_of_attnum(target, form->indkey.values[i]));
	return list_length(columns) == list_length(target->shape.key) &&
		   list_difference_int(columns, target->shape.key) == NIL;
}

static KeyColumn *
key_column_of_index(const Target *target, Relation index, int place)
{
	KeyColumn *key = palloc(sizeof(KeyColumn));
	Oid family = index->rd_opfamily[place];
	Oid type = index->rd_opcintype[place];
	Oid equal_image = get_opfamily_proc(family, type, type, BTEQUALIMAGE_PROC);

	key->column = column_of_attnum(target, index->rd_index->indkey.values[place]);
	key->equal_operator = get_opfamily_member(family, type, type, BTEqualStrategyNumber);
	key->less_operator = get_opfamily_member(family, type, type, BTLessStrategyNumber);
	key->collation = index->rd_indcollation[place];

	/* character(n) claims it, yet without a length it ignores trailing spaces. */
	key->equal_means_identical =
		OidIsValid(equal_image) &&
		DatumGetBool(OidFunctionCall1Coll(equal_image, key->collation, ObjectIdGetDatum(type))) &&
		!(type == BPCHAROID && target_attribute(target, key->column)->atttypmod < 0);
	return key;
}

static void
use_key_index(Target *target, Relation index)
{
	if (!index->rd_index->indimmediate)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("upsert key (%s) of stream \"%s\" has a deferrable constraint on %s",
							   join_identifiers(target->stream->key_columns),
							   stream_name(target->stream), target->sql_name),
						errdetail("INSERT ... ON CONFLICT cannot use constraint \"%s\".",
								  RelationGetRelationName(index)),
						errhint("Replace it with one that is NOT DEFERRABLE.")));

	target->null_keys_conflict |= index->rd_index->indnullsnotdistinct;
	if (target->key != NIL)
		return;

	for (int place = 0; place < index->rd_index->indnkeyatts; place++)
		target->key = lappend(target->key, key_column_of_index(target, index, place));

	/* An index that was built over broken HOT chains can mislead an older snapshot. */
	if (!index->rd_index->indcheckxmin ||
		TransactionIdPrecedes(HeapTupleHeaderGetXmin(index->rd_indextuple->t_data),
							  TransactionXmin))
		target->lookup_index = RelationGetRelid(index);
}

void
target_find_key_index(Target *target)
{
	char *key = join_identifiers(target->stream->key_columns);
	ListCell *cell;

	foreach (cell, RelationGetIndexList(target->relation))
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);

		if (index_matches_key(target, index))
			use_key_index(target, index);
		index_close(index, AccessShareLock);
	}

	if (target->key == NIL)
		ereport(ERROR, (errcode(ERRCODE_INVALID_COLUMN_REFERENCE),
						errmsg("upsert key (%s) of stream \"%s\" has no unique index on %s", key,
							   stream_name(target->stream), target->sql_name),
						errhint("Run: CREATE UNIQUE INDEX ON %s (%s);", target->sql_name, key)));
}

/* The names of its columns, or NIL. */
List *
target_primary_key(const Target *target)
{
	List *names = NIL;
	ListCell *cell;

	foreach (cell, RelationGetIndexList(target->relation))
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);

		for (int i = 0; index->rd_index->indisprimary && i < index->rd_index->indnkeyatts; i++)
			names = lappend(names, get_attname(RelationGetRelid(target->relation),
											   index->rd_index->indkey.values[i], false));
		index_close(index, AccessShareLock);
	}
	return names;
}

/* Setting a key column takes a stronger row lock, so that is done only where it can matter. */
static bool
column_is_updated(const Target *target, int column)
{
	Form_pg_attribute attribute = target_attribute(target, column);
	ListCell *cell;

	foreach (cell, target->key)
		if (((KeyColumn *) lfirst(cell))->column == column &&
			((KeyColumn *) lfirst(cell))->equal_means_identical)
			return false;
	return !attribute->attgenerated && attribute->attidentity != ATTRIBUTE_IDENTITY_ALWAYS;
}

/* The columns of the shape that a merge compares and sets. */
List *
target_updated_columns(const Target *target)
{
	List *columns = NIL;

	for (int column = 0; column < target->shape.columns->natts; column++)
		if (column_is_updated(target, column))
			columns = lappend_int(columns, column);
	return columns;
}

/* Those outside the key that are GENERATED ALWAYS AS IDENTITY, so that no update can set them. */
List *
target_fixed_columns(const Target *target)
{
	List *columns = NIL;

	for (int column = 0; column < target->shape.columns->natts; column++)
		if (!column_is_updated(target, column) && !list_member_int(target->shape.key, column))
			columns = lappend_int(columns, column);
	return columns;
}

/* For a FROM clause: the rows that the table's unique indexes cover. */
char *
target_own_rows(const Target *target)
{
	bool partitioned = target->relation->rd_rel->relkind == RELKIND_PARTITIONED_TABLE;

	return psprintf("%s%s", partitioned ? "" : "ONLY ", target->sql_name);
}

/* Asks an index, since a table may begin with a great many empty pages. */
bool
target_is_empty(const Target *target)
{
	int level = settings_push();
	TextRows *rows;

	settings_set("enable_seqscan", "off");
	settings_set("jit", "off");
	rows = spi_query(psprintf("SELECT FROM %s LIMIT 1", target_own_rows(target)), 0, NULL);
	settings_pop(level);
	return rows->nrows == 0;
}

/* An unlogged table keeps its file through a crash, which resets the statistics. */
static char *
storage_of_table(Oid relid)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	Form_pg_class form;
	char *storage;

	if (!HeapTupleIsValid(tuple))
		return psprintf("%u:", relid);

	form = (Form_pg_class) GETSTRUCT(tuple);
	storage = psprintf("%u:%u", relid, form->relfilenode);
	if (form->relpersistence == RELPERSISTENCE_UNLOGGED)
		storage = psprintf("%s@" INT64_FORMAT, storage,
						   pgstat_fetch_stat_archiver()->stat_reset_timestamp);
	ReleaseSysCache(tuple);
	return storage;
}

/* "oid:file" for it and its partitions, by rising OID.  The file changes when all rows go at once.
 */
List *
target_storage(const Target *target)
{
	List *tables = list_make1_oid(RelationGetRelid(target->relation));
	List *storage = NIL;
	ListCell *cell;

	if (target->relation->rd_rel->relkind == RELKIND_PARTITIONED_TABLE)
		tables = find_all_inheritors(linitial_oid(tables), NoLock, NULL);
	list_sort(tables, list_oid_cmp);
	foreach (cell, tables)
		storage = lappend(storage, storage_of_table(lfirst_oid(cell)));
	return storage;
}

static bool
may_use_column(const Target *target, int column, AclMode mode)
{
	Oid relid = RelationGetRelid(target->relation);

	return pg_class_aclcheck(relid, GetUserId(), mode) == ACLCHECK_OK ||
		   pg_attribute_aclcheck(relid, target->attnums[column], GetUserId(), mode) == ACLCHECK_OK;
}

/* For the sinks that bypass the executor, this is the only check. */
void
target_check_privileges(const Target *target)
{
	(void) LookupExplicitNamespace(get_namespace_name(RelationGetNamespace(target->relation)),
								   false);

	for (int column = 0; column < target->shape.columns->natts; column++)
	{
		if (may_use_column(target, column, ACL_SELECT) &&
			(target_attribute(target, column)->attgenerated ||
			 may_use_column(target, column, ACL_INSERT)) &&
			(!column_is_updated(target, column) || may_use_column(target, column, ACL_UPDATE)))
			continue;

		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("permission denied for destination %s of stream \"%s\"",
							   target->sql_name, stream_name(target->stream)),
						errhint("As its owner, run: GRANT SELECT, INSERT, UPDATE ON %s TO %s;",
								target->sql_name, role_sql_name(GetUserId()))));
	}
}

/* A trigger, also one on a partition, might fill such a column. */
void
target_check_required_columns(const Target *target)
{
	Relation relation = target->relation;

	if (relation->rd_rel->relkind == RELKIND_PARTITIONED_TABLE ||
		(relation->trigdesc != NULL && relation->trigdesc->trig_insert_before_row))
		return;

	for (int i = 0; i < RelationGetDescr(relation)->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(RelationGetDescr(relation), i);

		if (attribute->attnotnull && target_omits(target, attribute) &&
			build_column_default(relation, attribute->attnum) == NULL)
			ereport(ERROR, (errcode(ERRCODE_NOT_NULL_VIOLATION),
							errmsg("column \"%s\" of %s is NOT NULL, but the source has no such "
								   "column",
								   NameStr(attribute->attname), target->sql_name),
							errhint("Give it a default, or drop its NOT NULL.")));
	}
}

/* A NULL key matches no stored row, so each re-read would add the row again. */
void
target_check_keys_present(const Target *target, const Batch *batch)
{
	ListCell *cell;

	if (target->null_keys_conflict)
		return;

	for (int row = 0; row < batch->nrows; row++)
	{
		foreach (cell, target->shape.key)
		{
			if (likely(!batch_nulls(batch, row)[lfirst_int(cell)]))
				continue;
			batch_focus_on(batch, row);
			ereport(ERROR, (errcode(ERRCODE_NOT_NULL_VIOLATION),
							errmsg("a source row has NULL in upsert key column \"%s\"",
								   shape_column_name(&target->shape, lfirst_int(cell))),
							errhint("Give the row a key, choose another upsert_key, or make the "
									"unique index on %s NULLS NOT DISTINCT.",
									target->sql_name)));
		}
	}
}
