/*
 * Files in an S3 bucket.
 */
#include "postgres.h"

#include "common/names.h"
#include "io/s3/client.h"
#include "io/s3/store.h"

#define PART_BYTES ((int64) 8 * 1024 * 1024)
#define MAX_PARTS 10000

typedef struct S3Store
{
	Store base;
	S3Client *client;
} S3Store;

/* The keys that begin alike, page by page. */
typedef struct Listing
{
	S3Client *client;
	const char *prefix;
	bool is_deep;
	const char *page; /* what is left of it; NULL before the first */
	char *token;	  /* for the next; NULL after the last */
} Listing;

static char *
key_of(const Store *store, const char *folder, const char *name)
{
	return psprintf("%s%s%s", store->location->root, folder, name);
}

static void
report_bad_answer(void)
{
	ereport(ERROR,
			(errcode(ERRCODE_IO_ERROR), errmsg("the storage gave an answer that is not one of S3"),
			 errhint("Check its endpoint and url_style.")));
}

static void
read_page(Listing *listing)
{
	char *query = psprintf(
		"%s%sencoding-type=url&list-type=2&prefix=%s",
		listing->token ? psprintf("continuation-token=%s&", url_encode(listing->token, false)) : "",
		listing->is_deep ? "" : "delimiter=%2F&", url_encode(listing->prefix, false));
	const char *previous = listing->token;

	listing->page = pstrdup(s3_send(listing->client, &(S3Request){"GET", "", query}).body);
	listing->token = same_text(xml_text(listing->page, "IsTruncated"), "true")
						 ? xml_text(listing->page, "NextContinuationToken")
						 : NULL;
	if (strstr(listing->page, "<ListBucketResult") == NULL || same_text(listing->token, "") ||
		(previous != NULL && same_text(listing->token, previous)))
		report_bad_answer();
}

/* Its name is its whole key.  NULL at the end. */
static ListedFile *
next_object(Listing *listing)
{
	const char *object;
	ListedFile *file;

	while (listing->page == NULL || (object = xml_next_element(&listing->page, "Contents")) == NULL)
	{
		if (listing->page != NULL && listing->token == NULL)
			return NULL;
		read_page(listing);
	}
	file = palloc(sizeof(ListedFile));
	*file = (ListedFile){s3_decode(xml_text(object, "Key")),
						 strtoi64(xml_text(object, "Size"), NULL, 10)};
	if (strncmp(file->name, listing->prefix, strlen(listing->prefix)) != 0)
		report_bad_answer();
	return file;
}

/* Consoles make an empty object, whose key ends in a slash, for each folder. */
static bool
is_visible_file(const char *path)
{
	return path[0] != '\0' && path[strlen(path) - 1] != '/' && !is_hidden_name(path) &&
		   strstr(path, "/.") == NULL && strstr(path, "/_") == NULL;
}

static List *
s3_list(Store *store, const char *folder, const char *prefix)
{
	Listing listing = {((S3Store *) store)->client, key_of(store, folder, prefix)};
	List *files = NIL;
	ListedFile *file;

	while ((file = next_object(&listing)) != NULL)
	{
		file->name += strlen(listing.prefix) - strlen(prefix);
		if (is_visible_file(file->name))
			files = lappend(files, file);
	}
	return files;
}

static List *
s3_list_tree(Store *store, int most)
{
	Listing listing = {((S3Store *) store)->client, store->location->root, true};
	List *files = NIL;
	ListedFile *file;

	while (list_length(files) < most && (file = next_object(&listing)) != NULL)
	{
		file->name += strlen(listing.prefix);
		if (is_visible_file(file->name))
			files = lappend(files, file);
	}
	return files;
}

static char *
upload_parameter(const char *upload)
{
	return psprintf("uploadId=%s", url_encode(upload, false));
}

/* Their parts are paid for, though no reader sees them.  Keys that may not do this still work. */
static void
abort_uploads(S3Client *client, const char *key)
{
	const char *uploads = pstrdup(
		s3_send(client, &(S3Request){"GET", "",
									 psprintf("encoding-type=url&prefix=%s&uploads=",
											  url_encode(key, false)),
									 .answers = list_make2_int(HTTP_FORBIDDEN, HTTP_NOT_FOUND)})
			.body);
	const char *upload;

	while ((upload = xml_next_element(&uploads, "Upload")) != NULL)
		if (strncmp(s3_decode(xml_text(upload, "Key")), key, strlen(key)) == 0)
			(void) s3_send(client,
						   &(S3Request){"DELETE", s3_decode(xml_text(upload, "Key")),
										upload_parameter(xml_text(upload, "UploadId")),
										.answers = list_make2_int(HTTP_FORBIDDEN, HTTP_NOT_FOUND)});
}

static void
put_in_parts(S3Client *client, const char *key, const SpooledFile *file, char *buffer,
			 int64 part_bytes)
{
	char *upload = xml_text(
		s3_send(client, &(S3Request){"POST", key, "uploads=", "", .creates_object = true}).body,
		"UploadId");
	StringInfoData parts;
	int number = 0;

	if (upload[0] == '\0')
		report_bad_answer();
	initStringInfo(&parts);
	appendStringInfoString(&parts, "<CompleteMultipartUpload>");
	for (int64 done = 0; done < file->bytes; done += part_bytes)
	{
		S3Request part = {"PUT", key,
						  psprintf("partNumber=%d&%s", ++number, upload_parameter(upload)), buffer,
						  Min(file->bytes - done, part_bytes)};

		spool_read(file, done, buffer, part.body_length);
		appendStringInfo(&parts, "<Part><PartNumber>%d</PartNumber><ETag>%s</ETag></Part>", number,
						 s3_send(client, &part).etag);
	}
	appendStringInfoString(&parts, "</CompleteMultipartUpload>");
	(void) s3_send(client,
				   &(S3Request){"POST", key, upload_parameter(upload), parts.data, parts.len});
}

static void
s3_put(Store *store, const char *folder, const char *name, const SpooledFile *file)
{
	S3Client *client = ((S3Store *) store)->client;
	int64 part_bytes = Min(Max(PART_BYTES, file->bytes / MAX_PARTS + 1), file->bytes);
	char *buffer = palloc(part_bytes);

	if (part_bytes < file->bytes)
		put_in_parts(client, key_of(store, folder, name), file, buffer, part_bytes);
	else
	{
		spool_read(file, 0, buffer, file->bytes);
		(void) s3_send(client, &(S3Request){"PUT", key_of(store, folder, name), NULL, buffer,
											file->bytes, .creates_object = true});
	}
	pfree(buffer);
}

static void
s3_discard_unfinished(Store *store, const char *folder, const char *name)
{
	abort_uploads(((S3Store *) store)->client, key_of(store, folder, name));
}

static bool
s3_put_new(Store *store, const char *folder, const char *name, Bytes content)
{
	return s3_send(((S3Store *) store)->client,
				   &(S3Request){"PUT", key_of(store, folder, name), NULL, content.data,
								content.length, list_make1_int(HTTP_PRECONDITION_FAILED),
								.creates_object = true, .must_be_new = true})
			   .status != HTTP_PRECONDITION_FAILED;
}

static bool
s3_get(Store *store, const char *folder, const char *name, Spool *spool)
{
	S3Request request = {"GET", key_of(store, folder, name),
						 .answers = list_make2_int(HTTP_NOT_FOUND, HTTP_RANGE_NOT_SATISFIABLE),
						 .range_bytes = PART_BYTES};

	for (;; request.range_start += PART_BYTES)
	{
		HttpResponse part = s3_send(((S3Store *) store)->client, &request);

		if (part.status / 100 != 2)
			return part.status != HTTP_NOT_FOUND;
		spool_write(spool, part.body, part.length);
		if (part.length < PART_BYTES || part.status != HTTP_PARTIAL_CONTENT)
			return true;
	}
}

/* Google Cloud Storage says so if there is no such object. */
static void
s3_remove(Store *store, const char *folder, const char *name)
{
	(void) s3_send(((S3Store *) store)->client,
				   &(S3Request){"DELETE", key_of(store, folder, name),
								.answers = list_make1_int(HTTP_NOT_FOUND)});
}

/* S3 has no folders, and an object is durable once it is put. */
static void
s3_settle(Store *store, const char *folder)
{
}

Store *
s3_store_open(const Location *location, const char *name)
{
	Storage *storage = storage_load(name);
	S3Store *store = palloc(sizeof(S3Store));

	if (storage->bucket != NULL && strcmp(storage->bucket, location->bucket) != 0)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("storage \"%s\" is for bucket \"%s\", not \"%s\"", storage->name,
							   storage->bucket, location->bucket),
						errhint("Name that bucket in the destination, or use another storage.")));
	*store = (S3Store){{s3_list, s3_list_tree, s3_put, s3_put_new, s3_get, s3_discard_unfinished,
						s3_remove, s3_settle, location},
					   s3_client_open(storage, location->bucket)};
	return &store->base;
}
