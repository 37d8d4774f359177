/*
 * One starting point for the first copies of many members.
 */
#ifndef INCSYNC_CAPTURE_LOG_COMPANIONS_H
#define INCSYNC_CAPTURE_LOG_COMPANIONS_H

#include "run/run.h"

/* In this order, for a member that takes a snapshot.  They do nothing if it has no companions. */
extern void companions_claim(Attempt *attempt);
extern void companions_publish(Attempt *attempt);
extern void companions_share(Attempt *attempt);

/* Returns whether the attempt now has a snapshot that another member has taken. */
extern bool companion_adopt_snapshot(Attempt *attempt);

#endif
