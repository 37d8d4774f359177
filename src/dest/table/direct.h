/*
 * Making checked rows for a table without the executor.  For use inside dest/table/.
 */
#ifndef INCSYNC_DEST_TABLE_DIRECT_H
#define INCSYNC_DEST_TABLE_DIRECT_H

#include "nodes/execnodes.h"

#include "dest/table/target.h"

typedef struct DirectWriter
{
	const Target *target;
	EState *estate;
	ResultRelInfo *result;

	/* From the first new row on, for each attribute; NULL if it has none, or receives values. */
	ExprState **defaults;
} DirectWriter;

extern DirectWriter direct_writer_open(const Target *target);
extern void direct_writer_close(DirectWriter *writer);
extern TupleTableSlot *direct_create_slot(const DirectWriter *writer);
extern void direct_complete_row(const DirectWriter *writer, TupleTableSlot *slot);
extern void direct_make_new_row(DirectWriter *writer, TupleTableSlot *slot, const Datum *values,
								const bool *nulls);

#endif
