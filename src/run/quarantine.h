/*
 * Option on_error: keeping the rows that cannot be written apart, until they can.
 */
#ifndef INCSYNC_RUN_QUARANTINE_H
#define INCSYNC_RUN_QUARANTINE_H

#include "common/namemap.h"
#include "run/run.h"
#include "run/sieve.h"

/* The rejected rows of a stream, as one chunk knows them. */
struct Quarantine
{
	Chunk *chunk;
	List *finding;	 /* the SourceColumns by which a row is found again */
	char *signature; /* of those */
	bool takes_conflicts;
	NameMap *entries;	   /* by their source_key */
	NameMap *first_values; /* of their keys */
	int64 count;
	int64 rejected; /* by this chunk */
	MemoryContext memory;
};

static inline bool
stream_quarantines(const Stream *stream)
{
	return option_is(&stream->options, OPT_ON_ERROR, "quarantine");
}

extern void quarantine_check_options(const Stream *stream);
extern void quarantine_check_plan(const StreamPlan *plan);

/* After an error that nothing else has got around. Returns whether the run's next attempt looks
 * harder for the rows behind it. */
extern bool quarantine_escalate(Run *run, const ErrorData *error);

/* NULL if the chunk can take its rows as they come. */
extern Quarantine *quarantine_open(Chunk *chunk);

/* The caller sets write. That calls quarantine_check_rows at its end. */
extern Sieve quarantine_sieve(const Quarantine *quarantine);
extern void quarantine_check_rows(const Quarantine *quarantine);

/* A key has the printed value of each finding column. columns are of the source, and have a printed
 * value each too. */
extern void quarantine_reject(Quarantine *quarantine, char *const *key, const List *columns,
							  const List *values, ErrorData *error);
extern void quarantine_clear(Quarantine *quarantine, char *const *key);
extern void quarantine_clear_all(Quarantine *quarantine);

/* Clears the entries of rows that the source no longer has. */
extern void quarantine_end_pass(Chunk *chunk);

/* SQL that is true for the source's rejected rows. NULL if there are none that it can find. */
extern char *rejected_rows_condition(const StreamPlan *plan);

/* For a run that is about to succeed. */
extern void quarantine_report(Run *run);

/* Gives the sink their keys, without finishing it, where a transform that fails would hide those.
 */
extern void rejected_keys_read(const StreamPlan *plan, const RowShape *key_shape, Sink *sink,
							   RowFocus *focus);

/* Whether any was rejected when the source had another key, or without one other columns. */
extern bool rejected_rows_are_untraceable(const StreamPlan *plan);

/* Among the keys of missing rows, for bad ones that have no entry. */
#define UNWRITABLE_SAMPLE "a row that cannot be converted or transformed"

#endif
