/*
 * The line from a worker to the caller that waits for it.
 */
#ifndef INCSYNC_WORKER_CHANNEL_H
#define INCSYNC_WORKER_CHANNEL_H

#include "storage/shm_mq.h"

/* In the worker. */
extern void channel_attach(shm_mq_handle *queue);
extern void channel_flush(void);
extern void channel_send_result(const char *result);

/* In the caller. */
typedef struct Outcome
{
	int64 run_id; /* 0 if the run has no record */
	char *result;
	ErrorData *error;
} Outcome;

extern Outcome channel_relay(shm_mq_handle *queue);

#endif
