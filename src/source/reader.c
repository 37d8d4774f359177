/*
 * What all readers share.
 */
#include "postgres.h"

#include "source/reader.h"

typedef struct EarlyQuery
{
	QueryKind kind;
	char *sql;
	TextRows *answer; /* NULL until it has been sent */
} EarlyQuery;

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

/*
 * Sends a query behind the next one, if that is of its kind, which saves a round trip. Its answer
 * goes to the first reader_query that has the same text, and must be allowed to be that old.
 */
void
reader_ask_early(Reader *reader, QueryKind kind, char *sql)
{
	EarlyQuery *query = palloc(sizeof(EarlyQuery));

	*query = (EarlyQuery){kind, sql};
	if (reader->source != NULL)
		reader->early_queries = lappend(reader->early_queries, query);
}

/* As ReaderMethods.query. */
List *
reader_query_each(Reader *reader, QueryKind kind, const List *statements)
{
	List *all = list_copy(statements);
	List *riders = NIL;
	List *results;

	foreach_ptr (EarlyQuery, query, reader->early_queries)
	{
		if (query->answer != NULL || query->kind != kind)
			continue;
		riders = lappend(riders, query);
		all = lappend(all, query->sql);
	}
	results = reader->methods->query(reader, kind, all);
	foreach_ptr (EarlyQuery, query, riders)
		query->answer = list_nth(results, list_length(statements) + foreach_current_index(query));
	return list_truncate(results, list_length(statements));
}

TextRows *
reader_query(Reader *reader, QueryKind kind, const char *sql)
{
	foreach_ptr (const EarlyQuery, query, reader->early_queries)
	{
		if (strcmp(query->sql, sql) != 0)
			continue;
		reader->early_queries = foreach_delete_current(reader->early_queries, query);
		if (query->answer != NULL)
			return query->answer;
		break;
	}
	return linitial(reader_query_each(reader, kind, list_make1(unconstify(char *, sql))));
}

/* For when those that are left will not be needed. */
void
reader_forget_early_queries(Reader *reader)
{
	reader->early_queries = NIL;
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
