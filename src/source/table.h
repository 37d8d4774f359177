/*
 * What a source table looks like.
 */
#ifndef INCSYNC_SOURCE_TABLE_H
#define INCSYNC_SOURCE_TABLE_H

#include "common/names.h"
#include "source/reader.h"

/* OIDs are the source's: here they mean the same only for built-in types. */
struct SourceColumn
{
	char *name;
	AttrNumber number;
	bool not_null;
	Oid type;
	int32 typmod;
	char *type_label; /* for messages */
	Oid base_type;	  /* under any domains */
	int32 base_typmod;
	TableName base_type_name;
	List *operators;	  /* SQL for each B-tree strategy; NIL if those of pg_catalog serve */
	TableName collation;  /* NULLs if the type has none */
	bool orders_bytewise; /* compare and sort with COLLATE "C" */
	bool is_absent; /* stands in for a column that only the destination has, and reads as NULL */
};

typedef struct SourceTable
{
	Oid oid;
	char *sql_name;
	char kind;		   /* a RELKIND_ value */
	bool has_children; /* by inheritance or partitioning */
	bool has_triggers;
	bool is_temporary;
	bool is_on_standby;
	bool is_in_this_database; /* also through a connection */
	int64 estimated_rows;	  /* -1 if unknown */
	List *columns;
	List *primary_key; /* of SourceColumn; NIL if there is none */
	List *unique_keys; /* lists of SourceColumn, with the primary key first */

	/* Through views and children. */
	List *relations; /* OIDs */
	List *storage;	 /* "oid/attachment:file" for each table that holds rows, by rising OID */
	bool reads_foreign;
	bool reads_matview;
	bool shows_xmin;

	/* Any role may, unless the source has revoked it. */
	bool may_list_transactions;
	bool may_identify_server;
} SourceTable;

extern char *source_table_resolve(Reader *reader, const char *typed, bool missing_ok);
extern bool error_is_missing_table(const ErrorData *error);
extern char *this_database_condition(void);
extern SourceTable *source_table_describe(Reader *reader, const char *sql_name);
extern bool source_column_is_indexed(Reader *reader, const SourceTable *table,
									 const SourceColumn *column);

extern SourceColumn *source_column_find(const SourceTable *table, const char *name);
extern SourceColumn *source_column_feeding(const SourceTable *table, const RowShape *shape,
										   int column);
extern SourceColumn *source_column_get(const SourceTable *table, const char *typed);
extern List *source_column_names(const List *columns);
extern List *source_column_types(const List *columns);
extern char *source_column_ordering(const SourceColumn *column);
extern void source_column_order_bytewise(SourceColumn *column);
extern List *source_row_identity(const SourceTable *table);

extern char *indexed_condition(const char *table_oid, const char *column_name);
extern void report_changed_type(const SourceColumn *column);

#endif
