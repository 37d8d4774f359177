/*
 * Refusing the combinations of options that make no sense.
 */
#ifndef INCSYNC_STREAM_RULES_H
#define INCSYNC_STREAM_RULES_H

#include "run/plan.h"

extern void require_sensible_options(const Stream *stream);
extern void require_steady_outputs(const StreamPlan *plan);
extern void require_own_history(const Stream *stream);
extern void require_no_deleting_neighbour(const Stream *stream);
extern void warn_of_lossy_query(const StreamPlan *plan);
extern void require_verifiable(const Stream *stream);

#endif
