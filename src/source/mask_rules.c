/*
 * The rules of option mask, and which of them wins.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/jsonb.h"

#include "common/document.h"
#include "common/list.h"
#include "source/mask.h"

#define MAX_RULES 2000
#define CONSTANT "constant"

typedef struct Rule
{
	Mask mask;
	char *column; /* as typed, like the next two */
	char *table;  /* may be NULL */
	char *schema;
} Rule;

static const char *const kind_names[] = {
	[MASK_KEEP] = "keep", [MASK_HASH] = "hash", [MASK_CONSTANT] = CONSTANT, [MASK_NULL] = "null"};

const char *
mask_kind_name(MaskKind kind)
{
	return kind_names[kind];
}

/* An array or an object is its JSON. */
static char *
constant_text(JsonbValue *value)
{
	Jsonb *whole;

	if (value->type == jbvString)
		return pnstrdup(value->val.string.val, value->val.string.len);
	whole = JsonbValueToJsonb(value);
	return JsonbToCString(NULL, &whole->root, (int) VARSIZE(whole));
}

static Mask
parse_action(Document *rules, const char *pattern)
{
	const JsonbValue *action =
		getKeyJsonValueFromContainer(rules, pattern, (int) strlen(pattern), NULL);
	Document *object = action->type == jbvBinary && JsonContainerIsObject(action->val.binary.data)
						   ? action->val.binary.data
						   : NULL;
	JsonbValue *constant =
		object != NULL && JsonContainerSize(object) == 1
			? getKeyJsonValueFromContainer(object, CONSTANT, (int) strlen(CONSTANT), NULL)
			: NULL;

	if (action->type == jbvNull || (constant != NULL && constant->type == jbvNull))
		return (Mask){MASK_NULL};
	if (constant != NULL)
		return (Mask){MASK_CONSTANT, .constant = constant_text(constant)};
	for (MaskKind kind = 0; action->type == jbvString && kind < lengthof(kind_names); kind++)
		if (kind != MASK_CONSTANT &&
			pg_strcasecmp(trim_spaces(document_text(rules, pattern)), kind_names[kind]) == 0)
			return (Mask){kind};
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("invalid rule for \"%s\" in option mask", pattern),
					errhint("Give \"keep\", \"null\", \"hash\" or {\"" CONSTANT "\": value}.")));
}

static Rule *
make_rule(char *pattern, Mask mask, const char *secret)
{
	const List *parts = split_outside_quotes(pattern, '.');
	int count = list_length(parts);
	Rule *rule = palloc(sizeof(Rule));

	if (count > 3 || names_contain(parts, ""))
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_NAME),
			 errmsg("invalid column pattern \"%s\" in option mask", pattern),
			 errhint(
				 "Write column, table.column or schema.table.column, and put a part that contains a dot in double quotes.")));
	mask.pattern = pattern;
	mask.secret = secret;
	mask.names_column = unquote(llast(parts)) != NULL || strpbrk(llast(parts), "*?") == NULL;
	*rule = (Rule){mask, llast(parts), count > 1 ? list_nth(parts, count - 2) : NULL,
				   count > 2 ? linitial(parts) : NULL};
	return rule;
}

List *
mask_rules_parse(const char *json, const char *secret)
{
	Document *object = json ? document_parse(json) : NULL;
	List *rules = NIL;

	foreach_ptr (const char, key, object ? document_keys(object) : NIL)
	{
		Mask mask = parse_action(object, key);

		foreach_ptr (char, pattern, split_column_list(key))
			rules = lappend(rules, make_rule(pattern, mask, secret));
	}
	if (list_length(rules) > MAX_RULES)
		ereport(ERROR,
				(errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("option mask has too many rules"),
				 errhint("The limit is %d. Use wildcards.", MAX_RULES)));
	return rules;
}

/* Letter case counts only in quotes, since a rule that misses its column lets a secret through. */
static bool
part_matches(const char *part, const char *name)
{
	const char *exact = unquote(part);

	return name != NULL &&
		   (exact ? strcmp(exact, name) == 0 : glob_matches(folded_name(part), folded_name(name)));
}

/* A table that is not known may be any. */
static bool
matches_table(const Rule *rule, const TableName *table)
{
	if (rule->table == NULL || table->table == NULL)
		return rule->table == NULL || rule->mask.kind != MASK_KEEP;
	return part_matches(rule->table, table->table) &&
		   (rule->schema == NULL || table->schema == NULL ||
			part_matches(rule->schema, table->schema));
}

/* The highest for a name, and otherwise the number of characters that are no wildcard. */
static int
precision_of(const char *part)
{
	int count = 0;

	if (part != NULL && (unquote(part) != NULL || strpbrk(part, "*?") == NULL))
		return PG_INT32_MAX;
	for (; part != NULL && *part != '\0'; part++)
		count += *part != '*' && *part != '?';
	return count;
}

static bool
is_more_specific(const Rule *rule, const Rule *other)
{
	const char *const parts[][2] = {
		{rule->column, other->column}, {rule->table, other->table}, {rule->schema, other->schema}};

	for (int i = 0; i < lengthof(parts); i++)
		if (precision_of(parts[i][0]) != precision_of(parts[i][1]))
			return precision_of(parts[i][0]) > precision_of(parts[i][1]);
	return rule->mask.kind > other->mask.kind;
}

const Mask *
mask_rule_for(const List *rules, const TableName *table, const char *name,
			  const char *original_name)
{
	const Rule *best = NULL;

	CHECK_FOR_INTERRUPTS();
	foreach_ptr (const Rule, rule, rules)
		if ((part_matches(rule->column, name) || part_matches(rule->column, original_name)) &&
			matches_table(rule, table) && (best == NULL || is_more_specific(rule, best)))
			best = rule;
	return best ? &best->mask : NULL;
}

bool
mask_rules_decide(const List *rules, const TableName *table, const SourceColumn *column)
{
	const Mask *mask = mask_rule_for(rules, table, column->name, column->original_name);

	return mask != NULL && (mask->kind != MASK_KEEP || mask->names_column);
}

List *
mask_rules_unmatched(const List *rules, const TableName *name, const SourceTable *table)
{
	const List *columns = list_concat_copy(table->columns, table->unselected);
	List *patterns = NIL;

	foreach_ptr (Rule, rule, rules)
	{
		const List *only = list_make1(rule);
		bool is_matched = !rule->mask.names_column;

		foreach_ptr (const SourceColumn, column, columns)
			is_matched = is_matched ||
						 mask_rule_for(only, name, column->name, column->original_name) != NULL;
		if (!is_matched)
			patterns = lappend(patterns, unconstify(char *, rule->mask.pattern));
	}
	return patterns;
}
