/*
 * The trigger and the change log of a table, which all dynamic tables that read it share.
 */
#ifndef INCSYNC_DYNAMIC_LOG_H
#define INCSYNC_DYNAMIC_LOG_H

#include "catalog/change_logs.h"

/* The columns of a log. */
enum
{
	LOG_XID = 1, /* of the top transaction, in 64 bits; it has an index */
	LOG_COMMAND,
	LOG_FILE,	/* that the table or partition had then */
	LOG_BEFORE, /* a row of the source's type, in which the columns that no one reads are NULL */
	LOG_AFTER,
	LOG_COLUMNS = LOG_AFTER
};

extern char *log_name(Oid source);
extern char *log_trigger_name(Oid source);
extern Oid log_find(Oid source);
extern char *trigger_version(Oid table, const char *name);
extern bool trigger_always_fires(Oid source, const char *name);

extern void log_expect_reader(Oid source);
extern bool log_is_expected(Oid source);
extern bool log_has_attributes(Oid source, const List *attributes);
extern bool log_is_locked_here(Oid source);
extern void log_provide(Oid source, const List *attributes);
extern void log_add_reader(Oid source, int32 stream_id, Oid view, List *attributes);
extern void log_remove_reader(const LogReader *reader);
extern void log_tidy(Oid source, bool may_wait);
extern void logs_tidy_after_drop(void);

#endif
