/*
 * Statements on a table that Citus has distributed. For use inside dest/table/.
 */
#ifndef INCSYNC_DEST_TABLE_SHARDS_H
#define INCSYNC_DEST_TABLE_SHARDS_H

#include "tcop/dest.h"
#include "utils/tuplestore.h"

#include "dest/table/target.h"

extern int64 target_execute(const Target *target, Tuplestorestate *stage, TupleDesc descriptor,
							const char *sql, DestReceiver *dest);

#endif
