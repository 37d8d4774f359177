/*
 * Reading only some columns and rows of a source.  They become a subquery, so that no
 * statement of incsync can see the others.
 */
#include "postgres.h"

#include "parser/scansup.h"
#include "utils/builtins.h"

#include "common/usersql.h"
#include "source/query.h"
#include "source/selection.h"

#define FILTER "where option"
#define MASKED "masked "

static List *
listed_items(const char *typed)
{
	List *items = typed ? split_column_list(typed) : NIL;

	foreach_ptr (char, name, items)
		if (*name == '\0')
			items = foreach_delete_current(items, name);
	return items;
}

/* Cuts "name AS alias" after the name.  Returns the alias as typed, or NULL. */
static char *
cut_alias(char *item)
{
	bool in_quotes = false;

	for (char *next = item; *next; next++)
	{
		in_quotes ^= *next == '"';
		if (!in_quotes && scanner_isspace(*next) && pg_strncasecmp(next + 1, "as", 2) == 0 &&
			scanner_isspace(next[3]))
		{
			*next = '\0';
			return next + 4;
		}
	}
	return NULL;
}

/* A name, or a glob, which ignores letter case. */
static List *
columns_matching(const SourceTable *table, const char *typed)
{
	const char *name = find_typed_name(typed, source_column_names(table->columns));
	List *columns = NIL;

	if (name != NULL)
		return list_make1(source_column_find(table, name));
	if (unquote(typed) != NULL || strpbrk(typed, "*?") == NULL)
		return NIL;
	foreach_ptr (SourceColumn, column, table->columns)
		if (glob_matches(folded_name(typed), folded_name(column->name)))
			columns = lappend(columns, column);
	return columns;
}

typedef struct Selection
{
	const SourceTable *base;
	List *excluded;
	List *chosen; /* of base's columns */
	List *names;  /* that they get */
	List *unmatched;
	List *unmatched_exclusions;
} Selection;

static List *
match_item(const SourceTable *table, char *typed, List **unmatched)
{
	List *columns = columns_matching(table, typed);

	if (columns == NIL && strpbrk(typed, "*?") == NULL)
		*unmatched = lappend(*unmatched, typed);
	return columns;
}

/* An alias renames a column that a glob has chosen, and a glob passes over one that is chosen. */
static void
choose_column(Selection *selection, SourceColumn *column, char *alias)
{
	ListCell *cell;

	if (list_member_ptr(selection->excluded, column))
		return;
	foreach (cell, selection->chosen)
	{
		ListCell *name = list_nth_cell(selection->names, foreach_current_index(cell));

		if (lfirst(cell) == column && alias != NULL && lfirst(name) == NULL)
			lfirst(name) = alias;
		if (lfirst(cell) == column && (alias == NULL || lfirst(name) == alias))
			return;
	}
	selection->chosen = lappend(selection->chosen, column);
	selection->names = lappend(selection->names, alias);
}

static void
choose_item(Selection *selection, char *item)
{
	char *typed_alias = cut_alias(item);
	List *aliases = typed_alias ? name_spellings(typed_alias) : list_make1(NULL);
	bool is_glob = strpbrk(item, "*?") != NULL;

	if (aliases == NIL)
		ereport(ERROR, (errcode(ERRCODE_INVALID_NAME),
						errmsg("invalid alias for column %s: \"%s\"", item, typed_alias),
						errhint("Give a name of 1 to %d bytes.", NAMEDATALEN - 1)));
	foreach_ptr (SourceColumn, column,
				 match_item(selection->base, trim_spaces(item), &selection->unmatched))
		choose_column(selection, column,
					  linitial(aliases) || is_glob ? linitial(aliases) : column->name);
}

/* Sets the table's columns, and returns the select list. */
static List *
take_columns(SourceTable *table, const Selection *selection)
{
	List *outputs = NIL;
	ListCell *chosen;
	ListCell *name;

	table->columns = NIL;
	forboth (chosen, selection->chosen, name, selection->names)
	{
		const SourceColumn *original = lfirst(chosen);
		SourceColumn *column = palloc(sizeof(SourceColumn));

		*column = *original;
		column->name = lfirst(name) ? lfirst(name) : original->name;
		if (source_column_find(table, column->name) != NULL)
			ereport(ERROR, (errcode(ERRCODE_DUPLICATE_COLUMN),
							errmsg("option columns has two columns named \"%s\"", column->name),
							errhint("Give one another name with AS.")));
		table->columns = lappend(table->columns, column);
		outputs = lappend(outputs, psprintf("%s AS %s", quote_identifier(original->name),
											quote_identifier(column->name)));
		table->shows_xmin &= !is_row_header_name(column->name);
	}
	table->unselected = list_difference_ptr(selection->base->columns, selection->chosen);
	table->excluded = list_concat_unique_ptr(NIL, selection->excluded);
	table->unmatched = selection->unmatched;
	table->unmatched_exclusions = selection->unmatched_exclusions;
	if (outputs == NIL && table->unmatched != NIL)
		report_unknown_column(table, linitial(table->unmatched));
	if (outputs == NIL)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("no column of %s is selected", table->sql_name),
						errhint("Change option columns or exclude_columns.")));
	return table->shows_xmin ? lappend(outputs, ROW_HEADER_COLUMNS) : outputs;
}

/* Returns the WHERE clause.  People may have typed its keyword too. */
static char *
take_filter(Reader *reader, SourceTable *table, const char *typed)
{
	char *text = trim_spaces(typed);
	bool has_keyword =
		pg_strncasecmp(text, "where", 5) == 0 && (scanner_isspace(text[5]) || text[5] == '(');
	char *filter =
		psprintf("(%s)", user_sql_without_variables(FILTER, has_keyword ? text + 5 : text));
	char *clause = psprintf(" WHERE %s", filter);
	Node *tree = source_parse_user_sql(reader, FILTER, psprintf("SELECT%s", clause));

	table->filter = filter;
	table->has_user_sql = true;
	table->changes_unseen |= tree == NULL || user_sql_find(tree, T_SubLink) != NIL ||
							 user_sql_volatile_call(tree) != NULL;
	return clause;
}

/* Applies the options columns, exclude_columns and where. */
SourceTable *
source_select(Reader *reader, SourceTable *table, const Options *options)
{
	const char *columns = option_text(options, OPT_COLUMNS);
	const char *excluded = option_text(options, OPT_EXCLUDE_COLUMNS);
	const char *filter = option_text(options, OPT_WHERE);
	Selection selection = {table};
	SourceTable *selected;
	char *outputs;

	if (columns == NULL && excluded == NULL && filter == NULL)
		return table;
	foreach_ptr (char, typed, listed_items(excluded))
		selection.excluded = list_concat(selection.excluded,
										 match_item(table, typed, &selection.unmatched_exclusions));
	foreach_ptr (char, item, listed_items(columns ? columns : "*"))
		choose_item(&selection, item);

	selected = source_table_with(table, NIL, NULL);
	outputs = join_strings(take_columns(selected, &selection), ", ");
	source_table_keep_keys(selected, table);
	source_table_wrap(selected, psprintf("(SELECT %s FROM ", outputs),
					  psprintf("%s%s)", table->is_query || table->is_subquery ? " AS query" : "",
							   filter ? take_filter(reader, selected, filter) : ""));
	return selected;
}

/* A query may give the same column under two names. */
static bool
is_selected(const SourceTable *table, ColumnPlace place, bool only_in_clear)
{
	foreach_ptr (const SourceColumn, column, table->columns)
		if ((column->mask == NULL || !only_in_clear) &&
			source_column_place(table, column).table == place.table &&
			source_column_place(table, column).number == place.number)
			return true;
	return false;
}

static char *
describe_place(const SourceTable *table, const SourceColumn *column, const char *prefix)
{
	ColumnPlace place = source_column_place(table, column);

	return psprintf("%s%u %d %s", prefix, place.table, place.number, column->name);
}

/* "table number name" for each column that exclude_columns matches, and after MASKED for each that
 * has a mask. */
List *
selection_exclusions(const SourceTable *table)
{
	List *entries = NIL;

	foreach_ptr (const SourceColumn, column, table->excluded)
		if (!is_selected(table, source_column_place(table, column), false))
			entries = lappend(entries, describe_place(table, column, ""));
	foreach_ptr (const SourceColumn, column, table->columns)
		if (column->mask != NULL && !is_selected(table, source_column_place(table, column), true))
			entries = lappend(entries, describe_place(table, column, MASKED));
	return entries;
}

typedef struct Exclusion
{
	bool is_mask;
	ColumnPlace place;
	char *name;
} Exclusion;

static Exclusion
parse_exclusion(const char *entry)
{
	Exclusion exclusion = {strncmp(entry, MASKED, strlen(MASKED)) == 0};

	exclusion.place.table =
		(Oid) strtoul(entry + (exclusion.is_mask ? strlen(MASKED) : 0), &exclusion.name, 10);
	exclusion.place.number = (AttrNumber) strtol(exclusion.name, &exclusion.name, 10);
	exclusion.name += *exclusion.name == ' ';
	return exclusion;
}

/* In a restored table, or a query's result, numbers may shift, and so the name must be gone too. */
static bool
has_place_of(const SourceTable *table, const SourceColumn *column, const Exclusion *exclusion)
{
	ColumnPlace place = source_column_place(table, column);

	return place.number == exclusion->place.number &&
		   ((OidIsValid(place.table) && place.table == exclusion->place.table) ||
			!names_contain(
				source_column_names(exclusion->is_mask ? table->columns : table->excluded),
				exclusion->name));
}

void
report_unmasked_by_rename(const SourceColumn *column, const char *former_name)
{
	ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("column \"%s\" has the place of masked column \"%s\"",
						   column->original_name, former_name),
					errdetail("If that was renamed, or its table, its values would now be copied."),
					errhint("Give it a rule in option mask, which may be keep.")));
}

static void
require_exclusion_holds(const SourceTable *table, const char *entry)
{
	Exclusion exclusion = parse_exclusion(entry);

	foreach_ptr (const SourceColumn, column, table->columns)
	{
		if (column->mask != NULL || !has_place_of(table, column, &exclusion))
			continue;
		if (exclusion.is_mask)
			report_unmasked_by_rename(column, exclusion.name);
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("column \"%s\" has the place of excluded column \"%s\"",
							   column->original_name, exclusion.name),
						errdetail("If that was renamed, its values would now be copied."),
						errhint("Set option exclude_columns anew with incsync_alter_stream.")));
	}
}

/* The name under which it was masked, or NULL if it was not. */
const char *
selection_masked_as(const SourceTable *table, const SourceColumn *column, const List *exclusions)
{
	foreach_ptr (const char, entry, exclusions)
	{
		Exclusion exclusion = parse_exclusion(entry);

		if (exclusion.is_mask && has_place_of(table, column, &exclusion))
			return exclusion.name;
	}
	return NULL;
}

/* Without those of masks, or else without the others. */
List *
selection_forget(const List *exclusions, bool masks)
{
	List *kept = NIL;

	foreach_ptr (char, entry, exclusions)
		if (parse_exclusion(entry).is_mask != masks)
			kept = lappend(kept, entry);
	return kept;
}

/* A secret must not begin to flow because its column was renamed. */
void
selection_require_exclusions_hold(const SourceTable *table, const List *exclusions)
{
	foreach_ptr (const char, entry, exclusions)
		require_exclusion_holds(table, entry);
}
