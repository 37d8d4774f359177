/*
 * Finding, among rows that are written together, the few that cannot be.
 */
#ifndef INCSYNC_RUN_SIEVE_H
#define INCSYNC_RUN_SIEVE_H

#include "nodes/bitmapset.h"

#include "catalog/streams.h"
#include "common/batch.h"

typedef struct Sieve Sieve;

struct Sieve
{
	const Stream *stream;
	RowFocus *focus;
	bool takes_conflicts; /* with other rows, for a row's own fault */
	int64 most_refusals;

	/* In a subtransaction, and a memory context of its own. The last call is the one that stays. */
	void (*write)(Sieve *sieve, const Bitmapset *rows);

	/* For a row that has failed alone. Returns whether it now has another form. May be NULL. */
	bool (*try_otherwise)(Sieve *sieve, int row);
};

/* Writes the rows from 0 to count - 1 that it can. Returns the error of each, or NULL if none has
 * one. */
extern ErrorData **sieve_write(Sieve *sieve, int count);

extern void report_too_many_rejections(const Stream *stream, const ErrorData *last)
	__attribute__((noreturn));

#endif
