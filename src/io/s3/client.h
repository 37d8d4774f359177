/*
 * Signed requests to one bucket, through libcurl.
 */
#ifndef INCSYNC_IO_S3_CLIENT_H
#define INCSYNC_IO_S3_CLIENT_H

#include "lib/stringinfo.h"

#include "io/s3/storage.h"

typedef struct S3Client S3Client;

typedef struct S3Request
{
	const char *method;
	const char *key;   /* empty for the bucket */
	const char *query; /* encoded and sorted, or NULL */
	const char *body;  /* may be NULL */
	size_t body_length;
	bool may_be_refused; /* then 403 and 404 are answers, not errors */
} S3Request;

/* Valid until the next request. */
typedef struct S3Response
{
	long status;
	const char *body;
	const char *etag; /* may be empty */
} S3Response;

extern S3Client *s3_client_open(const Storage *storage, const char *bucket);
extern S3Response s3_send(S3Client *client, const S3Request *request);

/* In text.c. */
extern char *s3_encode(const char *text, bool keeps_slashes);
extern char *s3_decode(const char *text);
extern char *xml_next_element(const char **place, const char *name);
extern char *xml_text(const char *xml, const char *name);

#endif
