/*
 * The table incsync.dynamic_tables.
 */
#ifndef INCSYNC_CATALOG_DYNAMIC_H
#define INCSYNC_CATALOG_DYNAMIC_H

#include "catalog/streams.h"
#include "utils/snapshot.h"

typedef struct DynamicRecord
{
	char *definition;	  /* the query, with the names that its tables had at the last refresh */
	List *sources;		  /* those names */
	char *why_full;		  /* NULL if it is refreshed incrementally */
	char *why_rebuild;	  /* NULL unless the next refresh must compute all rows */
	bool binds_itself;	  /* incsync has dropped its view, so no one need ask */
	char *layout;		  /* what its logs and stored groups were made for */
	char *source_storage; /* NULL if a change of it cannot be noticed */
	char *own_storage;
	double rebuild_pace; /* microseconds for each row of the sources; 0 if it is not known */
} DynamicRecord;

extern DynamicRecord *dynamic_record_load(const Stream *stream);
extern void dynamic_record_save(const Stream *stream, const DynamicRecord *record);
extern List *dynamic_streams_capturing(void);
extern List *dynamic_streams_reading(Oid table);
extern char *inconsistent_group_among(const List *tables, Snapshot snapshot);

#endif
