/*
 * Keyed hashes, and text that only the holder of a secret can read.
 *
 * PostgreSQL has no cipher, so sealing is the SIV construction over its HMAC: the hash of the text
 * is both its signature and the nonce of a key stream. Whoever writes at a source can learn the
 * hash of any text, so the input of every other use begins with a zero byte, which no text has.
 */
#include "postgres.h"

#include "common/hmac.h"
#include "common/sha2.h"
#include "port/pg_bswap.h"
#include "utils/builtins.h"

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

typedef struct Digest
{
	uint8 bytes[PG_SHA256_DIGEST_LENGTH];
} Digest;

static Digest
authenticate(const char *secret, Purpose purpose, const void *data, size_t length)
{
	const uint8 prefix[] = {0, purpose};
	pg_hmac_ctx *context = pg_hmac_create(PG_SHA256);
	Digest digest;

	if (context == NULL || pg_hmac_init(context, (const uint8 *) secret, strlen(secret)) < 0 ||
		pg_hmac_update(context, prefix, purpose == FOR_HASH ? 0 : sizeof(prefix)) < 0 ||
		pg_hmac_update(context, data, length) < 0 ||
		pg_hmac_final(context, digest.bytes, sizeof(digest.bytes)) < 0)
		elog(ERROR, "could not compute HMAC: %s", pg_hmac_error(context));
	pg_hmac_free(context);
	return digest;
}

static char *
in_hex(const void *data, size_t length)
{
	char *hex = palloc(2 * length + 1);

	hex[hex_encode(data, length, hex)] = '\0';
	return hex;
}

char *
keyed_hash(const char *secret, const char *text)
{
	Digest digest = authenticate(secret, FOR_HASH, text, strlen(text));

	return in_hex(digest.bytes, sizeof(digest.bytes));
}

int64
keyed_number(const char *secret, int64 number)
{
	uint64 bytes = pg_hton64(number);
	Digest digest = authenticate(secret, FOR_NUMBER, &bytes, sizeof(bytes));

	memcpy(&bytes, digest.bytes, sizeof(bytes));
	return (int64) pg_ntoh64(bytes);
}

/* The message is a nonce, and then length bytes that this encrypts or decrypts. */
static void
apply_key_stream(const char *secret, uint8 *message, size_t length)
{
	uint8 block[NONCE_BYTES + sizeof(uint64)];

	memcpy(block, message, NONCE_BYTES);
	for (size_t done = 0; done < length; done += sizeof(Digest))
	{
		uint64 counter = pg_hton64(done);
		Digest key;

		memcpy(block + NONCE_BYTES, &counter, sizeof(counter));
		key = authenticate(secret, FOR_KEY_STREAM, block, sizeof(block));
		for (size_t i = 0; i < Min(sizeof(Digest), length - done); i++)
			message[NONCE_BYTES + done + i] ^= key.bytes[i];
	}
}

char *
seal_text(const char *secret, const char *text)
{
	size_t length = strlen(text);
	uint8 *message = palloc(NONCE_BYTES + length + 1);
	Digest nonce = authenticate(secret, FOR_NONCE, text, length);

	memcpy(message, nonce.bytes, NONCE_BYTES);
	memcpy(message + NONCE_BYTES, text, length + 1);
	apply_key_stream(secret, message, length);
	return psprintf(SEALED "%s", in_hex(message, NONCE_BYTES + length));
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
