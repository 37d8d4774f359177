/*
 * Keeping a group's members in step with the tables of its source, and waking streams that wait.
 */
#ifndef INCSYNC_STREAM_REDISCOVER_H
#define INCSYNC_STREAM_REDISCOVER_H

#include "run/methods.h"

/* A row of incsync_rediscover. */
typedef struct Discovery
{
	const char *stream;
	const char *table;
	const char *change;
	const char *detail; /* may be NULL */
} Discovery;

extern List *rediscover(const Stream *stream, bool adopts_tables);
extern void rehearse_successor(const Stream *member, List *columns);
extern List *discovery_warnings(const List *discoveries);
extern Next update_definition_for_run(Attempt *attempt);

#endif
