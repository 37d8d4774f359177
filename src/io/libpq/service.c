/*
 * The options of storages and catalogs, which are services on the web.
 */
#include "postgres.h"

#include "access/reloptions.h"
#include "catalog/pg_foreign_server.h"
#include "catalog/pg_user_mapping.h"
#include "commands/defrem.h"
#include "common/string.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"

#include "common/document.h"
#include "common/list.h"
#include "common/names.h"
#include "io/libpq/service.h"

#define MAX_VALUE_BYTES 8192

void
report_invalid_option(const ServerKind *kind, const char *name, const char *hint)
{
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("invalid value for %s option \"%s\"", kind->noun, name),
					errhidestmt(true), errhint("%s", hint)));
}

static const char *
known_option(const ServerKind *kind, const char *typed)
{
	List *names = NIL;

	for (const char *const *name = kind->option_names; *name != NULL; name++)
	{
		if (pg_strcasecmp(typed, *name) == 0)
			return *name;
		names = lappend(names, unconstify(char *, *name));
	}
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("unknown %s option \"%s\"", kind->noun, typed), errhidestmt(true),
					errhint("The nearest known option is \"%s\".", nearest_name(typed, names))));
}

/* Values go into headers and URLs. */
static void
check_value(const ServerKind *kind, const char *name, const char *value)
{
	if (strlen(value) > MAX_VALUE_BYTES)
		report_invalid_option(kind, name, "The limit is " CppAsString2(MAX_VALUE_BYTES) " bytes.");
	for (const char *next = value; *next; next++)
		if ((unsigned char) *next < ' ')
			report_invalid_option(kind, name, "Remove the control character.");
	if (pg_str_endswith(name, "_file") && !superuser())
		ereport(
			ERROR,
			(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			 errmsg("only a superuser may have %s option \"%s\", which names a file on this server",
					kind->noun, name),
			 errhidestmt(true),
			 errhint("Have a superuser create the %s, and grant you USAGE on it.", kind->noun)));
	kind->check_value(name, value);
}

void
service_check_options(const ServerKind *kind, Datum options, Oid catalog)
{
	foreach_ptr (DefElem, option, untransformRelOptions(options))
	{
		if (strcmp(known_option(kind, option->defname), option->defname) != 0 ||
			catalog != (kind->is_user_option(option->defname) ? UserMappingRelationId
															  : ForeignServerRelationId))
			report_invalid_option(
				kind, option->defname,
				psprintf(
					"Keys belong in a user mapping, and the other options in the server. incsync_alter_%s puts them there.",
					kind->noun));
		check_value(kind, option->defname, defGetString(option));
	}
}

List *
service_parse_options(const ServerKind *kind, const char *json)
{
	Document *object = json[0] == '{' ? document_parse(json) : NULL;
	List *options = NIL;

	if (object == NULL)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("options must be a JSON object"),
				 errhint("Write them like this: '%s'.", kind->credentials)));
	foreach_ptr (const char, typed, document_keys(object))
	{
		const char *name = known_option(kind, typed);
		const char *value = document_text(object, typed);

		if (value == NULL && !document_is_null(object, typed))
			report_invalid_option(kind, name, "Give a JSON string.");
		options =
			lappend(options, makeDefElem(pstrdup(name),
										 (Node *) makeString(trim_spaces(value ? value : "")), -1));
	}
	return options;
}
