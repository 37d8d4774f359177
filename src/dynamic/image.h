/*
 * The bytes of a row, by which rows of any type are told apart.
 */
#ifndef INCSYNC_DYNAMIC_IMAGE_H
#define INCSYNC_DYNAMIC_IMAGE_H

#include "access/tupdesc.h"
#include "lib/stringinfo.h"

extern void append_row_image(StringInfo image, TupleDesc columns, int count, const Datum *values,
							 const bool *nulls);

#endif
