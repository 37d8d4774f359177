/*
 * The table incsync.secrets.
 */
#ifndef INCSYNC_CATALOG_SECRETS_H
#define INCSYNC_CATALOG_SECRETS_H

#include "catalog/streams.h"

/* Gives a stream with option mask, or its group, that of its owner, unless it has one. */
extern void secret_provide(const Stream *stream);

/* NULL without option mask, and for a stream that is not stored yet. */
extern char *stream_secret(const Stream *stream);

/* For what a stream must save that may have the value of a masked column. Without a secret or a
 * text, they return the text. */
extern char *seal_if_secret(const char *secret, char *text);
extern char *unseal_if_secret(const char *secret, char *text);

/* The same for a position, which they turn into an array and back. NIL is NULL. */
extern char *seal_position(const char *secret, const List *position);
extern List *unseal_position(const char *secret, const char *array);
extern bool stream_has_had_mask(const Stream *stream);

#endif
