/*
 * How a cursor column gets its values, as far as the source's catalogs tell.
 */
#ifndef INCSYNC_SOURCE_SETTER_H
#define INCSYNC_SOURCE_SETTER_H

#include "source/cursor.h"

typedef enum SetterKind
{
	SETTER_UNKNOWN,
	SETTER_SEQUENCE,
	SETTER_CLOCK,
	SETTER_TRIGGER,
	SETTER_COPIED /* from another table, so rows arrive in any order */
} SetterKind;

typedef struct CursorSetter
{
	SetterKind kind;
	char *sequence;
	bool sequence_is_cached;
	bool sequence_only_rises;
	char *closed_schema; /* has the incsync that could say whether the table is a copy */
} CursorSetter;

extern CursorSetter cursor_find_setter(const Cursor *cursor);

#endif
