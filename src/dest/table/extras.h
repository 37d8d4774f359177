/*
 * Finding the stored rows that the source lacks, and removing them.
 */
#ifndef INCSYNC_DEST_TABLE_EXTRAS_H
#define INCSYNC_DEST_TABLE_EXTRAS_H

#include "common/sink.h"
#include "dest/table/removal.h"
#include "dest/table/statements.h"

/* Write the source's keys to the sink.  Once it is finished, tally has the result. */
typedef struct Extras
{
	Sink sink;
	RowTally tally;
	bool unmarks_present; /* clear the mark of a soft delete from keys that the source has */

	Suspects *suspects;	  /* as in CompareRequest */
	const Target *target; /* with a shape of only the key */
	const Target *whole_target;
	const List *conditions;
	MemoryContext memory;
	TupleDesc descriptor;
	Tuplestorestate *keys; /* first the source's, then the extra ones */
} Extras;

extern Extras *extras_open(const Target *target, const Target *whole_target,
						   const List *conditions);
extern int64 extras_remove(Extras *extras, Remover *remover);
extern void extras_close(Extras *extras);

#endif
