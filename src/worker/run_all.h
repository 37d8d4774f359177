/*
 * Running several streams, one after the other, in the order of their dependencies.
 */
#ifndef INCSYNC_WORKER_RUN_ALL_H
#define INCSYNC_WORKER_RUN_ALL_H

#include "catalog/streams.h"

/* Results are the text form of an incsync.run_result. */
extern List *run_all(const char *pattern, bool raises_error);
extern char *run_group(const Stream *group, bool overwrite, const char *options);
extern char *run_with_group(const Stream *member, const char *options);
extern ErrorData *try_to_run(const Stream *stream);

/* As incsync_run does without overwrite. */
extern char *run_any(const Stream *stream, const char *options);

#endif
