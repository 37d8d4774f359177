/*
 * Reading the settings of a Sling replication file's streams, and noting those that nobody asks
 * for.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "api/sling/replication.h"

/* That of an option's value. */
#define MAX_SETTING_BYTES 65536

#define ENV_PREFIX "env."

static const char *const top_level_keys[] = {"source", "target", "defaults", "streams", "env"};
static const char *const sections[] = {"source_options", "target_options"};

static void
report_wrong_kind(const char *name, const YamlNode *node, const char *wanted)
{
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("%s in line %d must be %s", name, node->line, wanted),
					errhint("Check its indentation, and quote a value that begins with { or [.")));
}

/* NULL if it is absent or empty. */
static const YamlNode *
require_map(const char *name, const YamlNode *node)
{
	if (node != NULL && node->kind != YAML_IS_MAP && node->kind != YAML_IS_NULL)
		report_wrong_kind(name, node, "a mapping");
	return node && node->kind == YAML_IS_MAP ? node : NULL;
}

Replication *
replication_read(const char *text)
{
	Replication *replication = palloc(sizeof(Replication));
	const YamlNode *root = yaml_read(text);

	*replication = (Replication){root, require_map("defaults", yaml_member(root, "defaults")),
								 require_map("streams", yaml_member(root, "streams")),
								 require_map("env", yaml_member(root, "env"))};
	if (replication->streams == NULL)
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("the YAML has no streams"),
			 errhint(
				 "Pass the text of a replication file, not its name. In psql: \\set yaml `cat replication.yaml`, and then :'yaml'.")));
	foreach_ptr (char, key, replication->streams->keys)
		(void) require_map(psprintf("stream \"%s\"", key),
						   list_nth(replication->streams->items, foreach_current_index(key)));
	return replication;
}

/* Both {name} and ${name}, in any letter case. */
char *
replace_variable(const char *text, const char *name, const char *value)
{
	char *variable = psprintf("{%s}", name);
	StringInfoData result;

	CHECK_FOR_INTERRUPTS();
	if (strchr(text, '{') == NULL || strstr(folded_name(text), folded_name(variable)) == NULL)
		return unconstify(char *, text);
	initStringInfo(&result);
	while (*text)
	{
		const char *brace = text + (*text == '$');

		if (pg_strncasecmp(brace, variable, strlen(variable)) != 0)
			appendStringInfoChar(&result, *text++);
		else
		{
			appendStringInfoString(&result, value);
			text = brace + strlen(variable);
		}
		if (result.len > MAX_SETTING_BYTES)
			ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
							errmsg("a setting is too long once %s is replaced", variable),
							errhint("The limit is %d bytes.", MAX_SETTING_BYTES)));
	}
	return result.data;
}

/* The value of an entry of env that is not Sling's own, or NULL. */
static const char *
env_value(const Replication *replication, const char *name)
{
	const YamlNode *value = pg_strncasecmp(name, "SLING_", strlen("SLING_")) != 0
								? yaml_member(replication->env, name)
								: NULL;

	return value ? value->text : NULL;
}

/* The server's own environment is never read. */
static char *
text_of(const Replication *replication, const char *name, const YamlNode *node)
{
	StringInfoData text;

	if (node == NULL || node->kind == YAML_IS_NULL)
		return NULL;
	if (node->kind != YAML_IS_TEXT)
		report_wrong_kind(name, node, "a single value");

	initStringInfo(&text);
	for (const char *next = node->text; *next;)
	{
		const char *brace = next + (*next == '$');
		size_t length = *brace == '{' ? strcspn(brace + 1, "{}") : 0;
		char *variable =
			length > 0 && brace[length + 1] == '}' ? pnstrdup(brace + 1, length) : NULL;
		bool is_of_env =
			variable != NULL && pg_strncasecmp(variable, ENV_PREFIX, strlen(ENV_PREFIX)) == 0;
		const char *value =
			variable ? env_value(replication, variable + (is_of_env ? strlen(ENV_PREFIX) : 0))
					 : NULL;

		CHECK_FOR_INTERRUPTS();
		if (variable != NULL && (value ? strstr(value, "${") != NULL : brace != next || is_of_env))
			ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
							errmsg("%s in line %d has the variable %s, which has no value", name,
								   node->line, variable),
							errhint("Give it one under env: no environment variable is read.")));
		appendBinaryStringInfo(&text, value ? value : next, value ? (int) strlen(value) : 1);
		next = value ? brace + length + 2 : next + 1;
		if (text.len > MAX_SETTING_BYTES)
			ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
							errmsg("%s in line %d is too long", name, node->line),
							errhint("The limit is %d bytes.", MAX_SETTING_BYTES)));
	}
	return text.len > 0 ? text.data : NULL;
}

char *
replication_connection(const Replication *replication, const char *key)
{
	char *name = text_of(replication, key, yaml_member(replication->root, key));

	if (name == NULL)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("the YAML has no %s", key),
						errhint("Give the name of a source or a storage, or local.")));
	return trim_spaces(name);
}

static bool
is_among(const char *name, const char *const *names, int count)
{
	for (int i = 0; i < count; i++)
		if (pg_strcasecmp(name, names[i]) == 0)
			return true;
	return false;
}

/* On the file as a whole.  They quote no value, since env may hold secrets. */
List *
replication_notes(const Replication *replication)
{
	List *notes = NIL;

	foreach_ptr (char, name, replication->root->keys)
		if (!is_among(name, top_level_keys, lengthof(top_level_keys)))
			notes = lappend(notes, psprintf("%s is not supported, and has no effect", name));
	foreach_ptr (const char, name, replication->env ? replication->env->keys : NIL)
	{
		if (pg_strcasecmp(name, "SLING_STATE") == 0)
			notes = lappend(
				notes,
				"env.SLING_STATE is not needed: state lives in the catalog, in incsync.checkpoints");
		else
			notes =
				lappend(notes, env_value(replication, name)
								   ? psprintf("env.%s only gives {%s} its value", name, name)
								   : psprintf("env.%s is not supported, and has no effect", name));
	}
	return notes;
}

static const YamlNode *
find_setting(const YamlNode *settings, const char *name)
{
	const char *dot = strchr(name, '.');
	char *section = dot ? pnstrdup(name, dot - name) : NULL;

	return dot ? yaml_member(require_map(section, yaml_member(settings, section)), dot + 1)
			   : yaml_member(settings, name);
}

/* NULL if it has no value. */
const YamlNode *
sling_setting(SlingStream *stream, const char *name)
{
	const YamlNode *node = find_setting(stream->own, name);

	stream->used = lappend(stream->used, unconstify(char *, name));
	node = node ? node : find_setting(stream->replication->defaults, name);
	return node && node->kind != YAML_IS_NULL && (node->kind == YAML_IS_TEXT || node->items != NIL)
			   ? node
			   : NULL;
}

char *
sling_text(SlingStream *stream, const char *name)
{
	return text_of(stream->replication, name, sling_setting(stream, name));
}

/* A single value is a list of one. */
List *
sling_list(SlingStream *stream, const char *name)
{
	const YamlNode *node = sling_setting(stream, name);
	List *texts = NIL;

	foreach_ptr (const YamlNode, item,
				 node && node->kind == YAML_IS_LIST ? node->items
													: list_make1(unconstify(YamlNode *, node)))
	{
		char *text = text_of(stream->replication, name, item);

		if (text != NULL)
			texts = lappend(texts, text);
	}
	return texts;
}

bool
sling_flag(SlingStream *stream, const char *name, bool otherwise)
{
	const char *text = sling_text(stream, name);
	bool flag = otherwise;

	if (text != NULL && !parse_bool(text, &flag))
		report_wrong_kind(name, sling_setting(stream, name), "true or false");
	return flag;
}

/* They may hash what must not be copied as it is. */
bool
sling_has_transforms(SlingStream *stream)
{
	return sling_setting(stream, "transforms") != NULL ||
		   sling_setting(stream, "source_options.transforms") != NULL;
}

/* seen has the names of those that are used, or listed already. */
static List *
add_unused(List *unused, NameMap **seen, const char *section, const YamlNode *settings)
{
	foreach_ptr (char, key, settings ? settings->keys : NIL)
	{
		const YamlNode *value = list_nth(settings->items, foreach_current_index(key));
		char *name;

		CHECK_FOR_INTERRUPTS();
		if (value->kind == YAML_IS_NULL)
			continue;
		name = folded_name(section ? psprintf("%s.%s", section, key) : key);
		if (section == NULL && is_among(name, sections, lengthof(sections)))
			unused = add_unused(unused, seen, name, require_map(name, value));
		else if (name_map_add(seen, name, name))
			unused = lappend(unused, name);
	}
	return unused;
}

/* Their names. */
List *
sling_unused_settings(const SlingStream *stream)
{
	NameMap *seen = NULL;

	foreach_ptr (char, name, stream->used)
		(void) name_map_add(&seen, name, name);
	return add_unused(add_unused(NIL, &seen, NULL, stream->own), &seen, NULL,
					  stream->replication->defaults);
}
