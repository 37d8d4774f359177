/*
 * The triggers and change logs of version 0.1.0, of which each dynamic table had its own.
 */
#ifndef INCSYNC_DYNAMIC_PRIVATE_LOGS_H
#define INCSYNC_DYNAMIC_PRIVATE_LOGS_H

#include "commands/trigger.h"

#include "dynamic/netting.h"

extern char *private_trigger_name(int32 stream_id);
extern void log_change_privately(FmgrInfo *function, const TriggerData *event);
extern int64 private_log_read(Oid log_id, Snapshot snapshot, TupleDesc columns, Netting *netting);

#endif
