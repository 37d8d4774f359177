/*
 * The codecs, behind one interface.
 */
#include "postgres.h"

#include <snappy-c.h>
#include <zlib.h>
#include <zstd.h>

#include "miscadmin.h"

#include "io/store/compress.h"

/* The fastest regular level; docs/benchmarks.md has the size that it gives. */
#define ZSTD_LEVEL 1
#define GZIP_LEVEL 4
#define GZIP_WINDOW_BITS (MAX_WBITS + 16)
#define GZIP_MEMORY_LEVEL 8
#define OUTPUT_STEP (128 * 1024)
#define SLICE_BYTES (1024 * 1024)

/* A frame of Snappy begins with its plain length, in bytes that have this bit but for the last. */
#define SNAPPY_MORE 0x80

struct Compressor
{
	Codec codec;
	StringInfoData output;
	ZSTD_CCtx *zstd;
	z_stream gzip;
	MemoryContextCallback on_reset;
};

static void
report_failure(const char *library, const char *reason)
{
	ereport(ERROR, (errcode(ERRCODE_EXTERNAL_ROUTINE_EXCEPTION),
					errmsg("%s could not compress: %s", library, reason)));
}

static void
release(void *argument)
{
	Compressor *compressor = argument;

	ZSTD_freeCCtx(compressor->zstd);
	if (compressor->gzip.state != NULL)
		deflateEnd(&compressor->gzip);
}

/* It lasts as long as the current memory context. */
Compressor *
compressor_create(Codec codec)
{
	Compressor *compressor = palloc0(sizeof(Compressor));

	compressor->codec = codec;
	initStringInfo(&compressor->output);
	compressor->on_reset = (MemoryContextCallback){release, compressor};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &compressor->on_reset);

	if (codec == CODEC_GZIP &&
		deflateInit2(&compressor->gzip, GZIP_LEVEL, Z_DEFLATED, GZIP_WINDOW_BITS, GZIP_MEMORY_LEVEL,
					 Z_DEFAULT_STRATEGY) != Z_OK)
		report_failure("zlib", "out of memory");
	if (codec == CODEC_ZSTD)
	{
		compressor->zstd = ZSTD_createCCtx();
		if (compressor->zstd == NULL)
			report_failure("zstd", "out of memory");
		ZSTD_CCtx_setParameter(compressor->zstd, ZSTD_c_compressionLevel, ZSTD_LEVEL);
	}
	return compressor;
}

static void
compress_snappy(StringInfo output, const StringInfoData *input)
{
	size_t length = snappy_max_compressed_length(input->len);

	enlargeStringInfo(output, (int) length);
	if (snappy_compress(input->data, input->len, output->data, &length) != SNAPPY_OK)
		report_failure("snappy", "the buffer is too small");
	output->len = (int) length;
}

static void
compress_gzip(z_stream *stream, StringInfo output, const StringInfoData *input, FrameAction action)
{
	stream->next_in = (Bytef *) input->data;
	stream->avail_in = input->len;
	do
	{
		enlargeStringInfo(output, OUTPUT_STEP);
		stream->next_out = (Bytef *) output->data + output->len;
		stream->avail_out = OUTPUT_STEP;
		if (deflate(stream, action == FRAME_END ? Z_FINISH : Z_SYNC_FLUSH) == Z_STREAM_ERROR)
			report_failure("zlib", "its state is inconsistent");
		output->len += OUTPUT_STEP - (int) stream->avail_out;
	} while (stream->avail_out == 0);
	if (action == FRAME_END)
		deflateReset(stream);
}

static void
compress_zstd(ZSTD_CCtx *context, StringInfo output, const StringInfoData *input,
			  FrameAction action)
{
	ZSTD_inBuffer from = {input->data, input->len};
	size_t left;

	do
	{
		size_t room = ZSTD_compressBound(from.size - from.pos) + 1024;
		ZSTD_outBuffer to;

		enlargeStringInfo(output, (int) room);
		to = (ZSTD_outBuffer){output->data + output->len, room};
		left = ZSTD_compressStream2(context, &to, &from,
									action == FRAME_END ? ZSTD_e_end : ZSTD_e_flush);
		if (ZSTD_isError(left))
			report_failure("zstd", ZSTD_getErrorName(left));
		output->len += (int) to.pos;
	} while (left > 0);
}

/* The result is valid until the next call, or for CODEC_NONE until input changes. */
const StringInfoData *
compress_piece(Compressor *compressor, const StringInfoData *input, FrameAction action)
{
	StringInfo output = &compressor->output;

	resetStringInfo(output);
	switch (compressor->codec)
	{
		case CODEC_NONE:
			return input;
		case CODEC_SNAPPY:
			compress_snappy(output, input);
			break;
		case CODEC_GZIP:
			compress_gzip(&compressor->gzip, output, input, action);
			break;
		case CODEC_ZSTD:
			compress_zstd(compressor->zstd, output, input, action);
			break;
	}
	return output;
}

static void
write_snappy_length(Spool *spool, uint32 length)
{
	for (; length >= SNAPPY_MORE; length /= SNAPPY_MORE)
		spool_write(spool, (char[]){(char) (length | SNAPPY_MORE)}, 1);
	spool_write(spool, (char[]){(char) length}, 1);
}

/* Snappy refers only backwards, so frames make a longer one if their lengths are left out. */
static void
write_slice(Compressor *compressor, const char *data, int length, FrameAction action, Spool *spool)
{
	StringInfoData slice = {.data = unconstify(char *, data), .len = length};
	const StringInfoData *output = compress_piece(compressor, &slice, action);
	int start = 0;

	CHECK_FOR_INTERRUPTS();
	if (compressor->codec == CODEC_SNAPPY)
		while (output->data[start++] & SNAPPY_MORE)
			;
	spool_write(spool, output->data + start, output->len - start);
}

/* Writes one frame of head and then body, without memory for all of it. */
void
compress_large_frame(Compressor *compressor, const StringInfoData *head, const char *body,
					 int length, Spool *spool)
{
	if (compressor->codec == CODEC_SNAPPY)
		write_snappy_length(spool, head->len + length);
	if (compressor->codec == CODEC_ZSTD)
		ZSTD_CCtx_setPledgedSrcSize(compressor->zstd, head->len + length);

	write_slice(compressor, head->data, head->len, FRAME_CONTINUE, spool);
	for (; length > SLICE_BYTES; body += SLICE_BYTES, length -= SLICE_BYTES)
		write_slice(compressor, body, SLICE_BYTES, FRAME_CONTINUE, spool);
	write_slice(compressor, body, length, FRAME_END, spool);
}

static size_t
decompress_gzip(Bytes frame, char *plain, int length)
{
	z_stream stream = {.next_in = (Bytef *) frame.data,
					   .avail_in = frame.length,
					   .next_out = (Bytef *) plain,
					   .avail_out = length};
	bool is_whole;

	if (inflateInit2(&stream, GZIP_WINDOW_BITS) != Z_OK)
		report_failure("zlib", "out of memory");
	is_whole = inflate(&stream, Z_FINISH) == Z_STREAM_END;
	inflateEnd(&stream);
	return is_whole ? stream.total_out : SIZE_MAX;
}

Bytes
decompress_frame(Codec codec, Bytes frame, int length)
{
	char *plain = codec == CODEC_NONE ? NULL : palloc(length);
	size_t made = length;

	if (codec == CODEC_NONE)
		return frame;
	if (codec == CODEC_ZSTD)
		made = ZSTD_decompress(plain, length, frame.data, frame.length);
	else if (codec == CODEC_GZIP)
		made = decompress_gzip(frame, plain, length);
	else if (snappy_uncompress(frame.data, frame.length, plain, &made) != SNAPPY_OK)
		report_damaged_bytes();
	if (made != (size_t) length)
		report_damaged_bytes();
	return (Bytes){plain, length};
}
