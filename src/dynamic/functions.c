/*
 * The SQL functions that the statements of a refresh call.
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

/* The input functions of dates and times know these words.  In an array, backslashes may split one.
 */
Datum
incsync_require_timeless(PG_FUNCTION_ARGS)
{
	static const char *const words[] = {"now", "today", "tomorrow", "yesterday"};
	const text *value = PG_GETARG_TEXT_PP(0);
	const char *end = VARDATA_ANY(value) + VARSIZE_ANY_EXHDR(value);
	char word[sizeof("yesterday") + 1];
	int length = 0;

	for (const char *next = VARDATA_ANY(value); next <= end; next++)
	{
		unsigned char letter = next < end ? pg_ascii_tolower(*next) : ' ';

		if (letter >= 'a' && letter <= 'z' && length < sizeof(word) - 1)
			word[length++] = (char) letter;
		if ((letter >= 'a' && letter <= 'z') || letter == '\\' || length == 0)
			continue;
		word[length] = '\0';
		length = 0;
		for (int i = 0; i < lengthof(words); i++)
			if (strcmp(word, words[i]) == 0)
				ereport(
					ERROR,
					(errcode(ERRCODE_INVALID_DATETIME_FORMAT),
					 errmsg(
						 "the text \"%s\" may be read as a date or time, whose value depends on when that is done",
						 word)));
	}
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
