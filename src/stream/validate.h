/*
 * Checking that a stream can run.
 */
#ifndef INCSYNC_STREAM_VALIDATE_H
#define INCSYNC_STREAM_VALIDATE_H

#include "run/plan.h"

typedef enum Verdict
{
	VERDICT_OK,
	VERDICT_PROBLEM,
	VERDICT_UNKNOWN
} Verdict;

typedef struct Finding
{
	const char *check;
	Verdict verdict;
	const char *detail;
} Finding;

extern Finding *make_finding(const char *check, Verdict verdict, const char *detail);
extern const char *finding_ok(const Finding *finding);
extern List *validate_stream(const Stream *stream);
extern void require_valid_plan(StreamPlan *plan);
extern List *check_stream_cursor(const Stream *stream);

#endif
