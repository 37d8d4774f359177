/*
 * A check that a stream can run, as a capture or a destination lists it.
 */
#ifndef INCSYNC_RUN_CHECKS_H
#define INCSYNC_RUN_CHECKS_H

#include "run/plan.h"

/* What one check proves, and a later one needs. */
#define PROVEN_CONNECTION 0x01
#define PROVEN_SOURCE_TABLE 0x02
#define PROVEN_TRANSFORM 0x04
#define PROVEN_CURSOR 0x08
#define PROVEN_DESTINATION 0x10
#define PROVEN_COLUMNS 0x20
#define PROVEN_KEY_INDEX 0x40
#define PROVEN_CAPTURE 0x80

typedef struct Validation
{
	const Stream *stream;
	StreamPlan *plan; /* as far as the checks so far have made it */
	void *state;	  /* of the capture's checks */
} Validation;

/* A list of them ends with a NULL name. */
typedef struct Check
{
	const char *name;

	/* Raises the problem with its fix, or says what it has found. */
	char *(*run)(Validation *validation);
	int needs;
	int proves;

	/* The source's administrator mends it, so a definition only warns. */
	bool is_of_source;
} Check;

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

static inline Finding *
make_finding(const char *check, Verdict verdict, const char *detail)
{
	Finding *finding = palloc(sizeof(Finding));

	*finding = (Finding){check, verdict, detail};
	return finding;
}

/* As a boolean's text, or NULL. */
static inline const char *
finding_ok(const Finding *finding)
{
	return finding->verdict == VERDICT_UNKNOWN ? NULL
		   : finding->verdict == VERDICT_OK	   ? "true"
											   : "false";
}

#endif
