/*
 * Writing Avro's object container files, without compression.
 */
#include "postgres.h"

#include "common/list.h"
#include "io/avro/avro.h"

#define MAGIC "Obj\1"
#define SYNC_BYTES 16

void
avro_bytes(StringInfo out, Bytes bytes)
{
	avro_number(out, bytes.length);
	appendBinaryStringInfo(out, bytes.data, bytes.length);
}

void
avro_string(StringInfo out, const char *text)
{
	avro_bytes(out, text_as_utf8(text));
}

void
avro_array(StringInfo out, int count, Bytes items)
{
	if (count > 0)
	{
		avro_number(out, count);
		appendBinaryStringInfo(out, items.data, items.length);
	}
	avro_number(out, 0);
}

Bytes
avro_file(const char *schema, const List *metadata, int count, Bytes records)
{
	const List *texts = list_concat(
		list_make4("avro.codec", "null", "avro.schema", unconstify(char *, schema)), metadata);
	StringInfo file = makeStringInfo();
	StringInfo entries = makeStringInfo();
	char sync[SYNC_BYTES];

	fill_at_random(sync, sizeof(sync));
	foreach_ptr (const char, text, texts)
		avro_string(entries, text);
	appendStringInfoString(file, MAGIC);
	avro_array(file, list_length(texts) / 2, bytes_of_buffer(entries));
	appendBinaryStringInfo(file, sync, sizeof(sync));
	if (count > 0)
	{
		avro_number(file, count);
		avro_bytes(file, records);
		appendBinaryStringInfo(file, sync, sizeof(sync));
	}
	return bytes_of_buffer(file);
}
