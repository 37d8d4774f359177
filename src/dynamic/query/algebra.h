/*
 * A query as a graph of the few operations whose changes can be worked out.
 *
 * Every column has a name of its own, so SQL never qualifies one.  An operation may be the input
 * of several others.  dynamic/README says how the parts of a query map to operations.
 */
#ifndef INCSYNC_DYNAMIC_QUERY_ALGEBRA_H
#define INCSYNC_DYNAMIC_QUERY_ALGEBRA_H

#include "nodes/parsenodes.h"

#include "schema/create.h"

/* A table that the query reads, however often. */
typedef struct Source
{
	Oid table;
	int number;
	List *attributes;	 /* the numbers of those that are read */
	const char *view;	 /* which calls them v1, v2 and so on */
	const char *changes; /* the name of its net changes in a refresh; NULL if there are none */
} Source;

typedef struct Column
{
	NewColumn definition;
	int number;		  /* the varattno by which expressions refer to it */
	Node *expression; /* over the inputs of its operation; NULL if it is not computed */
	const char *sql;  /* the same */
	bool returns_set;
	AttrNumber attribute; /* if it is a table's */
} Column;

typedef enum Arithmetic
{
	BY_RECOMPUTING,
	BY_COMPARING, /* min, max, bool_and and bool_or */
	BY_COUNT,
	BY_SUM,
	BY_AVERAGE
} Arithmetic;

typedef struct Aggregate
{
	Column *result;
	Arithmetic arithmetic;
	Column *operand;		/* of the input, for a total; NULL in a row that does not count */
	bool mixes_scales;		/* it sums a choice between numbers */
	bool is_known_if_empty; /* as NULL, or 0 for a count */

	/* For BY_COMPARING: the aggregate over the rows that come and go, and SQL for "beats". */
	Column *gained;
	Column *lost;
	const char *comparison;
} Aggregate;

typedef enum OperationKind
{
	OP_TABLE,
	OP_ROWS,   /* a function, VALUES, or a subquery that reads no table */
	OP_SELECT, /* inner joins, a filter and a projection */
	OP_OUTER_JOIN,
	OP_SEMI_JOIN, /* the rows of its first input, by whether they have a partner in the second */
	OP_UNION_ALL,

	/* These store rows. */
	OP_GROUP,
	OP_WINDOW,
	OP_LIMIT,
	OP_CLOCK /* one row, of values that depend on the time */
} OperationKind;

/* An input of OP_SELECT that has one row, which only its conditions read. */
typedef struct Bound
{
	int input;
	List *twins;	 /* Columns, for another value of the input's outputs */
	List *crossings; /* Columns: disjoint cases in which the conditions do not hold for the twins */
} Bound;

typedef struct Operation
{
	OperationKind kind;
	List *inputs;
	List *columns;		   /* those that it adds */
	bool passes_inputs_on; /* their columns, before its own */
	bool is_single_row;
	List *conditions;

	Source *source;			 /* of OP_TABLE */
	Node *rows;				 /* of OP_ROWS: a SubLink */
	List *branches;			 /* of OP_UNION_ALL: for each input, what feeds each column */
	bool keeps_unmatched[2]; /* of OP_OUTER_JOIN and OP_SEMI_JOIN, by input */
	bool keeps_matched;		 /* of OP_SEMI_JOIN.  If it keeps all, its column tells them apart. */

	/* Of a join of two inputs: conditions that follow from the others unless a column is NULL. */
	List *hints;
	List *hint_columns; /* of the second input */

	List *keys;		  /* Columns of the input that make a group, or the partition of a window */
	List *aggregates; /* of OP_GROUP, whose columns are its keys and then their results */

	/* Of OP_LIMIT. */
	Node *order;
	int64 offset;
	int64 count;
	bool with_ties;

	/* Once the translation is finished. */
	List *outputs; /* the columns that anything reads */
	List *conditions_sql;
	List *hints_sql;
	const char *rows_sql; /* FROM items */
	const char *order_sql;
	List *bounds;

	/* In a refresh. */
	const char *state;
	const char *changes;
	bool has_staged_changes;

	/* For the pass that is under way: decorrelate.c and finish.c. */
	bool is_correlated;
	int readers;
	List *carried;
	Bitmapset *needed;
} Operation;

/* Columns by which a refresh looks for rows of a table, or for stored rows. */
typedef struct Lookup
{
	const Operation *in;
	List *columns;
} Lookup;

typedef struct Algebra
{
	List *obstacles; /* phrases; if there are any, only sources and lookups are of use */
	Operation *root;
	List *result; /* its Columns, in the query's order */
	List *stamps; /* those of them that are the time of a row's last change, with their SQL */
	List *sources;
	List *operations; /* each after its inputs */
	List *stored;	  /* those of them that store rows */
	List *lookups;

	List *views; /* the OIDs of those that it has looked into */
} Algebra;

extern Algebra *algebra_of_view(Oid view);
extern List *operations_under(Operation *operation);
extern bool operation_is_stored(const Operation *operation);
extern bool operation_is_constant(const Operation *operation);
extern List *missing_indexes(const Algebra *algebra);

#endif
