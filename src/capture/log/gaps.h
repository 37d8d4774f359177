/*
 * Noticing that the log no longer has all that has happened to a table since a stream's position.
 */
#ifndef INCSYNC_CAPTURE_LOG_GAPS_H
#define INCSYNC_CAPTURE_LOG_GAPS_H

#include "capture/cursor/continuity.h"
#include "catalog/slots.h"
#include "source/wal/setup.h"

extern LogSetup *log_look_at_source(const StreamPlan *plan, const SlotRecord *record);
extern char *log_binding(const StreamPlan *plan, const LogSetup *setup);
extern const char *log_find_gap(const StreamPlan *plan, const LogSetup *setup,
								const SlotRecord *record);
extern void log_report_gap(const Stream *stream, const char *gap) __attribute__((noreturn));
extern void log_require_home(const Stream *stream, const SlotRecord *record);
extern Continuity log_continuity(const Horizon *horizon, const CursorMarks *marks,
								 const WitnessColumns *columns, RowFocus *focus);
extern char *log_slot_warning(const Stream *stream, const SlotRecord *record,
							  const SlotState *slot);
extern bool log_copy_loses_changes(const Stream *stream);
extern Warning *log_warn_of_missing_events(const StreamPlan *plan, const char *change);

#endif
