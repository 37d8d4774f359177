/*
 * The table incsync.streams.
 */
#ifndef INCSYNC_STREAMS_H
#define INCSYNC_STREAMS_H

#include "nodes/pg_list.h"

#include "common/options.h"
#include "common/role.h"

typedef struct Stream
{
	int32 id;
	Oid owner;		 /* may be gone */
	Oid destination; /* may be gone */
	Options options;
	List *key_columns;
	List *source_columns;
} Stream;

static inline const char *
stream_option(const Stream *stream, OptionId id)
{
	return option_text(&stream->options, id);
}

static inline const char *
stream_name(const Stream *stream)
{
	return stream_option(stream, OPT_NAME);
}

extern Stream *stream_find(const char *name);
extern Stream *stream_get(const char *name);
extern Stream *stream_get_locked(const char *name);
extern Stream *stream_reload(int32 id);
extern List *streams_of_source(const char *source);
extern List *streams_sharing_destination(const Stream *stream);
extern bool table_is_destination(Oid table);

extern void stream_insert(Stream *stream);
extern void stream_update(const Stream *stream, const char *old_name);
extern void stream_delete(const Stream *stream);

extern void stream_require_owner(const Stream *stream);
extern RoleSwitch stream_act_as_owner(const Stream *stream);
extern char *stream_alter_command(const Stream *stream, OptionId id, const char *value);

#endif
