/*
 * Sources as foreign servers and user mappings.
 */
#ifndef INCSYNC_SERVER_H
#define INCSYNC_SERVER_H

#include "foreign/foreign.h"

extern void server_check_name(const char *name);
extern ForeignServer *server_find(const char *name);
extern ForeignServer *server_get(const char *name);
extern List *server_connection_options(const ForeignServer *server);

extern void server_create(const char *name, List *options);
extern void server_alter(const ForeignServer *server, List *options, Oid role);
extern void server_check_droppable(const ForeignServer *server);
extern void server_drop(const ForeignServer *server);

#endif
