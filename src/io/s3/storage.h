/*
 * Storages: S3 services as foreign servers, with their keys in user mappings.
 */
#ifndef INCSYNC_IO_S3_STORAGE_H
#define INCSYNC_IO_S3_STORAGE_H

#include "io/libpq/server.h"

typedef struct Storage
{
	const char *name;
	bool uses_tls;
	char *host; /* without the bucket; an IPv6 address is in brackets */
	int port;	/* 0 for that of the scheme */
	const char *region;
	const char *bucket; /* the only one that it may be used for, or NULL */
	bool has_bucket_in_host;
	const char *ca_file;
	const char *access_key_id;
	const char *secret_access_key;
	const char *session_token;
	const char *credentials_file; /* that has those three; or NULL */
	const char *profile;
	const char *encryption; /* NULL for that of the bucket */
	const char *kms_key_id;
} Storage;

extern const ServerKind storage_kind;

extern Storage *storage_load(const char *name);
extern const char *storage_bucket(const ForeignServer *server);
extern char *storage_service(const char *name);
extern char *storage_for_bucket(const char *bucket);

/* In credentials.c.  For each request, since the keys of a role expire. */
extern void storage_refresh_keys(Storage *storage);

#endif
