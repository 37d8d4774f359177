/*
 * The image of a row and its hash, as SQL functions.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "common/hashfn.h"
#include "fmgr.h"
#include "lib/stringinfo.h"
#include "utils/typcache.h"

#include "common/compat.h"
#include "common/image.h"

PG_FUNCTION_INFO_V1(incsync_row_image);
PG_FUNCTION_INFO_V1(incsync_row_hash);

static bytea *
image_of(HeapTupleHeader row)
{
	TupleDesc columns =
		lookup_rowtype_tupdesc(HeapTupleHeaderGetTypeId(row), HeapTupleHeaderGetTypMod(row));
	HeapTupleData tuple = {.t_len = HeapTupleHeaderGetDatumLength(row), .t_data = row};
	Datum *values = palloc(sizeof(Datum) * columns->natts);
	bool *nulls = palloc(sizeof(bool) * columns->natts);
	StringInfoData image;

	heap_deform_tuple(&tuple, columns, values, nulls);
	initStringInfo(&image);
	appendStringInfoSpaces(&image, VARHDRSZ);
	append_row_image(&image, columns, columns->natts, values, nulls);
	ReleaseTupleDesc(columns);
	SET_VARSIZE(image.data, image.len);
	return (bytea *) image.data;
}

Datum
incsync_row_image(PG_FUNCTION_ARGS)
{
	PG_RETURN_BYTEA_P(image_of(PG_GETARG_HEAPTUPLEHEADER(0)));
}

/* Indexes store it, so it must never change. */
Datum
incsync_row_hash(PG_FUNCTION_ARGS)
{
	const bytea *image = image_of(PG_GETARG_HEAPTUPLEHEADER(0));

	return hash_any_extended((const unsigned char *) VARDATA(image),
							 (int) VARSIZE(image) - VARHDRSZ, 0);
}
