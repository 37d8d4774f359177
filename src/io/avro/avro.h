/*
 * Writing Avro's object container files, without compression.
 *
 * The Avro C library has no way to set a file's metadata, and drops a schema's field ids.
 */
#ifndef INCSYNC_IO_AVRO_AVRO_H
#define INCSYNC_IO_AVRO_AVRO_H

#include "nodes/pg_list.h"

#include "common/bytes.h"

/* The fields of a schema, with the ids that Iceberg gives them. */
/* clang-format off */
#define AVRO_FIELD(id, name, type) "{\"name\": \"" name "\", \"type\": " type ", \"field-id\": " #id "}"
#define AVRO_OPTIONAL(id, name, type) "{\"name\": \"" name "\", \"type\": [\"null\", " type "], \"default\": null, \"field-id\": " #id "}"
/* clang-format on */

/* An int or a long, and so also the branch of a union and the count of an array. */
static inline void
avro_number(StringInfo out, int64 value)
{
	append_zigzag(out, value);
}

/* Of an optional value, whose union begins with null. */
static inline void
avro_presence(StringInfo out, bool is_present)
{
	avro_number(out, is_present);
}

extern void avro_bytes(StringInfo out, Bytes bytes);
extern void avro_string(StringInfo out, const char *text);

/* items has count encoded values. */
extern void avro_array(StringInfo out, int count, Bytes items);

/* metadata alternates between names and values, all as text. */
extern Bytes avro_file(const char *schema, const List *metadata, int count, Bytes records);

#endif
