/*
 * Bytes that are no text, and their digests.
 */
#ifndef INCSYNC_COMMON_BYTES_H
#define INCSYNC_COMMON_BYTES_H

#include "common/sha2.h"
#include "lib/stringinfo.h"
#include "port/pg_bswap.h"

/* It does not own them. */
typedef struct Bytes
{
	const char *data;
	int length;
} Bytes;

typedef struct Sha256
{
	uint8 bytes[PG_SHA256_DIGEST_LENGTH];
} Sha256;

static inline Bytes
bytes_of_text(const char *text)
{
	return (Bytes){text, (int) strlen(text)};
}

static inline Bytes
bytes_of_buffer(const StringInfoData *buffer)
{
	return (Bytes){buffer->data, buffer->len};
}

static inline int
bytes_compare(Bytes left, Bytes right)
{
	int order = memcmp(left.data, right.data, Min(left.length, right.length));

	return order != 0 ? order : left.length - right.length;
}

/* Of 4 or 8 bytes. */
static inline uint64
read_little_endian(const char *data, int width)
{
	uint64 value = 0;

	memcpy(&value, data, width == 8 ? 8 : 4);
#ifdef WORDS_BIGENDIAN
	value = pg_bswap64(value);
#endif
	return value;
}

static inline void
write_little_endian(char *data, uint64 value)
{
#ifdef WORDS_BIGENDIAN
	value = pg_bswap64(value);
#endif
	memcpy(data, &value, sizeof(value));
}

extern void append_little_endian(StringInfo out, uint64 value, int width);
extern void append_varint(StringInfo out, uint64 value);
extern void append_zigzag(StringInfo out, int64 value);

/* Takes bytes from the front of input, and raises an error if it has too few. */
extern Bytes bytes_take(Bytes *input, uint64 length);
extern uint64 bytes_take_varint(Bytes *input);
extern void report_damaged_bytes(void) __attribute__((noreturn));

extern Bytes bytes_copy(Bytes bytes);
extern char *bytes_to_hex(const void *data, size_t length);
extern Bytes bytes_from_hex(const char *hex);
extern Bytes text_as_utf8(const char *text);
extern void fill_at_random(void *data, size_t length);
extern char *random_hex(int bytes);

extern Sha256 sha256_of(const char *data, size_t length);

/* Of the two parts, one after the other. */
extern Sha256 hmac_sha256(Bytes key, Bytes head, Bytes rest);

#endif
