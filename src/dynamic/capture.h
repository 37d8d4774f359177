/*
 * The triggers, change logs and stored groups of a dynamic table.
 */
#ifndef INCSYNC_DYNAMIC_CAPTURE_H
#define INCSYNC_DYNAMIC_CAPTURE_H

#include "catalog/streams.h"
#include "dynamic/algebra.h"

extern void capture_name_objects(const Stream *stream, const Algebra *algebra);
extern char *capture_layout(const Stream *stream, const Algebra *algebra);
extern bool capture_is_intact(const Stream *stream, const Algebra *algebra);
extern void capture_create(const Stream *stream, const Algebra *algebra);
extern void capture_drop(const Stream *stream);
extern char *capture_source_storage(const Stream *stream, const Algebra *algebra, bool *is_telling);
extern char *capture_own_storage(const Stream *stream);

#endif
