/*
 * What all readers share.
 */
#include "postgres.h"

#include "source/reader.h"

/* As the current user.  The reader lives as long as the current memory context. */
Reader *
reader_open(const char *source, bool row_security)
{
	Reader *reader = source ? remote_reader_open(source) : local_reader_open();

	reader->source = source;
	reader->row_security = row_security;
	reader->writers_zone = reader->time_zone;
	return reader;
}

TextRows *
reader_query(Reader *reader, QueryKind kind, const char *sql)
{
	return linitial(reader->methods->query(reader, kind, list_make1(unconstify(char *, sql))));
}

/* For messages. */
char *
reader_label(const Reader *reader)
{
	return reader->source ? psprintf("source \"%s\"", reader->source) : pstrdup("this database");
}

/* What was checked here as one expression or query could be several there. */
void
reader_require_same_reading(const Reader *reader, const char *what, const char *sql)
{
	if (reader->backslash_escapes && strchr(sql, '\\') != NULL)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("the %s has a backslash, and %s has standard_conforming_strings off",
							   what, reader_label(reader)),
						errhint("Turn that on for the reading role, or write chr(92).")));
}
