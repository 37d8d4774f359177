/*
 * The index by which a destination's rows are found.
 */
#ifndef INCSYNC_DEST_TABLE_KEY_H
#define INCSYNC_DEST_TABLE_KEY_H

#include "dest/table/target.h"

extern bool target_try_key_index(Target *target);
extern void target_find_key_index(Target *target);
extern void target_check_unique_indexes(const Target *target);
extern List *target_primary_key(const Target *target);
extern List *indexed_columns(const Stream *stream);

#endif
