/*
 * Option mask: which rule a column has, and what that makes of its values.
 */
#ifndef INCSYNC_SOURCE_MASK_H
#define INCSYNC_SOURCE_MASK_H

#include "source/table.h"

/* From the one that hides least. */
typedef enum MaskKind
{
	MASK_KEEP,
	MASK_HASH,
	MASK_CONSTANT,
	MASK_NULL
} MaskKind;

typedef struct Mask
{
	MaskKind kind;
	const char *pattern;  /* as typed */
	const char *constant; /* NULL for the other kinds */
	const char *secret;	  /* may be NULL while no row is read */
	bool names_column;	  /* without a wildcard */
} Mask;

/* Raises an error for a rule that makes no sense. json may be NULL. The result is for the next two.
 */
extern List *mask_rules_parse(const char *json, const char *secret);

/* NULL if none matches. A table without a name is one that a query reads. The second name may be
 * NULL. */
extern const Mask *mask_rule_for(const List *rules, const TableName *table, const char *name,
								 const char *original_name);

/* Whether a rule hides the column, or keeps it by its name. */
extern bool mask_rules_decide(const List *rules, const TableName *table,
							  const SourceColumn *column);

/* The patterns without a wildcard that match none of its columns. */
extern List *mask_rules_unmatched(const List *rules, const TableName *name,
								  const SourceTable *table);

/* Gives the table's columns their masks. */
extern void mask_columns(Reader *reader, SourceTable *table, const TableName *name,
						 const List *rules);

/* The table with its columns as they are once masked. It is the same one unless a type changes. */
extern SourceTable *masked_table(SourceTable *table);
extern SourceColumn *masked_column(SourceColumn *column);

/* For the text that the column's type prints, or NULL. */
extern char *mask_value(const SourceColumn *column, char *printed);

extern const char *mask_kind_name(MaskKind kind);

static inline bool
column_is_hashed(const SourceColumn *column)
{
	return column->mask != NULL && column->mask->kind == MASK_HASH;
}

/* Then nothing of its values need be read. */
static inline bool
column_is_replaced(const SourceColumn *column)
{
	return column->mask != NULL && column->mask->kind != MASK_HASH;
}

/* column may be NULL. role is what it is to its stream. */
extern void require_unmasked(const SourceColumn *column, const char *role, const char *reason);

#endif
