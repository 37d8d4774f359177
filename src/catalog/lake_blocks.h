/*
 * The tables incsync.lake_segments and incsync.lake_blocks.
 */
#ifndef INCSYNC_CATALOG_LAKE_BLOCKS_H
#define INCSYNC_CATALOG_LAKE_BLOCKS_H

#include "catalog/streams.h"
#include "common/bytes.h"

typedef struct Segment
{
	int64 id;
	int64 entries;
} Segment;

extern List *segments_load(const Stream *stream);
extern void segment_insert(const Stream *stream, const Segment *segment);

/* With their blocks. */
extern void segment_delete(const Segment *segment);
extern void segments_delete_all(const Stream *stream);

/* It sees the blocks that there are when it is opened, and must be closed in the same
 * subtransaction. */
typedef struct Blocks Blocks;

extern Blocks *blocks_open(void);
extern void blocks_close(Blocks *blocks);
extern void block_insert(const Blocks *blocks, int64 segment, Bytes last_key, Bytes entries);

/* Sets entries to those of the first block whose last key is that or a higher one, or empties it.
 */
extern void block_find(const Blocks *blocks, int64 segment, Bytes key, StringInfo entries);

#endif
