/*
 * Appending each row once where rows have no key.
 */
#ifndef INCSYNC_ENGINE_LEDGER_H
#define INCSYNC_ENGINE_LEDGER_H

#include "engine/horizon.h"

typedef struct Ledger Ledger;

extern void ledger_plan(const StreamPlan *plan, const Target *target, const Pass *pass,
						SourceState *state);
extern bool ledger_can_resume(const StreamPlan *plan, const Pass *pass);
extern void ledger_choose_rows(const Horizon *horizon, Pass *pass);
extern bool stored_rows_show_cursor(const StreamPlan *plan);

extern Ledger *ledger_open(const StreamPlan *plan, const Checkpoint *checkpoint);
extern Sink *ledger_sink_open(Ledger *ledger, ScanRequest *request, Sink *next, RowFocus *focus);
extern void ledger_end_pass(const Ledger *ledger);

#endif
