/*
 * Checking the definition of a stream that writes files.
 */
#ifndef INCSYNC_DEST_FILES_DEFINE_H
#define INCSYNC_DEST_FILES_DEFINE_H

#include "run/plan.h"

extern void export_resolve(Stream *stream, const StreamPlan *plan);

#endif
