/*
 * HTTP requests, through libcurl.
 *
 * No error is raised inside libcurl's callbacks, and no thread is started: names are resolved here.
 */
#include "postgres.h"

#include <curl/curl.h>
#include <netdb.h>
#include <netinet/in.h>

#include "common/pg_prng.h"
#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "storage/ipc.h"
#include "storage/pmsignal.h"
#include "utils/wait_event.h"

#include "common/list.h"
#include "common/pause.h"
#include "common/snapshot.h"
#include "io/http/client.h"

#define CONNECT_TIMEOUT_S 10L
#define STALL_TIMEOUT_S 60L
#define POLL_MS 100
#define MAX_TRIES 4
#define FIRST_BACKOFF_MS 250
#define MAX_ETAG_BYTES 256

struct HttpClient
{
	CURLM *multi;
	CURL *easy;
	CURLU *url;
	struct curl_slist *headers;
	struct curl_slist *addresses;
	bool holds_fd;
	MemoryContextCallback on_reset;

	/* Of the last request. */
	char *body; /* from malloc */
	size_t body_length;
	size_t body_room;
	size_t longest_answer;
	char etag[MAX_ETAG_BYTES];
	char error[CURL_ERROR_SIZE];
};

static void
release(void *argument)
{
	HttpClient *client = argument;

	if (client->multi != NULL && client->easy != NULL)
		curl_multi_remove_handle(client->multi, client->easy);
	curl_easy_cleanup(client->easy);
	curl_multi_cleanup(client->multi);
	curl_slist_free_all(client->headers);
	curl_slist_free_all(client->addresses);
	curl_url_cleanup(client->url);
	free(client->body);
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
				 "It must be version 7.62 or later, with HTTPS, and memory and files must not have run out.")));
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
	HttpClient *client = argument;
	size_t length = client->body_length + count;

	if (length > client->longest_answer)
		return 0;
	if (length >= client->body_room)
	{
		char *larger = realloc(client->body, 2 * length + 1);

		if (larger == NULL)
			return 0;
		client->body = larger;
		client->body_room = 2 * length + 1;
	}
	memcpy(client->body + client->body_length, data, count);
	client->body[length] = '\0';
	client->body_length = length;
	return count;
}

static size_t
take_header(char *line, size_t size, size_t count, void *argument)
{
	HttpClient *client = argument;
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
configure(HttpClient *client, const char *ca_file)
{
	set_option(client, CURLOPT_NOSIGNAL, 1L);
	set_option(client, CURLOPT_PROXY, "");
	set_option(client, CURLOPT_HTTP_VERSION, (long) CURL_HTTP_VERSION_1_1);
	set_option(client, CURLOPT_USERAGENT, "incsync/" INCSYNC_VERSION);
	set_option(client, CURLOPT_CONNECTTIMEOUT, CONNECT_TIMEOUT_S);
	set_option(client, CURLOPT_LOW_SPEED_LIMIT, 1L);
	set_option(client, CURLOPT_LOW_SPEED_TIME, STALL_TIMEOUT_S);
	set_option(client, CURLOPT_ERRORBUFFER, client->error);
	set_option(client, CURLOPT_WRITEFUNCTION, take_body);
	set_option(client, CURLOPT_WRITEDATA, client);
	set_option(client, CURLOPT_HEADERFUNCTION, take_header);
	set_option(client, CURLOPT_HEADERDATA, client);
	if (ca_file != NULL)
		set_option(client, CURLOPT_CAINFO, ca_file);
}

HttpClient *
http_client_open(const char *ca_file)
{
	static bool is_initialized = false;
	HttpClient *client = palloc0(sizeof(HttpClient));

	client->on_reset = (MemoryContextCallback){release, client};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &client->on_reset);
	require_curl(is_initialized || curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK);
	is_initialized = true;
	client->holds_fd = AcquireExternalFD();
	client->multi = curl_multi_init();
	client->easy = curl_easy_init();
	client->url = curl_url();
	require_curl(client->holds_fd && client->multi != NULL && client->easy != NULL &&
				 client->url != NULL);
	configure(client, ca_file);
	return client;
}

/* Empty if the URL is malformed, which libcurl then says. */
static char *
url_part(const HttpClient *client, const char *url, CURLUPart part)
{
	char copy[NI_MAXHOST] = "";
	char *text = NULL;

	if (curl_url_set(client->url, CURLUPART_URL, url, 0) == CURLUE_OK &&
		curl_url_get(client->url, part, &text, CURLU_DEFAULT_PORT) == CURLUE_OK)
		strlcpy(copy, text, sizeof(copy));
	curl_free(text);
	return pstrdup(copy);
}

/* A client is for one host.  Returns false, with the reason in client->error. */
static bool
resolve_host(HttpClient *client, const char *url)
{
	const char *host = client->addresses ? "" : url_part(client, url, CURLUPART_HOST);
	struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
	struct addrinfo *found = NULL;
	char addresses[1024] = "";
	int status;

	if (host[0] == '\0' || host[0] == '[')
		return true;
	status = getaddrinfo(host, NULL, &hints, &found);
	if (status != 0)
	{
		snprintf(client->error, sizeof(client->error), "Could not resolve host %s: %s", host,
				 gai_strerror(status));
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
	add_line(&client->addresses,
			 psprintf("%s:%s:%s", host, url_part(client, url, CURLUPART_PORT), addresses));
	set_option(client, CURLOPT_RESOLVE, client->addresses);
	return true;
}

static void
prepare(HttpClient *client, const HttpRequest *request)
{
	curl_multi_remove_handle(client->multi, client->easy);
	curl_slist_free_all(client->headers);
	client->headers = NULL;
	foreach_ptr (const char, header, request->headers)
		add_line(&client->headers, header);
	set_option(client, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t) request->body_length);
	set_option(client, CURLOPT_POSTFIELDS, request->body);
	if (request->body == NULL)
		set_option(client, CURLOPT_HTTPGET, 1L);
	set_option(client, CURLOPT_HTTPHEADER, client->headers);
	set_option(client, CURLOPT_CUSTOMREQUEST, request->method);
	set_option(client, CURLOPT_URL, request->url);
	client->longest_answer = request->longest_answer;
}

static CURLcode
transfer(HttpClient *client, const char *url)
{
	const CURLMsg *message;
	CURLcode outcome;
	int count;

	client->body_length = 0;
	client->etag[0] = client->error[0] = '\0';
	if (!resolve_host(client, url))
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

HttpResponse
http_send(HttpClient *client, const HttpRequest *request)
{
	HttpResponse response = {.body = "", .etag = client->etag};
	CURLcode outcome;

	prepare(client, request);
	outcome = transfer(client, request->url);
	if (outcome != CURLE_OK)
	{
		response.failure = client->error[0] ? client->error : curl_easy_strerror(outcome);
		response.is_transient = outcome != CURLE_PEER_FAILED_VERIFICATION &&
								outcome != CURLE_SSL_CACERT_BADFILE &&
								outcome != CURLE_URL_MALFORMAT && outcome != CURLE_WRITE_ERROR;
		return response;
	}
	curl_easy_getinfo(client->easy, CURLINFO_RESPONSE_CODE, &response.status);
	response.is_transient =
		(response.status >= 500 && response.status != 501 && response.status != 507) ||
		response.status == 408 || response.status == 429;
	response.length = client->body_length;
	if (response.length > 0)
		response.body = client->body;
	return response;
}

bool
http_try_again(HttpClient *client, int tries)
{
	if (tries >= MAX_TRIES)
		return false;
	curl_slist_free_all(client->addresses);
	client->addresses = NULL;
	set_option(client, CURLOPT_RESOLVE, client->addresses);
	pause_for((int64) pg_prng_uint64_range(&pg_global_prng_state, FIRST_BACKOFF_MS << (tries - 1),
										   FIRST_BACKOFF_MS << tries));
	return true;
}

char *
url_encode(const char *text, bool keeps_slashes)
{
	StringInfoData encoded;

	initStringInfo(&encoded);
	for (const char *next = pg_server_to_any(text, (int) strlen(text), PG_UTF8); *next; next++)
	{
		if ((!IS_HIGHBIT_SET(*next) && isalnum((unsigned char) *next)) || strchr("-._~", *next) ||
			(keeps_slashes && *next == '/'))
			appendStringInfoChar(&encoded, *next);
		else
			appendStringInfo(&encoded, "%%%02X", (unsigned char) *next);
	}
	return encoded.data;
}
