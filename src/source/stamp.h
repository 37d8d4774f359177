/*
 * How a cursor column gets its values, as far as the source's catalogs tell.
 */
#ifndef INCSYNC_SOURCE_STAMP_H
#define INCSYNC_SOURCE_STAMP_H

#include "source/cursor.h"

typedef enum StampKind
{
	STAMP_UNKNOWN,
	STAMP_SEQUENCE,
	STAMP_CLOCK,
	STAMP_TRIGGER,
	STAMP_COPIED /* from another table, so rows arrive in any order */
} StampKind;

typedef struct Stamp
{
	StampKind kind;
	char *sequence;
	bool sequence_is_cached;
	bool sequence_only_rises;
	char *closed_schema; /* has the incsync that could say whether the table is a copy */
} Stamp;

extern Stamp stamp_examine(const Cursor *cursor);

#endif
