/*
 * What a source table looks like.
 */
#ifndef INCSYNC_SOURCE_TABLE_H
#define INCSYNC_SOURCE_TABLE_H

#include "catalog/pg_class.h"

#include "common/names.h"
#include "source/reader.h"

typedef struct ColumnPlace
{
	Oid table;
	AttrNumber number;
} ColumnPlace;

/* Of an array, under any domains. */
typedef struct ElementType
{
	Oid type; /* InvalidOid if it is no array */
	char delimiter;
} ElementType;

/* OIDs are the source's: here they mean the same only for built-in types. */
struct SourceColumn
{
	char *name;
	AttrNumber number; /* in the table; 0 if a query computes it */
	bool not_null;
	Oid type;
	int32 typmod;
	char *type_label; /* for messages */
	Oid base_type;	  /* under any domains */
	int32 base_typmod;
	TableName base_type_name;
	ElementType element;
	List *operators;			/* SQL for each B-tree strategy; NIL if those of pg_catalog serve */
	TableName collation;		/* NULLs if the type has none */
	bool orders_bytewise;		/* compare and sort with COLLATE "C" */
	ColumnPlace place_in_query; /* of the column that a query passes on, or else in its result */
	char *original_name;		/* before any alias */
	char *expression;			/* SQL to read in its place, or NULL */

	const struct Mask *mask; /* NULL if its values are kept */

	/* For what a transform or a mask makes. */
	bool is_local; /* its OIDs are those of this database */
	SourceColumn
		*origin; /* the column that it passes on, at most masked or cast to a wider type, or NULL */
};

typedef enum FromGap
{
	GAP_NONE,
	GAP_RANGE, /* {incremental_where_cond} */
	GAP_VALUE  /* {incremental_value} */
} FromGap;

/* SQL of a FROM item, and what to fill in after it. */
typedef struct FromPart
{
	char *sql;
	FromGap gap;
	char *filler; /* for GAP_RANGE the cursor column there if known, for GAP_VALUE a NULL of its
					 type */
} FromPart;

/* What fills the gaps.  Bounds are SQL, inclusive, and NULL for none. */
typedef struct CursorWindow
{
	const SourceColumn *column;
	const char *from;
	const char *to;
} CursorWindow;

typedef struct UniqueIndex
{
	Oid oid;
	List *names; /* of its columns, before any alias */
} UniqueIndex;

/* Also a query, or a selection of columns and rows, with what holds of the table behind it. */
typedef struct SourceTable
{
	Oid oid;
	char *sql_name;
	char kind; /* a RELKIND_ value; a query that is more than a plain SELECT of one table is a view
				*/
	bool has_children;	/* by inheritance or partitioning */
	bool is_hypertable; /* of TimescaleDB, whose children are like partitions */
	bool has_triggers;
	bool has_virtual_column;
	bool is_temporary;
	bool is_on_standby;
	bool is_in_this_database; /* also through a connection */
	int64 estimated_rows;	  /* -1 if unknown */
	List *columns;
	List *primary_key; /* of SourceColumn; NIL if there is none */
	List *unique_keys; /* lists of SourceColumn, with the primary key first */

	List *unique_indexes; /* of UniqueIndex, whatever columns are selected */

	/* Through views and children. */
	List *relations; /* OIDs */
	List *left_out;	 /* those of the children that are not read */
	List *storage;	 /* "oid/attachment:file" for each table that holds rows, by rising OID */
	bool reads_foreign;
	bool reads_matview;
	bool reads_distributed; /* a table of Citus, whose rows are on other servers */
	bool shows_xmin;

	/* Any role may, unless the source has revoked it. */
	bool may_list_transactions;
	bool may_identify_server;

	List *from; /* of FromPart */
	CursorWindow window;
	bool is_subquery; /* its FROM item, which so needs an alias */
	bool is_query;
	bool has_limit;
	bool is_transformed;
	bool has_user_sql;
	char *filter;				 /* the condition of option where, or NULL */
	bool changes_unseen;		 /* its rows also depend on other tables, or on the time */
	const char *volatile_output; /* names a call that gives other values each time, or NULL */
	List *unselected;			 /* of SourceColumn */
	List *excluded;				 /* those of them that exclude_columns matches */
	List *unmatched;			 /* typed names in option columns that are no column's */
	List *unmatched_exclusions;
} SourceTable;

/* What a subquery passes on, if the table shows xmin and no column has their names. */
#define ROW_HEADER_COLUMNS "xmin, tableoid"

static inline bool
is_row_header_name(const char *name)
{
	return strcmp(name, "xmin") == 0 || strcmp(name, "tableoid") == 0;
}

/* Heirs are children by INHERITS, which no index or publication of the table covers. */
static inline bool
source_table_has_heirs(const SourceTable *table)
{
	return table->kind == RELKIND_RELATION && table->has_children && !table->is_hypertable;
}

static inline bool
source_table_reads_heirs(const SourceTable *table)
{
	return source_table_has_heirs(table) && list_length(table->relations) > 1;
}

extern SourceTable *source_table_with(const SourceTable *table, List *columns,
									  const CursorWindow *window);
extern void source_table_wrap(SourceTable *table, const char *prefix, const char *suffix);
extern bool source_table_has_gap(const SourceTable *table, FromGap gap);
extern void source_table_keep_keys(SourceTable *table, const SourceTable *base);
extern List *source_row_identity(const SourceTable *table);

extern SourceColumn *source_column_find(const SourceTable *table, const char *name);
extern SourceColumn *source_column_as_typed(const SourceTable *table, const char *typed);
extern SourceColumn *source_column_get(const SourceTable *table, const char *typed);
extern ColumnPlace source_column_place(const SourceTable *table, const SourceColumn *column);
extern List *source_column_names(const List *columns);
extern List *source_column_types(const List *columns);
extern char *source_column_ordering(const SourceColumn *column);
extern void source_column_order_bytewise(SourceColumn *column);

extern char *source_table_label(const SourceTable *table);
extern void report_unknown_column(const SourceTable *table, const char *typed);
extern void report_changed_type(const SourceColumn *column);

#endif
