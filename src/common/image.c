/*
 * The bytes of values, by which those of any type are told apart: json has no equality, and 1.0
 * = 1.00.
 */
#include "postgres.h"

#include "access/tupmacs.h"
#include "common/hashfn.h"
#include "fmgr.h"

#include "common/compat.h"
#include "common/image.h"

#define EXPECTED_ENTRIES 256

void
append_value_image(StringInfo image, Datum value, const FormData_pg_attribute *column)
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
			append_value_image(image, values[i], TupleDescAttr(columns, i));
	appendBinaryStringInfo(image, (const char *) nulls, count);
}

static uint32
hash_image(const void *key, Size size)
{
	const Image *image = key;

	return hash_bytes((const unsigned char *) image->bytes, image->length);
}

static int
compare_images(const void *left, const void *right, Size size)
{
	const Image *a = left;
	const Image *b = right;

	return a->length != b->length || memcmp(a->bytes, b->bytes, a->length) != 0;
}

/* In the current memory context. */
HTAB *
image_table_create(Size entry_size)
{
	HASHCTL control = {.keysize = sizeof(Image),
					   .entrysize = entry_size,
					   .hash = hash_image,
					   .match = compare_images,
					   .hcxt = CurrentMemoryContext};

	return hash_create("incsync images", EXPECTED_ENTRIES, &control,
					   HASH_ELEM | HASH_FUNCTION | HASH_COMPARE | HASH_CONTEXT);
}

/* A new entry is zero but for its image, which is copied to the current memory context. */
void *
image_table_enter(HTAB *table, Size entry_size, const StringInfoData *image)
{
	bool is_known;
	Image *entry = hash_search(table, &(Image){image->data, image->len}, HASH_ENTER, &is_known);

	if (!is_known)
	{
		memset(entry, 0, entry_size);
		*entry = (Image){memcpy(palloc(image->len), image->data, image->len), image->len};
	}
	return entry;
}
