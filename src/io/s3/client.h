/*
 * Signed requests to one bucket.
 */
#ifndef INCSYNC_IO_S3_CLIENT_H
#define INCSYNC_IO_S3_CLIENT_H

#include "lib/stringinfo.h"

#include "io/http/client.h"
#include "io/s3/storage.h"

typedef struct S3Client S3Client;

typedef struct S3Request
{
	const char *method;
	const char *key;   /* empty for the bucket */
	const char *query; /* encoded and sorted, or NULL */
	const char *body;  /* may be NULL */
	size_t body_length;
	List *answers; /* statuses that are no errors */
	bool creates_object;
	bool must_be_new;
	int64 range_start;
	int64 range_bytes; /* 0 for all */
} S3Request;

extern S3Client *s3_client_open(Storage *storage, const char *bucket);
extern HttpResponse s3_send(S3Client *client, const S3Request *request);

/* In text.c. */

extern char *s3_decode(const char *text);
extern char *xml_next_element(const char **place, const char *name);
extern char *xml_text(const char *xml, const char *name);

#endif
