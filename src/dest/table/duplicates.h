/*
 * Mirroring a table that has no key.  For use inside dest/table/.
 */
#ifndef INCSYNC_DEST_TABLE_DUPLICATES_H
#define INCSYNC_DEST_TABLE_DUPLICATES_H

#include "run/run.h"

extern void duplicates_write(Chunk *chunk, Quarantine *quarantine);
extern Verification duplicates_compare(const StreamPlan *plan, const CompareRequest *request);

#endif
