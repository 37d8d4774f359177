/*
 * The SQL for destinations that keep more than the latest row of each key.
 */
#ifndef INCSYNC_DEST_TABLE_HISTORY_H
#define INCSYNC_DEST_TABLE_HISTORY_H

#include "dest/table/target.h"

extern List *current_row_conditions(const Target *target);
extern char *history_compare_statement(const Target *target, bool is_audit);
extern char *close_versions_statement(const Target *target);
extern char *history_remove_statement(const Target *target, bool only_marks, const char *where);
extern bool history_may_have_truncates(const Target *target);
extern char *last_version_is_current_sql(const Target *target);
extern char *end_versions_statement(const Target *target);
extern char *take_back_versions_statement(const Target *target);
extern char *truncate_event_statement(const Target *target);
extern char *truncate_index_statement(const Target *target);

#endif
