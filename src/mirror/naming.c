/*
 * What an original is called here, and putting those names into its definition.
 *
 * A table has the name of its stream's destination, and what is named after a table follows that.
 * Other relations go by a group's template.  Types and functions change only their schema.  What
 * lies in a schema that the mirror does not cover keeps its name, since several mirrors may need
 * it.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "parser/scansup.h"
#include "utils/builtins.h"

#include "common/error.h"
#include "common/pattern.h"
#include "common/settings.h"
#include "common/usersql.h"
#include "mirror/internal.h"
#include "mirror/tokens.h"

/* A literal in a function's body may name a sequence. */
#define DEEPEST_QUOTING 2

typedef struct Glossary
{
	const Mirror *mirror;

	/* From a qualified name at the source, as SQL, to a TableName. */
	NameMap *functions;
	NameMap *others;
	NameMap *by_id;
	bool changes_any;
} Glossary;

typedef struct Translation
{
	const Glossary *glossary;
	const SchemaObject *object;
	const char *prefix; /* that makes a statement of the text, if that may have aliases */
	List *columns;		/* where qualified ones begin */
	List *bare_tables;	/* where those without an alias do */
	int depth;
	const SqlTokens *tokens;
} Translation;

static char *translate_sql(Translation translation, char *text);

/* For a group. */
TableName
name_by_template(const Mirror *mirror, const char *schema, const char *name)
{
	const List *spellings = table_name_spellings(
		template_expand(stream_option(mirror->head, OPT_DESTINATION), stream_name(mirror->head),
						&(TableName){pstrdup(schema), pstrdup(name)}));
	TableName result = *(TableName *) linitial(spellings);

	/* As the destination of a member is chosen. */
	foreach_ptr (const TableName, spelling, spellings)
		if (spelling->schema != NULL && place_has_schema(mirror, spelling->schema))
			return *spelling;
	result.schema = result.schema ? result.schema : mirror->place.creation_schema;
	return result;
}

static TableName
destination_name(const Counterpart *counterpart)
{
	const char *name = stream_table_name(counterpart->stream);

	if (name == NULL)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_TABLE),
						errmsg("the destination of stream \"%s\" has just been dropped",
							   stream_name(counterpart->stream))));
	return table_name_from_sql(name);
}

void
choose_schemas(Mirror *mirror)
{
	foreach_ptr (const SchemaObject, object, mirror->source_outline->objects)
	{
		char *schema = object->kind == KIND_SCHEMA ? object->name : object->schema;
		bool is_own_table = object->counterpart != NULL && !object->counterpart->is_neighbour &&
							object->reference == NULL;

		if (name_map_find(mirror->schemas, schema ? schema : "") != NULL ||
			!(is_own_table || (object->kind == KIND_SCHEMA && mirror_covers_whole(mirror, schema))))
			continue;
		(void) name_map_add(&mirror->schemas, schema,
							mirror->head->is_group ? name_by_template(mirror, schema, "t").schema
												   : destination_name(object->counterpart).schema);
	}
}

static char *
schema_here(const Mirror *mirror, char *schema)
{
	char *mapped = name_map_find(mirror->schemas, schema);

	return mapped ? mapped : schema;
}

/* For an index, a sequence or a partition of a table that has another name here. */
static TableName
name_after_table(const Mirror *mirror, const SchemaObject *object, TableName there, TableName here)
{
	size_t length = strlen(there.table);
	char *name = same_text(there.table, here.table) ? pstrdup(object->name)
				 : strncmp(object->name, there.table, length) == 0
					 ? psprintf("%s%s", here.table, object->name + length)
					 : psprintf("%s_%s", here.table, object->name);

	truncate_identifier(name, (int) strlen(name), false);
	return (TableName){
		same_text(object->schema, there.schema) ? here.schema : schema_here(mirror, object->schema),
		name};
}

/* A stream without copy_schema takes a type's namesake for the type. */
static bool
keeps_namesake(const Mirror *mirror, const SchemaObject *object)
{
	SchemaObject moved = *object;

	moved.schema = schema_here(mirror, object->schema);
	return !object_is_covered(mirror, object) &&
		   name_map_find(mirror->outline->by_key, object->key) != NULL &&
		   name_map_find(mirror->outline->by_key,
						 psprintf("%s %s", kinds[object->kind].word, object_label(&moved))) == NULL;
}

/* For an object of the source's outline that is in a schema. */
static TableName
name_here(const Mirror *mirror, const SchemaObject *object)
{
	const SchemaObject *table = object;

	for (int depth = 0;
		 table->reference != NULL &&
		 (table->counterpart == NULL || table->counterpart == table->reference->counterpart) &&
		 depth < DEEPEST_PARTITIONING;
		 depth++)
		table = table->reference;
	if (table->counterpart != NULL)
		return table == object
				   ? destination_name(table->counterpart)
				   : name_after_table(mirror, object, (TableName){table->schema, table->name},
									  destination_name(table->counterpart));
	if (name_map_find(mirror->schemas, object->schema) == NULL ||
		(!object_is_relation(object) && keeps_namesake(mirror, object)))
		return (TableName){object->schema, object->name};
	if (object_is_relation(object) && mirror->head->is_group)
		return name_by_template(mirror, object->schema, object->name);
	return (TableName){schema_here(mirror, object->schema), object->name};
}

static TableName *
add_name(Glossary *glossary, NameMap **map, const char *schema, const char *name, TableName here)
{
	TableName *copy = palloc(sizeof(TableName));

	*copy = here;
	(void) name_map_add(map, quote_qualified_identifier(schema, name), copy);
	glossary->changes_any |= !same_text(schema, here.schema) || !same_text(name, here.table);
	return copy;
}

/* The schema that a source's extension has here, if that is another; else NULL. */
static char *
moved_extension_schema(const Mirror *mirror, const SchemaObject *extension)
{
	const SchemaObject *copy =
		extension->kind == KIND_EXTENSION
			? name_map_find(mirror->outline->by_key,
							psprintf("extension %s", quote_identifier(extension->name)))
			: NULL;

	return copy != NULL && !same_text(copy->extra, extension->extra) ? copy->extra : NULL;
}

static Glossary
make_glossary(const Mirror *mirror)
{
	Glossary glossary = {mirror};

	foreach_ptr (const SchemaObject, object, mirror->source_outline->objects)
	{
		bool is_function = object->kind == KIND_FUNCTION || object->kind == KIND_AGGREGATE;
		TableName *here =
			object->schema
				? add_name(&glossary, is_function ? &glossary.functions : &glossary.others,
						   object->schema, object->name, name_here(mirror, object))
				: NULL;

		(void) name_map_add(&glossary.by_id, object->id, here);
		if (object->kind == KIND_RANGE && object->extra != NULL && here != NULL)
			(void) add_name(&glossary, &glossary.others, object->schema, object->extra,
							(TableName){here->schema, object->extra});
		if (object->kind == KIND_RANGE && here != NULL)
			(void) add_name(&glossary, &glossary.functions, object->schema, object->name, *here);
		glossary.changes_any |= moved_extension_schema(mirror, object) != NULL;
	}
	return glossary;
}

/* The parts of a statement that have queries. */
static List *
queries_of(Node *statement)
{
	Node *body =
		IsA(statement, CreateFunctionStmt) ? ((CreateFunctionStmt *) statement)->sql_body : NULL;
	List *queries = NIL;

	if (IsA(statement, CreatePolicyStmt))
		return list_make2(((CreatePolicyStmt *) statement)->qual,
						  ((CreatePolicyStmt *) statement)->with_check);
	if (!IsA(statement, CreateFunctionStmt))
		return list_make1(statement);
	foreach_ptr (Node, part,
				 body == NULL	   ? NIL
				 : IsA(body, List) ? (List *) linitial((List *) body)
								   : list_make1(body))
		queries = lappend(queries, IsA(part, ReturnStmt) ? ((ReturnStmt *) part)->returnval : part);
	return queries;
}

/* "alias.column" looks like "schema.table", and only the parser can tell. */
static void
find_aliases(void *argument)
{
	Translation *translation = argument;
	int offset = (int) strlen(translation->prefix);
	Node *tree = (Node *) queries_of(
		parse_statement(psprintf("%s%s", translation->prefix, translation->tokens->sql)));

	foreach_ptr (const ColumnRef, column, user_sql_find(tree, T_ColumnRef))
		translation->columns = lappend_int(translation->columns, column->location - offset);
	foreach_ptr (const RangeVar, table, user_sql_find(tree, T_RangeVar))
		if (table->alias == NULL)
			translation->bare_tables =
				lappend_int(translation->bare_tables, table->location - offset);
}

/* For the tokens "schema . name" at that place.  NULL if they stay. */
static char *
translate_name(const Translation *translation, int place)
{
	const SqlTokens *tokens = translation->tokens;
	const Glossary *glossary = translation->glossary;
	const char *schema = token_at(tokens, place)->word;
	const char *name = token_at(tokens, place + 2)->word;
	const char *qualified = name ? quote_qualified_identifier(schema, name) : "";
	const TableName *function = name_map_find(glossary->functions, qualified);
	const TableName *here = name_map_find(glossary->others, qualified);
	const SchemaObject *table =
		translation->object->parent; /* of a policy, which can have no alias */

	if (list_member_int(translation->columns, token_at(tokens, place)->start))
		return table != NULL && same_text(schema, table->source_name)
				   ? psprintf("%s.%s", quote_identifier(table->name), token_text(tokens, place + 2))
				   : NULL;
	if (function != NULL && (here == NULL || (token_at(tokens, place + 3)->symbol == '(' &&
											  !token_is(tokens, place - 1, "references") &&
											  !token_is(tokens, place - 1, "into"))))
		here = function;

	/* Its columns are qualified by its old name. */
	if (here != NULL && !same_text(here->table, name) &&
		list_member_int(translation->bare_tables, token_at(tokens, place)->start))
		return psprintf("%s AS %s", table_sql_name(here), quote_identifier(name));
	if (here != NULL)
		return same_text(here->schema, schema) && same_text(here->table, name)
				   ? NULL
				   : table_sql_name(here);
	foreach_ptr (const SchemaObject, needed, translation->object->needs)
		if (same_text(needed->extra, schema) &&
			moved_extension_schema(glossary->mirror, needed) != NULL)
			return psprintf("%s.%s",
							quote_identifier(moved_extension_schema(glossary->mirror, needed)),
							token_text(tokens, place + 2));
	return NULL;
}

static bool
is_in_search_path(const SqlTokens *tokens, int place)
{
	while (token_at(tokens, place - 1)->symbol == ',')
		place -= 2;
	return token_is(tokens, place - 1, "to") && token_is(tokens, place - 2, "search_path");
}

static bool
literal_is_sql(const Translation *translation, int place)
{
	const SqlTokens *tokens = translation->tokens;
	const char *type =
		same_text(token_text(tokens, place + 1), "::") ? token_at(tokens, place + 2)->word : NULL;
	const SchemaObject *object = translation->object;

	return same_text(type, "regclass") || same_text(type, "regtype") ||
		   same_text(type, "regproc") || same_text(type, "regprocedure") ||
		   (token_at(tokens, place - 1)->symbol == '(' &&
			(token_is(tokens, place - 2, "nextval") || token_is(tokens, place - 2, "currval") ||
			 token_is(tokens, place - 2, "setval"))) ||
		   (object->kind == KIND_FUNCTION && translation->depth == 0 &&
			token_is(tokens, place - 1, "as") &&
			(same_text(object->extra, "sql") || same_text(object->extra, "plpgsql")));
}

/* NULL if it stays.  A function's body keeps its dollar quotes, unless a new name has them. */
static char *
translate_literal(const Translation *translation, int place)
{
	char *string = token_at(translation->tokens, place)->string;
	const char *text = token_text(translation->tokens, place);
	char *quote = text[0] == '$' ? pnstrdup(text, strchr(text + 1, '$') - text + 1) : NULL;
	char *result = string;

	if (translation->object->kind == KIND_FUNCTION && is_in_search_path(translation->tokens, place))
		result = schema_here(translation->glossary->mirror, string);
	else if (translation->depth < DEEPEST_QUOTING && literal_is_sql(translation, place))
		result = translate_sql((Translation){translation->glossary, translation->object,
											 .depth = translation->depth + 1},
							   string);
	if (same_text(result, string))
		return NULL;
	return quote != NULL && strstr(result, quote) == NULL ? psprintf("%s%s%s", quote, result, quote)
														  : quote_literal_cstr(result);
}

static char *
translate_sql(Translation translation, char *text)
{
	const SqlTokens *tokens =
		text != NULL && strpbrk(text, ".'") != NULL ? tokens_scan(text) : NULL;
	StringInfoData result;
	int copied = 0;

	if (tokens == NULL)
		return text;
	translation.tokens = tokens;
	if (translation.prefix != NULL)
		(void) catch_all_but_cancel(find_aliases, &translation);
	initStringInfo(&result);
	for (int place = 0; place < list_length(tokens->tokens); place++)
	{
		const SqlToken *token = token_at(tokens, place);
		bool is_name = token->word != NULL && token_at(tokens, place + 1)->symbol == '.' &&
					   token_at(tokens, place - 1)->symbol != '.';
		const char *replacement = is_name		  ? translate_name(&translation, place)
								  : token->string ? translate_literal(&translation, place)
												  : NULL;

		if (replacement == NULL || (is_name && place + 2 >= list_length(tokens->tokens)))
			continue;
		appendBinaryStringInfo(&result, text + copied, token->start - copied);
		appendStringInfoString(&result, replacement);
		place += is_name ? 2 : 0;
		copied = token_at(tokens, place)->end;
	}
	appendStringInfoString(&result, text + copied);
	return result.data;
}

static void
translate_texts(const Glossary *glossary, SchemaObject *object)
{
	Translation translation = {glossary, object};
	bool is_view = object->kind == KIND_VIEW || object->kind == KIND_MATVIEW;

	if (object->kind == KIND_COMMENT || object->kind == KIND_EXTENSION)
		return;
	object->arguments = translate_sql(translation, object->arguments);
	object->variant = translate_sql(translation, object->variant);
	object->extra = translate_sql(translation, object->extra);
	translation.prefix = is_view						 ? ""
						 : object->kind == KIND_POLICY	 ? "CREATE POLICY p ON t "
						 : object->kind == KIND_FUNCTION ? "CREATE FUNCTION f"
														 : NULL;
	object->definition = translate_sql(translation, object->definition);
}

/* Parents come first. */
static void
rename_original(const Glossary *glossary, SchemaObject *object)
{
	const SchemaObject *root = object_root(object);
	const TableName *named = object == root ? name_map_find(glossary->by_id, object->id) : NULL;
	TableName here = named ? *named : (TableName){object->schema, object->name};

	object->source_schema = object->schema;
	object->source_name = object->name;
	object->source_type = object->extra;
	if (object->kind == KIND_SCHEMA)
		here.table = schema_here(glossary->mirror, object->name);
	else if (object != root && object->schema != NULL)
		here = name_after_table(glossary->mirror, object,
								(TableName){root->source_schema, root->source_name},
								(TableName){root->schema, root->name});
	object->schema = here.schema;
	object->name = here.table;
}

void
translate_originals(Mirror *mirror)
{
	Glossary glossary = make_glossary(mirror);

	foreach_ptr (SchemaObject, object, mirror->originals->objects)
	{
		rename_original(&glossary, object);
		if (glossary.changes_any)
			translate_texts(&glossary, object);
	}
	inventory_make_keys(mirror->originals);
}
