/*
 * What all readers share.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "common/error.h"
#include "source/reader.h"

typedef struct EarlyQuery
{
	QueryKind kind;
	char *sql;
	TextRows *answer; /* NULL until it has been sent */
} EarlyQuery;

typedef struct Inquiry
{
	Reader *reader;
	QueryKind kind;
	List *statements;
	List *results;
} Inquiry;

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

/* The SQL of a scan has its position, and the source's own errors may quote any value. That of a
 * conversion here has only its column's. */
static void
throw_without_values(ErrorData *error, const RowFocus *focus)
{
	bool is_of_conversion = focus != NULL && focus->column != NULL;

	error->context = error->internalquery = NULL;
	if (!is_of_conversion && error_is_of_data(error))
	{
		error->message = psprintf("the source has failed on a row, with SQLSTATE %s",
								  unpack_sql_state(error->sqlerrcode));
		error->detail = "Its message is left out, since it may quote a masked value.";
		error->hint =
			"To see it, read the rows at the source with the SQL that incsync_explain shows.";
	}
	ThrowErrorData(error);
}

/* For work that reads rows. focus may be NULL. */
void
reader_work(Reader *reader, const RowFocus *focus, void (*work)(void *), void *argument)
{
	MemoryContext context = CurrentMemoryContext;

	PG_TRY();
	{
		work(argument);
	}
	PG_CATCH();
	{
		ErrorData *error;

		if (!reader->hides_values)
			PG_RE_THROW();
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		throw_without_values(error, focus);
	}
	PG_END_TRY();
}

static void
ask(void *argument)
{
	Inquiry *inquiry = argument;

	inquiry->results =
		inquiry->reader->methods->query(inquiry->reader, inquiry->kind, inquiry->statements);
}

/* As ReaderMethods.query. */
List *
reader_query_each(Reader *reader, QueryKind kind, const List *statements)
{
	Inquiry inquiry = {reader, kind, list_copy(statements)};
	List *riders = NIL;

	foreach_ptr (EarlyQuery, query, reader->early_queries)
	{
		if (query->answer != NULL || query->kind != kind)
			continue;
		riders = lappend(riders, query);
		inquiry.statements = lappend(inquiry.statements, query->sql);
	}
	reader_work(reader, NULL, ask, &inquiry);

	/* The memory of the query that they have come with may be gone when they are wanted. */
	foreach_ptr (EarlyQuery, query, riders)
		query->answer = rows_copy(
			list_nth(inquiry.results, list_length(statements) + foreach_current_index(query)),
			GetMemoryChunkContext(query));
	return list_truncate(inquiry.results, list_length(statements));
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
