/*
 * Which options a member takes from its group.
 */
#ifndef INCSYNC_STREAM_INHERIT_H
#define INCSYNC_STREAM_INHERIT_H

#include "catalog/streams.h"

extern void member_inherit(Stream *member, const Stream *group, const List *columns,
						   const bool *changed);
extern void member_override(Stream *member, const Stream *group, const List *columns);
extern bool member_has_lost_cursor(const Stream *member, const List *columns);
extern bool member_uses_fallback(const Stream *group, const List *columns);

#endif
