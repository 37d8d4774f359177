/*
 * The options of storages and catalogs, which are services on the web.
 */
#ifndef INCSYNC_IO_LIBPQ_SERVICE_H
#define INCSYNC_IO_LIBPQ_SERVICE_H

#include "io/libpq/server.h"

/* As DefElems.  JSON null becomes an empty value, which removes the option. */
extern List *service_parse_options(const ServerKind *kind, const char *json);

/* For the validator of its wrapper. */
extern void service_check_options(const ServerKind *kind, Datum options, Oid catalog);

/* It does not quote the value, which may be a secret. */
extern void report_invalid_option(const ServerKind *kind, const char *name, const char *hint);

#endif
