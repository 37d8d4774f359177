/*
 * Where files go: a URL, and the folders that its partition variables stand for.
 */
#ifndef INCSYNC_IO_STORE_LOCATION_H
#define INCSYNC_IO_STORE_LOCATION_H

#include "common/list.h"
#include "datatype/timestamp.h"

typedef struct Location
{
	char *url;		/* in its one canonical spelling */
	char *bucket;	/* NULL for this machine */
	char *root;		/* the path up to the first partition variable; empty, or with a final slash */
	List *segments; /* from there on */
	int levels;		/* a bit for each partition variable that it has */
} Location;

/*
 * A partition is named by the local time at which it starts.  This is the one for NULL, or
 * for all rows.
 */
#define DEFAULT_PARTITION DT_NOEND

extern Location *location_parse(const char *url);
extern char *location_describe(const Location *location, const char *folder, const char *name);
extern List *location_partition_keys(const Location *location, const char *column);

extern const char *partition_unit(const Location *location);
extern Timestamp partition_start(const Location *location, Timestamp time);
extern Timestamp partition_end(const Location *location, Timestamp start);
extern char *partition_folder(const Location *location, const char *column, Timestamp start);

#endif
