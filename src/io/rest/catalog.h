/*
 * Iceberg REST catalogs: their options, and requests to them.
 */
#ifndef INCSYNC_IO_REST_CATALOG_H
#define INCSYNC_IO_REST_CATALOG_H

#include "common/document.h"
#include "io/http/client.h"
#include "io/libpq/server.h"

typedef struct RestCatalog RestCatalog;

typedef struct RestAnswer
{
	long status; /* 404 and 409 are no errors */
	Document *body;
} RestAnswer;

extern const ServerKind catalog_kind;

/* With the current user's secrets.  It lasts as long as the current memory context. */
extern RestCatalog *rest_catalog_open(const char *name);

/* A GET, or with json a POST.  The path is encoded, and comes after any prefix that the catalog
 * has. */
extern RestAnswer rest_send(RestCatalog *catalog, const char *path, const char *json);

/* For an answer that the caller cannot use. */
extern void rest_report(const RestCatalog *catalog, const char *path, const RestAnswer *answer);

/* NULL if it has none. */
extern const char *catalog_warehouse(const ForeignServer *server);

#endif
