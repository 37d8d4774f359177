/*
 * The differences between PostgreSQL versions, under the newest spelling.  Those of lists are in
 * list.h.
 */
#ifndef INCSYNC_COMMON_COMPAT_H
#define INCSYNC_COMMON_COMPAT_H

#include "catalog/pg_class.h"
#include "catalog/pg_foreign_server.h"
#include "catalog/pg_namespace.h"
#include "executor/executor.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "storage/lock.h"
#include "utils/acl.h"

#if PG_VERSION_NUM < 150000
#error "incsync needs PostgreSQL 15 or later"
#endif

#if PG_VERSION_NUM >= 160000
#include "varatt.h"

#define is_json_aggregate(node) \
	(IsA(node, JsonConstructorExpr) && \
	 (((JsonConstructorExpr *) (node))->type == JSCTOR_JSON_ARRAYAGG || \
	  ((JsonConstructorExpr *) (node))->type == JSCTOR_JSON_OBJECTAGG))
#define server_aclcheck(server, role, mode) \
	object_aclcheck(ForeignServerRelationId, server, role, mode)
#define server_ownercheck(server, role) object_ownercheck(ForeignServerRelationId, server, role)
#define schema_aclcheck(schema, role, mode) object_aclcheck(NamespaceRelationId, schema, role, mode)
#define table_ownercheck(table, role) object_ownercheck(RelationRelationId, table, role)
#define wrapper_aclcheck(wrapper, role, mode) \
	object_aclcheck(ForeignDataWrapperRelationId, wrapper, role, mode)
#define insert_index_tuples(info, slot, estate) \
	ExecInsertIndexTuples(info, slot, estate, false, false, NULL, NIL, false)
#define try_index_tuples(info, slot, estate, conflicts) \
	ExecInsertIndexTuples(info, slot, estate, false, true, conflicts, NIL, false)
#define update_index_tuples(info, slot, estate, which) \
	ExecInsertIndexTuples(info, slot, estate, true, false, NULL, NIL, (which) == TU_Summarizing)
#else
extern PGDLLEXPORT void _PG_init(void); /* NOLINT(bugprone-reserved-identifier) */

#define is_json_aggregate(node) false
#define server_aclcheck pg_foreign_server_aclcheck
#define server_ownercheck pg_foreign_server_ownercheck
#define schema_aclcheck pg_namespace_aclcheck
#define table_ownercheck pg_class_ownercheck
#define wrapper_aclcheck pg_foreign_data_wrapper_aclcheck
#define insert_index_tuples(info, slot, estate) \
	ExecInsertIndexTuples(info, slot, estate, false, false, NULL, NIL)
#define try_index_tuples(info, slot, estate, conflicts) \
	ExecInsertIndexTuples(info, slot, estate, false, true, conflicts, NIL)
#define update_index_tuples(info, slot, estate, which) \
	ExecInsertIndexTuples(info, slot, estate, true, false, NULL, NIL)
#define rd_newRelfilelocatorSubid rd_newRelfilenodeSubid
#define TU_UpdateIndexes bool
#define TU_None false
#define check_can_set_role check_is_member_of_role
#define pgstat_get_local_beentry_by_index pgstat_fetch_stat_local_beentry
#endif

#if PG_VERSION_NUM >= 170000
#define is_mutable_json_query(node) (IsA(node, JsonExpr) && contain_mutable_functions(node))
#define WORKER_NEEDS_LOGIN false
#define WORKER_CONNECTION_FLAGS BGWORKER_BYPASS_ROLELOGINCHECK
#define lock_is_held(tag, mode) LockHeldByMe(tag, mode, false)
#else
#define is_mutable_json_query(node) false
#define WORKER_NEEDS_LOGIN true
#define WORKER_CONNECTION_FLAGS 0
#define lock_is_held LockHeldByMe
#define WaitEventExtensionNew(name) ((void) (name), PG_WAIT_EXTENSION)
#endif

#if PG_VERSION_NUM >= 180000
#define executor_run(query) ExecutorRun(query, ForwardScanDirection, 0)
#define begin_index_scan(table, index, snapshot, nkeys) \
	index_beginscan(table, index, snapshot, NULL, nkeys, 0)
#define attribute_is_virtual(table, number) \
	(get_attgenerated(table, number) == ATTRIBUTE_GENERATED_VIRTUAL)
#define expand_entry(entry, vars) \
	expandRTE(entry, 1, 0, VAR_RETURNING_DEFAULT, -1, false, NULL, vars)
#define flatten_grouping(query, node) \
	((query)->hasGroupRTE ? flatten_group_exprs(NULL, query, node) : (node))
#else
#define begin_index_scan(table, index, snapshot, nkeys) \
	index_beginscan(table, index, snapshot, nkeys, 0)
#define executor_run(query) ExecutorRun(query, ForwardScanDirection, 0, true)
#define attribute_is_virtual(table, number) false
#define expand_entry(entry, vars) expandRTE(entry, 1, 0, -1, false, NULL, vars)
#define flatten_grouping(query, node) (node)
#endif

#endif
