/*
 * Removing the rows that the source no longer has, and when not to.
 */
#ifndef INCSYNC_RUN_DELETES_H
#define INCSYNC_RUN_DELETES_H

#include "dest/table/compare.h"

static inline bool
stream_removes_rows(const Stream *stream)
{
	return !option_is(&stream->options, OPT_DELETES, "ignore");
}

extern void deletes_check_possible(const Stream *stream, const Target *target, bool overwriting);
extern void deletes_check_neighbours(const Stream *stream);
extern bool deletes_are_due(const Stream *stream, const Checkpoint *checkpoint, bool is_scheduled);
extern bool is_mass_delete(const Stream *stream, int64 count, int64 total);
extern void guard_against_mass_delete(const Stream *stream, int64 count, int64 total,
									  const char *place);
extern int64 deletes_remove(const Comparison *comparison, Extras *extras, bool is_guarded,
							const List *conditions);
extern int64 deletes_apply(const StreamPlan *plan, Checkpoint *checkpoint, bool has_peers,
						   RowFocus *focus);

#endif
