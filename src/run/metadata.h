/*
 * The columns _incsync_*, which say where a stored row comes from.
 */
#ifndef INCSYNC_RUN_METADATA_H
#define INCSYNC_RUN_METADATA_H

#include "run/methods.h"
#include "schema/create.h"

#define TAG_COLUMN "_incsync_source"
#define DELETED_AT_COLUMN "_incsync_deleted_at"
#define SYNCED_AT_COLUMN "_incsync_synced_at"
#define COMMITTED_AT_COLUMN "_incsync_committed_at"
#define OP_COLUMN "_incsync_op"
#define SEQ_COLUMN "_incsync_seq"
#define VALID_FROM_COLUMN "_incsync_valid_from"
#define VALID_TO_COLUMN "_incsync_valid_to"

/* Values of OP_COLUMN. */
#define OP_FIRST_COPY "r"
#define OP_INSERT "c"
#define OP_UPDATE "u"
#define OP_DELETE "d"
#define OP_TRUNCATE "t"

typedef enum Metadata
{
	META_TAG,
	META_DELETED_AT,

	/* These are stamps: they are set when a row is written, and never make it differ. */
	META_SYNCED_AT,
	META_RUN_ID,
	META_COMMITTED_AT,
	META_OP,
	META_VALID_FROM,
	META_VALID_TO,
	META_SEQ, /* set by its default */
	METADATA_COUNT
} Metadata;

extern const NewColumn *metadata_column(Metadata id);
extern const char *metadata_needed_by(const Stream *stream, Metadata id);
extern bool metadata_is_filled(const Stream *stream, Metadata id, const List *incoming_names);
extern const char *metadata_value(const Stream *stream, Metadata id, const Provenance *provenance);
extern const char *version_column(const Stream *stream);

#endif
