/*
 * Sling's variables: filling them in, or leaving those that a stream has too.
 *
 * Sling replaces text, also inside a string of SQL, where a stream's own variables do not reach.
 * SQL that needs no change stays as it was typed, so that importing it again keeps the checkpoint.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "common/string.h"
#include "utils/builtins.h"
#include "utils/formatting.h"
#include "utils/lsyscache.h"

#include "api/sling/variables.h"
#include "common/pattern.h"
#include "common/usersql.h"
#include "source/query.h"

static const char *const run_variables[] = {
	"run_timestamp", "YYYY", "YY", "MMM", "MM", "DD", "DDD", "HH", "ss", "ISO8601", "execution_id"};
static const char *const table_variables[] = {"stream_schema", "stream_table"};
static const char *const letter_cases[] = {"", "_lower", "_upper"};

static void
refuse_variable(const char *setting, const char *variable, const char *hint)
{
	ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("the variable {%s} in %s is not supported", variable, setting),
					errhint("%s", hint)));
}

static bool
has_variable(const char *text, const char *name)
{
	return replace_variable(text, name, "") != text;
}

static char *
as_one_word(const char *key)
{
	char *word = folded_name(key);

	for (char *next = word; *next; next++)
		if (!IS_HIGHBIT_SET(*next) && !isalnum((unsigned char) *next))
			*next = '_';
	return word;
}

static char *
replace_in_each_case(const char *text, const char *name, const char *value)
{
	text = replace_variable(text, name, value);
	text = replace_variable(text, psprintf("%s_lower", name), asc_tolower(value, strlen(value)));
	return replace_variable(text, psprintf("%s_upper", name), asc_toupper(value, strlen(value)));
}

/* For a wildcard, what depends on the table stays a variable. */
static char *
with_file_values(const SlingStream *stream, const char *text)
{
	List *path = fetch_search_path(false);
	const char *const variables[][2] = {
		{"source_name", folded_name(replication_connection(stream->replication, "source"))},
		{"target_name", folded_name(replication_connection(stream->replication, "target"))},
		{"target_schema",
		 quote_identifier(path ? get_namespace_name(linitial_oid(path)) : "public")},
	};

	for (int i = 0; i < lengthof(variables); i++)
		text = replace_in_each_case(text, variables[i][0], variables[i][1]);
	if (!is_table_pattern(stream->key))
		text = replace_in_each_case(text, "stream_name", as_one_word(stream->key));
	for (int i = 0; i < lengthof(letter_cases); i++)
	{
		const char *ending = letter_cases[i];

		text = replace_variable(text, psprintf("stream_name%s", ending),
								psprintf("{stream_schema%s}_{stream_table%s}", ending, ending));
		text = replace_variable(text, psprintf("stream_full_name%s", ending),
								psprintf("{stream_schema%s}.{stream_table%s}", ending, ending));
	}
	return unconstify(char *, text);
}

static void
refuse_run_variables(const char *setting, const char *text, const char *hint)
{
	for (int i = 0; i < lengthof(run_variables); i++)
		if (has_variable(text, run_variables[i]))
			refuse_variable(setting, run_variables[i], hint);
}

char *
sling_fill_object(SlingStream *stream, const char *object, bool names_table)
{
	if (object == NULL)
		return NULL;
	object = with_file_values(stream, object);
	refuse_run_variables(
		"object", object,
		"A stream has one destination for all its runs. For folders by date, use {part_year}, {part_month} and {part_day}.");

	/* PostgreSQL folds a name that has no quotes. */
	for (int i = 0; i < lengthof(table_variables) && names_table; i++)
		object = replace_variable(object, psprintf("%s_upper", table_variables[i]),
								  psprintf("{%s_lower}", table_variables[i]));

	for (const char *brace = strchr(object, '{'); brace != NULL; brace = strchr(brace + 1, '{'))
	{
		char *name = pnstrdup(brace + 1, strcspn(brace + 1, "{}"));
		char *variable = psprintf("{%s}", name);

		if (!(names_table && strchr(object, '"') != NULL) && !template_has_partitions(variable) &&
			strchr(template_expand_text(variable, "", &(TableName){"", ""}), '{') != NULL)
			refuse_variable("object", name,
							"Give it a value under env, or write the value in its place.");
	}
	return unconstify(char *, object);
}

/* NULL if the variable is not one of the table. */
static const char *
table_variable_of(const char *variable)
{
	for (int i = 0; i < lengthof(table_variables); i++)
		for (int j = 0; j < lengthof(letter_cases); j++)
			if (same_text(variable, psprintf("%s%s", table_variables[i], letter_cases[j])))
				return table_variables[i];
	return NULL;
}

static const char *
name_in_key(const SlingStream *stream, const char *setting, const char *variable)
{
	const TableName *name = is_table_pattern(stream->key)
								? &(TableName){0}
								: linitial(table_name_spellings(stream->key));
	const char *value = same_text(variable, "stream_table") ? name->table : name->schema;

	if (value == NULL)
		refuse_variable(setting, variable,
						"There it needs a stream whose key is schema.table, without a wildcard.");
	return value;
}

/* For SQL whose only braces are in strings, quoted names and comments. */
static char *
fill_quoted(const SlingStream *stream, const char *setting, const char *text)
{
	for (int i = 0; i < lengthof(table_variables); i++)
	{
		const char *value;

		if (replace_in_each_case(text, table_variables[i], "") == text)
			continue;
		value = name_in_key(stream, psprintf("a string of %s", setting), table_variables[i]);
		if (strpbrk(value, "'\"\\$*\r\n") != NULL)
			refuse_variable(setting, table_variables[i],
							"The name could end the string around it. Write it in its place.");
		text = replace_in_each_case(text, table_variables[i], value);
	}
	return unconstify(char *, text);
}

static char *
with_stream_values(SlingStream *stream, const char *setting, const char *sql)
{
	const char *cursor = has_variable(sql, "update_key") ? sling_text(stream, "update_key") : NULL;

	/* Option columns picks from the result. */
	sql = replace_variable(with_file_values(stream, sql), "fields", "*");
	refuse_run_variables(setting, sql, "Write it in SQL, as in now() or current_date.");
	return cursor ? replace_variable(sql, "update_key", cursor) : unconstify(char *, sql);
}

/* For the text before the value: > or > coalesce( becomes >=. */
static char *
admit_ties_before(char *text)
{
	int end = (int) strlen(text);

	for (int before = -1; before != end;)
	{
		before = end;
		while (end > 0 && (text[end - 1] == '(' || isspace((unsigned char) text[end - 1])))
			end--;
		if (pg_str_endswith(folded_name(pnstrdup(text, end)), "coalesce"))
			end -= (int) strlen("coalesce");
	}
	return end >= 2 && text[end - 1] == '>' && strchr("<>-=", text[end - 2]) == NULL
			   ? psprintf("%.*s=%s", end, text, text + end)
			   : text;
}

/* For the text after the value: < becomes <=. */
static char *
admit_ties_after(char *text)
{
	int start = (int) strspn(text, " \t\r\n");

	return text[start] == '<' && strchr("<>=@", text[start + 1]) == NULL
			   ? psprintf("%.*s=%s", start + 1, text, text + start + 1)
			   : text;
}

char *
sling_fill_query(SlingStream *stream, const char *sql, List **notes)
{
	StringInfo filled = makeStringInfo();
	bool follows_value = false;
	bool misses_ties = false;
	bool is_changed = false;

	sql = sql ? with_stream_values(stream, "sql", sql) : NULL;
	if (sql == NULL || strchr(sql, '{') == NULL)
		return unconstify(char *, sql);
	foreach_ptr (const SqlPiece, piece, user_sql_split("query", sql))
	{
		const char *of_table = table_variable_of(piece->variable);
		const char *variable = of_table ? of_table : piece->variable;
		char *typed = fill_quoted(stream, "sql", piece->text);
		char *text = follows_value ? admit_ties_after(typed) : typed;

		follows_value = same_text(variable, VALUE_VARIABLE);
		text = follows_value ? admit_ties_before(text) : text;
		if (variable != NULL && !of_table && !follows_value && !same_text(variable, RANGE_VARIABLE))
			refuse_variable("sql", variable,
							"Give it a value under env, or write the value in its place.");
		misses_ties |= text != typed;
		is_changed |= text != piece->text || !same_text(variable, piece->variable);
		appendStringInfo(filled, "%s%s", text, variable ? psprintf("{%s}", variable) : "");
	}
	if (misses_ties)
		*notes = lappend(*notes, "sql now also reads the rows that equal {" VALUE_VARIABLE
								 "}, or a later one with that value would be lost");
	return is_changed ? trim_spaces(filled->data) : unconstify(char *, sql);
}

char *
sling_fill_filter(SlingStream *stream, const char *where)
{
	StringInfo filled = makeStringInfo();
	bool is_changed = false;

	/* The stream adds the range of its cursor. */
	where =
		where ? replace_variable(with_stream_values(stream, "where", where), RANGE_VARIABLE, "true")
			  : NULL;
	if (where == NULL || strchr(where, '{') == NULL)
		return unconstify(char *, where);
	foreach_ptr (const SqlPiece, piece, user_sql_split("filter", where))
	{
		const char *of_table = table_variable_of(piece->variable);
		char *text = fill_quoted(stream, "where", piece->text);

		if (piece->variable != NULL && of_table == NULL)
			refuse_variable(
				"where", piece->variable,
				same_text(piece->variable, VALUE_VARIABLE)
					? "Leave that condition out: the stream reads from its update_key on."
					: "Give it a value under env, or write the value in its place.");
		is_changed |= text != piece->text || of_table != NULL;
		appendStringInfo(filled, "%s%s", text,
						 of_table ? quote_identifier(name_in_key(stream, "where", of_table)) : "");
	}
	return is_changed ? trim_spaces(filled->data) : unconstify(char *, where);
}
