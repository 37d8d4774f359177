/*
 * In which order a pass reads, where its chunks may end, and how they can be written.
 */
#ifndef INCSYNC_RUN_ORDER_H
#define INCSYNC_RUN_ORDER_H

#include "run/plan.h"

extern bool plan_key_is_unique(const StreamPlan *plan);
extern bool plan_key_is_traced(const StreamPlan *plan);
extern bool plan_rows_have_own_keys(const StreamPlan *plan, const Target *target);
extern char *plan_no_namesake_meets(const StreamPlan *plan, const char *condition);
extern bool plan_order(const StreamPlan *plan, const Target *target, bool first_copy,
					   ScanRequest *request);
extern bool plan_can_resume(const StreamPlan *plan, const Target *target, const Pass *pass);
extern const SourceTable *plan_table_of_pass(const StreamPlan *plan, const Pass *pass);
extern ScanRequest plan_scan(const StreamPlan *plan, const Target *target, Pass *pass,
							 int64 max_rows);
extern WriteMethod plan_write_method(const StreamPlan *plan, const Target *target,
									 const Pass *pass);

#endif
