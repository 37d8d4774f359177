/*
 * A query as a tree of the few operations whose changes can be worked out.
 *
 * Every column of the tree has a name of its own, so its SQL never qualifies one.
 */
#ifndef INCSYNC_DYNAMIC_ALGEBRA_H
#define INCSYNC_DYNAMIC_ALGEBRA_H

#include "nodes/parsenodes.h"

#include "schema/create.h"

/* A table that the query reads, however often. */
typedef struct Source
{
	Oid table;
	int number;
	List *attributes; /* the numbers of those that are read */
	const char *view; /* which calls them v1, v2 and so on */
	const char *log;
	Oid log_table;
	const char *changes; /* the name of its net changes in a refresh; NULL if there are none */
} Source;

typedef struct Column
{
	NewColumn definition;
	const char *sql; /* over the inputs of its operation */
} Column;

typedef enum Arithmetic
{
	BY_RECOMPUTING,
	BY_COUNT,
	BY_SUM,
	BY_AVERAGE
} Arithmetic;

typedef struct Aggregate
{
	Column *result;
	Arithmetic arithmetic;
	const char *operand; /* a column of the input, NULL in a row that does not count */
} Aggregate;

typedef enum OperationKind
{
	OP_TABLE,
	OP_SELECT, /* inner joins, a filter and a projection */
	OP_OUTER_JOIN,
	OP_UNION_ALL,
	OP_GROUP
} OperationKind;

typedef struct Operation
{
	OperationKind kind;
	List *inputs;
	List *columns;
	List *conditions;	   /* SQL */
	bool passes_inputs_on; /* in place of a projection */
	Source *source;
	bool keeps_unmatched[2]; /* of an outer join, by input */

	/* Of OP_GROUP, whose rows are stored. */
	List *keys;		  /* the first of its columns, which have the same names in the input */
	List *equalities; /* SQL for the operator of each */
	List *aggregates;
	const char *state;
} Operation;

typedef struct Algebra
{
	Operation *root;
	List *sources;
	List *groups; /* the OP_GROUPs, inner ones first */
	List *views;  /* the OIDs of those that it has looked into */
} Algebra;

extern Algebra *algebra_of_view(Oid view);

#endif
