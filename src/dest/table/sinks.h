/*
 * The sinks that write a table, and the choice between them.
 */
#ifndef INCSYNC_DEST_TABLE_SINKS_H
#define INCSYNC_DEST_TABLE_SINKS_H

#include "common/sink.h"
#include "dest/table/statements.h"

/* All leave the same rows.  The first two are for rows that are known to be new. */
typedef enum WriteMethod
{
	WRITE_BULK_LOAD,
	WRITE_INSERT,
	WRITE_MERGE,   /* compare in SQL, then INSERT, in a merged table with ON CONFLICT */
	WRITE_AT_ONCE, /* the same, but all rows in one statement, and they may trade unique values */
	WRITE_LOOKUP,  /* compare through the key's index, then INSERT ... ON CONFLICT */
	WRITE_LOOKUP_UPDATE, /* the same, but only for the rows that cannot be written directly */
	WRITE_VERSIONS,		 /* compare with the last version through the index, then load in bulk */

	/* At another server, while the rows are read. */
	WRITE_COPY,			   /* for rows that are known to be new */
	WRITE_COPY_AND_MERGE,  /* to a stage, which one statement compares and writes */
	WRITE_COPY_AND_UPSERT, /* the same, where no key comes twice */
} WriteMethod;

typedef struct Audit
{
	bool repairs;		/* else nothing is written */
	Suspects *suspects; /* as in CompareRequest */
	RowTally missing;
	RowTally different;
} Audit;

extern WriteMethod choose_write_method(const Target *target, bool rows_are_new,
									   bool keys_are_unique);
extern bool table_takes_rows_in_any_order(const Destination *destination);
extern Sink *table_sink_open(const Target *target, WriteMethod method, RowFocus *focus);
extern Sink *audit_sink_open(const Target *target, Audit *audit, RowFocus *focus);

/* For use inside dest/table/. */
extern bool target_takes_rows_directly(const Target *target);
extern Sink *bulk_sink_open(const Target *target);
extern Sink *lookup_sink_open(const Target *target, WriteMethod method, RowFocus *focus);
extern Sink *versions_sink_open(const Target *target, RowFocus *focus);
extern Sink *pushing_sink_open(const Target *target, WriteMethod method);
extern void sink_count_written(Sink *sink, int64 new_rows, int64 changed_rows, int64 written);
extern Sink *staged_sink_open(const Target *target, WriteMethod method, RowFocus *focus);
extern void staged_sink_add(Sink *base, const Batch *batch, int row, int64 tag);
extern void staged_sink_write_if_full(Sink *base);

#endif
