/*
 * Where the current metadata of a table is found, and is replaced in one step.
 */
#ifndef INCSYNC_DEST_ICEBERG_REGISTRY_H
#define INCSYNC_DEST_ICEBERG_REGISTRY_H

#include "dest/iceberg/lake.h"
#include "dest/iceberg/metadata.h"

typedef struct Registry Registry;

struct Registry
{
	/* NULL if there is no such table.  If its location is known, which may be NULL, its json may be
	 * left NULL. */
	TableMetadata *(*load)(Registry *registry, const char *known);

	/* base is what it has loaded last.  Returns the new metadata, or NULL if base is not the
	 * current one. */
	TableMetadata *(*commit)(Registry *registry, const TableMetadata *base,
							 const TableUpdate *update);

	/* For what it has loaded or committed last: tells the readers that need telling.  May be NULL.
	 */
	void (*announce)(Registry *registry);

	/* Without a snapshot, and with ids of its own choice.  NULL if the first commit makes the
	 * table. */
	void (*create)(Registry *registry, const char *location, const Layout *layout);
};

typedef struct CatalogName
{
	char *namespace; /* with dots between its levels */
	char *table;
} CatalogName;

extern Registry *folder_registry_open(Store *store);
extern Registry *rest_registry_open(const Stream *stream);

/* From option catalog_table. */
extern CatalogName catalog_name_of(const Stream *stream);

static inline Registry *
registry_open(const Lake *lake)
{
	return stream_option(lake->stream, OPT_CATALOG) ? rest_registry_open(lake->stream)
													: folder_registry_open(lake->store);
}

#endif
