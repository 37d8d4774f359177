/*
 * How the rows of a transform come from those of its input.
 */
#ifndef INCSYNC_TRANSFORM_LINEAGE_H
#define INCSYNC_TRANSFORM_LINEAGE_H

#include "nodes/parsenodes.h"

typedef struct Lineage
{
	bool reads_input;
	bool may_filter;
	bool may_repeat;
	List *origins; /* for each output, the number of the input column that it passes on, or 0 */
} Lineage;

extern Lineage lineage_of_transform(Query *query);

#endif
