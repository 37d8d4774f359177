/*
 * A bucket as a place that keeps files.
 */
#ifndef INCSYNC_IO_S3_STORE_H
#define INCSYNC_IO_S3_STORE_H

#include "io/store/store.h"

/* As local_store_open.  name is that of the storage. */
extern Store *s3_store_open(const Location *location, const char *name);

#endif
