/*
 * The SQL functions that the statements of a refresh call.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "common/hashfn.h"
#include "fmgr.h"
#include "lib/stringinfo.h"
#include "utils/formatting.h"
#include "utils/typcache.h"

#include "common/compat.h"
#include "common/image.h"

PG_FUNCTION_INFO_V1(incsync_row_image);
PG_FUNCTION_INFO_V1(incsync_row_hash);
PG_FUNCTION_INFO_V1(incsync_require_timeless);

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

/* The input functions of dates and times know these words. */
Datum
incsync_require_timeless(PG_FUNCTION_ARGS)
{
	static const char *const words[] = {"now", "today", "tomorrow", "yesterday"};
	const text *value = PG_GETARG_TEXT_PP(0);
	const char *folded = asc_tolower(VARDATA_ANY(value), VARSIZE_ANY_EXHDR(value));

	for (int i = 0; i < lengthof(words); i++)
		if (strstr(folded, words[i]) != NULL)
			ereport(
				ERROR,
				(errcode(ERRCODE_INVALID_DATETIME_FORMAT),
				 errmsg(
					 "the text \"%s\" is cast to a date or time, whose value depends on when that is done",
					 words[i])));
	PG_RETURN_TEXT_P(value);
}

/* Indexes store it, so it must never change. */
Datum
incsync_row_hash(PG_FUNCTION_ARGS)
{
	const bytea *image = image_of(PG_GETARG_HEAPTUPLEHEADER(0));

	return hash_any_extended((const unsigned char *) VARDATA(image),
							 (int) VARSIZE(image) - VARHDRSZ, 0);
}
