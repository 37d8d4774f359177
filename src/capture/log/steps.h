/*
 * What the steps of a run in mode log share. For use inside log/.
 */
#ifndef INCSYNC_CAPTURE_LOG_STEPS_H
#define INCSYNC_CAPTURE_LOG_STEPS_H

#include "catalog/slots.h"
#include "run/steps.h"
#include "source/wal/receiver.h"
#include "source/wal/setup.h"

typedef struct LogRun
{
	Run *run;
	SlotRecord *record;
	LogSetup *setup;
	List *column_names; /* from before the end of the log was taken */
	bool is_continuous; /* the log has all from the record's position on */

	/* While it follows the log. */
	WalReceiver *receiver;
	XLogRecPtr until;
	List *logged_columns;	  /* of the last LOG_RELATION; in try_memory */
	bool key_may_move_unseen; /* the replica identity lacked some of it */
	bool has_guessed;
} LogRun;

static inline bool
log_begins_copy(const Run *run)
{
	return run->checkpoint->value == NULL && !pass_has_begun(run->checkpoint->pass);
}

/* In source.c. They take the Run. */
extern void log_check_source(void *argument);
extern void log_take_snapshot(void *argument);

/* In copy.c. */
extern ErrorData *log_copy(LogRun *log);

/* In follow.c. */
extern ErrorData *log_follow(LogRun *log, XLogRecPtr until);

#endif
