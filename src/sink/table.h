/*
 * The sinks that write a table.
 */
#ifndef INCSYNC_SINK_TABLE_H
#define INCSYNC_SINK_TABLE_H

#include "sink/sink.h"
#include "sink/target.h"

/* Without merging, a key that is stored already raises a unique violation. */
extern Sink *staged_sink_open(const Target *target, RowFocus *focus, bool merge);

/* Never merges. */
extern bool bulk_load_is_possible(const Target *target);
extern Sink *bulk_sink_open(const Target *target);

#endif
