/*
 * Signed requests to one bucket, through libcurl.
 *
 * No error is raised inside libcurl's callbacks, and no thread is started: names are resolved here.
 */
#include "postgres.h"

#include <curl/curl.h>
#include <netdb.h>
#include <netinet/in.h>

#include "common/cryptohash.h"
#include "common/pg_prng.h"
#include "common/sha2.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "storage/ipc.h"
#include "storage/pmsignal.h"
#include "utils/builtins.h"
#include "utils/wait_event.h"

#include "common/names.h"
#include "common/pause.h"
#include "common/snapshot.h"
#include "io/s3/client.h"

#define CONNECT_TIMEOUT_S 10L
#define STALL_TIMEOUT_S 60L
#define POLL_MS 100
#define MAX_TRIES 4
#define FIRST_BACKOFF_MS 250

/* A page of 1,000 keys of the greatest length, encoded, fits. */
#define MAX_RESPONSE_BYTES ((size_t) 4 * 1024 * 1024)
#define MAX_ETAG_BYTES 256

struct S3Client
{
	const Storage *storage;
	const char *bucket;
	char *host;
	char *base_url;
	CURLM *multi;
	CURL *easy;
	struct curl_slist *headers;
	struct curl_slist *addresses;
	bool holds_fd;
	MemoryContextCallback on_reset;

	/* Of the last request. */
	char *body;
	size_t body_length;
	char etag[MAX_ETAG_BYTES];
	char error[CURL_ERROR_SIZE];
};

static void
release(void *argument)
{
	S3Client *client = argument;

	if (client->multi != NULL && client->easy != NULL)
		curl_multi_remove_handle(client->multi, client->easy);
	curl_easy_cleanup(client->easy);
	curl_multi_cleanup(client->multi);
	curl_slist_free_all(client->headers);
	curl_slist_free_all(client->addresses);
	if (client->holds_fd)
		ReleaseExternalFD();
}

static void
require_curl(bool succeeded)
{
	if (!succeeded)
		ereport(
			ERROR,
			(errcode(ERRCODE_EXTERNAL_ROUTINE_EXCEPTION), errmsg("could not set up libcurl"),
			 errhint(
				 "It must be version 7.86 or later, with HTTPS, and memory and files must not have run out.")));
}

#define set_option(client, option, value) \
	require_curl(curl_easy_setopt((client)->easy, option, value) == CURLE_OK)

static void
add_line(struct curl_slist **list, const char *line)
{
	struct curl_slist *longer = curl_slist_append(*list, line);

	require_curl(longer != NULL);
	*list = longer;
}

static size_t
take_body(char *data, size_t size, size_t count, void *argument)
{
	S3Client *client = argument;

	if (count >= MAX_RESPONSE_BYTES - client->body_length)
		return 0;
	memcpy(client->body + client->body_length, data, count);
	client->body_length += count;
	return count;
}

static size_t
take_header(char *line, size_t size, size_t count, void *argument)
{
	S3Client *client = argument;
	size_t length = 0;

	if (count >= MAX_ETAG_BYTES || count < strlen("ETag:") ||
		pg_strncasecmp(line, "ETag:", strlen("ETag:")) != 0)
		return count;

	/* It goes into XML as it is. */
	for (size_t i = strlen("ETag:"); i < count; i++)
		if (line[i] > ' ' && line[i] <= '~' && strchr("<>&", line[i]) == NULL)
			client->etag[length++] = line[i];
	client->etag[length] = '\0';
	return count;
}

static void
configure(S3Client *client)
{
	const Storage *storage = client->storage;

	set_option(client, CURLOPT_NOSIGNAL, 1L);
	set_option(client, CURLOPT_PROXY, "");
	set_option(client, CURLOPT_HTTP_VERSION, (long) CURL_HTTP_VERSION_1_1);
	set_option(client, CURLOPT_USERAGENT, "incsync/" INCSYNC_VERSION);
	set_option(client, CURLOPT_CONNECTTIMEOUT, CONNECT_TIMEOUT_S);
	set_option(client, CURLOPT_LOW_SPEED_LIMIT, 1L);
	set_option(client, CURLOPT_LOW_SPEED_TIME, STALL_TIMEOUT_S);
	set_option(client, CURLOPT_AWS_SIGV4, psprintf("aws:amz:%s:s3", storage->region));
	set_option(client, CURLOPT_USERNAME, storage->access_key_id);
	set_option(client, CURLOPT_PASSWORD, storage->secret_access_key);
	set_option(client, CURLOPT_ERRORBUFFER, client->error);
	set_option(client, CURLOPT_WRITEFUNCTION, take_body);
	set_option(client, CURLOPT_WRITEDATA, client);
	set_option(client, CURLOPT_HEADERFUNCTION, take_header);
	set_option(client, CURLOPT_HEADERDATA, client);
	if (storage->ca_file != NULL)
		set_option(client, CURLOPT_CAINFO, storage->ca_file);
}

/* It lasts as long as the current memory context, and connects at its first request. */
S3Client *
s3_client_open(const Storage *storage, const char *bucket)
{
	static bool is_initialized = false;
	S3Client *client = palloc0(sizeof(S3Client));

	/* No certificate covers a bucket with a dot as part of the host. */
	bool has_bucket_in_host =
		storage->has_bucket_in_host && !(storage->uses_tls && strchr(bucket, '.'));

	client->storage = storage;
	client->bucket = bucket;
	client->body = palloc(MAX_RESPONSE_BYTES);
	client->host = has_bucket_in_host ? psprintf("%s.%s", bucket, storage->host) : storage->host;
	client->base_url = psprintf("%s://%s%s%s", storage->uses_tls ? "https" : "http", client->host,
								storage->port ? psprintf(":%d", storage->port) : "",
								has_bucket_in_host ? "" : psprintf("/%s", bucket));
	client->on_reset = (MemoryContextCallback){release, client};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &client->on_reset);

	require_curl(is_initialized || curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK);
	is_initialized = true;
	client->holds_fd = AcquireExternalFD();
	client->multi = curl_multi_init();
	client->easy = curl_easy_init();
	require_curl(client->holds_fd && client->multi != NULL && client->easy != NULL);
	configure(client);
	return client;
}

/* Returns false, with the reason in client->error. */
static bool
resolve_host(S3Client *client)
{
	int port = client->storage->port ? client->storage->port : client->storage->uses_tls ? 443 : 80;
	struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
	struct addrinfo *found = NULL;
	char addresses[1024] = "";
	int status;

	if (client->addresses != NULL || client->host[0] == '[')
		return true;
	status = getaddrinfo(client->host, NULL, &hints, &found);
	if (status != 0)
	{
		snprintf(client->error, sizeof(client->error), "Could not resolve host %s: %s",
				 client->host, gai_strerror(status));
		return false;
	}
	for (const struct addrinfo *next = found; next != NULL; next = next->ai_next)
	{
		size_t used = strlen(addresses);
		char address[INET6_ADDRSTRLEN];

		if (used + sizeof(address) + strlen(",[]") < sizeof(addresses) &&
			getnameinfo(next->ai_addr, next->ai_addrlen, address, sizeof(address), NULL, 0,
						NI_NUMERICHOST) == 0)
			snprintf(addresses + used, sizeof(addresses) - used,
					 next->ai_family == AF_INET6 ? "%s[%s]" : "%s%s", used ? "," : "", address);
	}
	freeaddrinfo(found);
	add_line(&client->addresses, psprintf("%s:%d:%s", client->host, port, addresses));
	set_option(client, CURLOPT_RESOLVE, client->addresses);
	return true;
}

static char *
sha256_in_hex(const char *data, size_t length)
{
	pg_cryptohash_ctx *context = pg_cryptohash_create(PG_SHA256);
	char *hex = palloc0(PG_SHA256_DIGEST_STRING_LENGTH);
	uint8 digest[PG_SHA256_DIGEST_LENGTH];

	if (pg_cryptohash_init(context) < 0 ||
		pg_cryptohash_update(context, (const uint8 *) data, length) < 0 ||
		pg_cryptohash_final(context, digest, sizeof(digest)) < 0)
		elog(ERROR, "could not compute SHA-256: %s", pg_cryptohash_error(context));
	pg_cryptohash_free(context);
	(void) hex_encode((const char *) digest, sizeof(digest), hex);
	return hex;
}

/* libcurl signs the URL as it is given. */
static void
prepare(S3Client *client, const S3Request *request)
{
	curl_multi_remove_handle(client->multi, client->easy);
	curl_slist_free_all(client->headers);
	client->headers = NULL;
	add_line(&client->headers,
			 psprintf("x-amz-content-sha256: %s",
					  sha256_in_hex(request->body ? request->body : "", request->body_length)));
	if (client->storage->session_token != NULL)
		add_line(&client->headers,
				 psprintf("x-amz-security-token: %s", client->storage->session_token));

	set_option(client, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t) request->body_length);
	set_option(client, CURLOPT_POSTFIELDS, request->body);
	if (request->body != NULL)
		add_line(&client->headers, "Content-Type: application/octet-stream");
	else
		set_option(client, CURLOPT_HTTPGET, 1L);
	set_option(client, CURLOPT_HTTPHEADER, client->headers);
	set_option(client, CURLOPT_CUSTOMREQUEST, request->method);
	set_option(client, CURLOPT_URL,
			   psprintf("%s/%s%s%s", client->base_url, s3_encode(request->key, true),
						request->query ? "?" : "", request->query ? request->query : ""));
}

static CURLcode
transfer(S3Client *client)
{
	const CURLMsg *message;
	CURLcode outcome;
	int count;

	client->body_length = 0;
	client->etag[0] = client->error[0] = '\0';
	if (!resolve_host(client))
		return CURLE_COULDNT_RESOLVE_HOST;

	require_curl(curl_multi_add_handle(client->multi, client->easy) == CURLM_OK);
	for (;;)
	{
		require_curl(curl_multi_perform(client->multi, &count) == CURLM_OK);
		if ((message = curl_multi_info_read(client->multi, &count)) != NULL)
			break;
		snapshot_let_go();
		pgstat_report_wait_start(wait_event_of(WAIT_STORAGE));
		(void) curl_multi_poll(client->multi, NULL, 0, POLL_MS, NULL);
		pgstat_report_wait_end();
		snapshot_take_again();
		if (!PostmasterIsAlive())
			proc_exit(1);
		CHECK_FOR_INTERRUPTS();
	}
	outcome = message->data.result;
	curl_multi_remove_handle(client->multi, client->easy);
	return outcome;
}

/* A request that takes long is answered with 200 at once, and may fail after that. */
static bool
is_success(const S3Response *response)
{
	return response->status / 100 == 2 && strstr(response->body, "<Error>") == NULL;
}

static bool
is_transient(CURLcode outcome, const S3Response *response)
{
	const char *code = xml_text(response->body, "Code");

	if (outcome != CURLE_OK)
		return outcome != CURLE_PEER_FAILED_VERIFICATION && outcome != CURLE_SSL_CACERT_BADFILE &&
			   outcome != CURLE_URL_MALFORMAT && outcome != CURLE_WRITE_ERROR;
	return (response->status >= 500 && response->status != 501 && response->status != 507) ||
		   response->status / 100 == 2 || response->status == 408 || response->status == 429 ||
		   same_text(code, "RequestTimeout") || same_text(code, "IncompleteBody") ||
		   same_text(code, "NoSuchUpload");
}

static void
report_failure(const S3Client *client, const S3Request *request, CURLcode outcome,
			   const S3Response *response)
{
	bool is_worth_retrying = is_transient(outcome, response);
	const char *reason =
		outcome != CURLE_OK
			? (client->error[0] ? client->error : curl_easy_strerror(outcome))
			: psprintf("HTTP status %ld %s: %.500s", response->status,
					   xml_text(response->body, "Code"), xml_text(response->body, "Message"));

	ereport(
		ERROR,
		(errcode(is_worth_retrying		   ? ERRCODE_CONNECTION_FAILURE
				 : response->status == 403 ? ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION
										   : ERRCODE_IO_ERROR),
		 errmsg("storage \"%s\" failed to %s s3://%s/%s", client->storage->name, request->method,
				client->bucket, request->key),
		 errdetail_internal("%s", reason),
		 is_worth_retrying
			 ? errhint(
				   "Check that the service is up, or correct its endpoint with incsync_alter_storage.")
		 : outcome != CURLE_OK
			 ? errhint(
				   "Check the endpoint. For a private certificate authority, set the storage's ca_file.")
			 : errhint(
				   "Check that the bucket exists, the storage's region and keys, and that these may list, put and delete there.")));
}

/* Tries again a few times after a transient fault. */
S3Response
s3_send(S3Client *client, const S3Request *request)
{
	prepare(client, request);
	for (int tries = 1;; tries++)
	{
		CURLcode outcome = transfer(client);
		S3Response response = {0, client->body, client->etag};

		client->body[client->body_length] = '\0';
		if (outcome == CURLE_OK)
			curl_easy_getinfo(client->easy, CURLINFO_RESPONSE_CODE, &response.status);
		if (is_success(&response) ||
			(request->may_be_refused && (response.status == 403 || response.status == 404)))
			return response;
		if (tries == MAX_TRIES || !is_transient(outcome, &response))
			report_failure(client, request, outcome, &response);

		curl_slist_free_all(client->addresses);
		client->addresses = NULL;
		set_option(client, CURLOPT_RESOLVE, client->addresses);
		pause_for((int64) pg_prng_uint64_range(
			&pg_global_prng_state, FIRST_BACKOFF_MS << (tries - 1), FIRST_BACKOFF_MS << tries));
	}
}
