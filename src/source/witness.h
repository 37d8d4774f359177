/*
 * Choosing a witness row, and asking later what became of it.
 */
#ifndef INCSYNC_SOURCE_WITNESS_H
#define INCSYNC_SOURCE_WITNESS_H

#include "source/cursor.h"
#include "source/state.h"

typedef enum WitnessFate
{
	WITNESS_NONE, /* there was none to ask about */
	WITNESS_INTACT,
	WITNESS_REWRITTEN, /* with the same cursor value */
	WITNESS_MOVED,	   /* to a cursor value that the next run reads */
	WITNESS_LOST	   /* deleted, or moved to one that it does not */
} WitnessFate;

typedef struct WitnessColumns
{
	const Cursor *cursor;
	List *key;
	List *content;
} WitnessColumns;

extern Witness witness_choose(const WitnessColumns *columns, const char *cursor_value);
extern void witness_ask_early(const WitnessColumns *columns, const Witness *witness,
							  const char *floor);
extern WitnessFate witness_fate(const WitnessColumns *columns, const Witness *witness,
								const char *floor);

#endif
