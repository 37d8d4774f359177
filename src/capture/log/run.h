/*
 * The run of a stream in mode log.
 */
#ifndef INCSYNC_CAPTURE_LOG_RUN_H
#define INCSYNC_CAPTURE_LOG_RUN_H

#include "run/steps.h"

extern ErrorData *log_run(Run *run);
extern bool log_work_around(Run *run, const ErrorData *error);

#endif
