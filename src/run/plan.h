/*
 * How a stream reads and writes, worked out from the tables as they are now.
 */
#ifndef INCSYNC_RUN_PLAN_H
#define INCSYNC_RUN_PLAN_H

#include "catalog/checkpoints.h"
#include "dest/table/sinks.h"
#include "source/cursor.h"
#include "source/scan.h"
#include "source/setter.h"
#include "transform/transform.h"

typedef struct StreamPlan
{
	const Stream *stream;
	Reader *reader;
	SourceTable *table;
	Transform *transform; /* may be NULL */
	SourceTable *output;  /* the columns and keys that reach the destination */
	List *joined_tables;  /* OIDs of the local ones that the transform reads, also through views */
	Cursor *cursor;
	CursorSetter setter;
	Provenance provenance;
} StreamPlan;

/* plan_open takes these four steps; a check takes them one by one. */
extern StreamPlan *plan_connect(const Stream *stream);
extern void plan_describe_source(StreamPlan *plan);
extern void plan_analyze_transform(StreamPlan *plan);
extern void plan_choose_cursor(StreamPlan *plan);
extern StreamPlan *plan_open(const Stream *stream);
extern StreamPlan *plan_open_for_pass(const Stream *stream);
extern void plan_close(StreamPlan *plan);

extern void plan_check_not_own_source(const StreamPlan *plan);
extern void plan_match_columns(const StreamPlan *plan, Target *target);
extern Target *plan_open_target(const StreamPlan *plan, LOCKMODE lock);
extern List *plan_source_key(const StreamPlan *plan);
extern List *plan_uncopied_columns(const StreamPlan *plan, const Target *target);
extern SourceColumn *plan_origin(const StreamPlan *plan, const char *output_name);
extern const RowShape *plan_read_shape(const StreamPlan *plan, const RowShape *written);
extern List *plan_read_columns(const StreamPlan *plan, const RowShape *written);

#endif
