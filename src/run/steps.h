/*
 * The steps of a run, and the state that they share.  For run.c, and for the steps that write
 * files.
 */
#ifndef INCSYNC_RUN_STEPS_H
#define INCSYNC_RUN_STEPS_H

#include "capture/cursor/ledger.h"
#include "run/driver.h"
#include "run/plan.h"
#include "run/progress.h"
#include "run/warning.h"

/* A busy source always has something to delete, also where that is not the cause. */
#define MAX_TRIES_TO_MAKE_ROOM 3

/* Ever slower ways to apply logged changes, for when a constraint refuses them. */
typedef enum Caution
{
	CAUTION_NONE,
	CAUTION_BEHIND_PARENTS, /* no further than the streams of referenced tables */
	CAUTION_ONE_BY_ONE,
	CAUTION_READ_AGAIN /* with each row as it is now */
} Caution;

typedef struct Run
{
	const Stream *stream; /* with the options of this run */
	const RunRequest *request;
	const RunHost *host;
	RunRecord *record;
	Progress progress;
	char *result; /* set when the run has succeeded */

	/* What the next try must do. */
	bool must_overwrite;
	bool must_merge;
	bool must_make_room;
	int tries_to_make_room; /* for this chunk */
	int faults;				/* since the last chunk */
	bool has_ended_a_pass;
	bool is_helper;			 /* of a parallel run, whose leader has the checkpoint */
	bool has_mended_capture; /* of a dynamic table, in a commit of its own */
	Caution caution;
	bool skips_backlog; /* of the log, before a copy */
	Pass backfilled;	/* how far a backfill has got, which no catalog says */

	MemoryContext memory;
	MemoryContext try_memory;
	MemoryContext step_memory;
	MemoryContext position_memory;

	/* Of this try. */
	StreamPlan *plan;
	Checkpoint *checkpoint;
	struct FileRun *files;	   /* for export/ */
	int workers;			   /* with this one */
	List *bounds;			   /* between the ranges of pending partitions */
	const struct Range *range; /* that is being read, or NULL */
	struct LogRun *log;		   /* for log/ */
	Ledger *ledger;			   /* may be NULL */
	bool loaded_whole_pass;	   /* into an empty table, so that it has nothing to delete */
	bool postpones_deletes;	   /* to a later try */
	RowFocus focus;
	RunCounts step_counts;
	bool pass_is_over;
	bool pass_is_done; /* with its deletes, or as far as this run goes */
	bool stream_has_changed;
} Run;

extern void run_use_stream(Run *run, const Stream *stored);
extern ErrorData *run_try_to_finish(Run *run);
extern ErrorData *run_try_step(Run *run, void (*step)(void *), MemoryContext memory);
extern void run_write_chunk(void *argument);
extern void run_report_chunk(Run *run);
extern ErrorData *run_pass(Run *run);
extern ErrorData *run_deletes(Run *run);
extern void run_require_host(const Run *run);
extern void run_note_batch(Run *run, int64 rows_read);
extern void run_end_writing(const Run *run, const Target *target, bool is_last);
extern void run_move_rows(Run *run, Flow *flow);
extern void run_keep_position(Run *run, const List *position);
extern void run_end_chunk(Run *run);
extern int64 run_chunk_rows(const Run *run);
extern void run_save_step(Run *run, bool is_last);
extern int64 run_rows_left(const Run *run);
extern void run_commit(const Run *run);
extern void run_warn(Run *run, const Warning *warning);
extern char *run_keep_text(const Run *run, const char *text);

#endif
