/*
 * Checking the definition of a stream that writes files.
 */
#ifndef INCSYNC_EXPORT_DEFINE_H
#define INCSYNC_EXPORT_DEFINE_H

#include "engine/plan.h"

extern void export_resolve(Stream *stream, const StreamPlan *plan);

#endif
