/*
 * The table incsync.checkpoints.
 */
#ifndef INCSYNC_CATALOG_CHECKPOINTS_H
#define INCSYNC_CATALOG_CHECKPOINTS_H

#include "catalog/streams.h"

/*
 * One sweep over a cursor range, in chunks.  It may span several runs, and keeps
 * its bounds throughout.  Values are in the source's fixed text form.
 */
typedef struct Pass
{
	char *from;			   /* NULL in a first copy */
	char *to;			   /* NULL if the cursor has no value */
	char *next_checkpoint; /* NULL if no value qualifies */
	char *source_state;	   /* JSON; what the pass saw as it began */
	char *order;		   /* describes the columns of position */
	List *position;		   /* last row delivered; NIL before the first chunk */
	char *split;		 /* describes the column of its ranges, which have the positions; or NULL */
	bool into_empty;	 /* no row of the pass has met a stored one */
	bool awaits_parents; /* it has stopped once, for rows that a foreign key needs */
	int64 rows;
	char *started_at;

	/* Not saved, but worked out from the rest. */
	List *conditions;		/* SQL that picks its rows */
	bool reads_all;			/* also rows without a cursor value */
	bool reads_differences; /* as in SourceState */
	const char *lowest;		/* SQL for the lowest cursor value that it reads, or NULL */
	bool trusts_ledger;		/* to know the rows that are delivered already */
} Pass;

typedef struct Checkpoint
{
	char *value; /* NULL until a first copy has ended */
	char *cursor_type;
	char *source_state; /* that of the last pass that ended */
	char *fresh_as_of;
	List *destination_storage;
	bool destination_has_rows;
	bool overwriting; /* until the rows that the source lacks are gone */
	char *deletes_checked_at;
	int64 deletes_took_ms;
	bool deletes_pending; /* for rows that another stream's rows refer to */
	bool is_held_back;	  /* a log could not be read on, for rows that a foreign key needs */
	int64 actions;	   /* of foreign keys on its rows, as other streams count them; it does not save
						  this */
	char *saved_facts; /* to tell whether they need saving */
	Pass *pass;		   /* NULL unless one is unfinished */
	bool has_ranges;   /* when it was loaded */
} Checkpoint;

/* What the last look at the source found, for the status and the scheduler. */
typedef struct SourceFacts
{
	bool table_missing;
	const char *gapless; /* a boolean, or NULL */
	List *local_tables;	 /* OIDs of the tables that it reads, if they are in this database */
} SourceFacts;

static inline bool
pass_has_begun(const Pass *pass)
{
	return pass->position != NIL || pass->split != NULL;
}

extern Checkpoint *checkpoint_load(const Stream *stream);
extern bool checkpoint_is_overwriting(const Stream *stream);
extern void checkpoint_end_pass(Checkpoint *checkpoint);
extern void checkpoint_start_over(Checkpoint *checkpoint);
extern void checkpoint_save(const Stream *stream, const Checkpoint *checkpoint);
extern void checkpoint_reset(const Stream *stream, const Checkpoint *checkpoint);
extern List *checkpoints_take_actions(void);
extern void checkpoints_count_action(const List *stream_ids);
extern bool checkpoint_has_source_facts(const Checkpoint *checkpoint, const SourceFacts *facts);
extern void checkpoint_save_source_facts(const Stream *stream, const SourceFacts *facts);

#endif
