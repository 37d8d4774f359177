/*
 * The sink that makes files of rows.
 */
#ifndef INCSYNC_FORMAT_SINK_H
#define INCSYNC_FORMAT_SINK_H

#include "common/sink.h"
#include "format/schema.h"
#include "io/store/spool.h"

/* What has come since it was last taken. */
typedef struct MadeFiles
{
	List *files; /* of SpooledFile */
	int64 rows;
	uint64 checksum; /* of the rows in any order, and of the form */
} MadeFiles;

/* Finishing it ends a file, and it then takes more rows.  Without a spool, it only counts. */
extern Sink *file_sink_open(const FileSchema *schema, Spool *spool);
extern MadeFiles file_sink_take(Sink *base);

#endif
