/*
 * What algebra.c and aggregates.c share while they translate a query.
 */
#ifndef INCSYNC_DYNAMIC_TRANSLATION_H
#define INCSYNC_DYNAMIC_TRANSLATION_H

#include "dynamic/algebra.h"

typedef struct Translation
{
	Algebra algebra;
	List *column_names; /* as Strings */
	int selects;
	int ordered_selects;
} Translation;

/* One SELECT. */
typedef struct Level
{
	Translation *translation;
	const struct Level *outer;
	Query *query;
	Operation **relations; /* by range table index */

	/* While the clauses that follow GROUP BY are translated. */
	Operation *group;
	bool has_ordered_input;
	List *key_expressions;
	List *aggregate_expressions;
} Level;

/* In translation.c. */
extern Operation *make_operation(OperationKind kind, List *inputs);
extern Column *add_operation_column(Translation *translation, Operation *operation,
									NewColumn definition, const char *sql);
extern NewColumn definition_of(const Node *expression);
extern Column *add_computed(Translation *translation, Operation *operation, Node *expression);
extern Node *var_of(const Column *column);

/* In aggregates.c. */
extern Operation *make_group(Translation *translation, Operation *input);
extern Operation *make_distinct(Translation *translation, Operation *input);
extern Node *add_grouping(Level *level, Node *expression);
extern Node *resolve_groups(Node *node, Level *level);

#endif
