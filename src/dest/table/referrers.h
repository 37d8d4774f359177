/*
 * The foreign keys that refer to a destination.  For use inside dest/.
 */
#ifndef INCSYNC_DEST_TABLE_REFERRERS_H
#define INCSYNC_DEST_TABLE_REFERRERS_H

#include "common/stage.h"
#include "dest/table/target.h"

/* SQL for an array of OIDs. */
/* clang-format off */
#define WITH_PARTITIONS(table) \
	"ARRAY(WITH RECURSIVE t(oid) AS (SELECT " table " UNION SELECT inhrelid FROM t JOIN pg_inherits ON inhparent = t.oid" \
	" JOIN pg_class x ON x.oid = inhrelid AND x.relispartition) TABLE t)"
/* clang-format on */

/* As seen from a stored row "d" of the table that it refers to. */
typedef struct ForeignKey
{
	char *name;
	Oid referring;
	char *referring_name; /* as SQL */
	char *from;			  /* SQL for its rows, as "r" */
	char *match;		  /* SQL that is true if "r" refers to "d" */
	char on_delete;		  /* FKCONSTR_ACTION_ values */
	char on_update;
	List *referenced_columns; /* names */
	List *cleared_columns;	  /* that ON DELETE SET NULL sets */
	bool is_readable;
	bool is_deferrable;
	List *streams; /* that write the referring table */
} ForeignKey;

static inline bool
action_changes_rows(char action)
{
	return action != FKCONSTR_ACTION_NOACTION && action != FKCONSTR_ACTION_RESTRICT;
}

extern bool target_may_be_referenced(const Target *target);
extern List *foreign_keys_into(const Target *target, Oid table);
extern List *foreign_keys_into_target(const Target *target);
extern List *columns_behind_key(const Target *target, const ForeignKey *key);
extern bool delete_reaches_stream(const Target *target, const ForeignKey *key);
extern bool update_may_disturb_streams(const Target *target);
extern List *parent_conditions(const Target *target);
extern List *streams_disturbed_by_update(const Target *target, Tuplestorestate *stage,
										 TupleDesc descriptor);
extern const char *readable_table_name(const Target *target, Oid table);
extern List *streams_reached(const Target *target, const ForeignKey *first, bool by_update);

#endif
