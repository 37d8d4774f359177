/*
 * The index by which a destination's rows are found.
 */
#ifndef INCSYNC_SINK_KEY_H
#define INCSYNC_SINK_KEY_H

#include "sink/target.h"

extern bool target_try_key_index(Target *target);
extern void target_find_key_index(Target *target);
extern void target_check_unique_indexes(const Target *target);
extern List *target_primary_key(const Target *target);
extern List *indexed_columns(const Stream *stream);

#endif
