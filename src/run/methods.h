/*
 * The two method tables: how a stream finds changes, and where it puts them.
 *
 * Nothing below stream/ knows which kinds there are.  It looks up what it needs to know here.
 * Methods never commit: run/driver.c has the order in which a run calls them.  They run as the
 * stream's owner, but for the four at the end of CaptureMethods.  A method may be NULL unless its
 * comment says that it is required.
 */
#ifndef INCSYNC_RUN_METHODS_H
#define INCSYNC_RUN_METHODS_H

#include "run/suspects.h"
#include "storage/lockdefs.h"

#include "catalog/streams.h"
#include "common/batch.h"
#include "run/checks.h"
#include "run/event.h"
#include "run/warning.h"

typedef struct Attempt Attempt;
typedef struct Chunk Chunk;
typedef struct ColumnChange ColumnChange;
typedef struct Destination Destination;
typedef struct FlowRequest FlowRequest;
typedef struct Joint Joint;
typedef struct Quarantine Quarantine;
typedef struct Quiet Quiet;
typedef struct Run Run;
typedef struct Survey Survey;

/* What the driver is to do once it has saved a step. */
typedef enum Next
{
	NEXT_CHUNK,
	NEXT_ATTEMPT, /* open the stream anew, from the catalog */
	NEXT_RUN,	  /* end as a success, though something is left to read */
	NEXT_NOTHING, /* end as a success */
	NEXT_FAILURE  /* only after an error: retry it if it is transient, or else raise it */
} Next;

/*
 * How the members of a joint are read up to one state of their source: see run/joint.c.  All are
 * required but begin and close.  One that fails for a member's sake names that as the joint's
 * culprit.
 */
typedef struct JointMethods
{
	/* A member's attempt lasts from batch to batch, and save does what its steps would. */
	bool keeps_attempts;

	Size state_size;

	/* Returns false if no batch is left.  It may set members apart, and open their attempts. */
	bool (*next_batch)(Joint *joint);

	/* In the batch's transaction, like the next.  By its end, the members that have work say so. */
	void (*begin)(Joint *joint);

	/* After they have written: saves their positions, and says which are in step, and at what time.
	 */
	void (*save)(Joint *joint);

	void (*acknowledge)(Joint *joint);

	/* Also after an error. */
	void (*close)(Joint *joint);
} JointMethods;

typedef struct CaptureMethods
{
	bool follows_cursor;
	bool reads_all_rows;  /* on each run */
	bool delivers_events; /* after its copy, deletes among them */
	bool computes_rows;	  /* and writes them itself, so that it has no StreamPlan */

	/* What it does that no transaction can roll back, so that it needs a worker; or NULL. */
	const char *lasting_effect;

	/* Refuses what it cannot do, as far as that shows without the tables. */
	void (*check_options)(const Stream *stream);
	const Check *checks;

	/* Of Run.state and Attempt.state, which the driver allocates and zeroes. */
	Size run_state_size;
	Size attempt_state_size;

	/* Required.  Sets the attempt's plan and checkpoint, in the attempt's memory. */
	Next (*open)(Attempt *attempt);

	/*
	 * Required.  Does the next piece of work that must commit as one.  If that has rows, it opens
	 * the chunk's destination and writes them there.  It does not move the position.
	 */
	void (*next_chunk)(Chunk *chunk);

	/* Tells the source of a position that has committed, unless the run has ended. */
	void (*acknowledge)(Chunk *chunk);

	/* For a capture that reads a source.  The next two are as in run/quiet.c. */
	const JointMethods *joint;

	/* For an attempt that is up to date.  Returns false if the tables would not show that another
	 * has work. */
	bool (*describe_quiet)(const Attempt *attempt, Quiet *quiet);

	/* Of the Members whose definitions are unchanged, marks those that have no row to read. */
	void (*find_quiet)(const Survey *survey, const List *members);

	/* The rest run as the caller, so they must act as the owner before they touch either side. */

	/* Moves the position past the chunk, whose rows commit with it or are published already. */
	void (*save_position)(Chunk *chunk);

	/* Releases what outlasts a transaction.  It ends each attempt, also one that failed to open. */
	void (*close)(Attempt *attempt);

	/*
	 * After a failed step is rolled back, and the attempt closed.  May give the error a hint.
	 * NEXT_RUN saves the attempt's checkpoint, which is safe because no step moves the position.
	 */
	Next (*work_around)(Attempt *attempt, ErrorData *error);

	/* Keeps a stream whose source table is gone from being a burden to the source. */
	void (*release_source)(const Stream *stream);
} CaptureMethods;

/* What a destination keeps: option write_mode, with the kinds of append told apart. */
typedef enum Keeping
{
	KEEP_PARTITIONS, /* each is read and written whole when a row of it has changed */
	KEEP_LATEST,	 /* merge */
	KEEP_DUPLICATES, /* merge without a key: each row as often as the source has it */
	KEEP_PERIODS,	 /* scd2 */
	KEEP_VERSIONS,	 /* append */
	KEEP_ROWS,		 /* append without a key */
	KEEP_SNAPSHOTS	 /* append in mode full */
} Keeping;

typedef struct CompareRequest
{
	RowFocus *focus;
	bool only_keys;
	bool skips_missing; /* and different */
	bool skips_extra;
	const char *left_out; /* SQL for source rows that count as neither missing nor different */
	const char *rejected; /* the same, for those in the quarantine */
	Suspects *suspects;	  /* NULL if every difference counts */
	bool repairs;		  /* missing and different rows */
	bool removes_extra;
} CompareRequest;

/* An output whose stored values are to get the mask of its origin. */
typedef struct Remasking
{
	const char *name;
	const SourceColumn *origin;
} Remasking;

/* The result of incsync_verify. */
typedef struct Verification
{
	int64 source_rows;
	int64 destination_rows;
	int64 missing;
	int64 extra;
	int64 different;
	int64 repaired;
	List *sample_keys;
	int64 rejected; /* of the missing ones */
} Verification;

static inline int64
verification_differences(const Verification *result)
{
	return result->missing + result->extra + result->different;
}

/* What a destination's table is to the streams that are being written. */
#define TABLE_OF_MEMBER 0x01   /* of their group, which is consistent, or else of one of them */
#define TABLE_IS_JOINED 0x02   /* its stream commits with them */
#define TABLE_OUT_OF_STEP 0x04 /* its references will be checked once it is in step */

#define TABLE_STAYS_OUT 0x08 /* which it is not with this batch either */

/* Streams that commit as one, or a member of a consistent group by itself. */
typedef struct Together Together;

struct Together
{
	List *streams;
	bool owns_transaction;
	bool is_joint;
	bool is_second_try; /* after a foreign key has refused a row */
	int (*standing_of)(const Together *together, Oid table);
	Oid culprit; /* the table whose rows are being checked */
	MemoryContext memory;
	void *state; /* the destination's */
};

/* The number of a range, or one of these. */
typedef int PositionPart;

#define POSITION_OF_STREAM (-1)
#define POSITION_IN_LOG (-2) /* only that much of it */

typedef struct DestinationMethods
{
	/*
	 * Whether a stream with these options writes here.  NULL for the last in the list,
	 * which takes any.
	 */
	bool (*accepts)(const Stream *stream);

	/* NULL for KEEP_ROWS.  What appends in mode full keeps snapshots, whatever it says. */
	Keeping (*keeping)(const Stream *stream);

	/* Its rows can be read back, so that compare serves every field of a request. */
	bool compares_rows;
	bool takes_file_options;
	bool has_second_try;		/* for write_together */
	const char *lasting_effect; /* as for a capture */

	/* As for a capture.  A run that is to remove rows calls it again, with its own options. */
	void (*check_options)(const Stream *stream);
	const Check *checks;

	/*
	 * For a definition that is about to be stored.  resolve finds or creates the destination, and
	 * sets the stream's key.  complete adds what the options need, once the stream may have it.
	 */
	void (*resolve)(Stream *stream, StreamPlan *plan);
	void (*complete)(Stream *stream, StreamPlan *plan);

	/* For a definition that is stored with another mask. Takes a list of Remasking. */
	void (*mask_stored)(const StreamPlan *plan, const List *changes);

	/* Follows a change of the source's columns, or else says what comes of ignoring it. */
	Warning *(*change_column)(const StreamPlan *plan, const ColumnChange *change, bool follows);

	/*
	 * Required for one that finds rows by key.  Makes it find them by another and returns NULL, or
	 * else returns a hint with the commands that do.
	 */
	const char *(*change_key)(const StreamPlan *plan, List *key, bool may_remove_rows);

	/*
	 * Required.  The result lasts as long as the current memory context, and the lock until the
	 * transaction ends.  What a subtransaction opens, it must close.
	 */
	Destination *(*open)(const StreamPlan *plan, LOCKMODE lock);
	void (*close)(Destination *destination);

	/* Those whose destinations inherit from this one, and so show their rows in it. */
	List *(*streams_of_children)(const StreamPlan *plan);

	/*
	 * For one that commits by itself, just before this database, and so keeps the position.
	 * recover makes the catalog say what the destination does, and returns whether that has changed
	 * it. keep_positions sends along the positions as they are saved here.
	 */
	bool (*recover)(const Stream *stream, Warning **warning);
	void (*keep_positions)(const List *streams, PositionPart part);

	/* Those of them for which recover would change something, with one question for all. */
	List *(*find_unrecovered)(const List *streams);

	/* Whether recover would find that one of them has been cut over. */
	bool (*knows_of_cut_over)(const List *streams);

	/* Saves what the catalog must know of the streams' foreign keys. Returns whether any has
	 * changed. */
	bool (*note_references)(const List *streams);

	/* In place of streams_sharing_destination, where the catalogs here do not know its partitions.
	 */
	List *(*find_sharers)(const Stream *stream);

	/* For streams that are about to be dropped. */
	void (*forget)(const List *streams);

	/* By these two a pass notices lost rows.  The list changes when all rows go at once. */
	bool (*is_empty)(const Destination *destination);
	List *(*storage)(const Destination *destination);

	/* Facts, as in source/premises.h, whose subjects say what has happened if they change. */
	List *(*premises)(const Destination *destination);

	/* For a loss that shows without the source, such as that of files.  NULL if there is none. */
	Warning *(*find_loss)(const Destination *destination, bool *is_mended_by_reading);

	/* Whether rows with different keys may be written and committed in any order. */
	bool (*takes_any_order)(const Destination *destination);

	/*
	 * Required for KEEP_PARTITIONS, once in a pass: notes which partitions the chunks must write.
	 * changed has the rows that are new since the checkpoint.
	 */
	void (*prepare)(Destination *destination, Chunk *chunk, const FlowRequest *changed);

	/* Required.  Has chunk_move_rows fill a sink of its own. */
	void (*write_rows)(Destination *destination, Chunk *chunk);

	/* Whether the error is of a constraint among its own rows, which a chunk that writes_at_once
	 * may meet. */
	bool (*rows_depend_on_each_other)(const Stream *stream, const ErrorData *error);

	/* Raises the errors of the rows so far that would otherwise wait for the commit. */
	void (*check_rows)(const Destination *destination, const Run *run);

	/* The sink for a capture that delivers events. */
	EventSink *(*open_events)(Destination *destination, Chunk *chunk);

	/*
	 * After the last write.  What no transaction covers it makes ready out of sight, and claims:
	 * it records in the catalog that this is the stream's own, and sets the chunk's has_claims.
	 */
	void (*finish)(Destination *destination, Chunk *chunk);

	/*
	 * After close, once the claims are on disk: makes the chunk visible and durable.  After a crash
	 * here the chunk is written again, and must replace whatever was claimed and not published.
	 */
	void (*publish)(Destination *destination, Chunk *chunk);

	/*
	 * For one that shows its rows only once they have committed here.  settle follows the commit of
	 * a chunk that must_settle, and while it sets that again, is called again after another commit.
	 * catch_up comes before an attempt reads, and does what an earlier one has left undone, or the
	 * stream's columns call for.  It returns whether that has changed the catalog.
	 */
	void (*settle)(Chunk *chunk);
	bool (*catch_up)(Attempt *attempt);

	/*
	 * Required for option consistent.  During work, the streams' rows need not agree with each
	 * other, and no row of one changes those of another.  They must agree by its end, or once they
	 * are in step.
	 */
	void (*write_together)(Together *together, void (*work)(void *), void *argument);

	/* Whether the stream's references may go unchecked while it is out of step, so that its copy
	 * can commit by itself. */
	bool (*may_skip_references)(const Stream *stream);

	/* For those of the streams that have just come into step. */
	void (*check_references)(Together *together, const List *streams);

	/*
	 * For each stream a text that changes with its destination's definition, and for one a word
	 * that changes with its rows, or NULL.  Without these no run is spared.
	 */
	List *(*definition_versions)(const List *streams);
	char *(*rows_version)(const Stream *stream, bool *has_rows);

	/* Raises an error unless the stream may remove rows. */
	void (*check_deletes)(const StreamPlan *plan, bool overwriting);

	/* Removes the rows that the source lacks, and notes that in the checkpoint. */
	void (*remove_deleted)(Chunk *chunk);

	/* Removes the rows of the children that the plan leaves to other streams.  Returns how many. */
	int64 (*remove_misplaced)(const StreamPlan *plan, RowFocus *focus);

	Verification (*compare)(const StreamPlan *plan, const CompareRequest *request);

	/* SQL that holds for the source's rows that differ, and for few others; or NULL for any row. */
	char *(*differing_rows)(const StreamPlan *plan, RowFocus *focus);

	/* Lines for incsync_explain, on how it would write the checkpoint's pass. */
	List *(*explain)(const Destination *destination, const Checkpoint *checkpoint);
} DestinationMethods;

/* An open destination.  Each kind has this as the first field of its own struct. */
struct Destination
{
	const char *name;	   /* for messages */
	const RowShape *shape; /* in which it takes rows */
	List *lacking;		   /* names of the incoming columns that it has no place for */
	List *previewed;	   /* the SourceColumns to preview, if its own types would not do */

	bool takes_rows_again; /* all of them, so that their new form supersedes the old */

	/* For one that finds rows by key. */

	bool keeps_keys_distinct; /* that differ at the source */
	bool null_keys_conflict;

	/* For KEEP_PARTITIONS. */
	SourceColumn *partition_column; /* NULL if all rows are one partition */
	List *partition_order;

	/* All that a partition depends on, but for its rows.  Elsewhere NULL, or what stored values
	 * depend on besides the source's types. */
	char *form;

	/* Set by destination_open. */
	const DestinationMethods *methods;
	const StreamPlan *plan;
};

/* stream/ sets these as the library is loaded.  They go by the options as they are at the call. */
extern const CaptureMethods *(*capture_of)(const Stream *stream);
extern const DestinationMethods *(*destination_of)(const Stream *stream);

/* The same.  It removes a member that its group is to make anew.  The caller holds its lock. */
extern void (*drop_member)(const Stream *member);

/* The same.  It raises the error that making the member anew would, and changes nothing.  columns
 * are the names of those that its table has now. */
extern void (*check_successor)(const Stream *member, List *columns);

/* Then it takes a chunk as a whole, and each chunk costs it files. */
static inline bool
destination_publishes(const Stream *stream)
{
	return destination_of(stream)->publish != NULL || destination_of(stream)->settle != NULL;
}

extern Keeping stream_keeping(const Stream *stream);
extern const char *stream_lasting_effect(const Stream *stream);
extern bool stream_appends_events(const Stream *stream);
extern bool stream_keeps_history(const Stream *stream);
extern bool stream_finds_by_key(const Stream *stream);

extern bool destination_recover(const Stream *stream, Warning **warning);
extern void destinations_keep_positions(const List *streams, PositionPart part);
extern bool destinations_note_references(const List *streams);
extern bool destinations_know_of_cut_over(const List *streams);
extern void destinations_forget(const List *streams);
extern Destination *destination_open(const StreamPlan *plan, LOCKMODE lock);
extern void destination_close(Destination *destination);
extern bool destination_is_empty(const Destination *destination);
extern List *destination_storage(const Destination *destination);

#endif
