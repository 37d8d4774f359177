/*
 * The tables incsync.change_logs and incsync.change_log_readers.
 */
#ifndef INCSYNC_CATALOG_CHANGE_LOGS_H
#define INCSYNC_CATALOG_CHANGE_LOGS_H

#include "common/list.h"

/* A snapshot, by 64-bit transaction ids.  The changes that it sees have been applied. */
typedef struct LogPosition
{
	int64 next_xid;
	int64 own_xid;
	int64 own_command; /* the first of that transaction that it does not see */
	int nrunning;
	int64 *running;
} LogPosition;

/* A dynamic table, as one of those that read a table. */
typedef struct LogReader
{
	Oid source;
	int32 stream_id;
	Oid view; /* it is gone if this is */
	List *attributes;
	char *trigger_version;
	LogPosition *position; /* NULL if its next refresh needs no changes */
} LogReader;

extern bool change_log_load(Oid source, List **attributes);
extern void change_log_save(Oid source, const List *attributes);
extern void change_log_delete(Oid source);
extern List *change_log_sources(void);
extern List *readers_of_source(Oid source);
extern List *readers_of_stream(int32 stream_id);
extern void reader_insert(const LogReader *reader);
extern void reader_delete(const LogReader *reader);
extern void readers_save_position(int32 stream_id, const LogPosition *position);

#endif
