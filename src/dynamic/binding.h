/*
 * Binding a dynamic table's query to tables, and giving the table the query's columns.
 */
#ifndef INCSYNC_DYNAMIC_BINDING_H
#define INCSYNC_DYNAMIC_BINDING_H

#include "nodes/parsenodes.h"

#include "catalog/dynamic.h"
#include "dynamic/result.h"

/*
 * How long a run may keep the users of a table waiting, to change its triggers, columns or
 * index.
 */
#define MENDING_LOCK_TIMEOUT "2s"

extern RoleSwitch dynamic_act_as_owner(const Stream *stream);
extern Query *binding_parse(const char *sql);
extern List *binding_columns(const Query *query);
extern void binding_create(const Stream *stream, Query *query, bool may_replace_columns);
extern void binding_drop(const Stream *stream);
extern char *binding_definition(Oid view);
extern void binding_release_table(Oid table);
extern ResultTable binding_result_table(const Stream *stream, Oid view);
extern void binding_index_result(const Stream *stream, const ResultTable *table);
extern void binding_drop_index(const Stream *stream);

#endif
