/*
 * A temporary file that holds finished files until they are published.
 */
#ifndef INCSYNC_IO_STORE_SPOOL_H
#define INCSYNC_IO_STORE_SPOOL_H

#include "common/bytes.h"

typedef struct Spool Spool;

/* One file in it. */
typedef struct SpooledFile
{
	Spool *spool;
	int64 offset;
	int64 bytes;
	int64 rows;
} SpooledFile;

extern Spool *spool_create(void);
extern void spool_write(Spool *spool, const char *data, size_t length);
extern void spool_append(Spool *spool, Spool *from);
extern int64 spool_size(const Spool *spool);
extern void spool_read(const SpooledFile *file, int64 offset, char *data, size_t length);
extern void spool_truncate(Spool *spool, int64 size);
extern SpooledFile spool_bytes(Bytes content);
extern SpooledFile spool_as_file(Spool *spool);

#endif
