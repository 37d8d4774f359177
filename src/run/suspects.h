/*
 * The keys that have differed in each of several comparisons.
 */
#ifndef INCSYNC_RUN_SUSPECTS_H
#define INCSYNC_RUN_SUSPECTS_H

#include "executor/tuptable.h"

#include "common/batch.h"

typedef struct Suspects Suspects;

/* It lasts as long as the current memory context. Until the first comparison has ended, any key is
 * one. */
extern Suspects *suspects_create(void);
extern void suspects_end_comparison(Suspects *suspects);

/* For a staged row of that shape that differs. Returns whether it has every time. suspects may be
 * NULL. */
extern bool suspects_note(Suspects *suspects, const RowShape *shape, TupleTableSlot *row);
extern bool suspects_note_hash(Suspects *suspects, uint32 hash);

#endif
