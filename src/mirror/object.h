/*
 * The definition of one object of a database, in the same form for a source and a destination.
 */
#ifndef INCSYNC_MIRROR_OBJECT_H
#define INCSYNC_MIRROR_OBJECT_H

#include "common/list.h"
#include "common/namemap.h"
#include "common/names.h"

/* In the order in which they are made, as far as their dependencies leave a choice. */
typedef enum ObjectKind
{
	KIND_EXTENSION,
	KIND_ROLE,
	KIND_SCHEMA,
	KIND_COLLATION,
	KIND_ENUM,
	KIND_LABEL,
	KIND_DOMAIN,
	KIND_DOMAIN_DEFAULT,
	KIND_DOMAIN_NOT_NULL,
	KIND_DOMAIN_CHECK,
	KIND_RANGE,
	KIND_COMPOSITE,
	KIND_ATTRIBUTE,
	KIND_SEQUENCE,
	KIND_FUNCTION,
	KIND_AGGREGATE,
	KIND_TABLE,
	KIND_COLUMN,
	KIND_PARTITION,	  /* that its table is one of the reference */
	KIND_INHERITANCE, /* that its table inherits from the reference */
	KIND_OWNERSHIP,	  /* that its sequence is OWNED BY the reference */
	KIND_VIEW,
	KIND_MATVIEW,
	KIND_DEFAULT,
	KIND_NOT_NULL,
	KIND_IDENTITY,
	KIND_PRIMARY_KEY,
	KIND_UNIQUE,
	KIND_EXCLUSION,
	KIND_INDEX,
	KIND_INDEX_PART, /* a partition's share of the reference */
	KIND_CHECK,
	KIND_FOREIGN_KEY,
	KIND_STATISTICS,
	KIND_CONTENTS, /* that its materialized view has been filled */
	KIND_SETTING,
	KIND_ROW_SECURITY,
	KIND_POLICY,
	KIND_TRIGGER,
	KIND_RULE,
	KIND_COMMENT,
	KIND_GRANT,
	KIND_OTHER,
	KIND_COUNT
} ObjectKind;

/* The name of the setting that makes a table one OF a composite type. */
#define TYPED_SETTING "type"

/* What the table in object.c says of each kind. */
#define IS_LATE 0x01		/* it is made once the rows are in */
#define HOLDS_DATA 0x02		/* so that it is never dropped */
#define IS_SINGLE 0x04		/* its parent has only one, for each reference, whatever its name */
#define NAMES_RELATION 0x08 /* its name is taken among the relations of its schema */
#define NAMES_TYPE 0x10

typedef struct KindSpec
{
	const char *word;	 /* in queries and keys */
	const char *noun;	 /* for users */
	const char *keyword; /* after ALTER, DROP and COMMENT ON */
	const char *aspects; /* the words of option copy_schema that cover it; NULL for any */
	int flags;
} KindSpec;

extern const KindSpec kinds[KIND_COUNT];

/* Why a difference stays. */
typedef enum Hindrance
{
	HINDRANCE_NONE,
	HINDRANCE_UNASKED,		  /* option copy_schema does not cover it */
	HINDRANCE_USERS,		  /* the copy is not ours to change */
	HINDRANCE_LACKING,		  /* an extension or a role */
	HINDRANCE_UNTIL_CUT_OVER, /* it would get in the way of the rows */
	HINDRANCE_UNTRUSTED,
	HINDRANCE_LEFT_OUT, /* by the streams, or for want of one */
	HINDRANCE_IMPOSSIBLE
} Hindrance;

typedef struct Verdict
{
	bool is_equal; /* to its copy, but for the name */
	Hindrance hindrance;
	const char *reason;
	bool falls_short;	 /* only its generation or its partitioning is hindered */
	bool replaces_table; /* the one that its stream began with */
	bool is_made;		 /* since the copies were read */
	bool is_changed;	 /* a table, in what a new partition must share */
} Verdict;

typedef struct SchemaObject SchemaObject;

/* mirror/inventory.c has what each kind puts in the fields. */
struct SchemaObject
{
	ObjectKind kind;
	char *id; /* "class.oid.column" as in pg_depend, and a suffix for what has no row of its own */
	SchemaObject *parent;
	List *children;
	char *key; /* the same for an original and its copy */

	char *schema; /* NULL unless its name is one in a schema */
	char *name;
	char *arguments; /* the types of a function's */

	/* SQL that does not have its own name.  Two objects are equal if these are. */
	char *definition;
	char *variant;
	SchemaObject *reference;
	bool is_unvalidated;

	char *extra;	   /* needed to make or drop it */
	List *columns;	   /* names of those that it keeps unique */
	bool is_inherited; /* it comes and goes with a table that its own belongs to */
	bool is_local;	   /* it is declared in its own table too */
	List *needs;	   /* of SchemaObject */

	/* Of an original, whose other fields have the names of the destination: see mirror/scope.c. */
	const struct Mirror *mirror;
	char *source_schema;
	char *source_name;
	char *source_type;				 /* of a column */
	struct Counterpart *counterpart; /* of a table that a stream copies, or a partition of one */
	const char *exclusion;			 /* why it has no place here; or NULL */
	bool is_broken_by_mask;			 /* so that even an equal copy must go */
	bool is_left_out;				 /* then by the streams */
	bool is_passive;				 /* others may need it, but it is not ours to compare */
	int steps;						 /* that have made or changed its copy */

	/* For one reading of the copies: see mirror/judge.c. */
	SchemaObject *match;	   /* the copy of an original, and the other way round */
	Verdict verdict;		   /* on an original */
	struct MirrorEntry *entry; /* of a copy; may be NULL */
	List *dependents;		   /* of a copy, without its children */
	bool is_dropped;		   /* a copy, since it was read */
};

/* Parents come before their children. */
typedef struct Inventory
{
	List *objects;
	NameMap *by_id;
	NameMap *by_key;
	NameMap *owners; /* for the id of what is part of something else, the id of that */
} Inventory;

static inline bool
kind_has(ObjectKind kind, int flags)
{
	return kinds[kind].flags & flags;
}

extern Oid object_oid(const SchemaObject *object);
extern SchemaObject *object_root(SchemaObject *object);
extern SchemaObject *object_child(const SchemaObject *parent, ObjectKind kind, const char *name);
extern bool object_is_relation(const SchemaObject *object);
extern char *object_full_name(const SchemaObject *object);
extern char *object_label(const SchemaObject *object);
extern char *object_describe(const SchemaObject *object);
extern void inventory_make_keys(Inventory *inventory);
extern SchemaObject *inventory_resolve(const Inventory *inventory, const Inventory *outline,
									   const char *id);
extern SchemaObject *object_partitioned_table(const SchemaObject *table);
extern bool object_is_key_on(const SchemaObject *object, const List *names);

#endif
