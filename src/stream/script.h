/*
 * Writing the definitions of streams as SQL.
 */
#ifndef INCSYNC_STREAM_SCRIPT_H
#define INCSYNC_STREAM_SCRIPT_H

#include "nodes/pg_list.h"

/* Statements, for the current user's streams that match, in an order in which they can be run. */
extern List *script_of_streams(const char *pattern);

#endif
