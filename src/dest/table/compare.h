/*
 * Comparing a source with its destination, and moving little more than the differences.
 */
#ifndef INCSYNC_DEST_TABLE_COMPARE_H
#define INCSYNC_DEST_TABLE_COMPARE_H

#include "dest/table/extras.h"
#include "run/plan.h"

typedef enum CompareScope
{
	COMPARE_KEYS,
	COMPARE_ROWS
} CompareScope;

typedef struct Comparison
{
	const StreamPlan *plan;
	RowFocus *focus;
	Target *target;
	Target *key_target; /* the same, with a shape of only the key; NULL without one */
	ChecksumRows source;
	ChecksumRows stored;
	KeyRanges differing;

	/* Where checksums cannot be compared, these are known only once the extra rows are. */
	int64 source_rows;
	int64 stored_rows;
} Comparison;

extern Comparison *comparison_begin(const StreamPlan *plan, CompareScope scope, LOCKMODE lock,
									RowFocus *focus);
extern Extras *comparison_find_extras(Comparison *comparison, bool unmarks_present);
extern RowTally comparison_count_extras(Comparison *comparison);
extern int64 comparison_audit(const Comparison *comparison, const char *left_out, Audit *audit);
extern void comparison_end(Comparison *comparison);

#endif
