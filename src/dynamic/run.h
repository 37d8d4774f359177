/*
 * The run of a dynamic table.
 */
#ifndef INCSYNC_DYNAMIC_RUN_H
#define INCSYNC_DYNAMIC_RUN_H

#include "run/run.h"

extern const CaptureMethods dynamic_capture;

#endif
