/*
 * Keyed hashes, and text that only the holder of a secret can read.
 *
 * PostgreSQL has no cipher, so sealing is the SIV construction over its HMAC: the hash of the text
 * is both its signature and the nonce of a key stream. Whoever writes at a source can learn the
 * hash of any text, so the input of every other use begins with a zero byte, which no text has.
 */
#include "postgres.h"

#include "port/pg_bswap.h"
#include "utils/builtins.h"

#include "common/bytes.h"
#include "common/names.h"
#include "common/secret.h"

#define SEALED "sealed:"
#define NONCE_BYTES 16

typedef enum Purpose
{
	FOR_HASH,
	FOR_NUMBER,
	FOR_NONCE,
	FOR_KEY_STREAM
} Purpose;

static Sha256
authenticate(const char *secret, Purpose purpose, const void *data, size_t length)
{
	const char prefix[] = {0, (char) purpose};

	return hmac_sha256(bytes_of_text(secret),
					   (Bytes){prefix, purpose == FOR_HASH ? 0 : sizeof(prefix)},
					   (Bytes){data, (int) length});
}

char *
keyed_hash(const char *secret, const char *text)
{
	Sha256 digest = authenticate(secret, FOR_HASH, text, strlen(text));

	return bytes_to_hex(digest.bytes, sizeof(digest.bytes));
}

int64
keyed_number(const char *secret, int64 number)
{
	uint64 bytes = pg_hton64(number);
	Sha256 digest = authenticate(secret, FOR_NUMBER, &bytes, sizeof(bytes));

	memcpy(&bytes, digest.bytes, sizeof(bytes));
	return (int64) pg_ntoh64(bytes);
}

/* The message is a nonce, and then length bytes that this encrypts or decrypts. */
static void
apply_key_stream(const char *secret, uint8 *message, size_t length)
{
	uint8 block[NONCE_BYTES + sizeof(uint64)];

	memcpy(block, message, NONCE_BYTES);
	for (size_t done = 0; done < length; done += sizeof(Sha256))
	{
		uint64 counter = pg_hton64(done);
		Sha256 key;

		memcpy(block + NONCE_BYTES, &counter, sizeof(counter));
		key = authenticate(secret, FOR_KEY_STREAM, block, sizeof(block));
		for (size_t i = 0; i < Min(sizeof(Sha256), length - done); i++)
			message[NONCE_BYTES + done + i] ^= key.bytes[i];
	}
}

char *
seal_text(const char *secret, const char *text)
{
	size_t length = strlen(text);
	uint8 *message = palloc(NONCE_BYTES + length + 1);
	Sha256 nonce = authenticate(secret, FOR_NONCE, text, length);

	memcpy(message, nonce.bytes, NONCE_BYTES);
	memcpy(message + NONCE_BYTES, text, length + 1);
	apply_key_stream(secret, message, length);
	return psprintf(SEALED "%s", bytes_to_hex(message, NONCE_BYTES + length));
}

char *
unseal_text(const char *secret, const char *sealed)
{
	const char *hex = strncmp(sealed, SEALED, strlen(SEALED)) == 0 ? sealed + strlen(SEALED) : "";
	char *message = palloc0(strlen(hex) / 2 + 1);
	uint64 length = hex_decode(hex, strlen(hex), message);

	if (length < NONCE_BYTES)
		return NULL;
	apply_key_stream(secret, (uint8 *) message, length - NONCE_BYTES);
	return same_text(seal_text(secret, message + NONCE_BYTES), sealed) ? message + NONCE_BYTES
																	   : NULL;
}
