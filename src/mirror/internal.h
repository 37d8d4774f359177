/*
 * What the files of mirror/ share.  mirror/follow.c has the overview.
 */
#ifndef INCSYNC_MIRROR_INTERNAL_H
#define INCSYNC_MIRROR_INTERNAL_H

#include "catalog/mirrors.h"
#include "common/role.h"
#include "mirror/inventory.h"
#include "mirror/mirror.h"

/* Of the check by which a large table gets a NOT NULL without being locked for the scan. */
#define HELPER_CHECK "incsync_not_null"

/* Bounds a walk along links that the source has made up. */
#define DEEPEST_PARTITIONING 64

/* The database that has the copies, as the stream's owner finds it. */
typedef struct Place
{
	const char *server; /* NULL for this one */
	int version;
	char *role;
	bool bypasses_row_security;
	NameMap *roles;
	char *creation_schema;
} Place;

typedef struct Mirror
{
	const MirrorRequest *request;
	const Stream *head;
	MemoryContext memory;
	bool is_following;
	Place place;

	/* The source, which is read once. */
	char *source_version;
	char *source_database;
	bool reads_own_place;
	Inventory *source_outline;
	Inventory *originals;
	List *order;		/* the originals, each after what it needs */
	List *counterparts; /* of its own streams */
	NameMap *schemas;	/* for each that it covers, the name here */

	/* The destination, which is read for each pass. */
	MemoryContext pass_memory;
	Inventory *outline;
	Inventory *copies;
	NameMap *usable; /* as SQL, the relations that an untrusted definition may name */
	struct Hazards *hazards;

	/* incsync.mirrored_objects, as it was stored then. */
	List *entries;
	NameMap *entry_by_key;
} Mirror;

static inline bool
copy_is_followed(const SchemaObject *copy)
{
	return copy != NULL && copy->entry != NULL && copy->entry->is_followed;
}

/* NULL for what is no part of a stream's table. */
static inline Counterpart *
counterpart_of(const SchemaObject *original)
{
	return original ? object_root(unconstify(SchemaObject *, original))->counterpart : NULL;
}

/* Whether its copy may be made or changed, at least in part. */
static inline bool
is_unhindered(const SchemaObject *original)
{
	return !original->is_passive &&
		   (original->verdict.hindrance == HINDRANCE_NONE || original->verdict.falls_short);
}

static inline bool
marks_deleted_rows(const Counterpart *counterpart)
{
	return option_is(&counterpart->stream->options, OPT_DELETES, "soft");
}

static inline bool
is_revocation(const SchemaObject *object)
{
	return object->kind == KIND_GRANT && object->extra != NULL;
}

static inline bool
is_trigger_setting(const SchemaObject *object)
{
	return object->kind == KIND_SETTING &&
		   strncmp(object->name, "trigger ", strlen("trigger ")) == 0;
}

static inline bool
is_link(const SchemaObject *object)
{
	return object->kind == KIND_PARTITION || object->kind == KIND_INHERITANCE;
}

static inline bool
mirror_trusts_source(const Mirror *mirror)
{
	return option_bool(&mirror->head->options, OPT_TRUST_SOURCE);
}

/* In scope.c. */
extern Mirror *mirror_open(const MirrorRequest *request);
extern RoleSwitch mirror_enter(const Mirror *mirror);
extern void mirror_read_outlines(Mirror *mirror);
extern void mirror_read_originals(Mirror *mirror);
extern bool mirror_covers_name(const Mirror *mirror, const char *schema, const char *name);
extern bool mirror_covers_whole(const Mirror *mirror, const char *schema);
extern bool mirror_covers_aspect(const Mirror *mirror, const char *aspects);
extern SchemaObject *source_table_of(const Mirror *mirror, const Stream *stream);

/* In place.c. */
extern void place_describe(Mirror *mirror);
extern Reader *place_reader(const Stream *head);
extern bool place_has_schema(const Mirror *mirror, const char *schema);
extern bool place_has_relation(const Mirror *mirror, const char *sql_name);
extern void place_execute(const Mirror *mirror, const SchemaObject *original, const char *sql);
extern List *schemas_in_path(const SchemaObject *original);
extern bool is_table_of_stream(const SchemaObject *object, const Stream *stream);

/* In exclusions.c. */
extern void exclude_originals(Mirror *mirror);

/* In masks.c. */
extern void mask_original(SchemaObject *original);
extern bool mask_breaks(const SchemaObject *original);

/* In naming.c. */
extern void choose_schemas(Mirror *mirror);
extern TableName name_by_template(const Mirror *mirror, const char *schema, const char *name);
extern void translate_originals(Mirror *mirror);

/* In trust.c. */
extern bool definition_is_well_formed(const SchemaObject *original);
extern const char *objection_to_text(const Mirror *mirror, const SchemaObject *original,
									 const char *sql);
extern const char *objection_to(const Mirror *mirror, const SchemaObject *original);
extern const char *last_objection_to(const Mirror *mirror, const SchemaObject *original);
extern void require_one_statement(const SchemaObject *object, const char *sql);

/* In equality.c. */
extern bool definitions_are_equal(const SchemaObject *original);
extern bool generations_are_equal(const SchemaObject *original);
extern bool is_misnamed(const SchemaObject *original);
extern char *digest_of_pair(const SchemaObject *original);
extern bool is_compared_by_digest(const SchemaObject *original);

/* In order.c. */
extern void order_originals(Mirror *mirror);

/* In pairing.c. */
extern void mirror_read_copies(Mirror *mirror);
extern void mirror_remember_copies(Mirror *mirror);
extern bool copy_is_gone(const Mirror *mirror, const SchemaObject *copy);
extern bool copy_serves_key(const SchemaObject *copy);

/* In judge.c. */
extern void judge_originals(Mirror *mirror);
extern void mirror_allow_relation(Mirror *mirror, const SchemaObject *relation);
extern bool object_is_covered(const Mirror *mirror, const SchemaObject *object);
extern bool policy_shows_too_much(const SchemaObject *original);

/* In records.c. */
extern void records_load(Mirror *mirror);
extern MirrorEntry *record_of(const SchemaObject *original, bool is_followed);
extern void records_replace(const Mirror *mirror, const List *entries);
extern char *column_as_seen(const char *name, const char *type);
extern char *mirror_version(const Stream *head, const char *source_version);

#endif
