/*
 * The interface of a file format.  For use inside format/.
 */
#ifndef INCSYNC_FORMAT_FORMAT_H
#define INCSYNC_FORMAT_FORMAT_H

#include "mb/pg_wchar.h"

#include "format/schema.h"
#include "io/store/spool.h"

/* It writes one file after another to a spool. */
typedef struct Formatter Formatter;
struct Formatter
{
	/*
	 * Values are detoasted, but may have short headers.  May leak into the current memory
	 * context.
	 */
	void (*add_row)(Formatter *formatter, const Datum *values, const bool *nulls, RowFocus *focus);

	/* The most that ending the file would yet write. */
	int64 (*unwritten_bound)(const Formatter *formatter);

	/* Write what is held back, so that the bound is tight. */
	void (*flush)(Formatter *formatter);

	void (*end_file)(Formatter *formatter);
};

extern Formatter *csv_formatter_create(const FileSchema *schema, Spool *spool);
extern Formatter *parquet_formatter_create(const FileSchema *schema, Spool *spool);

/* Files are in UTF-8, whatever the database has. */
static inline const char *
as_utf8(const char *data, int *length)
{
	const char *converted =
		GetDatabaseEncoding() == PG_UTF8 ? data : pg_server_to_any(data, *length, PG_UTF8);

	if (converted != data)
		*length = (int) strlen(converted);
	return converted;
}

#endif
