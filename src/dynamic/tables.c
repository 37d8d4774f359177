/*
 * What the catalog says of the tables and views that a query reads.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/catalog.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "rewrite/rewriteHandler.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"

#include "common/names.h"
#include "dynamic/expressions.h"
#include "dynamic/tables.h"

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

/* To a snapshot taken before the lock, a table that has been truncated and filled looks empty. */
List *
lock_tables_read_by(Oid view)
{
	TableSearch search = {0};

	visit_relation(view, &search);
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

static void
refuse_table(const char *kind, Oid table, const char *remark)
{
	refuse_construct(psprintf("the %s %s%s", kind, relation_sql_name(table), remark));
}

static void
require_triggers_see_all(Oid leaf)
{
	if (get_rel_relkind(leaf) == RELKIND_MATVIEW)
		refuse_table("materialized view", leaf, "");
	if (get_rel_relkind(leaf) == RELKIND_FOREIGN_TABLE)
		refuse_table("foreign table", leaf, "");
	if (get_rel_relkind(leaf) != RELKIND_RELATION || IsCatalogRelationOid(leaf))
		refuse_table("system relation", leaf, "");
	if (get_rel_persistence(leaf) != RELPERSISTENCE_PERMANENT)
		refuse_table("unlogged table", leaf, ", which a crash empties");
}

/* The log shows the current user every change, so that must be allowed anyway. */
void
require_capturable(const RangeTblEntry *entry)
{
	Oid table = entry->relid;
	Relation relation = relation_open(table, AccessShareLock);
	bool is_partitioned = relation->rd_rel->relkind == RELKIND_PARTITIONED_TABLE;
	bool has_policies = relation->rd_rel->relrowsecurity;

	relation_close(relation, NoLock);
	foreach_oid (leaf_id, leaves_of(table))
		require_triggers_see_all(leaf_id);
	if (entry->tablesample != NULL)
		refuse_construct("TABLESAMPLE");
	if (is_partitioned && !entry->inh)
		refuse_table("partitioned table", table, " after ONLY");
	if (!is_partitioned && entry->inh && find_inheritance_children(table, AccessShareLock) != NIL)
		refuse_table("table", table, ", which others inherit from");
	if (has_policies)
		refuse_table("table", table, ", which has row security");
	if (pg_class_aclcheck(table, GetUserId(), ACL_SELECT) != ACLCHECK_OK)
		refuse_table("table", table, ", on which its owner lacks the SELECT privilege");
	foreach_oid (relid, find_all_inheritors(table, AccessShareLock, NULL))
		if ((is_partitioned || relid == table) &&
			pg_class_aclcheck(relid, GetUserId(), ACL_TRIGGER) != ACLCHECK_OK)
			refuse_table("table", relid, ", on which its owner lacks the TRIGGER privilege");
}
