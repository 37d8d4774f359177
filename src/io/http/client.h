/*
 * HTTP requests, through libcurl.
 */
#ifndef INCSYNC_IO_HTTP_CLIENT_H
#define INCSYNC_IO_HTTP_CLIENT_H

#include "nodes/pg_list.h"

typedef struct HttpClient HttpClient;

typedef struct HttpRequest
{
	const char *method;
	const char *url;
	const List *headers; /* as name:value */
	const char *body;	 /* may be NULL */
	size_t body_length;
	size_t longest_answer;
} HttpRequest;

/* Valid until the next request. */
typedef struct HttpResponse
{
	long status;		 /* 0 if there is no answer */
	const char *failure; /* why there is none */
	bool is_transient;	 /* as far as the failure or the status tells */
	const char *body;	 /* with a zero after it */
	size_t length;
	const char *etag; /* may be empty */
} HttpResponse;

/* It lasts as long as the current memory context, and connects at its first request.  ca_file may
 * be NULL. */
extern HttpClient *http_client_open(const char *ca_file);
extern HttpResponse http_send(HttpClient *client, const HttpRequest *request);

/* After a transient fault.  Pauses, or returns false if that was the last try. */
extern bool http_try_again(HttpClient *client, int tries);

/* In UTF-8 and with upper case, as the signatures of S3 want it. */
extern char *url_encode(const char *text, bool keeps_slashes);

#define HTTP_PARTIAL_CONTENT 206
#define HTTP_UNAUTHORIZED 401
#define HTTP_FORBIDDEN 403
#define HTTP_NOT_FOUND 404
#define HTTP_CONFLICT 409
#define HTTP_PRECONDITION_FAILED 412
#define HTTP_RANGE_NOT_SATISFIABLE 416

#endif
