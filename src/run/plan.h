/*
 * How a stream reads and writes, worked out from the tables as they are now.
 */
#ifndef INCSYNC_RUN_PLAN_H
#define INCSYNC_RUN_PLAN_H

#include "catalog/checkpoints.h"
#include "source/cursor.h"
#include "source/scan.h"
#include "source/setter.h"
#include "transform/transform.h"

/* What the stamps of a row say: see run/metadata.h. */
typedef struct Provenance
{
	int64 run_id; /* 0 outside a run */
	bool is_first_copy;
	const char *moment;		  /* NULL for now */
	const char *valid_from;	  /* NULL for that moment */
	const char *committed_at; /* NULL unless the rows stand for one event */
} Provenance;

/* What a plan has learnt of a table on another server. */
typedef struct KnownDestination
{
	struct RemoteTable *table; /* NULL until then */
	uint64 alterations;		   /* as in site/site.h */
} KnownDestination;

typedef struct StreamPlan
{
	const Stream *stream;
	Reader *reader;
	const char *secret; /* of option mask, or NULL */
	SourceTable *table;
	Transform *transform; /* may be NULL */
	SourceTable *output;  /* the columns and keys that reach the destination */
	List *joined_tables;  /* OIDs of the local ones that the transform reads, also through views */
	Cursor *cursor;
	CursorSetter setter;
	Provenance provenance;
	KnownDestination *known_destination;
	bool skips_bad_rows; /* in comparisons, since the stream rejects those */
} StreamPlan;

/* plan_open takes these four steps; a check takes them one by one. */
extern StreamPlan *plan_connect(const Stream *stream);
extern void plan_describe_source(StreamPlan *plan);
extern void plan_analyze_transform(StreamPlan *plan);
extern void plan_choose_cursor(StreamPlan *plan);
extern StreamPlan *plan_open(const Stream *stream);
extern StreamPlan *plan_open_for_pass(const Stream *stream);
extern void plan_close(StreamPlan *plan);

/* By which the rules of a mask find the table. */
extern TableName plan_table_name(const StreamPlan *plan);

extern Cursor *plan_create_cursor(const StreamPlan *plan);
extern List *plan_source_key(const StreamPlan *plan);
extern SourceColumn *plan_origin(const StreamPlan *plan, const char *output_name);
extern const RowShape *plan_read_shape(const StreamPlan *plan, const RowShape *written);
extern List *plan_read_columns(const StreamPlan *plan, const RowShape *written);

#endif
