/*
 * The steps of a run that writes files.
 */
#ifndef INCSYNC_DEST_FILES_RUN_H
#define INCSYNC_DEST_FILES_RUN_H

#include "run/steps.h"

extern ErrorData *export_run(Run *run);
extern ErrorData *export_run_range(Run *run, int number);

#endif
