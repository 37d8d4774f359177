/*
 * Adding up the weights of equal rows, and leaving out those that cancel each other.
 */
#ifndef INCSYNC_DYNAMIC_NETTING_H
#define INCSYNC_DYNAMIC_NETTING_H

#include "access/tupdesc.h"
#include "utils/tuplestore.h"

typedef struct Netting Netting;

typedef struct NetRows
{
	Tuplestorestate *rows;
	TupleDesc columns;
	int64 rows_added;
	bool is_complete; /* else a row may be there more than once */
} NetRows;

extern Netting *netting_begin(TupleDesc columns);
extern void netting_add(Netting *netting, Datum *values, bool *nulls);
extern NetRows netting_end(Netting *netting);

#endif
