/*
 * Reading a change log from a reader's position, and deleting what all have read.
 */
#ifndef INCSYNC_DYNAMIC_LOG_ROWS_H
#define INCSYNC_DYNAMIC_LOG_ROWS_H

#include "catalog/change_logs.h"
#include "dynamic/netting.h"
#include "utils/snapshot.h"

extern LogPosition *position_of(Snapshot snapshot);
extern int64 log_read(const LogReader *reader, Snapshot snapshot, Netting *netting);
extern int64 log_count_pending(const LogReader *reader, int64 limit);
extern bool log_may_have(Oid source, int64 changes);
extern void log_trim(Oid source);
extern bool log_try_to_truncate(Oid source);

#endif
