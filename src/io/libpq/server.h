/*
 * Sources and storages as foreign servers and user mappings.
 */
#ifndef INCSYNC_IO_LIBPQ_SERVER_H
#define INCSYNC_IO_LIBPQ_SERVER_H

#include "foreign/foreign.h"

#define STORAGE_WRAPPER "incsync_storage"
#define CATALOG_WRAPPER "incsync_catalog"

typedef struct ServerKind
{
	const char *noun;
	const char *wrapper;
	const char *credentials; /* as its alter function takes them, for hints */
	bool (*is_user_option)(const char *name);

	/* For a kind whose options are JSON: see service.h. */
	const char *const *option_names; /* ends with NULL */
	void (*check_value)(const char *name, const char *value);
} ServerKind;

extern const ServerKind source_kind;

extern void server_check_name(const ServerKind *kind, const char *name);
extern ForeignServer *server_find(const ServerKind *kind, const char *name);
extern ForeignServer *server_get(const ServerKind *kind, const char *name);
extern List *servers_usable(const ServerKind *kind);
extern List *server_connection_options(const ServerKind *kind, const ForeignServer *server);

extern void server_create(const ServerKind *kind, const char *name, List *options);
extern void server_alter(const ServerKind *kind, const ForeignServer *server, List *options,
						 Oid role);
extern void server_replace(const ServerKind *kind, const ForeignServer *server, List *options);
extern bool server_is_ours(const ServerKind *kind, const ForeignServer *server);
extern List *server_public_options(const ServerKind *kind, const ForeignServer *server);
extern void server_check_droppable(const ServerKind *kind, const ForeignServer *server);
extern void server_drop(const ForeignServer *server);

#endif
