/*
 * A transform: a local SELECT over "source", the incoming rows.
 */
#ifndef INCSYNC_TRANSFORM_TRANSFORM_H
#define INCSYNC_TRANSFORM_TRANSFORM_H

#include "nodes/bitmapset.h"

#include "catalog/transforms.h"
#include "common/sink.h"
#include "source/table.h"

#define TRANSFORM "transform"
#define INPUT_NAME "source"

typedef struct Transform
{
	const Revision *revision;
	char *sql;
	const SourceTable *table;
	TupleDesc inputs; /* the table's columns, in the types of this database */
	List *outputs;	  /* of SourceColumn */
	List *relations;  /* OIDs of the tables and views that it joins */
	bool may_filter;
	bool may_repeat;
	const char *volatile_output; /* as in SourceTable */

	/* Sets of attribute numbers of inputs. */
	Bitmapset *always_used;
	List *used_by_output;
} Transform;

extern void transform_check_syntax(const char *sql);
extern Transform *transform_analyze(const Revision *revision, Reader *reader,
									const SourceTable *table);
extern RowShape *transform_input_shape(const Transform *transform, const RowShape *output);
extern int transform_push_settings(const Revision *revision);

#endif
