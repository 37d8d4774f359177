/*
 * Advancing a destination's sequences past the values that were copied.
 */
#ifndef INCSYNC_SINK_SEQUENCES_H
#define INCSYNC_SINK_SEQUENCES_H

#include "sink/target.h"

extern void sequences_advance(const Target *target, const List *column_names);

#endif
