/*
 * The run of a dynamic table.
 */
#ifndef INCSYNC_DYNAMIC_RUN_H
#define INCSYNC_DYNAMIC_RUN_H

#include "run/steps.h"

extern ErrorData *dynamic_run(Run *run);

#endif
