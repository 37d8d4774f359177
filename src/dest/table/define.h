/*
 * Choosing a stream's key, and making its destination fit.
 */
#ifndef INCSYNC_DEST_TABLE_DEFINE_H
#define INCSYNC_DEST_TABLE_DEFINE_H

#include "run/plan.h"

extern void resolve_destination(Stream *stream, const StreamPlan *plan);
extern void complete_destination(Stream *stream, const StreamPlan *plan);
extern void report_uncopied_columns(const StreamPlan *plan);

#endif
