/*
 * Bytes that are no text, and their digests.
 */
#include "postgres.h"

#include "common/cryptohash.h"
#include "common/hmac.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "common/bytes.h"

void
append_little_endian(StringInfo out, uint64 value, int width)
{
#ifdef WORDS_BIGENDIAN
	value = pg_bswap64(value);
#endif
	if (unlikely(out->len + (int) sizeof(value) >= out->maxlen))
		enlargeStringInfo(out, sizeof(value));
	memcpy(out->data + out->len, &value, sizeof(value));
	out->len += width;
}

void
append_varint(StringInfo out, uint64 value)
{
	for (; value >= 0x80; value >>= 7)
		appendStringInfoCharMacro(out, (char) (value | 0x80));
	appendStringInfoCharMacro(out, (char) value);
}

void
append_zigzag(StringInfo out, int64 value)
{
	append_varint(out, value < 0 ? ~((uint64) value << 1) : (uint64) value << 1);
}

void
report_damaged_bytes(void)
{
	ereport(ERROR,
			(errcode(ERRCODE_DATA_CORRUPTED), errmsg("stored data is not as incsync wrote it")));
	pg_unreachable();
}

Bytes
bytes_take(Bytes *input, uint64 length)
{
	Bytes taken = {input->data, (int) length};

	if (length > (uint64) input->length)
		report_damaged_bytes();
	*input = (Bytes){input->data + length, input->length - taken.length};
	return taken;
}

uint64
bytes_take_varint(Bytes *input)
{
	uint64 value = 0;

	for (int shift = 0; shift < 64; shift += 7)
	{
		uint8 byte = (uint8) bytes_take(input, 1).data[0];

		value |= (uint64) (byte & 0x7F) << shift;
		if (byte < 0x80)
			return value;
	}
	report_damaged_bytes();
}

Bytes
bytes_copy(Bytes bytes)
{
	return (Bytes){memcpy(palloc(bytes.length), bytes.data, bytes.length), bytes.length};
}

char *
bytes_to_hex(const void *data, size_t length)
{
	char *hex = palloc(2 * length + 1);

	hex[hex_encode(data, length, hex)] = '\0';
	return hex;
}

Bytes
bytes_from_hex(const char *hex)
{
	char *data = palloc(strlen(hex) / 2);

	return (Bytes){data, (int) hex_decode(hex, strlen(hex), data)};
}

/* They end in a zero, which does not count. */
Bytes
text_as_utf8(const char *text)
{
	return bytes_of_text(pg_server_to_any(text, (int) strlen(text), PG_UTF8));
}

void
fill_at_random(void *data, size_t length)
{
	if (!pg_strong_random(data, length))
		elog(ERROR, "could not generate random bytes");
}

char *
random_hex(int bytes)
{
	char *data = palloc(bytes);

	fill_at_random(data, bytes);
	return bytes_to_hex(data, bytes);
}

Sha256
sha256_of(const char *data, size_t length)
{
	pg_cryptohash_ctx *context = pg_cryptohash_create(PG_SHA256);
	Sha256 digest;

	if (pg_cryptohash_init(context) < 0 ||
		pg_cryptohash_update(context, (const uint8 *) data, length) < 0 ||
		pg_cryptohash_final(context, digest.bytes, sizeof(digest.bytes)) < 0)
		elog(ERROR, "could not compute SHA-256: %s", pg_cryptohash_error(context));
	pg_cryptohash_free(context);
	return digest;
}

Sha256
hmac_sha256(Bytes key, Bytes head, Bytes rest)
{
	pg_hmac_ctx *context = pg_hmac_create(PG_SHA256);
	Sha256 digest;

	if (context == NULL || pg_hmac_init(context, (const uint8 *) key.data, key.length) < 0 ||
		pg_hmac_update(context, (const uint8 *) head.data, head.length) < 0 ||
		pg_hmac_update(context, (const uint8 *) rest.data, rest.length) < 0 ||
		pg_hmac_final(context, digest.bytes, sizeof(digest.bytes)) < 0)
		elog(ERROR, "could not compute HMAC: %s", pg_hmac_error(context));
	pg_hmac_free(context);
	return digest;
}
