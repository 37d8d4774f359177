/*
 * Carrying out the changes of mirror_follow.  For use inside mirror/.
 */
#ifndef INCSYNC_MIRROR_STEPS_H
#define INCSYNC_MIRROR_STEPS_H

#include "mirror/ddl.h"

/* For a lock that no reader waits behind.  An autovacuum gives way within that. */
#define VACUUM_TIMEOUT "3s"

/* Of the last step for an object. */
typedef struct Failure
{
	char *message; /* NULL if a later one has worked */
	bool is_busy;  /* a lock or a stream was not free */
	bool is_final; /* for this call */
} Failure;

typedef struct Work
{
	Mirror *mirror;
	NameMap *failures; /* by key */
	NameMap *busy;	   /* by id, the tables that were not free */

	/* While something is dropped that is about to be made again. */
	bool holds_commit;
	List *orphans; /* statements that make again what a user had added to it */

	bool has_progress; /* in this pass */
	bool has_changed;
	bool has_changed_streams; /* so that the source must be read anew */
	bool is_unsettled;		  /* it has seen what only the start of a group's round can do */
	bool awaits_rows;		  /* of this round */
	bool awaits_others;
	List *builds;	/* the statements that helpers are running */
	List *building; /* the originals of their tables */
	List *analyzed; /* names, as SQL */
	int changes;
} Work;

/* Statements that take effect together, but for any commit among them. */
typedef struct Step Step;

struct Step
{
	Work *work;
	SchemaObject *object; /* an original, or else a copy */
	bool is_of_copy;
	List *statements;
	List *dropped;					  /* the copies that they drop */
	void (*finish)(const Step *step); /* in the same subtransaction; may be NULL */
	const void *argument;
};

/* Returns its error, or NULL.  These are called as the caller, and act as the owner. */
extern ErrorData *step_run(Step *step);
extern void step_record(const Step *step);
extern void work_commit(Work *work);
extern void work_restore_orphans(Work *work);
extern void work_analyze_loaded_tables(Work *work);
extern void allow_build_memory(void);

extern Failure *work_failure(const Work *work, const SchemaObject *object);
extern bool work_may_try(const Work *work, const SchemaObject *object);
extern void work_note_failure(Work *work, const SchemaObject *object, Failure failure);
extern bool work_claim_stream(const Stream *stream);

/* In displace.c.  Each adds to the step what drops the copies that are in the way, or else returns
 * one that must stay. */
extern const SchemaObject *displace_copy(Step *step, SchemaObject *copy);
extern const SchemaObject *displace_users_of_column(Step *step, const SchemaObject *column);
extern const SchemaObject *displace_keys_into(Step *step, const SchemaObject *table);

/* In builds.c. */
extern void builds_begin(Work *work, const List *ready);
extern bool builds_hold_up(const Work *work, SchemaObject *original);
extern void builds_end(Work *work);

/* In moves.c. */
extern void mirror_remove_member(const Mirror *mirror, const Stream *member);

/* In keys.c. */
extern void keys_drop_lost(Work *work);
extern void keys_remove_unfit_members(Work *work);

/* The parts of a pass, each in the file of its name. */
extern void follow_moves(Work *work);
extern void follow_renames(Work *work);
extern void follow_removals(Work *work);
extern void follow_creations(Work *work);

#endif
