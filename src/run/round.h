/*
 * Running a group, or a stream by itself.
 */
#ifndef INCSYNC_RUN_ROUND_H
#define INCSYNC_RUN_ROUND_H

#include "catalog/standings.h"
#include "run/run.h"
#include "schedule/graph.h"
#include "source/survey.h"

typedef struct Round Round;

/* A stream of a round.  One that stands alone is the only member of its own. */
typedef struct Member
{
	GraphNode node;
	Round *round;
	RunRequest request;
	Run run;
	RunRecord record;
	Standing standing;

	bool is_locked;
	bool is_out;	 /* it has no more part in the round */
	bool is_done;	 /* it is as fresh as this turn will make it */
	bool has_record; /* from this round, that has ended */
	bool has_run_alone;
	bool has_copied;  /* or has had to */
	ErrorData *error; /* with which it is out */

	/* From the last survey, and in its memory: see run/quiet.c. */
	const Survey *survey; /* NULL once that is gone */
	SurveyedTable table;
	char *source_version;
	char *destination_version;
	Quiet *quiet; /* its note, if the definitions are as that says; else NULL */
	bool is_quiet;

	char *draft; /* of a new note */
	bool has_unsaved_note;
	bool has_new_position; /* from its destination */

	/* In a joint. */
	bool has_work;	 /* in this batch */
	bool is_in_step; /* with this batch, whereas standing has what is committed */
	bool is_apart;	 /* it has left the joint, to run alone */
	bool has_uncommitted_record;
	void *state; /* the capture's */

	/* Of those that its record counts. */
	int64 changes_at_turn;
	int64 changes_at_tick;
} Member;

struct Round
{
	const RunRequest *request;
	Run *head;	   /* the group's own run, or that of the one member */
	List *members; /* parents first */
	bool is_continuous;
	bool is_second_try;		 /* of a joint's batch, as in Together */
	bool puts_off_nothing;	 /* in that batch, so that a sieve sees what each row does to the
								constraints */
	int mendings;			 /* see run/schema.c */
	bool hands_off_copies;	 /* to the scheduler, as jobs of their own */
	TimestampTz fresh_as_of; /* when the last survey began that has found members done */
	MemoryContext memory;

	/* What a capture hands on from one member's copy to the next, in a context of its own; or NULL.
	 */
	void *copy_state;
	TimestampTz copy_state_ends_at;

	/* For run/continuous.c. */
	struct Watch *watch;

	RunRecord totals; /* of the members that have succeeded */
	List *reports;	  /* of RunReport, unless it is scheduled */
	char *result;	  /* for a stream by itself, as in RunRecord */
};

static inline const Stream *
member_stream(const Member *member)
{
	return member->run.stream;
}

static inline bool
round_is_of_group(const Round *round)
{
	return round->head->stream->is_group;
}

/*
 * The caller holds the stream's lock.  A stream by itself raises its error, and a group reports
 * those of its members and its own, but for a cancel.  The round lasts as long as the current
 * memory context.
 */
extern Round *round_create(const Stream *stream, const RunRequest *request);
extern void round_run(Round *round);

/* For a worker whose round has been cut off, in a new transaction. */
extern void round_record_failure(const Round *round, const char *status, int sqlstate,
								 const char *message);

extern void round_forget_copy_state(Round *round);

#endif
