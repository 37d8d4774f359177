/*
 * Patterns that match table names, and templates that make them.  Both follow SQL
 * quoting: a part in double quotes keeps its letter case, and has no wildcards.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "utils/builtins.h"
#include "utils/formatting.h"

#include "common/namemap.h"
#include "common/pattern.h"

/* A list may name as many tables as it is matched with. */
struct PatternList
{
	NameMap *by_table; /* for a table's name in lower case, a List of those that spell it out */
	List *others;
};

static List *
name_parts(const char *typed)
{
	List *parts = split_outside_quotes(typed, '.');

	if (list_length(parts) > 2 || names_contain(parts, ""))
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_NAME), errmsg("invalid table name \"%s\"", typed),
			 errhint(
				 "Write table or schema.table, and put a part that contains a dot in double quotes.")));
	return parts;
}

bool
is_table_pattern(const char *typed)
{
	foreach_ptr (char, part, split_outside_quotes(typed, '.'))
		if (unquote(part) == NULL && strpbrk(part, "*?") != NULL)
			return true;
	return false;
}

bool
pattern_has_schema(const char *typed)
{
	return list_length(name_parts(typed)) == 2;
}

static bool
part_matches(const char *part, const char *name)
{
	const char *exact = unquote(part);

	return exact ? strcmp(exact, name) == 0
				 : glob_matches(folded_name(part), name) || glob_matches(part, name);
}

/* A pattern without a schema matches in any. */
bool
pattern_matches_table(const char *typed, const TableName *name)
{
	List *parts = name_parts(typed);

	return part_matches(llast(parts), name->table) &&
		   (list_length(parts) == 1 || part_matches(linitial(parts), name->schema));
}

/* The table's name in lower case.  NULL if it has a wildcard, or is invalid and must be reported.
 */
static char *
spelled_out_table(const char *typed)
{
	List *parts = split_outside_quotes(typed, '.');
	const char *quoted = unquote(llast(parts));

	if (list_length(parts) > 2 || names_contain(parts, "") || is_table_pattern(llast(parts)))
		return NULL;
	return folded_name(quoted ? quoted : llast(parts));
}

/* Of patterns between commas.  NULL has none. */
PatternList *
pattern_list_parse(const char *typed)
{
	PatternList *list = palloc0(sizeof(PatternList));

	foreach_ptr (char, pattern, typed ? split_column_list(typed) : NIL)
	{
		const char *table = spelled_out_table(pattern);

		if (table != NULL)
			(void) name_map_add(&list->by_table, table,
								lappend(name_map_find(list->by_table, table), pattern));
		else if (*pattern != '\0')
			list->others = lappend(list->others, pattern);
	}
	return list;
}

static bool
any_matches(const List *patterns, const TableName *name)
{
	foreach_ptr (const char, pattern, patterns)
		if (pattern_matches_table(pattern, name))
			return true;
	return false;
}

bool
pattern_list_matches(const PatternList *list, const TableName *name)
{
	return any_matches(list->others, name) ||
		   any_matches(name_map_find(list->by_table, folded_name(name->table)), name);
}

static bool
mentions(const char *typed, const char *variable)
{
	return strstr(folded_name(typed), variable) != NULL;
}

/* Braces in a quoted name are the name's own, unless they hold a variable. */
bool
is_template(const char *typed)
{
	return mentions(typed, "{stream_") ||
		   (strchr(typed, '{') != NULL && strchr(typed, '"') == NULL);
}

bool
template_has_table(const char *typed)
{
	return mentions(typed, TABLE_VARIABLE) || mentions(typed, "{stream_table_");
}

bool
template_names_source(const char *typed)
{
	return template_has_table(typed) || mentions(typed, SCHEMA_VARIABLE) ||
		   mentions(typed, "{stream_schema_");
}

/* ASCII only, so that a name does not depend on a locale. */
static char *
in_lower_case(const char *text)
{
	return text ? asc_tolower(text, strlen(text)) : NULL;
}

static char *
in_upper_case(const char *text)
{
	return text ? asc_toupper(text, strlen(text)) : NULL;
}

/* Any other braces stay.  The source's names may be NULL. */
char *
template_expand_text(const char *typed, const char *stream, const TableName *source)
{
	const char *const variables[][2] = {{NAME_VARIABLE, stream},
										{SCHEMA_VARIABLE, source->schema},
										{TABLE_VARIABLE, source->table},
										{"{stream_schema_lower}", in_lower_case(source->schema)},
										{"{stream_schema_upper}", in_upper_case(source->schema)},
										{"{stream_table_lower}", in_lower_case(source->table)},
										{"{stream_table_upper}", in_upper_case(source->table)}};
	StringInfoData text;

	initStringInfo(&text);
	for (const char *next = typed; *next;)
	{
		int i = 0;

		while (i < lengthof(variables) &&
			   pg_strncasecmp(next, variables[i][0], strlen(variables[i][0])) != 0)
			i++;
		if (i == lengthof(variables))
			appendStringInfoChar(&text, *next++);
		else if (variables[i][1] == NULL)
			ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
							errmsg("variable %s in \"%s\" has no value", variables[i][0], typed),
							errhint("Give a source_table.")));
		else
		{
			appendStringInfoString(&text, variables[i][1]);
			next += strlen(variables[i][0]);
		}
	}
	return text.data;
}

static const char *
expand_part(const char *part, const char *stream, const TableName *source)
{
	if (unquote(part) == NULL &&
		strchr(template_expand_text(part, "", &(TableName){"", ""}), '{') != NULL)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("unknown variable in destination \"%s\"", part),
						errhint("The variables are " NAME_VARIABLE ", " SCHEMA_VARIABLE
								" and " TABLE_VARIABLE ".")));
	return quote_identifier(
		template_expand_text(unquote(part) ? unquote(part) : folded_name(part), stream, source));
}

bool
is_url(const char *typed)
{
	return typed != NULL && strstr(typed, "://") != NULL;
}

bool
template_has_partitions(const char *typed)
{
	return mentions(typed, "{part_");
}

bool
is_bucket_name(const char *name)
{
	size_t length =
		strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.");

	return name[length] == '\0' && length <= PG_UINT8_MAX && isalnum((unsigned char) name[0]);
}

/*
 * Percent-encodes whatever could make it another folder, a hidden one, a variable or a
 * partition.  NULL stays NULL.
 */
char *
as_folder_name(const char *name)
{
	StringInfoData encoded;

	if (name == NULL)
		return NULL;
	initStringInfo(&encoded);
	for (const char *next = name; *next; next++)
	{
		if ((unsigned char) *next < ' ' || strchr("\x7F/\\%{}=*?", *next) != NULL ||
			(*next == '.' && next == name) || (*next == ' ' && next[1] == '\0'))
			appendStringInfo(&encoded, "%%%02X", (unsigned char) *next);
		else
			appendStringInfoChar(&encoded, *next);
	}
	return encoded.data;
}

/* A URL, or a table's name as SQL.  A variable's value stays one name, whatever it contains. */
char *
template_expand(const char *typed, const char *stream, const TableName *source)
{
	List *parts;
	ListCell *cell;

	if (is_url(typed))
		return template_expand_text(
			typed, as_folder_name(stream),
			&(TableName){as_folder_name(source->schema), as_folder_name(source->table)});
	parts = name_parts(typed);
	foreach (cell, parts)
		lfirst(cell) = pstrdup(expand_part(lfirst(cell), stream, source));
	return join_strings(parts, ".");
}
