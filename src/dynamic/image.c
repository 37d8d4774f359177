/*
 * The bytes of a row, by which rows of any type are told apart: json has no equality, and 1.0
 * = 1.00.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/htup_details.h"
#include "common/hashfn.h"
#include "fmgr.h"
#include "lib/stringinfo.h"
#include "utils/typcache.h"

#include "common/compat.h"
#include "dynamic/image.h"

PG_FUNCTION_INFO_V1(incsync_row_image);
PG_FUNCTION_INFO_V1(incsync_row_hash);

static void
append_value(StringInfo image, Datum value, const FormData_pg_attribute *column)
{
	if (column->attbyval)
	{
		char bytes[sizeof(Datum)] pg_attribute_aligned(MAXIMUM_ALIGNOF);

		store_att_byval(bytes, value, column->attlen);
		appendBinaryStringInfo(image, bytes, column->attlen);
	}
	else if (column->attlen == -1)
	{
		const struct varlena *plain = PG_DETOAST_DATUM_PACKED(value);
		int32 length = (int32) VARSIZE_ANY_EXHDR(plain);

		appendBinaryStringInfo(image, (const char *) &length, sizeof(length));
		appendBinaryStringInfo(image, VARDATA_ANY(plain), length);
	}
	else
		appendBinaryStringInfo(image, DatumGetPointer(value),
							   column->attlen > 0 ? column->attlen
												  : (int) strlen(DatumGetCString(value)) + 1);
}

/* Of the first count columns. */
void
append_row_image(StringInfo image, TupleDesc columns, int count, const Datum *values,
				 const bool *nulls)
{
	for (int i = 0; i < count; i++)
		if (!nulls[i] && !TupleDescAttr(columns, i)->attisdropped)
			append_value(image, values[i], TupleDescAttr(columns, i));
	appendBinaryStringInfo(image, (const char *) nulls, count);
}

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
