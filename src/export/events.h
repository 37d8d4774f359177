/*
 * Appending the events of a log to files, in the two steps of any chunk of files.
 */
#ifndef INCSYNC_EXPORT_EVENTS_H
#define INCSYNC_EXPORT_EVENTS_H

#include "engine/steps.h"
#include "sink/event.h"

extern EventSink *export_events_open(Run *run);
extern void export_events_claim(EventSink *base, RunCounts counts);
extern ErrorData *export_events_publish(Run *run, MemoryContext memory);

#endif
