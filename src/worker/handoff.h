/*
 * Having a background worker do a run, and waiting for it.
 */
#ifndef INCSYNC_HANDOFF_H
#define INCSYNC_HANDOFF_H

#include "catalog/streams.h"

extern char *run_in_worker(const Stream *stream, bool overwrite, const char *options);

#endif
