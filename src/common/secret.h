/*
 * Keyed hashes, and text that only the holder of a secret can read.
 */
#ifndef INCSYNC_COMMON_SECRET_H
#define INCSYNC_COMMON_SECRET_H

#define KEYED_HASH_CHARACTERS 64

/* HMAC-SHA256, in hex. */
extern char *keyed_hash(const char *secret, const char *text);
extern int64 keyed_number(const char *secret, int64 number);

/* Equal texts are sealed alike. The second returns NULL for what that secret has not sealed. */
extern char *seal_text(const char *secret, const char *text);
extern char *unseal_text(const char *secret, const char *sealed);

#endif
