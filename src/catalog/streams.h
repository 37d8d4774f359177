/*
 * The table incsync.streams.
 */
#ifndef INCSYNC_CATALOG_STREAMS_H
#define INCSYNC_CATALOG_STREAMS_H

#include "common/list.h"

#include "catalog/transforms.h"
#include "common/names.h"
#include "common/options.h"
#include "common/pattern.h"
#include "common/role.h"

/* The one reason in incsync.streams.left_out that is no trouble. */
#define HAS_OWN_STREAM "it has a stream of its own"

#define HAD_OWN_STREAM "its own stream is gone, and the next rediscovery adds it"

#define DYNAMIC_MODE "dynamic"

typedef enum Reload
{
	RELOAD_IF_CHANGED,
	RELOAD_ALWAYS,
	RELOAD_NEVER
} Reload;

/* Whether the source has been seen to keep a stream's key unique. */
typedef enum KeyRecord
{
	KEY_UNRECORDED, /* version 0.1.0 has defined the stream */
	KEY_UNIQUE,
	KEY_SHARED /* and that is accepted */
} KeyRecord;

typedef struct Stream
{
	int32 id;
	Oid owner;		 /* may be gone */
	Oid destination; /* may be gone; invalid for what is no table of this database */
	Options options;
	Revision *transform;	/* the published one, or NULL */
	List *key_columns;		/* with that of the tag; NIL if the rows have no key */
	List *compared_columns; /* in its place */
	KeyRecord key_record;
	List *source_columns; /* NIL in a group, and until the source table exists */
	List *source_types;
	List *excluded_columns;
	bool made_destination;
	bool is_unchecked; /* until its source table exists */
	bool is_cut_over;  /* only stream_save_cut_over saves it */

	bool is_group;
	int32 group_id;		 /* of a member's group, else 0 */
	List *overridden;	 /* the names of a member's own options */
	Reload reload;		 /* for a transform that is being published; not saved */
	bool is_one_of_many; /* members, for which its group sums up what is routine; not saved */
} Stream;

/* More members than this are summed up. */
#define FEW_MEMBERS 3

/* For a message that its group may sum up. */
static inline int
stream_notice_level(const Stream *stream)
{
	return stream->is_one_of_many ? DEBUG1 : NOTICE;
}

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

/* NULL unless its destination is a table of another server, which it then knows only by name. */
static inline const char *
stream_server(const Stream *stream)
{
	return stream_option(stream, OPT_DESTINATION_SERVER);
}

static inline bool
stream_is_consistent(const Stream *stream)
{
	return option_bool(&stream->options, OPT_CONSISTENT);
}

static inline bool
stream_copies_schema(const Stream *stream)
{
	return !option_is(&stream->options, OPT_COPY_SCHEMA, "none");
}

/* The group or stream that has the records of option copy_schema. */
static inline int32
stream_head_id(const Stream *stream)
{
	return stream->group_id != 0 ? stream->group_id : stream->id;
}

/* Whether a missing source table is waited for, rather than an error. */
static inline bool
stream_waits_for_table(const Stream *stream)
{
	return stream->group_id != 0 || option_bool(&stream->options, OPT_WAIT_FOR_TABLE);
}

static inline bool
stream_schema_policy_is(const Stream *stream, const char *policy)
{
	const char *given = stream_option(stream, OPT_ON_SCHEMA_CHANGE);

	return strcmp(given														 ? given
				  : stream->made_destination || stream_copies_schema(stream) ? "evolve"
																			 : "ignore",
				  policy) == 0;
}

extern Stream *stream_find(const char *name);
extern Stream *stream_get(const char *name);
extern Stream *stream_get_locked(const char *name);
extern Stream *stream_reload(int32 id);
extern Stream *stream_lock_and_reload(const Stream *stream);
extern List *streams_of_server(const char *server);
extern List *streams_of_same_source(const Stream *stream);
extern List *streams_with_slots(void);
extern List *streams_of_group(const Stream *group);
extern List *group_destinations(const Stream *group);
extern char *stream_names_as_array(const List *streams);
extern Stream *group_find_member(int32 group_id, const char *table);
extern List *groups_leaving_out(const Stream *stream);
extern List *streams_matching(const char *pattern);
extern List *streams_sharing_destination(const Stream *stream);
extern List *streams_sharing_tables(const Stream *stream, const List *names);
extern List *streams_pushing_to(const char *server, const List *names);
extern List *streams_sharing_path(const Stream *stream);
extern List *streams_writing_to(Oid table);
extern List *streams_of_children(const Stream *stream);
extern bool stream_is_uncommitted(const Stream *stream);
extern char *stream_table_name(const Stream *stream);
extern bool streams_have_same_table(const Stream *a, const Stream *b);
extern bool streams_do_the_same(const Stream *a, const Stream *b);
extern List *visible_stream_ids(void);
extern bool table_is_destination(Oid table);
extern bool owner_has_made_destination(const Stream *stream);

extern void stream_insert(Stream *stream);
extern void stream_update(const Stream *stream, const char *old_name);
extern void stream_save_source_columns(const Stream *stream);
extern void stream_save_key(const Stream *stream);
extern void stream_save_cut_over(const Stream *stream, bool is_cut_over);
extern void stream_require_not_cut_over(const Stream *stream);
extern char *group_load_left_out(const Stream *group);
extern void group_save_left_out(const Stream *group, const char *json);
extern void group_note_left_out(int32 group_id, const char *table, const char *reason);
extern void group_note_present(const Stream *member);
extern void stream_delete(const Stream *stream);

extern void stream_require_owner(const Stream *stream);
extern void stream_require_worker_owner(const Stream *stream);
extern RoleSwitch stream_act_as_owner(const Stream *stream);
extern char *stream_alter_command(const Stream *stream, OptionId id, const char *value);
extern void report_dropped_stream(void);

#endif
