/*
 * A libpq connection that never blocks the backend.
 */
#ifndef INCSYNC_CONNECTION_H
#define INCSYNC_CONNECTION_H

#include "libpq-fe.h"

typedef struct Connection Connection;

extern Connection *connection_open(const char *source);
extern void connection_close(Connection *connection);
extern PGconn *connection_libpq(const Connection *connection);

extern void connection_send(Connection *connection, const char *sql);
extern const PGresult *connection_next_result(Connection *connection);
extern int connection_next_copy_row(Connection *connection, char **row);

extern bool error_is_from_source(const ErrorData *error);
extern bool sqlstate_is_passing(int sqlstate);
extern bool error_is_refusal(const ErrorData *error);

#endif
