/*
 * A cursor column: its kind, its lookback, and the bounds of a read.
 */
#ifndef INCSYNC_SOURCE_CURSOR_H
#define INCSYNC_SOURCE_CURSOR_H

#include "common/options.h"
#include "source/table.h"

typedef enum CursorKind
{
	CURSOR_TIME,	/* timestamptz, timestamp, date */
	CURSOR_INTEGER, /* smallint, integer, bigint */
	CURSOR_DECIMAL, /* numeric, real, double precision */
	CURSOR_OTHER,	/* any other ordered type */
	CURSOR_XMIN,	/* the id of the transaction that wrote the row */
	CURSOR_LOG,		/* the position in the source's log */
	CURSOR_NONE		/* mode full */
} CursorKind;

typedef struct Cursor
{
	Reader *reader;
	const SourceTable *table;
	SourceColumn *
		column; /* NULL for xmin; in modes full and log it only ranks duplicates, and may be NULL */
	CursorKind kind;
	const char *time_zone; /* of the writers */
	char *lookback;		   /* an interval or a number, as text; NULL for none */
} Cursor;

/* The state of a cursor at one moment.  Values are text, and NULL if there is none. */
typedef struct CursorMarks
{
	char *from;		  /* the previous checkpoint, less the lookback */
	char *largest;	  /* of all rows */
	char *to;		  /* that or the previous checkpoint, whichever is higher */
	char *checkpoint; /* the largest that is safe to resume from, or the previous one */
	char *floor; /* the same, but lower if a transaction that starts now may still write below it */
	bool largest_is_safe;
	bool has_nulls;
} CursorMarks;

#define XMIN_CURSOR "xmin"

static inline bool
cursor_has_values(const Cursor *cursor)
{
	return cursor->kind != CURSOR_XMIN && cursor->kind != CURSOR_LOG && cursor->kind != CURSOR_NONE;
}

static inline List *
cursor_columns(const Cursor *cursor)
{
	return cursor->column ? list_make1(cursor->column) : NIL;
}

/* Such values can be compared here, and not only at the source. */
static inline bool
cursor_is_time_or_number(const Cursor *cursor)
{
	return cursor_has_values(cursor) && cursor->kind != CURSOR_OTHER;
}

extern bool names_xmin(const char *typed);
extern Cursor *cursor_create(Reader *reader, const SourceTable *table, const Options *options,
							 CursorKind kind);
extern char *cursor_type_name(const Cursor *cursor);
extern bool cursor_misses_repeated_hour(const Cursor *cursor);
extern char *cursor_safe_condition(const Cursor *cursor, const char *value);
extern List *cursor_range_conditions(const Cursor *cursor, const char *from, const char *to);
extern char *cursor_less_lookback(const Cursor *cursor, const char *value);
extern char *cursor_value_less_lookback(const Cursor *cursor, char *value);
extern char *cursor_floor_condition(const Cursor *cursor, const char *floor);
extern char *cursor_value_before(const Cursor *cursor, const char *moment);
extern char *cursor_lower_floor(const Cursor *cursor, char *floor, char *other);
extern char *cursor_stored_form(const Cursor *cursor, char *value);
extern const Cursor *cursor_from_value(const Cursor *cursor, const char *value);
extern CursorMarks cursor_read_marks(const Cursor *cursor, const char *previous);
extern char *cursor_describe_unsafe(const Cursor *cursor, const CursorMarks *marks);
extern char *cursor_parse_value(const Cursor *cursor, const char *typed, bool rounds_up);
extern void cursor_require_safe(const Cursor *cursor, const char *value);
extern bool cursor_value_is_above(const Cursor *cursor, const char *value, const char *other);

#endif
