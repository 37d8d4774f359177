/*
 * Making a table show the snapshot that has committed here.
 */
#ifndef INCSYNC_DEST_ICEBERG_SHOW_H
#define INCSYNC_DEST_ICEBERG_SHOW_H

#include "dest/iceberg/registry.h"

typedef enum Showing
{
	SHOWS_ALREADY, /* and the catalog is unchanged */
	SHOWS_NOW,
	SHOWS_NOT_YET /* another writer has taken its sequence number, so it needs a successor */
} Showing;

/* Also expires snapshots, and removes files that none has.  The caller holds the lock. */
extern Showing lake_show(Lake *lake, Registry *registry);

/* Whether data files were written since the last commit, and never committed. */
extern bool lake_has_leftovers(const Lake *lake);

/* What has happened to the table that the stream cannot go on from, or NULL.  metadata may be NULL.
 */
extern char *lake_divergence(const Lake *lake, const TableMetadata *metadata);
extern void lake_require_own_table(const Lake *lake, const TableMetadata *metadata);

#endif
