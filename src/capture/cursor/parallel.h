/*
 * Running the ranges of a pass in several workers.
 */
#ifndef INCSYNC_CAPTURE_CURSOR_PARALLEL_H
#define INCSYNC_CAPTURE_CURSOR_PARALLEL_H

#include "run/run.h"

typedef struct Ranges Ranges;

/* Both are in the current memory context, and NULL if there is no range to read. */
extern Ranges *ranges_begin(Attempt *attempt);
extern Ranges *ranges_join(Attempt *attempt);

extern bool ranges_choose(Ranges *ranges, Chunk *chunk);
extern void ranges_save_position(Ranges *ranges, const Chunk *chunk);
extern void ranges_end(Ranges *ranges, bool are_done);

#endif
