/*
 * Listing the transactions that are open at a source.
 */
#ifndef INCSYNC_SOURCE_ACTIVITY_H
#define INCSYNC_SOURCE_ACTIVITY_H

#include "source/cursor.h"
#include "source/state.h"

extern List *activity_list_transactions(const Cursor *cursor, const XidSnapshot *xids);

#endif
