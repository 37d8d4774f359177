/*
 * Requests to one bucket, signed with AWS Signature Version 4.
 *
 * libcurl can sign too, but its versions disagree on how a key is encoded.
 */
#include "postgres.h"

#include <time.h>

#include "common/base64.h"
#include "common/md5.h"
#include "pgtime.h"

#include "common/bytes.h"
#include "common/list.h"
#include "common/names.h"
#include "io/s3/client.h"

/* A page of 1,000 keys of the greatest length, encoded, fits. */
#define LONGEST_DOCUMENT (4 * 1024 * 1024)

#define ALGORITHM "AWS4-HMAC-SHA256"
#define DATE_LENGTH 8

struct S3Client
{
	HttpClient *http;
	Storage *storage;
	const char *bucket;
	char *host; /* with any port */
	char *base_path;
};

S3Client *
s3_client_open(Storage *storage, const char *bucket)
{
	S3Client *client = palloc(sizeof(S3Client));

	/* No certificate covers a bucket with a dot as part of the host. */
	bool has_bucket_in_host =
		storage->has_bucket_in_host && !(storage->uses_tls && strchr(bucket, '.'));
	char *host = has_bucket_in_host ? psprintf("%s.%s", bucket, storage->host) : storage->host;

	*client = (S3Client){http_client_open(storage->ca_file), storage, bucket,
						 storage->port ? psprintf("%s:%d", host, storage->port) : host,
						 has_bucket_in_host ? "" : psprintf("/%s", bucket)};
	return client;
}

static char *
sha256_in_hex(const char *data, size_t length)
{
	Sha256 digest = sha256_of(data ? data : "", length);

	return bytes_to_hex(digest.bytes, sizeof(digest.bytes));
}

/* A bucket with Object Lock demands it.  NULL where FIPS forbids MD5. */
static char *
content_md5(const S3Request *request)
{
	uint8 digest[MD5_DIGEST_LENGTH];
	char *text = palloc0(pg_b64_enc_len(sizeof(digest)) + 1);
	const char *failure;

	if (strcmp(request->method, "PUT") != 0 ||
		!pg_md5_binary(request->body, request->body_length, digest, &failure))
		return NULL;
	if (pg_b64_encode((void *) digest, sizeof(digest), text, pg_b64_enc_len(sizeof(digest))) < 0)
		elog(ERROR, "could not encode a checksum");
	return text;
}

static char *
signature(const Storage *storage, const char *scope, const char *text)
{
	char *secret = psprintf("AWS4%s", storage->secret_access_key);
	Bytes key = bytes_of_text(secret);
	Sha256 digest;

	foreach_ptr (const char, part, lappend(split_outside_quotes(scope, '/'), pstrdup(text)))
	{
		digest = hmac_sha256(key, bytes_of_text(part), bytes_of_text(""));
		key = bytes_copy((Bytes){(const char *) digest.bytes, sizeof(digest.bytes)});
	}
	return bytes_to_hex(key.data, key.length);
}

static List *
signed_headers(const S3Client *client, const S3Request *request, const char *path, const char *now)
{
	const Storage *storage = client->storage;
	char *payload = sha256_in_hex(request->body, request->body_length);
	char *scope = psprintf("%.*s/%s/s3/aws4_request", DATE_LENGTH, now, storage->region);

	/* By name, as the signature has them. */
	const char *const headers[][2] = {
		{"content-md5", content_md5(request)},
		{"content-type", request->body ? "application/octet-stream" : NULL},
		{"host", client->host},
		{"if-none-match", request->must_be_new ? "*" : NULL},
		{"range", request->range_bytes > 0
					  ? psprintf("bytes=" INT64_FORMAT "-" INT64_FORMAT, request->range_start,
								 request->range_start + request->range_bytes - 1)
					  : NULL},
		{"x-amz-content-sha256", payload},
		{"x-amz-date", now},
		{"x-amz-security-token", storage->session_token},
		{"x-amz-server-side-encryption", request->creates_object ? storage->encryption : NULL},
		{"x-amz-server-side-encryption-aws-kms-key-id",
		 request->creates_object ? storage->kms_key_id : NULL}};
	List *lines = NIL;
	List *names = NIL;
	char *canonical;

	for (int i = 0; i < lengthof(headers); i++)
	{
		if (headers[i][1] == NULL)
			continue;
		names = lappend(names, pstrdup(headers[i][0]));
		lines = lappend(lines, psprintf("%s:%s", headers[i][0], headers[i][1]));
	}
	canonical = psprintf("%s\n%s\n%s\n%s\n\n%s\n%s", request->method, path,
						 request->query ? request->query : "", join_strings(lines, "\n"),
						 join_strings(names, ";"), payload);
	return lappend(lines,
				   psprintf("Authorization: " ALGORITHM
							" Credential=%s/%s, SignedHeaders=%s, Signature=%s",
							storage->access_key_id, scope, join_strings(names, ";"),
							signature(storage, scope,
									  psprintf(ALGORITHM "\n%s\n%s\n%s", now, scope,
											   sha256_in_hex(canonical, strlen(canonical))))));
}

static HttpResponse
try_request(const S3Client *client, const S3Request *request)
{
	char *path = psprintf("%s/%s", client->base_path, url_encode(request->key, true));
	pg_time_t seconds = (pg_time_t) time(NULL);
	char now[sizeof("20240105T120000Z")];

	storage_refresh_keys(client->storage);
	(void) pg_strftime(now, sizeof(now), "%Y%m%dT%H%M%SZ", pg_gmtime(&seconds));
	return http_send(
		client->http,
		&(HttpRequest){request->method,
					   psprintf("%s://%s%s%s%s", client->storage->uses_tls ? "https" : "http",
								client->host, path, request->query ? "?" : "",
								request->query ? request->query : ""),
					   signed_headers(client, request, path, now), request->body,
					   request->body_length, Max(request->range_bytes, LONGEST_DOCUMENT)});
}

/* A request that takes long is answered with 200 at once, and may fail after that. */
static bool
is_success(const S3Request *request, const HttpResponse *response)
{
	return response->status / 100 == 2 &&
		   (request->range_bytes > 0 || strstr(response->body, "<Error>") == NULL);
}

static bool
is_transient(const HttpResponse *response)
{
	const char *code = xml_text(response->body, "Code");

	return response->is_transient || response->status / 100 == 2 ||
		   same_text(code, "RequestTimeout") || same_text(code, "IncompleteBody") ||
		   same_text(code, "NoSuchUpload") || same_text(code, "ConditionalRequestConflict");
}

static void
report_failure(const S3Client *client, const S3Request *request, const HttpResponse *response)
{
	bool is_worth_retrying = is_transient(response);
	const char *reason =
		response->failure
			? response->failure
			: psprintf("HTTP status %ld %s: %.500s", response->status,
					   xml_text(response->body, "Code"), xml_text(response->body, "Message"));

	ereport(
		ERROR,
		(errcode(is_worth_retrying					  ? ERRCODE_CONNECTION_FAILURE
				 : response->status == HTTP_FORBIDDEN ? ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION
													  : ERRCODE_IO_ERROR),
		 errmsg("storage \"%s\" failed to %s s3://%s/%s", client->storage->name, request->method,
				client->bucket, request->key),
		 errdetail_internal("%s", reason),
		 is_worth_retrying
			 ? errhint(
				   "Check that the service is up, or correct its endpoint with incsync_alter_storage.")
		 : response->failure
			 ? errhint(
				   "Check the endpoint. For a private certificate authority, set the storage's ca_file.")
			 : errhint(
				   "Check that the bucket exists, the storage's region and keys, and that these may list, get, put and delete there.")));
}

/* Tries again a few times after a transient fault. */
HttpResponse
s3_send(S3Client *client, const S3Request *request)
{
	for (int tries = 1;; tries++)
	{
		HttpResponse response = try_request(client, request);

		if (is_success(request, &response) ||
			list_member_int(request->answers, (int) response.status))
			return response;
		if (!is_transient(&response) || !http_try_again(client->http, tries))
			report_failure(client, request, &response);
	}
}
