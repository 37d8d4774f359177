/*
 * What the catalog says of the tables and views that a query reads.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/relation.h"
#include "access/table.h"
#include "catalog/catalog.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_rewrite.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/plancat.h"
#include "rewrite/rewriteHandler.h"
#include "rewrite/rewriteSupport.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "common/compat.h"
#include "common/names.h"
#include "dynamic/query/tables.h"

Query *
view_query(Oid view)
{
	Relation relation = relation_open(view, AccessShareLock);
	Query *query = copyObjectImpl(get_view_query(relation));

	relation_close(relation, NoLock);
	return query;
}

typedef struct TableSearch
{
	List *views;
	List *tables;
} TableSearch;

static bool find_tables(Node *node, TableSearch *search);

static void
visit_relation(Oid relation, TableSearch *search)
{
	LockRelationOid(relation, AccessShareLock);
	if (get_rel_relkind(relation) != RELKIND_VIEW)
	{
		(void) find_all_inheritors(relation, AccessShareLock, NULL);
		search->tables = list_append_unique_oid(search->tables, relation);
	}
	else if (!list_member_oid(search->views, relation))
	{
		search->views = lappend_oid(search->views, relation);
		(void) find_tables((Node *) view_query(relation), search);
	}
}

static bool
find_tables(Node *node, TableSearch *search)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, find_tables, search, QTW_EXAMINE_RTES_BEFORE);
	if (!IsA(node, RangeTblEntry))
		return expression_tree_walker(node, find_tables, search);
	if (((RangeTblEntry *) node)->rtekind == RTE_RELATION)
		visit_relation(((RangeTblEntry *) node)->relid, search);
	return false;
}

/*
 * To a snapshot taken before the lock, a table that has been truncated and filled looks empty.
 * Sets views to those on the way, with itself.
 */
List *
lock_tables_read_by(Oid view, List **views)
{
	TableSearch search = {0};

	visit_relation(view, &search);
	*views = search.views;
	return search.tables;
}

/* Its partitions that hold rows, or itself. */
List *
leaves_of(Oid table)
{
	List *leaves;

	if (get_rel_relkind(table) != RELKIND_PARTITIONED_TABLE)
		return list_make1_oid(table);
	leaves = find_all_inheritors(table, AccessShareLock, NULL);
	foreach_oid (part, leaves)
		if (get_rel_relkind(part) == RELKIND_PARTITIONED_TABLE)
			leaves = foreach_delete_current(leaves, part);
	return leaves;
}

static List *
add_obstacle(List *obstacles, const char *kind, Oid table, const char *remark)
{
	return lappend(obstacles, psprintf("the %s %s%s", kind, relation_sql_name(table), remark));
}

static List *
obstacles_to_triggers(Oid leaf)
{
	if (get_rel_relkind(leaf) == RELKIND_MATVIEW)
		return add_obstacle(NIL, "materialized view", leaf, "");
	if (get_rel_relkind(leaf) == RELKIND_FOREIGN_TABLE)
		return add_obstacle(NIL, "foreign table", leaf, "");
	if (get_rel_relkind(leaf) != RELKIND_RELATION || IsCatalogRelationOid(leaf))
		return add_obstacle(NIL, "system relation", leaf, "");
	if (get_rel_persistence(leaf) != RELPERSISTENCE_PERMANENT)
		return add_obstacle(NIL, "unlogged table", leaf, ", which a crash empties");
	return NIL;
}

static bool
has_row_security(Oid table)
{
	Relation relation = relation_open(table, AccessShareLock);
	bool has_policies = relation->rd_rel->relrowsecurity;

	relation_close(relation, NoLock);
	return has_policies;
}

/* As phrases.  The log shows the current user every change, so that must be allowed anyway. */
List *
obstacles_to_capture(const RangeTblEntry *entry)
{
	Oid table = entry->relid;
	bool is_partitioned = get_rel_relkind(table) == RELKIND_PARTITIONED_TABLE;
	List *found = NIL;

	foreach_oid (leaf_id, leaves_of(table))
		found = found ? found : obstacles_to_triggers(leaf_id);
	if (entry->tablesample != NULL)
		found = lappend(found, "TABLESAMPLE");
	if (is_partitioned && !entry->inh)
		found = add_obstacle(found, "partitioned table", table, " after ONLY");
	if (!is_partitioned && entry->inh && find_inheritance_children(table, AccessShareLock) != NIL)
		found = add_obstacle(found, "table", table, ", which others inherit from");
	if (has_row_security(table))
		found = add_obstacle(found, "table", table, ", which has row security");
	if (pg_class_aclcheck(table, GetUserId(), ACL_SELECT) != ACLCHECK_OK)
		found =
			add_obstacle(found, "table", table, ", on which its owner lacks the SELECT privilege");
	foreach_oid (relid, is_partitioned ? find_all_inheritors(table, AccessShareLock, NULL)
									   : list_make1_oid(table))
		if (pg_class_aclcheck(relid, GetUserId(), ACL_TRIGGER) != ACLCHECK_OK)
			return add_obstacle(found, "table", relid,
								", on which its owner lacks the TRIGGER privilege");
	return found;
}

/* As phrases.  A view may use what its reader may not name, as the statements of a refresh do. */
List *
obstacles_to_naming(Oid view)
{
	Relation catalog = table_open(DependRelationId, AccessShareLock);
	List *found = NIL;
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&keys[0], Anum_pg_depend_classid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(RewriteRelationId));
	ScanKeyInit(&keys[1], Anum_pg_depend_objid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(get_rewrite_oid(view, ViewSelectRuleName, false)));
	scan = systable_beginscan(catalog, DependDependerIndexId, true, NULL, lengthof(keys), keys);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		const FormData_pg_depend *use = (Form_pg_depend) GETSTRUCT(tuple);
		Oid schema = get_object_namespace(&(ObjectAddress){use->refclassid, use->refobjid});

		if (OidIsValid(schema) &&
			!(use->refclassid == RelationRelationId &&
			  get_rel_relkind(use->refobjid) == RELKIND_VIEW) &&
			schema_aclcheck(schema, GetUserId(), ACL_USAGE) != ACLCHECK_OK)
			found = lappend(
				found,
				psprintf("a view that uses schema %s, on which its owner lacks the USAGE privilege",
						 get_namespace_name(schema)));
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return found;
}

/* Those of the row types in it, at any depth.  They are part of what its values mean. */
List *
field_names(Oid type)
{
	Oid base = OidIsValid(type) ? getBaseType(type) : InvalidOid;
	List *names = NIL;
	TupleDesc fields;

	check_stack_depth();
	if (type_is_array(base))
		return field_names(get_element_type(base));
	if (get_typtype(base) != TYPTYPE_COMPOSITE)
		return NIL;
	fields = lookup_rowtype_tupdesc_copy(base, -1);
	for (int i = 0; i < fields->natts; i++)
		names = list_concat(lappend(names, NameStr(TupleDescAttr(fields, i)->attname)),
							field_names(TupleDescAttr(fields, i)->atttypid));
	return names;
}

/* The planner takes a table that was never vacuumed to have at least ten pages. */
double
estimate_rows(Oid table)
{
	double total = 0;

	foreach_oid (leaf_id, leaves_of(table))
	{
		Relation leaf = relation_open(leaf_id, AccessShareLock);
		BlockNumber pages;
		double rows;
		double all_visible;

		estimate_rel_size(leaf, NULL, &pages, &rows, &all_visible);
		total += pages > 0 ? rows * RelationGetNumberOfBlocks(leaf) / pages : 0;
		relation_close(leaf, NoLock);
	}
	return total;
}

/* TRUNCATE gives a table another file, unless this transaction has just given it one. */
Oid
file_of(Oid table, bool *is_telling)
{
	Relation relation = relation_open(table, AccessShareLock);
	Oid file = relation->rd_rel->relfilenode;

	*is_telling &= relation->rd_createSubid == InvalidSubTransactionId &&
				   relation->rd_newRelfilelocatorSubid == InvalidSubTransactionId;
	relation_close(relation, NoLock);
	return file;
}
