/*
 * Option copy_schema: comparing the definitions of a source with those here, and following them.
 *
 * An object of the source is an original, and its like at the destination a copy.
 * "Here" is that database, whether it is this one or a destination server.
 */
#ifndef INCSYNC_MIRROR_MIRROR_H
#define INCSYNC_MIRROR_MIRROR_H

#include "catalog/streams.h"

/* What a stream makes of its source table. */
typedef struct Counterpart
{
	Stream *stream;
	bool
		is_neighbour; /* it is no part of this mirror, whose objects may still refer to its table */
	bool is_unreadable; /* so that its table is left as it is */
	bool is_loaded;
	bool is_untouched; /* it has yet to write a row */

	/* Set by MirrorRequest.describe. */
	bool is_reshaped; /* its rows are not the source's, so that they may break its constraints */
	bool selects_columns;
	List *columns; /* then the names of those that it passes on as they are */
	List *masked;  /* its SourceColumns that have a mask */
} Counterpart;

typedef struct MirrorRequest MirrorRequest;

struct MirrorRequest
{
	const Stream *head;							/* a group, or a stream that is no member */
	void (*describe)(Counterpart *counterpart); /* as the owner */

	int32 only_stream; /* for mirror_compare: the id of a member, or 0 */

	/* The rest is for mirror_follow. */
	void (*commit)(const MirrorRequest *request); /* may be NULL */
	void (*warn)(const MirrorRequest *request, char *message, const char *hint);
	void (*remove_member)(const Stream *member); /* NULL while a round relies on the members */
	void (*check_successor)(const Stream *member, List *columns); /* as in run/methods.h */
	/* Each helper is to call mirror_help_build. NULL if there can be none. */
	void (*start_helpers)(const MirrorRequest *request, const List *statements);
	void (*stop_helpers)(const MirrorRequest *request);
	void *argument;
	bool is_after_rows;
	List *loaded_tables; /* as SQL, the destinations that have just got all their rows */
	bool is_cut_over;

	/* The error of a row that the source has, and its stream; or NULL. */
	const ErrorData *refusal;
	int32 refused_stream;
};

/* A row of incsync_schema_diff. */
typedef struct Difference
{
	const char *object;
	const char *kind;
	const char *change;
	const char *statement; /* may be NULL, like the next */
	const char *detail;
	bool is_harmless; /* to an application that moves to the copy */
} Difference;

/* Both as SQL. */
typedef struct SequencePair
{
	char *original;
	char *copy;
} SequencePair;

typedef struct MirrorReport
{
	List *differences;
	List *sequences;
	List *plain_streams; /* the ids of those whose columns are their table's, and so have been
							compared */
	List *for_cut_over;	 /* descriptions of what only that makes */
} MirrorReport;

/* These act as the owner by themselves. */
extern MirrorReport mirror_compare(const MirrorRequest *request);

/* Returns whether it has changed any definition, or any stream. */
extern bool mirror_follow(const MirrorRequest *request);

/* For a request that commits. */
extern void mirror_help_build(const MirrorRequest *request, const List *statements);

/* As the owner.  Whether either side has changed since mirror_follow. */
extern bool mirror_is_behind(const Stream *head, bool *source_has_changed);

/* As the owner, for a column of a stream's source table. */
extern bool mirror_has_seen_column(const Stream *stream, Oid table, AttrNumber number,
								   const char *name, const char *type);

/* Whether a column of its destination had just the type of its original, when that was last seen.
 */
extern bool mirror_has_type_of_column(const Stream *stream, const char *name);

extern bool mirror_follows_table(int32 head_id, const char *table);

#endif
