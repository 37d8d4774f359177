/*
 * What the steps of a run in mode log share. For use inside log/.
 */
#ifndef INCSYNC_LOG_STEPS_H
#define INCSYNC_LOG_STEPS_H

#include "catalog/slots.h"
#include "engine/steps.h"
#include "wal/feed.h"
#include "wal/setup.h"

typedef struct LogRun
{
	Run *run;
	SlotRecord *record;
	LogSetup *setup;
	List *column_names; /* from before the end of the log was taken */
	bool is_continuous; /* the log has all from the record's position on */

	/* While it follows the log. */
	Feed *feed;
	XLogRecPtr until;
	List *logged_columns; /* of the last LOG_RELATION; in try_memory */
	bool has_just_described_table;
	bool key_may_move_unseen; /* the replica identity lacked some of it */
	bool has_guessed;
} LogRun;

/* In follow.c. */
extern ErrorData *log_follow(LogRun *log, XLogRecPtr until);

#endif
