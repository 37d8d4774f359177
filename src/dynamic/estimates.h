/*
 * Telling the planner about the staged rows of a refresh.
 */
#ifndef INCSYNC_DYNAMIC_ESTIMATES_H
#define INCSYNC_DYNAMIC_ESTIMATES_H

#include "access/htup.h"
#include "access/tupdesc.h"
#include "common/list.h"
#include "utils/tuplestore.h"

typedef struct Step
{
	const char *name;
	Tuplestorestate *rows;
	TupleDesc columns;
	HeapTuple *statistics; /* by column; NULL until the planner asks */
	MemoryContext memory;
} Step;

extern void plan_with_estimates(const List *steps, void (*work)(void *), void *argument);

#endif
