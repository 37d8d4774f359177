/*
 * Appending the events of a log to files, in the two steps of any chunk of files.
 */
#ifndef INCSYNC_DEST_FILES_EVENTS_H
#define INCSYNC_DEST_FILES_EVENTS_H

#include "run/event.h"
#include "run/steps.h"

extern EventSink *export_events_open(Run *run);
extern void export_events_claim(EventSink *base, RunCounts counts);
extern ErrorData *export_events_publish(Run *run, MemoryContext memory);

#endif
