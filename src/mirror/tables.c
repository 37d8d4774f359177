/*
 * The statements that make a table, and add or change a column.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "nodes/parsenodes.h"
#include "utils/builtins.h"

#include "common/error.h"
#include "mirror/ddl.h"
#include "mirror/tokens.h"
#include "site/site.h"

/* Whether the first type can be assigned to the second, through any domains and arrays. */
/* clang-format off */
static const char assignment_query[] =
	"WITH RECURSIVE t(side, oid, arrays) AS (VALUES (1, to_regtype(%s)::oid, 0), (2, to_regtype(%s)::oid, 0) UNION ALL"
	" SELECT side, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, arrays + (typtype <> 'd')::int FROM t JOIN pg_type USING (oid) WHERE typtype = 'd' OR typcategory = 'A'),"
	" base AS (SELECT t.*, typcategory FROM t JOIN pg_type USING (oid) WHERE typtype <> 'd' AND typcategory <> 'A')"
	" SELECT FROM base a, base b WHERE (a.side, b.side) = (1, 2) AND CASE WHEN b.typcategory = 'S' THEN b.arrays IN (0, a.arrays) ELSE a.arrays = b.arrays"
	" AND (a.oid = b.oid OR EXISTS (SELECT FROM pg_cast WHERE (castsource, casttarget) = (a.oid, b.oid) AND castcontext <> 'e')) END";
/* clang-format on */

typedef struct Question
{
	const SchemaObject *column;
	bool answer;
} Question;

char *
ddl_alter_table(const SchemaObject *table, const char *format, ...)
{
	StringInfoData sql;
	int needed = 0;

	initStringInfo(&sql);
	appendStringInfo(&sql, "ALTER TABLE %s ", object_full_name(table));
	do
	{
		va_list arguments;

		enlargeStringInfo(&sql, needed);
		va_start(arguments, format);
		needed = appendStringInfoVA(&sql, format, arguments);
		va_end(arguments);
	} while (needed > 0);
	return sql.data;
}

static void
look_up_type(void *argument)
{
	Question *question = argument;
	const SchemaObject *column = question->column;
	const AlterTableStmt *statement = (AlterTableStmt *) parse_statement(
		psprintf("ALTER TABLE t ADD COLUMN c %s", column->definition));
	const ColumnDef *parsed = (ColumnDef *) linitial_node(AlterTableCmd, statement->cmds)->def;
	const char *collation =
		parsed->collClause ? NameListToQuotedString(parsed->collClause->collname) : "\"C\"";

	question->answer =
		parsed->constraints == NIL &&
		site_catalog_query(
			column->mirror->place.server,
			psprintf("SELECT WHERE to_regtype(%s) IS NOT NULL AND to_regcollation(%s) IS NOT NULL",
					 quote_literal_cstr(column->extra), quote_literal_cstr(collation)))
				->nrows > 0;
}

static bool
is_assignable(const Mirror *mirror, const char *from, const char *to)
{
	return site_catalog_query(
			   mirror->place.server,
			   psprintf(assignment_query, quote_literal_cstr(from), quote_literal_cstr(to)))
			   ->nrows > 0;
}

static void
look_up_assignment(void *argument)
{
	Question *question = argument;
	const SchemaObject *column = question->column;

	question->answer = is_assignable(column->mirror, column->match->extra, column->extra);
}

static void
look_up_assignment_to_copy(void *argument)
{
	Question *question = argument;
	const SchemaObject *column = question->column;

	question->answer = is_assignable(column->mirror, column->extra, column->match->extra);
}

/* A name that the destination cannot even read gives false. */
static bool
ask(void (*look_up)(void *), const SchemaObject *column)
{
	Question question = {column};

	(void) catch_all_but_cancel(look_up, &question);
	return question.answer;
}

/* Whether its type and its collation exist here. */
static bool
has_known_type(const SchemaObject *column)
{
	return (column->match != NULL && same_text(column->definition, column->match->definition)) ||
		   ask(look_up_type, column);
}

/* For a type that is not here, the stream has chosen one that takes the values. */
bool
column_outgrows_copy(const SchemaObject *column)
{
	return column->match != NULL && !column->is_left_out && !column->verdict.is_equal &&
		   has_known_type(column) && !ask(look_up_assignment_to_copy, column);
}

static bool
is_wanted(const SchemaObject *original, Purpose purpose)
{
	return original != NULL &&
		   (purpose == FOR_USER ? !original->is_left_out
								: original->verdict.hindrance == HINDRANCE_NONE);
}

static char *
generation_clause(const char *generation)
{
	return generation ? psprintf(" GENERATED ALWAYS AS %s", generation) : "";
}

static const char *
wanted_generation(const SchemaObject *column, Purpose purpose)
{
	return is_wanted(column, purpose) ? column->variant : NULL;
}

static char *
column_sql(const SchemaObject *column, const char *generation)
{
	return psprintf("%s %s%s", quote_identifier(column->name), column->definition,
					generation_clause(generation));
}

/* A partition must have just the columns and checks that its table has here.  NULL for any other
 * table. */
static const SchemaObject *
model_of(const SchemaObject *table)
{
	const SchemaObject *whole = object_partitioned_table(table);

	return whole ? whole->match : NULL;
}

static bool
is_key_of_stream(const SchemaObject *part, Purpose purpose)
{
	const Counterpart *counterpart = counterpart_of(part);

	foreach_ptr (const SchemaObject, index,
				 purpose == FOR_RUNNING && part->parent->verdict.replaces_table
					 ? part->parent->children
					 : NIL)
		if (is_wanted(index, purpose) && object_is_key_on(index, counterpart->stream->key_columns))
			return index == part;
	return false;
}

bool
table_is_made_with(const SchemaObject *part, Purpose purpose)
{
	if (part->kind == KIND_COLUMN)
		return !part->is_left_out;
	if (part->kind == KIND_NOT_NULL)
		return is_wanted(part, purpose) && !part->is_unvalidated &&
			   (part->parent->is_local || object_partitioned_table(part->parent->parent) != NULL ||
				(part->mirror->place.version >= 180000 && part->is_local));
	return is_link(part) ? is_wanted(part, purpose) : is_key_of_stream(part, purpose);
}

static char *
not_null_clause(const SchemaObject *not_null)
{
	return not_null == NULL ? ""
		   : not_null->name ? psprintf(" CONSTRAINT %s NOT NULL", quote_identifier(not_null->name))
							: " NOT NULL";
}

/* One whose type is not here keeps the one that its stream has chosen.  NULL to leave it out. */
static char *
define_column(const SchemaObject *column, Purpose purpose)
{
	const SchemaObject *model = model_of(column->parent);
	const SchemaObject *like = model ? object_child(model, KIND_COLUMN, column->name) : NULL;
	const SchemaObject *not_null = object_child(column, KIND_NOT_NULL, NULL);

	if (not_null == NULL || !table_is_made_with(not_null, purpose))
		not_null = object_child(like, KIND_NOT_NULL, NULL);
	if (model != NULL && (like != NULL || purpose == FOR_RUNNING))
		return like ? psprintf("%s%s", column_sql(like, like->variant), not_null_clause(not_null))
					: NULL;
	if (column->is_left_out)
		return NULL;
	if (!column->is_local && object_child(column->parent, KIND_INHERITANCE, NULL) != NULL &&
		object_partitioned_table(column->parent) == NULL)
		return not_null ? psprintf("CONSTRAINT %s NOT NULL %s", quote_identifier(not_null->name),
								   quote_identifier(column->name))
						: NULL;
	if (purpose == FOR_RUNNING && !(is_unhindered(column) && has_known_type(column)))
		return column->match
				   ? psprintf("%s%s", column_sql(column->match, NULL), not_null_clause(not_null))
				   : NULL;
	return psprintf("%s%s", column_sql(column, wanted_generation(column, purpose)),
					not_null_clause(not_null));
}

/* What its model, or the table that it replaces, has beyond the original. */
static List *
define_the_rest(const SchemaObject *table)
{
	const SchemaObject *model = model_of(table) ? model_of(table) : table->match;
	List *elements = NIL;

	foreach_ptr (const SchemaObject, part, model ? model->children : NIL)
		if (part->kind == KIND_COLUMN && object_child(table, KIND_COLUMN, part->name) == NULL)
			elements = lappend(elements,
							   psprintf("%s%s", column_sql(part, part->variant),
										not_null_clause(object_child(part, KIND_NOT_NULL, NULL))));
		else if (part->kind == KIND_CHECK && !part->is_dropped)
			elements = lappend(elements, psprintf("CONSTRAINT %s %s", quote_identifier(part->name),
												  part->definition));
	return elements;
}

/* Where the source has none to copy, as a stream would make it. */
static List *
create_stream_key(const Mirror *mirror, const SchemaObject *table)
{
	const List *key = table->counterpart->stream->key_columns;

	foreach_ptr (const SchemaObject, index, table->children)
		if (is_key_of_stream(index, FOR_RUNNING))
			return ddl_create(mirror, index, FOR_USER);
	if (key == NIL)
		return NIL;
	return list_make1(ddl_alter_table(
		table, "ADD %s (%s)",
		is_wanted(object_child(table, KIND_PRIMARY_KEY, NULL), FOR_RUNNING) ? "UNIQUE"
																			: "PRIMARY KEY",
		join_identifiers(key)));
}

char *
ddl_link(const SchemaObject *link)
{
	if (link->kind == KIND_INHERITANCE)
		return ddl_alter_table(link->parent, "INHERIT %s", object_full_name(link->reference));
	return ddl_alter_table(link->reference, "ATTACH PARTITION %s %s",
						   object_full_name(link->parent), link->definition);
}

/* Unlike CREATE TABLE ... PARTITION OF, attaching lets the readers of the table go on. */
List *
ddl_create_table(const Mirror *mirror, const SchemaObject *table, Purpose purpose)
{
	const SchemaObject *partition = object_child(table, KIND_PARTITION, NULL);
	bool is_partitioned =
		table->definition != NULL && (purpose == FOR_USER || is_wanted(table, purpose));
	List *elements = NIL;
	List *parents = NIL;
	List *statements;

	foreach_ptr (const SchemaObject, part, table->children)
	{
		char *element = part->kind == KIND_COLUMN ? define_column(part, purpose) : NULL;

		if (element != NULL)
			elements = lappend(elements, element);
		if (part->kind == KIND_INHERITANCE && is_wanted(part, purpose))
			parents = lappend(parents, object_full_name(part->reference));
	}
	statements = list_make1(
		psprintf("CREATE TABLE %s (%s)%s%s%s", object_full_name(table),
				 join_strings(list_concat(elements, define_the_rest(table)), ", "),
				 parents ? psprintf(" INHERITS (%s)", join_strings(parents, ", ")) : "",
				 is_partitioned ? " PARTITION BY " : "", is_partitioned ? table->definition : ""));
	if (is_wanted(partition, purpose))
		statements = lappend(statements, ddl_link(partition));
	return purpose == FOR_RUNNING && table->verdict.replaces_table
			   ? list_concat(statements, create_stream_key(mirror, table))
			   : statements;
}

/* Its default and its NOT NULL come later, since the stream brings its values. */
List *
ddl_add_column(const SchemaObject *column, Purpose purpose)
{
	return list_make1(ddl_alter_table(column->parent, "ADD COLUMN %s",
									  column_sql(column, wanted_generation(column, purpose))));
}

/* No value is lost by that, since all are computed.  But a stream must keep its key. */
bool
column_is_generated_anew(const SchemaObject *column, Purpose purpose)
{
	return wanted_generation(column, purpose) != NULL && !generations_are_equal(column) &&
		   (purpose == FOR_USER ||
			!names_contain(counterpart_of(column)->stream->key_columns, column->name));
}

/* An assignment refuses a value that a cast would cut short, and may spare the rewrite. */
static char *
conversion_clause(const SchemaObject *column)
{
	if (column->match->variant != NULL || ask(look_up_assignment, column))
		return "";
	return psprintf(" USING %s::text::%s", quote_identifier(column->name), column->extra);
}

List *
ddl_alter_column(const SchemaObject *column, Purpose purpose)
{
	const char *name = quote_identifier(column->name);
	List *statements = NIL;

	if (column_is_generated_anew(column, purpose))
		return list_concat(list_make1(ddl_alter_table(column->parent, "DROP COLUMN %s", name)),
						   ddl_add_column(column, purpose));
	if (column->match->variant != NULL && !generations_are_equal(column))
		statements =
			list_make1(ddl_alter_table(column->parent, "ALTER COLUMN %s DROP EXPRESSION", name));
	if (!same_text(column->definition, column->match->definition))
		statements =
			lappend(statements, ddl_alter_table(column->parent, "ALTER COLUMN %s TYPE %s%s", name,
												column->definition, conversion_clause(column)));
	return statements;
}
