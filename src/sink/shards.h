/*
 * Statements on a table that Citus has distributed. For use inside sink/.
 */
#ifndef INCSYNC_SINK_SHARDS_H
#define INCSYNC_SINK_SHARDS_H

#include "tcop/dest.h"
#include "utils/tuplestore.h"

#include "sink/target.h"

extern int64 target_execute(const Target *target, Tuplestorestate *stage, TupleDesc descriptor,
							const char *sql, DestReceiver *dest);

#endif
