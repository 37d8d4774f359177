/*
 * The codecs, behind one interface.
 */
#ifndef INCSYNC_IO_STORE_COMPRESS_H
#define INCSYNC_IO_STORE_COMPRESS_H

#include "lib/stringinfo.h"

#include "common/bytes.h"
#include "io/store/spool.h"

typedef enum Codec
{
	CODEC_NONE,
	CODEC_SNAPPY, /* takes each frame in one piece */
	CODEC_GZIP,
	CODEC_ZSTD
} Codec;

typedef enum FrameAction
{
	FRAME_CONTINUE, /* and hold nothing back */
	FRAME_END
} FrameAction;

typedef struct Compressor Compressor;

extern Compressor *compressor_create(Codec codec);
extern const StringInfoData *compress_piece(Compressor *compressor, const StringInfoData *input,
											FrameAction action);
extern void compress_large_frame(Compressor *compressor, const StringInfoData *head,
								 const char *body, int length, Spool *spool);

/* What any codec makes of that many bytes, at worst. */
static inline int64
compressed_bound(int64 bytes)
{
	return bytes + bytes / 256 + 32;
}

/* Of one whole frame, which must have just that many bytes. */
extern Bytes decompress_frame(Codec codec, Bytes frame, int length);

#endif
