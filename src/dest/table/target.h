/*
 * A destination table: which columns receive rows, and which index identifies them.
 */
#ifndef INCSYNC_DEST_TABLE_TARGET_H
#define INCSYNC_DEST_TABLE_TARGET_H

#include "utils/rel.h"

#include "catalog/streams.h"
#include "common/batch.h"
#include "run/metadata.h"
#include "site/indexes.h"
#include "site/table.h"

/* A column of the upsert key, as its unique index compares it. */
typedef struct KeyColumn
{
	int column; /* index into the shape */
	const IndexColumn *index;
} KeyColumn;

typedef struct Target
{
	Destination base; /* for one that a plan has opened */
	const Stream *stream;
	const char *server;	 /* NULL for this database */
	Relation relation;	 /* NULL at another server */
	RemoteTable *remote; /* NULL here */
	Oid oid;			 /* wherever it is */
	char kind;
	TupleDesc columns;
	bool is_for_writing;
	char *sql_name;
	bool is_partitioned; /* or a hypertable */
	bool is_distributed; /* by Citus, so that its own storage must stay empty */

	/* The OIDs of the tables that inherit from it, and that no stream writes.  A merge finds rows
	 * there too. */
	List *children;

	/* Set by target_match_columns. */
	RowShape shape;
	AttrNumber *attnums;		  /* for each column of shape */
	int metadata[METADATA_COUNT]; /* the columns of shape that the stream fills, or -1 */
	bool fills_seq;
	Provenance provenance;

	/* Set by target_find_key_index, as is base.null_keys_conflict. */
	List *key; /* of KeyColumn; NIL unless rows are found by key */
	bool has_deferrable_key;
	bool has_several_key_indexes;
	Oid lookup_index; /* the index of key and any version column, if it is fit to be scanned */
} Target;

extern Target *target_open(const Stream *stream, LOCKMODE lock);
extern Target *target_open_for(const StreamPlan *plan, LOCKMODE lock);
extern void target_match_columns(Target *target, const List *incoming_names,
								 const Provenance *provenance);
extern void target_match_key(Target *target);
extern void target_close(Target *target);

extern Form_pg_attribute target_find_attribute(const Target *target, const char *name);
extern int target_column_of(const Target *target, AttrNumber attnum);
extern bool target_has_column(const Target *target, const char *name);
extern NullableDatum target_metadata_datum(const Target *target, Metadata id, const char *text);
extern bool target_omits(const Target *target, Form_pg_attribute attribute);
extern List *target_updated_columns(const Target *target);
extern List *target_fixed_columns(const Target *target);
extern char *target_own_rows(const Target *target);
extern List *target_table_conditions(const Target *target);
extern List *target_tag_conditions(const Target *target);
extern List *target_mirrored_conditions(const Target *target);

extern void target_check_privileges(const Target *target);
extern void target_check_required_columns(const Target *target);
extern void target_check_keys_present(const Target *target, const Batch *batch);

/* In facts.c. */
extern bool table_is_distributed(Relation relation);
extern void target_describe(Target *target, const StreamPlan *plan, LOCKMODE lock);
extern List *table_streams_of_children(const StreamPlan *plan);
extern List *target_indexes(const Target *target, bool with_children);
extern List *target_sharers(const Target *target);
extern List *target_writers(const Target *target);
extern bool target_refers_to_itself(const Target *target);
extern bool target_has_foreign_keys(const Target *target);
extern bool target_has_row_trigger(const Target *target, bool in_children, bool also_for_update);
extern bool target_may_delete(const Target *target);
extern const char *target_writing_role(const Target *target);
extern bool column_is_granted(const Target *target, Form_pg_attribute attribute, AclMode mode);
extern bool column_has_default(const Target *target, Form_pg_attribute attribute);
extern bool column_refuses_null(const Target *target, Form_pg_attribute attribute);
extern bool column_refers_to_rows(const Target *target, Form_pg_attribute attribute);
extern bool column_is_carried(const Target *target, Form_pg_attribute attribute);
extern const char *column_label(const Target *target, Form_pg_attribute attribute);
extern char *column_in_base_type(const Target *target, Form_pg_attribute attribute, char *value);
extern bool column_has_type_of(const Target *target, Form_pg_attribute attribute,
							   const SourceColumn *column);

/* In losses.c. */
extern bool table_is_empty(const Destination *destination);
extern List *table_storage(const Destination *destination);
extern List *table_premises(const Destination *destination);

/* In changes.c. */
extern List *table_definition_versions(const List *streams);
extern char *table_rows_version(const Stream *stream, bool *has_rows);

static inline bool
target_fills(const Target *target, Metadata id)
{
	return target->metadata[id] >= 0;
}

/* ON CONFLICT uses no deferrable index, and looks into no child. */
static inline bool
target_can_upsert(const Target *target)
{
	return !target->has_deferrable_key && target->children == NIL;
}

static inline Form_pg_attribute
target_attribute(const Target *target, int column)
{
	return TupleDescAttr(target->columns, target->attnums[column] - 1);
}

/* For a table of another server. */
static inline const RemoteColumn *
remote_column(const Target *target, Form_pg_attribute attribute)
{
	return &target->remote->details[attribute->attnum - 1];
}

/* What a trigger has made of a value is not that value. */
static inline bool
target_stores_values_as_sent(const Target *target)
{
	return !target_has_row_trigger(target, true, true);
}

#endif
