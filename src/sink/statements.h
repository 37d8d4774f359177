/*
 * The SQL that writes a destination table.
 */
#ifndef INCSYNC_STATEMENTS_H
#define INCSYNC_STATEMENTS_H

#include "sink/target.h"

/*
 * The statements read staged rows from a tuplestore of this name.  It has the
 * columns of the shape, named by number, and one more bigint, the tag.
 */
#define STAGE_NAME "incsync_rows"

typedef enum RowState
{
	ROW_NEW,
	ROW_CHANGED,
	ROW_UNCHANGED,
	ROW_IDENTITY_DIFFERS /* in a GENERATED ALWAYS column, which no UPDATE can set */
} RowState;

extern TupleDesc stage_descriptor(const RowShape *shape);
extern char *compare_statement(const Target *target);
extern char *insert_statement(const Target *target, bool on_conflict);

#endif
