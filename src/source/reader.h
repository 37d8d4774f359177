/*
 * The interface of a reader: a database that answers queries and streams rows.
 */
#ifndef INCSYNC_SOURCE_READER_H
#define INCSYNC_SOURCE_READER_H

#include "common/batch.h"
#include "common/query.h"

typedef struct Reader Reader;
typedef struct SourceColumn SourceColumn;

typedef enum QueryKind
{
	QUERY_CATALOG, /* search_path is pinned */
	QUERY_WRITE,   /* the same, for a remote source that is to be changed */
	QUERY_DATA	   /* views may need the usual search_path, so the SQL qualifies every name */
} QueryKind;

/* One column of a query's result. */
typedef struct ResultColumn
{
	char *name;
	Oid type;
	int32 typmod;
	Oid table; /* whose column it passes on, or InvalidOid */
	AttrNumber number;
} ResultColumn;

/* One output column of a scan. */
typedef struct ScanField
{
	const SourceColumn *column;
	bool as_text;			/* else in its own type */
	const char *conversion; /* SQL to send in place of the column, or NULL */
	bool is_masked;			/* on arrival */
} ScanField;

/* What a scan returns: the columns that shape reads, then any that only give the position. */
typedef struct ScanLayout
{
	const RowShape *shape;
	List *fields;
	List *position_fields; /* indexes into fields */
	char *from_clause;	   /* "table AS s" */
} ScanLayout;

typedef struct ReaderMethods
{
	/* One TextRows for each SELECT, which has its own snapshot.  One round trip for all. */
	List *(*query)(Reader *reader, QueryKind kind, const List *statements);

	/* The ResultColumns of a SELECT that returns no rows. */
	List *(*describe)(Reader *reader, const char *sql);

	/* Whether a column's values can arrive as type without passing through text. */
	bool (*sends_directly)(const SourceColumn *column, Oid type, int32 typmod);

	void (*start_scan)(Reader *reader, const ScanLayout *layout, const char *sql);

	/* Fill an empty batch.  Returns false once the scan is over; the batch may have rows. */
	bool (*read_batch)(Reader *reader, Batch *batch);

	/* The position fields of the last row read, as text. */
	List *(*last_position)(Reader *reader);

	/*
	 * Until it is closed, the readers of its source that this user opens have its connection, and
	 * with_snapshot all see the source as it is now.  Only one may be in a scan.
	 */
	void (*share)(Reader *reader, bool with_snapshot);

	void (*close)(Reader *reader);
} ReaderMethods;

struct Reader
{
	const ReaderMethods *methods;
	const char *source; /* NULL for this database */
	bool row_security;
	int server_version;
	const char *time_zone;	  /* the source's default */
	const char *writers_zone; /* of its timestamps without time zone */
	bool uses_own_zone;		  /* queries run in time_zone, not UTC */
	List *early_queries;	  /* see reader_ask_early */
	int encoding;			  /* of its database */
	bool hides_values;		  /* so that its errors must quote none */
	bool holds_snapshot;	  /* one for all queries */
	bool backslash_escapes;	  /* in all strings, so that SQL with one reads otherwise there */
};

/* For a worker that should not wait as long as usual for a lock at a source; or NULL. */
extern const char *remote_lock_timeout;

extern Reader *reader_open(const char *source, bool row_security);
extern Reader *remote_reader_open(const char *source);
extern void remote_reader_adopt_snapshot(Reader *base, const char *snapshot);
extern struct Connection *remote_reader_connection(const Reader *reader);
extern Reader *local_reader_open(void);
extern void local_reader_join_snapshot(Reader *base);

extern TextRows *reader_query(Reader *reader, QueryKind kind, const char *sql);
extern List *reader_query_each(Reader *reader, QueryKind kind, const List *statements);
extern void reader_ask_early(Reader *reader, QueryKind kind, char *sql);
extern void reader_forget_early_queries(Reader *reader);
extern void reader_work(Reader *reader, const RowFocus *focus, void (*work)(void *),
						void *argument);
extern char *reader_label(const Reader *reader);
extern void reader_require_same_reading(const Reader *reader, const char *what, const char *sql);

#endif
