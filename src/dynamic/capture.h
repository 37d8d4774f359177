/*
 * What a dynamic table needs for incremental refreshes, and whether that can be trusted.
 */
#ifndef INCSYNC_DYNAMIC_CAPTURE_H
#define INCSYNC_DYNAMIC_CAPTURE_H

#include "catalog/change_logs.h"
#include "catalog/streams.h"
#include "dynamic/query/algebra.h"

extern void capture_name_objects(const Stream *stream, const Algebra *algebra);
extern char *capture_layout(const Stream *stream, const Algebra *algebra);
extern bool capture_has_columns(const Stream *stream, const Algebra *algebra);
extern const LogReader *capture_reader_of(const List *readers, const Source *source);
extern bool capture_is_intact(const Stream *stream, const Algebra *algebra);
extern void capture_create(const Stream *stream, const Algebra *algebra);
extern void capture_index_state(const Algebra *algebra, const Operation *stored);
extern List *capture_drop(const Stream *stream);
extern void capture_tidy(const List *tables);
extern void capture_drop_private_logs(const Stream *stream);
extern void capture_share_logs(const Stream *stream);
extern char *capture_source_storage(const List *sources, const char *trigger, bool *is_telling);
extern char *capture_own_storage(const Stream *stream);

#endif
