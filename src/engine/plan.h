/*
 * How a stream reads and writes, worked out from the tables as they are now.
 */
#ifndef INCSYNC_PLAN_H
#define INCSYNC_PLAN_H

#include "catalog/checkpoints.h"
#include "sink/table.h"
#include "source/cursor.h"
#include "source/scan.h"
#include "source/stamp.h"

typedef struct StreamPlan
{
	const Stream *stream;
	Reader *reader;
	SourceTable *table;
	Cursor *cursor;
	Stamp stamp;
} StreamPlan;

/* plan_open takes these three steps; a check takes them one by one. */
extern StreamPlan *plan_connect(const Stream *stream);
extern void plan_describe_source(StreamPlan *plan);
extern void plan_choose_cursor(StreamPlan *plan);
extern StreamPlan *plan_open(const Stream *stream);
extern void plan_close(StreamPlan *plan);

extern void plan_check_not_own_source(const StreamPlan *plan);
extern void plan_match_columns(const StreamPlan *plan, Target *target);
extern Target *plan_open_target(const StreamPlan *plan, LOCKMODE lock);
extern List *plan_source_key(const StreamPlan *plan);
extern List *plan_uncopied_columns(const StreamPlan *plan, const Target *target);
extern bool plan_key_is_unique(const StreamPlan *plan);
extern bool plan_keys_never_repeat(const StreamPlan *plan, const Target *target);
extern List *plan_order(const StreamPlan *plan, const Target *target, bool first_copy);
extern ScanRequest plan_scan(const StreamPlan *plan, const Target *target, Pass *pass,
							 int64 max_rows);
extern WriteMethod plan_write_method(const StreamPlan *plan, const Target *target,
									 const Pass *pass);

#endif
