/*
 * Reading a slice of a source table in a fixed order, from a saved position on.
 */
#ifndef INCSYNC_SOURCE_SCAN_H
#define INCSYNC_SOURCE_SCAN_H

#include "source/table.h"

#define ALL_ROWS PG_INT64_MAX

typedef struct ScanRequest
{
	const SourceTable *table;
	const RowShape *shape;
	List *conditions; /* SQL; all must hold */
	List *order;	  /* of SourceColumn; NIL for any */
	List *after;	  /* values of order; NIL to start at the beginning */
	int64 max_rows;	  /* exceeded only by rows that tie with the last one; may be ALL_ROWS */
	bool orders_ties; /* which then come in the same chunk, and always in the same order */
	List *tie_order;  /* of SourceColumn */
	bool walks_tie; /* reads the rows that share the first value of after by the index of the other
					   columns */

	/* Unless NULL, the shape begins with the columns that this one reads, as their unmasked text or
	 * its bytes in the source's encoding. Then come so many that are as their types print them. */
	const RowShape *raw_for;
	int nprinted;
} ScanRequest;

typedef struct Scan Scan;

extern Scan *scan_create(Reader *reader, const ScanRequest *request);
extern bool scan_next_batch(Scan *scan, Batch *batch);
extern bool scan_reached_end(const Scan *scan);
extern List *scan_position(const Scan *scan);

/* Of the columns that a shape reads, when they come as text. */
extern ScanLayout *scan_layout_of_texts(const SourceTable *table, const RowShape *shape);

extern char *scan_sql(const Scan *scan);
extern const ScanLayout *scan_layout(const Scan *scan);
extern char *order_signature(const List *order);

#endif
