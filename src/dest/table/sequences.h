/*
 * Advancing a destination's sequences past the values that were copied.
 */
#ifndef INCSYNC_DEST_TABLE_SEQUENCES_H
#define INCSYNC_DEST_TABLE_SEQUENCES_H

#include "dest/table/target.h"

extern void sequences_advance(const Target *target, const List *column_names);

#endif
