/*
 * Iceberg REST catalogs: their options, and requests to them.
 */
#include "postgres.h"

#include "common/string.h"
#include "mb/pg_wchar.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "common/bytes.h"
#include "common/error.h"
#include "common/list.h"
#include "common/names.h"
#include "io/libpq/conninfo.h"
#include "io/libpq/service.h"
#include "io/rest/catalog.h"

#define LONGEST_ANSWER ((size_t) 128 * 1024 * 1024)
#define LONGEST_MESSAGE 500
#define DEFAULT_SCOPE "catalog"

/* A kept token has at least half its life before it. */
#define ASSUMED_TOKEN_SECONDS 600
#define LONGEST_TOKEN_SECONDS 86400

PG_FUNCTION_INFO_V1(incsync_catalog_validator);

struct RestCatalog
{
	const char *name;
	List *options;
	HttpClient *http;
	char *root;		   /* up to the version */
	char *prefix;	   /* empty, or with a final slash */
	const char *token; /* may be NULL */
};

/* The last one that this process has got, so that not each commit asks for another. */
typedef struct KeptToken
{
	Sha256 request;
	char *token;
	TimestampTz until;
} KeptToken;

static KeptToken kept;

static const char *const option_names[] = {"uri",	  "warehouse", "oauth2_server_uri", "scope",
										   "ca_file", "token",	   "credential",		NULL};

static bool
is_secret(const char *name)
{
	return strcmp(name, "token") == 0 || strcmp(name, "credential") == 0;
}

static void
check_value(const char *name, const char *value)
{
	if ((strcmp(name, "uri") == 0 || strcmp(name, "oauth2_server_uri") == 0) &&
		((pg_strncasecmp(value, "https://", strlen("https://")) != 0 &&
		  pg_strncasecmp(value, "http://", strlen("http://")) != 0) ||
		 strpbrk(value, "@?# ") != NULL))
		report_invalid_option(
			&catalog_kind, name,
			"Give https://host/path, without a user or a query. With http, anyone on the way can read the token.");
}

const ServerKind catalog_kind = {"catalog", CATALOG_WRAPPER, "{\"credential\": \"id:secret\"}",
								 is_secret, option_names,	 check_value};

Datum
incsync_catalog_validator(PG_FUNCTION_ARGS)
{
	service_check_options(&catalog_kind, PG_GETARG_DATUM(0), PG_GETARG_OID(1));
	PG_RETURN_VOID();
}

const char *
catalog_warehouse(const ForeignServer *server)
{
	return find_option_value(server->options, "warehouse");
}

typedef struct Parsing
{
	const HttpResponse *response;
	Document *body;
} Parsing;

static void
parse_body(void *argument)
{
	Parsing *parsing = argument;

	parsing->body = document_parse(
		pg_any_to_server(parsing->response->body, (int) parsing->response->length, PG_UTF8));
}

/* A proxy answers in HTML. */
static RestAnswer
answer_of(const HttpResponse *response)
{
	Parsing parsing = {response, document_parse("{}")};

	(void) catch_all_but_cancel(parse_body, &parsing);
	return (RestAnswer){response->status, parsing.body};
}

static char *
describe_answer(const RestAnswer *answer)
{
	const char *message = document_text(document_object_member(answer->body, "error"), "message");

	message = message ? message : document_text(answer->body, "error_description");
	message = message ? message : "the answer is not the one of an Iceberg catalog";
	return psprintf("HTTP status %ld: %.*s", answer->status,
					pg_mbcliplen(message, (int) strlen(message), LONGEST_MESSAGE), message);
}

static void
report_failure(const RestCatalog *catalog, const char *url, const char *reason, long status,
			   bool is_transient)
{
	bool is_refusal = status == HTTP_UNAUTHORIZED || status == HTTP_FORBIDDEN;

	ereport(
		ERROR,
		(errcode(is_transient ? ERRCODE_CONNECTION_FAILURE
				 : is_refusal ? ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION
							  : ERRCODE_IO_ERROR),
		 errmsg("catalog \"%s\" failed at %s", catalog->name, url),
		 errdetail_internal("%s", reason),
		 errhint(
			 "%s",
			 is_refusal
				 ? "Correct its token, credential or scope with incsync_alter_catalog, or grant the rights there."
				 : "Check that it is up, and its uri and warehouse.")));
}

void
rest_report(const RestCatalog *catalog, const char *path, const RestAnswer *answer)
{
	report_failure(catalog, psprintf("%s%s%s", catalog->root, catalog->prefix, path),
				   describe_answer(answer), answer->status, false);
}

/* A commit states what it builds on, so to send one twice does no harm. */
static RestAnswer
send_request(const RestCatalog *catalog, HttpClient *http, const HttpRequest *request)
{
	for (int tries = 1;; tries++)
	{
		HttpResponse response = http_send(http, request);
		RestAnswer answer = answer_of(&response);

		if (response.status / 100 == 2 || response.status == HTTP_NOT_FOUND ||
			response.status == HTTP_CONFLICT)
			return answer;
		if (response.status == HTTP_UNAUTHORIZED)
			kept.until = DT_NOBEGIN;
		if (!response.is_transient || !http_try_again(http, tries))
			report_failure(catalog, request->url,
						   response.failure ? response.failure : describe_answer(&answer),
						   response.status, response.is_transient);
	}
}

static char *
token_form(const RestCatalog *catalog, const char *credential)
{
	const char *scope = find_option_value(catalog->options, "scope");
	const char *colon = strchr(credential, ':');

	return psprintf("grant_type=client_credentials%s&client_secret=%s&scope=%s",
					colon ? psprintf("&client_id=%s",
									 url_encode(pnstrdup(credential, colon - credential), false))
						  : "",
					url_encode(colon ? colon + 1 : credential, false),
					url_encode(scope ? scope : DEFAULT_SCOPE, false));
}

static char *
token_for_credential(const RestCatalog *catalog, const char *credential)
{
	const char *server = find_option_value(catalog->options, "oauth2_server_uri");
	const char *url = server ? server : psprintf("%soauth/tokens", catalog->root);
	char *form = token_form(catalog, credential);
	char *whole = psprintf("%s %s", url, form);
	Sha256 digest = sha256_of(whole, strlen(whole));
	RestAnswer answer;
	char *token;

	if (kept.token != NULL && GetCurrentTimestamp() < kept.until &&
		memcmp(&digest, &kept.request, sizeof(digest)) == 0)
		return pstrdup(kept.token);
	answer = send_request(
		catalog, http_client_open(find_option_value(catalog->options, "ca_file")),
		&(HttpRequest){"POST", url, list_make1("Content-Type: application/x-www-form-urlencoded"),
					   form, strlen(form), LONGEST_ANSWER});
	token = document_text(answer.body, "access_token");
	if (token == NULL || strpbrk(token, "\r\n") != NULL)
		report_failure(catalog, url, describe_answer(&answer), HTTP_UNAUTHORIZED, false);
	whole = kept.token;
	kept =
		(KeptToken){digest, MemoryContextStrdup(TopMemoryContext, token),
					GetCurrentTimestamp() +
						Max(Min(document_integer(answer.body, "expires_in", ASSUMED_TOKEN_SECONDS),
								LONGEST_TOKEN_SECONDS),
							0) *
							USECS_PER_SEC / 2};
	if (whole != NULL)
		pfree(whole);
	return token;
}

RestAnswer
rest_send(RestCatalog *catalog, const char *path, const char *json)
{
	Bytes body = json ? text_as_utf8(json) : (Bytes){0};
	List *headers = list_make1("Content-Type: application/json");

	if (catalog->token != NULL)
		headers = lappend(headers, psprintf("Authorization: Bearer %s", catalog->token));
	return send_request(catalog, catalog->http,
						&(HttpRequest){json ? "POST" : "GET",
									   psprintf("%s%s%s", catalog->root, catalog->prefix, path),
									   headers, body.data, body.length, LONGEST_ANSWER});
}

static void
ask_for_prefix(RestCatalog *catalog)
{
	const char *warehouse = find_option_value(catalog->options, "warehouse");
	const char *path =
		warehouse ? psprintf("config?warehouse=%s", url_encode(warehouse, false)) : "config";
	RestAnswer answer = rest_send(catalog, path, NULL);
	const char *prefix = document_text(document_object_member(answer.body, "overrides"), "prefix");

	if (answer.status / 100 != 2)
		rest_report(catalog, path, &answer);
	prefix =
		prefix ? prefix : document_text(document_object_member(answer.body, "defaults"), "prefix");
	if (prefix != NULL && prefix[0] != '\0')
		catalog->prefix = psprintf("%s/", prefix);
}

RestCatalog *
rest_catalog_open(const char *name)
{
	const ForeignServer *server = server_get(&catalog_kind, name);
	List *options = server_connection_options(&catalog_kind, server);
	const char *credential = find_option_value(options, "credential");
	char *uri = copy_text(find_option_value(options, "uri"));
	RestCatalog *catalog = palloc(sizeof(RestCatalog));

	if (uri == NULL)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("catalog \"%s\" has no uri", server->servername),
						errhint("Give it one with incsync_alter_catalog.")));
	while (pg_str_endswith(uri, "/"))
		uri[strlen(uri) - 1] = '\0';
	*catalog = (RestCatalog){server->servername,
							 options,
							 http_client_open(find_option_value(options, "ca_file")),
							 psprintf(pg_str_endswith(uri, "/v1") ? "%s/" : "%s/v1/", uri),
							 "",
							 find_option_value(options, "token")};
	if (credential != NULL)
		catalog->token = token_for_credential(catalog, credential);
	ask_for_prefix(catalog);
	return catalog;
}
