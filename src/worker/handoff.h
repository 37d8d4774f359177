/*
 * Having a background worker do a run.
 */
#ifndef INCSYNC_WORKER_HANDOFF_H
#define INCSYNC_WORKER_HANDOFF_H

#include "catalog/runs.h"
#include "schedule/shmem.h"
#include "worker/channel.h"

extern Outcome run_in_worker(const Stream *stream, const RunRequest *request);
extern void tend_logs_in_worker(const Stream *stream, LogTask task, const char *logs);
extern void start_in_worker(const Stream *stream, bool overwrite);
extern void note_lasting_effect(const Stream *stream);
extern void outcome_complete(Outcome *outcome, const Stream *stream);

#endif
