/*
 * Parquet's encodings: bit packing, its hybrid with run lengths, and dictionaries.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "port/pg_bitutils.h"

#include "io/parquet/column.h"

#define GROUP 8 /* bit-packed values come in groups of this many */
#define MAX_DICTIONARY_BYTES (1024 * 1024)

/* If this many values are all different, the rest hardly repeat. */
#define SAMPLE_VALUES 4096

/* Pads the last group with zeros. */
void
append_bit_packed(StringInfo out, const uint32 *values, int count, int bit_width)
{
	int padded = (int) TYPEALIGN(GROUP, count);
	uint64 pending = 0;
	int bits = 0;

	enlargeStringInfo(out, padded / GROUP * bit_width);
	for (int i = 0; i < padded; i++)
	{
		pending |= (uint64) (i < count ? values[i] : 0) << bits;
		for (bits += bit_width; bits >= BITS_PER_BYTE;
			 bits -= BITS_PER_BYTE, pending >>= BITS_PER_BYTE)
			out->data[out->len++] = (char) pending;
	}
}

static int
run_length(const uint32 *values, int count)
{
	int length = 1;

	while (length < count && values[length] == values[0])
		length++;
	return length;
}

void
append_hybrid(StringInfo out, const uint32 *values, int count, int bit_width)
{
	for (int done = 0; done < count;)
	{
		int length = run_length(values + done, count - done);

		if (length >= GROUP || done + length == count)
		{
			append_varint(out, (uint64) length << 1);
			append_little_endian(out, values[done],
								 (bit_width + BITS_PER_BYTE - 1) / BITS_PER_BYTE);
			done += length;
			continue;
		}

		length = GROUP;
		while (done + length < count &&
			   run_length(values + done + length, Min(count - done - length, GROUP)) < GROUP)
			length += GROUP;
		append_varint(out, (uint64) (length / GROUP) << 1 | 1);
		append_bit_packed(out, values + done, Min(length, count - done), bit_width);
		done += length;
	}
}

typedef struct Slot
{
	uint32 hash;
	uint32 number; /* from 1; 0 if the slot is free */
	int offset;	   /* of the value in the column */
} Slot;

static Slot *
find_slot(const ParquetColumn *column, Slot *slots, uint32 mask, Bytes value, uint32 hash)
{
	for (uint32 place = hash & mask;; place = (place + 1) & mask)
	{
		int offset = slots[place].offset;
		Bytes known;

		if (slots[place].number == 0)
			return &slots[place];
		if (slots[place].hash != hash)
			continue;
		known = next_value(column->field, &column->values, &offset);
		if (known.length == value.length && memcmp(known.data, value.data, value.length) == 0)
			return &slots[place];
	}
}

/*
 * NULL if the values do not repeat enough for it to pay.  A uuid or a wide decimal gets none, since
 * Spark with Iceberg before 1.7 would read most such values as zero.
 */
Dictionary *
build_dictionary(const ParquetColumn *column)
{
	int most = column->value_count / 2;
	Dictionary *dictionary;
	Slot *slots;
	uint32 size;
	int offset = 0;

	if (most == 0 || column->field->physical == PHYSICAL_BOOLEAN ||
		column->field->physical == PHYSICAL_FIXED)
		return NULL;
	size = pg_nextpower2_32(Min(most, MAX_DICTIONARY_BYTES / LENGTH_BYTES) * 2 + 2);
	slots = palloc0(sizeof(Slot) * size);
	dictionary = palloc0(sizeof(Dictionary));
	dictionary->indexes = palloc(sizeof(uint32) * column->value_count);
	initStringInfo(&dictionary->values);

	for (int i = 0; i < column->value_count; i++)
	{
		int start = offset;
		Bytes value = next_value(column->field, &column->values, &offset);
		uint32 hash = hash_bytes((const unsigned char *) value.data, value.length);
		Slot *slot = find_slot(column, slots, size - 1, value, hash);

		if (slot->number == 0)
		{
			if (dictionary->count == most ||
				dictionary->values.len + offset - start > MAX_DICTIONARY_BYTES ||
				(i == SAMPLE_VALUES && dictionary->count == i))
				return NULL;
			*slot = (Slot){hash, ++dictionary->count, start};
			appendBinaryStringInfo(&dictionary->values, column->values.data + start,
								   offset - start);
		}
		dictionary->indexes[i] = slot->number - 1;
	}
	dictionary->bit_width = Max(pg_ceil_log2_32(dictionary->count), 1);
	return dictionary;
}
