/*
 * The little of URLs and XML that S3's requests and answers take.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "io/s3/client.h"

/* A key of a listing with encoding-type=url. */
char *
s3_decode(const char *text)
{
	StringInfoData decoded;

	initStringInfo(&decoded);
	for (const char *next = text; *next; next++)
	{
		char byte = (char) (*next == '+' ? ' ' : *next);

		if (*next == '%' && isxdigit((unsigned char) next[1]) && isxdigit((unsigned char) next[2]))
		{
			(void) hex_decode(next + 1, 2, &byte);
			next += 2;
		}
		appendStringInfoChar(&decoded, byte);
	}
	return pg_any_to_server(decoded.data, decoded.len, PG_UTF8);
}

/* The XML inside the next element of that name, or NULL.  Moves past it. */
char *
xml_next_element(const char **place, const char *name)
{
	char *opening = psprintf("<%s>", name);
	const char *start = strstr(*place, opening);
	const char *end = start ? strstr(start, psprintf("</%s>", name)) : NULL;

	if (end == NULL)
		return NULL;
	*place = end;
	start += strlen(opening);
	return pnstrdup(start, end - start);
}

/*
 * The text of the first element of that name, with ? for all that is not printable ASCII.
 * Empty if there is none.
 */
char *
xml_text(const char *xml, const char *name)
{
	static const char *const entities[][2] = {{"&amp;", "&"},	{"&lt;", "<"},	 {"&gt;", ">"},
											  {"&quot;", "\""}, {"&#34;", "\""}, {"&apos;", "'"},
											  {"&#39;", "'"}};
	const char *next = xml_next_element(&xml, name);
	StringInfoData text;

	initStringInfo(&text);
	while (next != NULL && *next)
	{
		int i = *next == '&' ? 0 : lengthof(entities);

		while (i < lengthof(entities) && strncmp(next, entities[i][0], strlen(entities[i][0])) != 0)
			i++;
		appendStringInfoChar(&text, (char) (i < lengthof(entities)		   ? entities[i][1][0]
											: *next >= ' ' && *next <= '~' ? *next
																		   : '?'));
		next += i < lengthof(entities) ? strlen(entities[i][0]) : 1;
	}
	return text.data;
}
