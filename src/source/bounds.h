/*
 * Finding the values at which to cut some rows of a source into parts of about equal size.
 */
#ifndef INCSYNC_SOURCE_BOUNDS_H
#define INCSYNC_SOURCE_BOUNDS_H

#include "source/table.h"

typedef struct BoundsRequest
{
	const SourceTable *table;
	const SourceColumn *column;
	const List *conditions;
	bool is_whole_table;
	int64 fewest_rows; /* that are worth cutting */
	int64 most_rows;   /* to look at */
} BoundsRequest;

/* In the order of the column. */
typedef struct KeySample
{
	List *values; /* with like work between each two; NIL if there are too few rows */
	int64 rows;	  /* that they stand for */
} KeySample;

extern KeySample key_sample_take(Reader *reader, const BoundsRequest *request);
extern List *key_sample_bounds(const KeySample *sample, int parts);

#endif
