/*
 * Connection options: parsing them, and which ones belong where.
 *
 * No message here quotes a connection string, since any part of a malformed one
 * may be a password.
 */
#include "postgres.h"

#include "access/reloptions.h"
#include "catalog/pg_foreign_server.h"
#include "catalog/pg_user_mapping.h"
#include "commands/defrem.h"
#include "libpq-fe.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/formatting.h"

#include "common/names.h"
#include "io/libpq/conninfo.h"

#define MAX_CONNINFO_BYTES 65536

PG_FUNCTION_INFO_V1(incsync_source_validator);

/* These only say where and how to connect.  Any other reaches this server's files or identity. */
static const char *const unprivileged_options[] = {
	"application_name",
	"channel_binding",
	"connect_timeout",
	"dbname",
	"gssencmode",
	"host",
	"hostaddr",
	"keepalives",
	"keepalives_count",
	"keepalives_idle",
	"keepalives_interval",
	"krbsrvname",
	"load_balance_hosts",
	"max_protocol_version",
	"min_protocol_version",
	"options",
	"password",
	"port",
	"require_auth",
	"requirepeer",
	"ssl_max_protocol_version",
	"ssl_min_protocol_version",
	"sslcompression",
	"sslmode",
	"sslnegotiation",
	"sslsni",
	"target_session_attrs",
	"tcp_user_timeout",
	"user",
};

/* Unlike PQconndefaults, this reads neither the environment nor a service file. */
static const PQconninfoOption *
libpq_options(void)
{
	static PQconninfoOption *options = NULL;

	if (options == NULL)
		options = PQconninfoParse("", NULL);
	if (options == NULL)
		ereport(ERROR, (errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory")));
	return options;
}

/* NULL also for debugging options, and for those that incsync sets itself. */
static const PQconninfoOption *
find_libpq_option(const char *keyword)
{
	if (strcmp(keyword, "client_encoding") == 0)
		return NULL;
	for (const PQconninfoOption *option = libpq_options(); option->keyword; option++)
		if (strcmp(option->keyword, keyword) == 0 && !strchr(option->dispchar, 'D'))
			return option;
	return NULL;
}

bool
is_libpq_option(const char *keyword)
{
	return find_libpq_option(keyword) != NULL;
}

/* Whether an option belongs in a user mapping, where others cannot read it. */
bool
is_user_option(const char *keyword)
{
	const PQconninfoOption *option = find_libpq_option(keyword);

	return strcmp(keyword, "user") == 0 || strcmp(keyword, "sslcert") == 0 ||
		   strcmp(keyword, "sslkey") == 0 || strcmp(keyword, PASSWORD_REQUIRED_OPTION) == 0 ||
		   (option != NULL && strchr(option->dispchar, '*'));
}

char *
find_option_value(const List *options, const char *keyword)
{
	foreach_node (DefElem, option, options)
		if (strcmp(option->defname, keyword) == 0)
			return defGetString(option);
	return NULL;
}

static void
report_malformed(const char *detail)
{
	ereport(ERROR,
			(errcode(ERRCODE_SYNTAX_ERROR), errmsg("invalid connection string"),
			 errdetail("%s", detail),
			 errhint("Write postgresql://user:password@host:port/dbname, with special characters "
					 "percent-encoded (@ as %%40, / as %%2F, %% as %%25), or "
					 "host=... dbname=... user=... password='...'.")));
}

/* A wrong separator, or an unescaped @ or / in a URI, moves the password into a public option. */
static void
check_password_is_whole(const char *conninfo, const List *options)
{
	const char *host = find_option_value(options, "host");
	const char *port = find_option_value(options, "port");
	const char *authority = strstr(conninfo, "://");

	foreach_node (DefElem, option, options)
		if (!is_user_option(option->defname) &&
			strstr(asc_tolower(defGetString(option), strlen(defGetString(option))), "password=") !=
				NULL)
			report_malformed("Its options must be separated by spaces.");

	if (host != NULL && host[0] != '/' && strpbrk(host, "=;") != NULL)
		report_malformed("Its options must be separated by spaces.");
	if (port != NULL && port[strspn(port, "0123456789, ")] != '\0')
		report_malformed("The port is not a number.");

	if (authority != NULL && memchr(conninfo, '=', authority - conninfo) == NULL)
	{
		const char *rest = authority + strlen("://");
		const char *stray;

		rest += strcspn(rest, "@/");
		stray = *rest ? strchr(rest + 1, '@') : NULL;

		/* A query may hold one, as in ?user=name@server. */
		if (stray != NULL && (memchr(rest, '=', stray - rest) == NULL ||
							  (host != NULL && strchr(host + 1, '@') != NULL)))
			report_malformed("The URI has an @ after its user name and password.");
	}
}

/* The options of a URI or key=value string, as DefElems. */
List *
conninfo_parse(const char *conninfo)
{
	PQconninfoOption *parsed;
	List *volatile options = NIL;

	if (strlen(conninfo) > MAX_CONNINFO_BYTES)
		report_malformed(psprintf("It is longer than %d bytes.", MAX_CONNINFO_BYTES));

	conninfo = trim_spaces(conninfo);
	parsed = PQconninfoParse(conninfo, NULL);
	if (parsed == NULL)
		report_malformed("It is malformed, or has a keyword that libpq does not know.");

	PG_TRY();
	{
		for (const PQconninfoOption *option = parsed; option->keyword; option++)
			if (option->val != NULL && strcmp(option->keyword, "client_encoding") != 0)
				options =
					lappend(options, makeDefElem(pstrdup(option->keyword),
												 (Node *) makeString(pstrdup(option->val)), -1));
	}
	PG_FINALLY();
	{
		PQconninfoFree(parsed);
	}
	PG_END_TRY();

	if (options == NIL)
		report_malformed("It is empty.");
	check_password_is_whole(conninfo, options);
	return options;
}

static bool
needs_superuser(DefElem *option)
{
	if (strcmp(option->defname, PASSWORD_REQUIRED_OPTION) == 0)
		return !defGetBoolean(option);
	if (strcmp(option->defname, "sslrootcert") == 0)
		return strcmp(defGetString(option), "system") != 0;

	for (int i = 0; i < lengthof(unprivileged_options); i++)
		if (strcmp(option->defname, unprivileged_options[i]) == 0)
			return false;
	return true;
}

static void
check_option(DefElem *option, Oid catalog)
{
	const char *keyword = option->defname;

	if (!is_libpq_option(keyword) && !is_user_option(keyword))
		ereport(ERROR, (errcode(ERRCODE_FDW_INVALID_OPTION_NAME),
						errmsg("\"%s\" is not an option of a source", keyword),
						errhint("Use libpq's connection keywords, such as host and dbname.")));

	if (catalog != (is_user_option(keyword) ? UserMappingRelationId : ForeignServerRelationId))
		ereport(ERROR, (errcode(ERRCODE_FDW_INVALID_OPTION_NAME),
						errmsg("option \"%s\" belongs to the %s", keyword,
							   is_user_option(keyword) ? "user mapping" : "server"),
						errhint("incsync_alter_source puts each option in its place.")));

	if (needs_superuser(option) && !superuser())
		ereport(ERROR,
				(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				 errmsg("only a superuser may set option \"%s\" of a source", keyword),
				 errdetail("It would use the files or the identity of this database server."),
				 errhint("Leave it out, or have a superuser define the source.")));
}

/* Guards CREATE SERVER and CREATE USER MAPPING too, not only incsync's functions. */
Datum
incsync_source_validator(PG_FUNCTION_ARGS)
{
	foreach_node (DefElem, option, untransformRelOptions(PG_GETARG_DATUM(0)))
		check_option(option, PG_GETARG_OID(1));
	PG_RETURN_VOID();
}
