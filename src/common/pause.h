/*
 * Waiting for time to pass, and limiting how much may.
 */
#ifndef INCSYNC_COMMON_PAUSE_H
#define INCSYNC_COMMON_PAUSE_H

extern void pause_for(int64 milliseconds);
extern bool finish_within(int64 milliseconds, void (*work)(void *), void *argument);

#endif
