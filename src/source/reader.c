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
