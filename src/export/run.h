/*
 * The steps of a run that writes files.
 */
#ifndef INCSYNC_EXPORT_RUN_H
#define INCSYNC_EXPORT_RUN_H

#include "engine/steps.h"

extern ErrorData *export_run(Run *run);
extern ErrorData *export_run_range(Run *run, int number);

#endif
