/*
 * Keeping those who can create objects at the source from running code here.
 *
 * A copy belongs to the stream's owner, and its defaults, checks and index expressions run with the
 * rights of whoever writes or reads.  So without option trust_source a definition may call only
 * functions that compute a value, and name only relations of the mirror.
 *
 * It is judged by its tokens, and by what their names mean at the destination under the search_path
 * that it will run with.  That takes no walker for each kind of statement, and relies on nothing
 * that the source says about it.  A name that only looks like a call counts as one.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/formatting.h"
#include "utils/guc.h"

#include "common/query.h"
#include "mirror/hazards.h"
#include "mirror/internal.h"
#include "mirror/tokens.h"

#define TRUST_HINT ", and option trust_source is off"

typedef struct Inspection
{
	const Mirror *mirror;
	const SchemaObject *original;
	bool is_last; /* before it runs */
	List *path;	  /* the schemas in which its bare names are looked for */
	const SqlTokens *tokens;
} Inspection;

static bool
is_one_of(const char *text, const char *first, const char *second)
{
	return same_text(text, first) || same_text(text, second);
}

static bool
is_code(ObjectKind kind)
{
	return kind == KIND_FUNCTION || kind == KIND_AGGREGATE || kind == KIND_TRIGGER ||
		   kind == KIND_RULE;
}

/* The texts of an object that become part of a statement as they are. */
static List *
fragments_of(const SchemaObject *object)
{
	List *fragments = NIL;

	if (object->kind == KIND_COMMENT || object->kind == KIND_OTHER ||
		object->kind == KIND_EXTENSION || object->kind == KIND_CONTENTS)
		return NIL;
	foreach_ptr (char, text,
				 list_make4(object->definition, object->variant, object->extra, object->arguments))
		if (text != NULL)
			fragments = lappend(fragments, text);
	foreach_ptr (const SchemaObject, attribute,
				 object->kind == KIND_COMPOSITE ? object->children : NIL)
		if (attribute->kind == KIND_ATTRIBUTE)
			fragments = lappend(fragments, attribute->definition);
	return fragments;
}

/* It always is, unless the server itself is not what it seems. */
bool
definition_is_well_formed(const SchemaObject *original)
{
	if ((original->kind == KIND_GRANT &&
		 original->definition[strspn(original->definition, "ABCDEFGHIJKLMNOPQRSTUVWXYZ")] !=
			 '\0') ||
		(original->kind == KIND_POLICY &&
		 !is_one_of(original->variant, "PERMISSIVE", "RESTRICTIVE")) ||
		(original->kind == KIND_IDENTITY && !is_one_of(original->variant, "ALWAYS", "BY DEFAULT")))
		return false;
	foreach_ptr (const char, text, is_code(original->kind) ? NIL : fragments_of(original))
	{
		const SqlTokens *tokens = tokens_scan(text);

		if (tokens == NULL || !tokens_are_self_contained(tokens))
			return false;
	}
	return true;
}

/* The qualified name of one in the map that it can mean, or NULL. */
static char *
find_name(const Inspection *inspection, NameMap *names, const char *qualifier, const char *name)
{
	foreach_ptr (const char, schema,
				 qualifier ? list_make1(unconstify(char *, qualifier)) : inspection->path)
		if (name_map_find(names, quote_qualified_identifier(schema, name)) != NULL)
			return quote_qualified_identifier(schema, name);
	return NULL;
}

/* One that did not exist when the pass began is looked for again before the definition runs. */
static bool
relation_is_usable(const Inspection *inspection, const char *qualifier, const char *word)
{
	const Mirror *mirror = inspection->mirror;
	const SchemaObject *copy = inspection->original->match;
	const char *known = find_name(inspection, mirror->hazards->relations, qualifier, word);
	const char *name = known ? known : quote_qualified_identifier(qualifier, word);

	if (name_map_find(mirror->usable, name) != NULL ||
		(copy != NULL && object_is_relation(copy) && same_text(object_full_name(copy), name)))
		return true;
	return known == NULL &&
		   !(inspection->is_last && qualifier != NULL && place_has_schema(mirror, qualifier) &&
			 name_map_find(mirror->originals->by_key, psprintf("composite %s", name)) == NULL &&
			 name_map_find(mirror->outline->by_key, psprintf("composite %s", name)) == NULL &&
			 place_has_relation(mirror, name));
}

/* The literal of "name('literal'::type", if no more follows in that argument; else NULL. */
static const char *
literal_argument(const SqlTokens *tokens, int name, const char *type)
{
	char after = token_at(tokens, name + 5)->symbol;

	return same_text(token_text(tokens, name + 3), "::") && token_is(tokens, name + 4, type) &&
				   (after == ')' || after == ',')
			   ? token_at(tokens, name + 2)->string
			   : NULL;
}

static bool
is_usable_sequence(const Inspection *inspection, const char *literal)
{
	const SqlTokens *name = literal ? tokens_scan(literal) : NULL;

	return name != NULL && list_length(name->tokens) == 3 && token_at(name, 0)->word != NULL &&
		   token_at(name, 1)->symbol == '.' && token_at(name, 2)->word != NULL &&
		   relation_is_usable(inspection, token_at(name, 0)->word, token_at(name, 2)->word);
}

/* An application's own setting has a dot in its name, and no module has defined it. A server lists
 * only those that our role may see. */
static bool
is_applications_setting(const Mirror *mirror, const char *name)
{
	const char *dot = name ? strchr(name, '.') : NULL;

	return dot != NULL &&
		   name_map_find(mirror->hazards->modules,
						 quote_identifier(asc_tolower(name, dot - name))) == NULL &&
		   (GetConfigOption(name, true, false) == NULL ||
			(GetConfigOptionFlags(name, true) & GUC_CUSTOM_PLACEHOLDER));
}

static bool
call_is_harmless(const Inspection *inspection, int place, const char *qualifier)
{
	const SqlTokens *tokens = inspection->tokens;
	bool is_built_in = qualifier == NULL || same_text(qualifier, "pg_catalog");

	if (is_built_in && token_is(tokens, place, "nextval"))
		return is_usable_sequence(inspection, literal_argument(tokens, place, "regclass"));
	if (is_built_in && token_is(tokens, place, "current_setting"))
		return is_applications_setting(inspection->mirror, literal_argument(tokens, place, "text"));
	return find_name(inspection, inspection->mirror->hazards->functions, qualifier,
					 token_at(tokens, place)->word) == NULL;
}

static const char *
objection_to_token(const Inspection *inspection, int place)
{
	const SqlTokens *tokens = inspection->tokens;
	const Hazards *hazards = inspection->mirror->hazards;
	ObjectKind kind = inspection->original->kind;
	const char *word = token_at(tokens, place)->word;
	bool follows_dot = token_at(tokens, place - 1)->symbol == '.';
	const char *qualifier = follows_dot ? token_at(tokens, place - 2)->word : NULL;
	bool is_call = kind == KIND_RANGE ||
				   (token_at(tokens, place + 1)->symbol == '(' &&
					!(kind == KIND_FOREIGN_KEY && token_is(tokens, place - 3, "references")));

	if (word == NULL)
		return find_name(inspection, hazards->operators, qualifier, token_text(tokens, place)) ==
					   NULL
				   ? NULL
				   : psprintf("it uses operator %s%s%s" TRUST_HINT,
							  qualifier ? quote_identifier(qualifier) : "", qualifier ? "." : "",
							  token_text(tokens, place));
	if (same_text(qualifier, "pg_temp") ||
		(is_call && !call_is_harmless(inspection, place, qualifier)) ||
		(follows_dot && !is_call && find_name(inspection, hazards->fields, NULL, word) != NULL))
		return psprintf("it calls %s" TRUST_HINT, quote_qualified_identifier(qualifier, word));
	if ((qualifier != NULL || (!follows_dot && token_at(tokens, place + 1)->symbol != '.')) &&
		!relation_is_usable(inspection, qualifier, word))
		return psprintf("it uses %s, which is no part of the mirror" TRUST_HINT,
						quote_qualified_identifier(qualifier, word));
	return NULL;
}

static const char *
inspect_text(Inspection inspection, const char *sql)
{
	const char *objection = NULL;

	inspection.tokens = tokens_scan(sql);
	inspection.path = lcons(
		"pg_catalog", schemas_in_path(inspection.original->kind == KIND_COLUMN &&
											  inspection.original->parent->kind == KIND_TABLE &&
											  inspection.original->variant != NULL
										  ? inspection.original->parent
										  : inspection.original));
	for (int place = 0; inspection.tokens != NULL && objection == NULL &&
						place < list_length(inspection.tokens->tokens);
		 place++)
		objection = objection_to_token(&inspection, place);
	return objection;
}

/* For one fragment of a definition that is well formed. NULL if there is none. */
const char *
objection_to_text(const Mirror *mirror, const SchemaObject *original, const char *sql)
{
	return mirror_trusts_source(mirror) || sql == NULL
			   ? NULL
			   : inspect_text((Inspection){mirror, original}, sql);
}

/* Its copy has the rights of the stream's owner, which are more than those of whoever has made it.
 */
static bool
view_lacks_privilege(const SchemaObject *view, const char *privilege, NameMap **visited)
{
	check_stack_depth();
	if ((view->kind != KIND_VIEW && view->kind != KIND_MATVIEW) ||
		!name_map_add(visited, view->id, unconstify(SchemaObject *, view)))
		return false;
	foreach_ptr (SchemaObject, needed, view->needs)
		if (view_lacks_privilege(object_root(needed), privilege, visited))
			return true;
	return view->extra != NULL && strstr(view->extra, privilege) != NULL;
}

static const char *
inspect(Inspection inspection)
{
	const Mirror *mirror = inspection.mirror;
	const SchemaObject *original = inspection.original;
	NameMap *visited = NULL;

	if (mirror_trusts_source(mirror))
		return NULL;
	if (is_code(original->kind) || is_trigger_setting(original))
		return "it is code" TRUST_HINT;
	if (original->kind == KIND_GRANT && is_one_of(original->definition, "TRIGGER", "CREATE"))
		return "it would let a role add code" TRUST_HINT;
	if (original->kind == KIND_GRANT &&
		view_lacks_privilege(object_root(original->parent), original->definition, &visited))
		return "the view would give what its owner at the source may not have" TRUST_HINT;
	if (original->kind == KIND_SCHEMA && original->match == NULL &&
		name_map_find(mirror->schemas, original->source_name) == NULL &&
		name_map_find(mirror->place.roles, original->name) != NULL)
		return "it would come first in the search_path of the role with its name" TRUST_HINT;
	foreach_ptr (const char, text, fragments_of(original))
	{
		const char *objection = inspect_text(inspection, text);

		if (objection != NULL)
			return objection;
	}
	return NULL;
}

const char *
objection_to(const Mirror *mirror, const SchemaObject *original)
{
	return inspect((Inspection){mirror, original});
}

/* Just before it runs. */
const char *
last_objection_to(const Mirror *mirror, const SchemaObject *original)
{
	return inspect((Inspection){mirror, original, true});
}

static bool
is_setting_command(const SchemaObject *setting, AlterTableType type)
{
	static const AlterTableType types[] = {AT_SetStatistics,
										   AT_SetOptions,
										   AT_ResetOptions,
										   AT_SetStorage,
										   AT_SetCompression,
										   AT_SetRelOptions,
										   AT_ResetRelOptions,
										   AT_SetLogged,
										   AT_SetUnLogged,
										   AT_ReplicaIdentity,
										   AT_ClusterOn,
										   AT_DropCluster,
										   AT_EnableRowSecurity,
										   AT_DisableRowSecurity,
										   AT_ForceRowSecurity,
										   AT_NoForceRowSecurity,
										   AT_AddOf,
										   AT_DropOf};

	for (int i = 0; i < lengthof(types); i++)
		if (types[i] == type)
			return true;
	return is_trigger_setting(setting) &&
		   (type == AT_DisableTrig || type == AT_EnableTrig || type == AT_EnableAlwaysTrig ||
			type == AT_EnableReplicaTrig);
}

/* Its beginning, with the kind and the name, is ours.  The source has written the rest. */
void
require_one_statement(const SchemaObject *object, const char *sql)
{
	const Node *statement = parse_statement(sql);
	const List *commands =
		IsA(statement, AlterTableStmt) ? ((const AlterTableStmt *) statement)->cmds : NIL;

	if (list_length(commands) > 1 ||
		((object->kind == KIND_SETTING || object->kind == KIND_ROW_SECURITY) &&
		 (commands == NIL ||
		  !is_setting_command(object, linitial_node(AlterTableCmd, commands)->subtype))))
		ereport(ERROR, (errcode(ERRCODE_SYNTAX_ERROR),
						errmsg("the source's definition is not that of one %s",
							   kinds[object->kind].noun)));
}
