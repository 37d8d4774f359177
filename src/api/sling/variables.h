/*
 * Sling's variables: filling them in, or leaving those that a stream has too.
 */
#ifndef INCSYNC_API_SLING_VARIABLES_H
#define INCSYNC_API_SLING_VARIABLES_H

#include "api/sling/replication.h"

/* Each raises an error for a variable that would stay without a value.  The texts may be NULL. */
extern char *sling_fill_object(SlingStream *stream, const char *object, bool names_table);
extern char *sling_fill_query(SlingStream *stream, const char *sql, List **notes);
extern char *sling_fill_filter(SlingStream *stream, const char *where);

#endif
