/*
 * Running SQL where a destination is.  Each function takes the name of a server, or NULL for this
 * database.
 */
#ifndef INCSYNC_SITE_SITE_H
#define INCSYNC_SITE_SITE_H

#include "source/reader.h"

/* How a statement is run.  For this database, the caller has made the settings. */
#define SITE_WRITES 0x01  /* so that it commits with this transaction */
#define SITE_PRINTS 0x02  /* values, as under settings_push_fixed_text */
#define SITE_CATALOG 0x04 /* that too, and search_path is pinned */
#define SITE_AS_REPLICA 0x08
#define SITE_RETURNS_MANY 0x10 /* rows, each of which is a result of its own */
#define SITE_HAS_NO_JOIN 0x20  /* whose order the cost of scanning its stage could upset */
#define SITE_MAY_GATHER 0x40   /* the rows of its stage in memory, as COPY does */

/* The rows of its last statement that returns any. */
extern TextRows *site_query(const char *server, int flags, const char *sql);

/* The same, for a query of the catalogs. It makes the settings here too. */
extern TextRows *site_catalog_query(const char *server, const char *sql);

/* For DDL, under the caller's settings here and those of SITE_CATALOG elsewhere. */
extern void site_alter(const char *server, const char *sql);

/* Counts the calls of that, so that what is known of a table can be dropped. */
extern uint64 site_alterations;

/* Returns how many rows it has processed.  The receiver may be NULL, and may run queries of its
 * own. */
extern int64 site_execute(const char *server, int flags, const char *sql, DestReceiver *receiver);

extern bool site_has_schema(const char *server, const char *schema);

/* NULL if its search_path has none. */
extern char *site_current_schema(const char *server);

/* For another server it can only query.  It sees what this transaction has written there. */
extern Reader *site_reader(const char *server);

/* Whether the reader reads that very database. */
extern bool site_is_read_by(const char *server, Reader *reader);

/* The SQL name of a relation as this server spells it, from another's spelling. NULL gives NULL. */
extern char *site_respell_name(const char *sql);
extern List *site_respell_names(const char *array);

/* The type of this database in which values of a type of another server are held. */
extern Oid carrier_of_type(Oid type);

#endif
