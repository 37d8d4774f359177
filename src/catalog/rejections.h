/*
 * The table incsync.rejections, which users see as incsync.rejected.
 */
#ifndef INCSYNC_CATALOG_REJECTIONS_H
#define INCSYNC_CATALOG_REJECTIONS_H

#include "catalog/streams.h"

typedef struct Rejection
{
	char *source_key; /* see run/quarantine.c */
	const char *key;  /* JSON, like the next; may be NULL */
	const char *data;
	int sqlstate;
	const char *message;
	int64 run_id;
} Rejection;

/* In place of any with its source_key. */
extern void rejection_save(const Stream *stream, const Rejection *rejection);
extern void rejection_delete(const Stream *stream, char *source_key);
extern void rejections_delete_all(const Stream *stream);

extern List *rejections_load_source_keys(const Stream *stream);

/* As in messages, of the first few that have one. */
extern List *rejections_sample_keys(const Stream *stream);

/* For a group, those of its members. */
extern int64 rejections_count(const Stream *stream);

#endif
