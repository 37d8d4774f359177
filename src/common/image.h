/*
 * The bytes of values, by which those of any type are told apart: json has no equality, and 1.0
 * = 1.00.
 */
#ifndef INCSYNC_COMMON_IMAGE_H
#define INCSYNC_COMMON_IMAGE_H

#include "access/tupdesc.h"
#include "lib/stringinfo.h"
#include "utils/hsearch.h"

/* The first field of an entry in an image table. */
typedef struct Image
{
	const char *bytes;
	int length;
} Image;

extern void append_value_image(StringInfo image, Datum value, const FormData_pg_attribute *column);
extern void append_row_image(StringInfo image, TupleDesc columns, int count, const Datum *values,
							 const bool *nulls);
extern HTAB *image_table_create(Size entry_size);
extern void *image_table_enter(HTAB *table, Size entry_size, const StringInfoData *image);

#endif
