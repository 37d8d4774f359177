/*
 * The snapshot under which a background process runs, and which it lets go of while it waits.
 */
#ifndef INCSYNC_COMMON_SNAPSHOT_H
#define INCSYNC_COMMON_SNAPSHOT_H

extern void snapshot_take(void);
extern void snapshot_keep(void);
extern void snapshot_let_go(void);
extern void snapshot_take_again(void);

#endif
