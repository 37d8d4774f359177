/*
 * The table incsync.ranges.
 */
#ifndef INCSYNC_CATALOG_RANGES_H
#define INCSYNC_CATALOG_RANGES_H

#include "catalog/streams.h"

/* incsync.ranges describes the fields. */
typedef struct Range
{
	int number;
	char *from;
	char *to;
	char *order;
	List *position;
	bool is_done;
	int64 rows_read;
	bool destination_has_rows;
} Range;

extern void ranges_create(const Stream *stream, const List *bounds);
extern void ranges_delete(const Stream *stream);
extern int ranges_count(const Stream *stream);
extern bool ranges_have_order(const Stream *stream, const char *order);
extern Range ranges_total(const Stream *stream);
extern Range range_load(const Stream *stream, int number);
extern void range_save(const Stream *stream, const Range *range);

#endif
