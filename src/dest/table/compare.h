/*
 * Comparing a source with its destination, and moving little more than the differences.
 */
#ifndef INCSYNC_DEST_TABLE_COMPARE_H
#define INCSYNC_DEST_TABLE_COMPARE_H

#include "dest/table/extras.h"
#include "dest/table/table.h"

typedef struct Comparison
{
	const StreamPlan *plan;
	RowFocus *focus;
	Target *target;
	Target *key_target; /* the same, with a shape of only the key; NULL without one */
	ChecksumRows source;
	ChecksumRows stored;
	KeyRanges differing;
	Suspects *suspects; /* as in CompareRequest */

	/* Where checksums cannot be compared, these are known only once the extra rows are. */
	int64 source_rows;
	int64 stored_rows;
} Comparison;

extern Comparison *comparison_begin(const StreamPlan *plan, bool only_keys, LOCKMODE lock,
									RowFocus *focus);
extern Extras *comparison_find_extras(Comparison *comparison, bool unmarks_present);
extern void comparison_guard_extras(const Comparison *comparison, const Extras *extras);
extern void comparison_end(Comparison *comparison);
extern int64 comparison_read_into(const Comparison *comparison, ScanRequest scan, Sink *sink);
extern int64 comparison_count_stored(const Comparison *comparison);

#endif
