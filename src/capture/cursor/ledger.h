/*
 * Telling the rows that are delivered already, where they have no key to be found by.
 */
#ifndef INCSYNC_CAPTURE_CURSOR_LEDGER_H
#define INCSYNC_CAPTURE_CURSOR_LEDGER_H

#include "capture/cursor/horizon.h"
#include "run/flow.h"

typedef struct Ledger Ledger;

extern bool plan_uses_ledger(const StreamPlan *plan);
extern void ledger_plan(const Horizon *horizon, const List *columns, const Pass *pass);
extern bool ledger_can_resume(const StreamPlan *plan, const Pass *pass);
extern void ledger_choose_rows(const Horizon *horizon, Pass *pass);
extern bool stored_rows_show_cursor(const StreamPlan *plan);

extern Ledger *ledger_open(const StreamPlan *plan, const Checkpoint *checkpoint);
extern Gate *ledger_gate(Ledger *ledger);
extern const char *ledger_floor(const Ledger *ledger);
extern void ledger_save_chunk(Ledger *ledger, bool is_last);

#endif
