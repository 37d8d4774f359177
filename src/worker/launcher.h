/*
 * The one permanent process, which starts schedulers and scheduled runs.
 */
#ifndef INCSYNC_WORKER_LAUNCHER_H
#define INCSYNC_WORKER_LAUNCHER_H

#include "fmgr.h"

extern void launcher_register(void);
extern PGDLLEXPORT void incsync_launcher_main(Datum argument);

#endif
