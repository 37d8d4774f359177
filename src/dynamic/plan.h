/*
 * How a dynamic table can be refreshed, as its tables are now.
 */
#ifndef INCSYNC_DYNAMIC_PLAN_H
#define INCSYNC_DYNAMIC_PLAN_H

#include "dynamic/binding.h"
#include "dynamic/query/algebra.h"

typedef struct RefreshPlan
{
	const Stream *stream;
	Oid view;
	List *tables;	  /* locked; those that the query reads */
	List *views;	  /* the same */
	Algebra *algebra; /* NULL for a full refresh */
	Algebra *refused; /* in its place, if the query has obstacles */
	char *why_full;
	ResultTable result;
	char *query_rows; /* a subquery, with the result's aliases */
} RefreshPlan;

extern void require_result_table(const Stream *stream);
extern void report_unbound(const Stream *stream, const DynamicRecord *record)
	__attribute__((noreturn));
extern RefreshPlan *refresh_plan_open(const Stream *stream);

#endif
