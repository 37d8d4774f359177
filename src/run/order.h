/*
 * In which order a pass reads, and where its chunks may end.
 */
#ifndef INCSYNC_RUN_ORDER_H
#define INCSYNC_RUN_ORDER_H

#include "run/methods.h"

extern bool plan_key_is_unique(const StreamPlan *plan);
extern bool plan_key_is_traced(const StreamPlan *plan);
extern bool plan_rows_have_own_keys(const StreamPlan *plan, const Destination *destination);
extern char *plan_no_namesake_meets(const StreamPlan *plan, const char *condition);
extern bool plan_order(const StreamPlan *plan, const Destination *destination, bool first_copy,
					   ScanRequest *request);
extern bool plan_can_resume(const StreamPlan *plan, const Destination *destination,
							const Pass *pass);
extern const SourceTable *plan_table_of_pass(const StreamPlan *plan, const Pass *pass);
extern ScanRequest plan_scan(const StreamPlan *plan, const Destination *destination, Pass *pass,
							 int64 max_rows);
extern bool pass_compares_without_key(const StreamPlan *plan, const Pass *pass);
extern bool plan_copies_each_key_once(const StreamPlan *plan, const Destination *destination);
extern ScanRequest plan_audit_scan(const StreamPlan *plan, const Destination *destination,
								   const CompareRequest *request);

#endif
