/*
 * The state of a run, by how long it lasts: the run, one attempt at it, and one chunk of that.
 *
 * Each has a memory context, and points only at what outlives it.
 */
#ifndef INCSYNC_RUN_RUN_H
#define INCSYNC_RUN_RUN_H

#include "common/document.h"
#include "run/flow.h"
#include "run/progress.h"
#include "run/request.h"

/* Which rows a chunk takes out that fail: see run/quarantine.c. */
typedef enum Sifting
{
	SIFT_NOTHING,
	SIFT_OWN_FAULTS,
	SIFT_CONFLICTS /* with other rows too */
} Sifting;

/* Of one stream, from the start of its record to the end. */
struct Run
{
	const Stream *stream; /* with the options of this run */
	const RunRequest *request;
	RunRecord *record;
	Progress progress;
	Document *assignment;	   /* of a helper, whose leader has the checkpoint; else NULL */
	bool has_disturbed_itself; /* an action of a foreign key has changed rows that it wrote */
	bool has_looked_again;	   /* for that reason */
	bool has_held_back;		   /* rows without a key, for the rows that they refer to */
	char *conflict_hint;	   /* for a unique violation that ends it; or NULL */
	bool must_overwrite;	   /* until the checkpoint says so */
	bool has_mended;		   /* its destination, for an overwrite or a repair */
	Sifting sifting;		   /* until the next progress */
	bool sifts_pass;		   /* so that the events before a copy are no such progress */
	int faults;				   /* since the last progress */
	TimestampTz began_at;	   /* from which its timeout counts */
	Attempt *attempt;		   /* that is open, or has failed; else NULL */

	/* Set by its round. */
	struct Round *round;   /* NULL for a helper */
	struct Member *member; /* NULL for a helper, and for a group's own run */
	Joint *joint;		   /* while it is part of one */
	bool stays_open;	   /* the round ends its record */
	bool only_follows_columns;
	bool has_recovered; /* from the failure that makes it a second try */

	/* How its last attempt has ended. */
	Next ending;
	bool has_read;	   /* it has found its table */
	RunCounts unsaved; /* of a batch in a joint that keeps its attempts */

	MemoryContext memory;		  /* NULL unless its record is open */
	MemoryContext lasting_memory; /* of its round */
	void *state; /* the capture's, in a context of its own: what earlier attempts have learnt */
};

/* From reading the catalog until an error or a change of the stream.  It owns the connections. */
struct Attempt
{
	Run *run;
	const Stream *stream;
	StreamPlan *plan;				/* NULL for a capture that needs none */
	Checkpoint *checkpoint;			/* saved with each chunk */
	SourceFacts *facts;				/* to be saved with the next, or NULL */
	bool has_destinations_position; /* the catalog */
	bool has_rejections;			/* its stream may have */
	bool may_sift;					/* the rows of the step that it is in */
	bool has_searched;				/* for deleted rows */
	int64 source_rows;				/* as counted since the pass began, for deletes; else -1 */
	bool is_closed;
	RowFocus focus;
	MemoryContext memory;
	void *state; /* the capture's */
};

/* What commits as one.  Its memory context is the current one in each of its methods. */
struct Chunk
{
	Attempt *attempt;

	/* Set by the capture. */
	Destination *destination;  /* NULL if it has no rows */
	Pass *pass;				   /* that the rows are of; NULL for events */
	const struct Range *range; /* the part of that, or NULL */
	FlowRequest rows;		   /* all but its sink */
	bool writes_at_once;	   /* so that its rows may depend on each other in any order */
	bool makes_room;		   /* its deletes are for a row that needs a unique value */
	bool must_be_durable;	   /* whatever synchronous_commit says */
	bool is_progress;		   /* so that the run's retries count anew */
	Next next;

	/* Set while it is written. */
	RunCounts counts;
	List *position; /* of its last row */
	bool is_last;	/* of its pass or range */
	bool has_claims;
	bool must_settle;
};

extern void run_report(Run *run, const Warning *warning);
extern void run_warn(Run *run, char *message, const char *hint);
extern void run_note(Run *run, char *message);
extern void run_report_each(Run *run, const List *warnings);
extern char *run_keep_text(const Run *run, const char *text);
extern int64 run_rows_left(const Run *run);
extern int64 run_chunk_rows(const Run *run);
extern void run_leave_step(Run *run);
extern void run_start_helpers(const Run *run, int count, List *assignment);

extern void chunk_note_batch(const Chunk *chunk, int64 rows_read);
extern void chunk_move_rows(Chunk *chunk, Sink *sink);
extern void chunk_finish_writing(Chunk *chunk);

#endif
