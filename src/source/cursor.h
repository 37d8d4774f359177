/*
 * A cursor column: its kind, its lookback, and the bounds of a read.
 */
#ifndef INCSYNC_CURSOR_H
#define INCSYNC_CURSOR_H

#include "common/options.h"
#include "source/table.h"

typedef enum CursorKind
{
	CURSOR_TIME,	/* timestamptz, timestamp, date */
	CURSOR_INTEGER, /* smallint, integer, bigint */
	CURSOR_DECIMAL, /* numeric, real, double precision */
	CURSOR_OTHER
} CursorKind;

typedef struct Cursor
{
	Reader *reader;
	const SourceTable *table;
	SourceColumn *column;
	CursorKind kind;
	const char *time_zone; /* of the writers */
	char *lookback;		   /* an interval or a number, as text; NULL for none */
} Cursor;

/* The state of a cursor at one moment.  Values are text, and NULL if there is none. */
typedef struct CursorMarks
{
	char *from;		  /* the previous checkpoint, less the lookback */
	char *largest;	  /* of all rows */
	char *checkpoint; /* the largest that is safe to resume from, or the previous one */
	bool largest_is_safe;
	bool has_nulls;
} CursorMarks;

extern Cursor *cursor_create(Reader *reader, const SourceTable *table, const Options *options);
extern bool cursor_zone_changes_offset(const Cursor *cursor);
extern char *cursor_safe_condition(const Cursor *cursor, const char *value);
extern List *cursor_range_conditions(const Cursor *cursor, const char *from, const char *to);
extern CursorMarks cursor_read_marks(const Cursor *cursor, const char *previous);
extern char *cursor_describe_unsafe(const Cursor *cursor, const CursorMarks *marks);
extern char *cursor_parse_value(const Cursor *cursor, const char *typed);
extern bool cursor_value_is_above(const Cursor *cursor, const char *value, const char *other);

#endif
