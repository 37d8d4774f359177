/*
 * What the files of this folder share while they translate a query.
 *
 * An expression of the query goes through up to three steps.  It is resolved: its Vars come to
 * stand for Columns.  After GROUP BY, it is then put in terms of keys and aggregates.  Last it is
 * attached to the OP_SELECT that will compute it: each subquery and window function becomes an
 * operation below that, and leaves a Var.
 */
#ifndef INCSYNC_DYNAMIC_QUERY_TRANSLATION_H
#define INCSYNC_DYNAMIC_QUERY_TRANSLATION_H

#include "dynamic/query/algebra.h"
#include "dynamic/query/expressions.h"

typedef struct Translation
{
	Algebra algebra;
	List *column_names; /* as Strings */
	List *ctes;			/* those that are translated */
	int selects;
	int ordered_selects;
} Translation;

/* One SELECT. */
typedef struct Level
{
	Translation *translation;
	struct Level *outer;
	Query *query;
	Operation **relations; /* by range table index */
	List **columns;		   /* the same, but for tables.  That of a whole row comes last. */
	Bitmapset *whole_rows; /* the indexes of the relations that are read as such */
	bool has_ordered_input;
	List *windows;

	Operation *group;
	bool is_after_grouping; /* for the expression at hand */
	List *key_expressions;
	List *aggregate_expressions;
	List *grouping_calls; /* Columns, whose expressions are GroupingFuncs */
} Level;

/* operations.c */
extern void note_obstacle(Translation *translation, const char *construct);
extern Operation *make_operation(OperationKind kind, List *inputs);
extern Operation *make_passing(List *inputs);
extern Operation *make_left_join(Operation *left, Operation *right);
extern Operation *make_projection(Translation *translation, Operation *input, const List *columns);
extern Operation *move_down(Operation *operation);
extern Operation *take_rows(Operation *select);
extern Column *make_column(Translation *translation, NewColumn definition, Node *expression);
extern Column *add_operation_column(Translation *translation, Operation *operation,
									NewColumn definition, Node *expression);
extern Column *add_computed(Translation *translation, Operation *operation, Node *expression);
extern Node *compute_below(Translation *translation, Operation *select, NewColumn definition,
						   Node *expression);
extern NewColumn definition_of(const Node *expression);
extern NewColumn definition_of_type(Oid type);
extern Node *var_of(const Column *column);
extern List *vars_of(const List *columns);
extern List *visible_columns(const Operation *operation);
extern Bitmapset *numbers_of(const List *columns);
extern Bitmapset *input_numbers(const Operation *operation);
extern Column *find_column(const List *columns, int number);
extern Bitmapset *columns_read_by(const Operation *operation);
extern Bitmapset *columns_read_under(Operation *operation);
extern void replace_in_operation(Operation *operation, Replacer replace, void *context);

/* select.c */
extern Operation *translate_query(Translation *translation, Level *outer, Query *query);
extern void count_selects(Translation *translation, int count);

/* from.c */
extern Operation *translate_relation(Level *level, Operation *select, int index);
extern void add_from_clause(Level *level, Operation *select);

/* resolve.c */
extern Bitmapset *find_whole_rows(Query *query);
extern Node *resolve(Level *level, Node *expression);
extern Node *resolve_output(Level *level, Node *expression);
extern Node *resolve_within(Level *level, Query *subquery);
extern Node *attach(Level *level, Operation *operation, Node *resolved);
extern Node *attach_as_input(Level *level, Operation *select, Node *resolved);
extern List *add_plain_conditions(Level *level, Operation *select, Node *resolved);
extern void add_subquery_conditions(Level *level, Operation *select, const List *conjuncts);

/* aggregates.c */
extern bool can_be_key(const Column *column);
extern void add_key(Translation *translation, Operation *operation, Column *column);
extern Operation *make_distinct(Translation *translation, Operation *input);
extern Column *add_count(Translation *translation, Operation *group, Node *filter);
extern Node *add_grouping(Level *level, Node *expression);
extern Node *resolve_groups(Node *node, Level *level);

/* grouping_sets.c */
extern Node *add_grouping_call(Level *level, GroupingFunc *call);
extern void expand_sets(Level *level);

/* setops.c */
extern Operation *make_union_all(List *inputs);
extern Operation *translate_set_operation(Level *level, Node *node);

/* windows.c */
extern Node *attach_window(Level *level, Operation *select, const WindowFunc *call);
extern Node *order_template(const List *clauses, const List *values);
extern Operation *make_window(Operation *input);
extern Node *add_window_count(Translation *translation, Operation *window, const char *call,
							  Node *order);
extern void limit_by_window(Translation *translation, Operation *limit);

/* subqueries.c */
extern Node *attach_subquery(Level *level, Operation *select, const SubLink *link);
extern bool filter_by_subquery(Level *level, Operation *select, Node *conjunct);

/* decorrelate.c */
extern void decorrelate(Translation *translation, Operation *join);
extern bool join_aggregates(Translation *translation, Operation *left, Operation *right);

/* clock.c */
extern Node *stamp_of(const Operation *operation, int number);
extern void add_clocks(Translation *translation, Operation *root);
extern void find_bounds(Translation *translation, Operation *select);

/* lookups.c */
extern List *find_lookups(const List *operations);

#endif
