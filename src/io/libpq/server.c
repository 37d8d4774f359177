/*
 * Sources and storages as foreign servers and user mappings.
 */
#include "postgres.h"

#include "access/reloptions.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/pg_foreign_data_wrapper.h"
#include "catalog/pg_user_mapping.h"
#include "commands/defrem.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "common/compat.h"
#include "common/names.h"
#include "common/query.h"
#include "common/role.h"
#include "io/libpq/conninfo.h"
#include "io/libpq/server.h"

const ServerKind source_kind = {"source", "incsync", "user=... password=...", is_user_option};

static bool
uses_wrapper(const ForeignServer *server, const char *wrapper)
{
	return strcmp(GetForeignDataWrapper(server->fdwid)->fdwname, wrapper) == 0;
}

/* The message does not quote the name, which may be a misplaced connection string. */
void
server_check_name(const ServerKind *kind, const char *name)
{
	if (name[0] == '\0' || strlen(name) >= NAMEDATALEN || strstr(name, "://") ||
		strchr(name, '=') || name[0] == '{')
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_NAME), errmsg("invalid %s name", kind->noun),
			 errhidestmt(true),
			 errhint(
				 "A %s has a name of 1 to %d bytes, and is made with incsync_create_%s(name, %s).",
				 kind->noun, NAMEDATALEN - 1, kind->noun,
				 kind == &source_kind ? "conninfo" : "options")));
}

/* By its exact name first.  NULL if there is none. */
ForeignServer *
server_find(const ServerKind *kind, const char *name)
{
	server_check_name(kind, name);
	foreach_ptr (const char, spelling, lcons(pstrdup(name), name_spellings(name)))
	{
		ForeignServer *server = GetForeignServerByName(spelling, true);

		if (server != NULL)
			return server;
	}
	return NULL;
}

static bool
server_is_of_kind(const ForeignServer *server, const ServerKind *kind)
{
	return uses_wrapper(server, kind->wrapper) ||
		   (kind == &source_kind && uses_wrapper(server, "postgres_fdw"));
}

ForeignServer *
server_get(const ServerKind *kind, const char *name)
{
	ForeignServer *server = server_find(kind, name);

	if (server == NULL)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_OBJECT),
						errmsg("%s \"%s\" does not exist", kind->noun, name),
						errhint("Create it with incsync_create_%s.", kind->noun)));
	if (kind == &source_kind && !server_is_of_kind(server, kind) &&
		!uses_wrapper(server, STORAGE_WRAPPER) && !uses_wrapper(server, CATALOG_WRAPPER))
		ereport(ERROR,
				(errcode(ERRCODE_WRONG_OBJECT_TYPE),
				 errmsg("server \"%s\" belongs to neither incsync nor postgres_fdw", name),
				 errhint("Create a foreign table on it, and read that with source => NULL.")));
	if (!server_is_of_kind(server, kind))
		ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
						errmsg("server \"%s\" is not a %s", name, kind->noun),
						errhint("Create one with incsync_create_%s.", kind->noun)));
	return server;
}

/* By the current user. */
List *
servers_usable(const ServerKind *kind)
{
	TextRows *rows =
		spi_query("SELECT oid FROM pg_catalog.pg_foreign_server ORDER BY srvname", 0, NULL);
	List *servers = NIL;

	for (int row = 0; row < rows->nrows; row++)
	{
		ForeignServer *server = GetForeignServer((Oid) rows_int(rows, row, 0));

		if (server_is_of_kind(server, kind) &&
			server_aclcheck(server->serverid, GetUserId(), ACL_USAGE) == ACLCHECK_OK)
			servers = lappend(servers, server);
	}
	return servers;
}

/* Whether role, or PUBLIC for InvalidOid, has a mapping of its own, and its options. */
static bool
find_mapping(Oid server, Oid role, List **options)
{
	HeapTuple tuple =
		SearchSysCache2(USERMAPPINGUSERSERVER, ObjectIdGetDatum(role), ObjectIdGetDatum(server));
	Datum datum;
	bool isnull;

	*options = NIL;
	if (!HeapTupleIsValid(tuple))
		return false;
	datum = SysCacheGetAttr(USERMAPPINGUSERSERVER, tuple, Anum_pg_user_mapping_umoptions, &isnull);
	if (!isnull)
		*options = untransformRelOptions(datum);
	ReleaseSysCache(tuple);
	return true;
}

/* The options that the current user connects with.  Later ones override earlier ones. */
List *
server_connection_options(const ServerKind *kind, const ForeignServer *server)
{
	Oid role = GetUserId();
	List *mapping;

	if (server_aclcheck(server->serverid, role, ACL_USAGE) != ACLCHECK_OK)
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("permission denied for %s \"%s\"", kind->noun, server->servername),
						errhint("As its owner, run: GRANT USAGE ON FOREIGN SERVER %s TO %s;",
								quote_identifier(server->servername), role_sql_name(role))));

	if (!find_mapping(server->serverid, role, &mapping) &&
		!find_mapping(server->serverid, InvalidOid, &mapping))
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_OBJECT),
						errmsg("role \"%s\" has no user mapping for %s \"%s\"",
							   GetUserNameFromId(role, false), kind->noun, server->servername),
						errhint("Run: SELECT incsync_alter_%s(%s, '%s', for_role => %s);",
								kind->noun, quote_literal_cstr(server->servername),
								kind->credentials, quote_literal_cstr(role_sql_name(role)))));

	return list_concat_copy(server->options, mapping);
}

/* A parse node has no SQL text that could carry a password into a log or a statistics view. */
static void
run_statement(void *statement)
{
	PlannedStmt *wrapper = makeNode(PlannedStmt);

	wrapper->commandType = CMD_UTILITY;
	wrapper->utilityStmt = statement;
	wrapper->stmt_location = -1;
	ProcessUtility(wrapper, "/* incsync server definition */", false, PROCESS_UTILITY_QUERY, NULL,
				   NULL, None_Receiver, NULL);
	CommandCounterIncrement();
}

/* The changes that merge the user or the server part of given into existing.  '' removes. */
static List *
option_changes(const ServerKind *kind, const List *given, bool user_part, const List *existing)
{
	List *changes = NIL;

	foreach_node (DefElem, option, given)
	{
		bool exists = find_option_value(existing, option->defname) != NULL;
		bool is_empty = defGetString(option)[0] == '\0';

		if (kind->is_user_option(option->defname) != user_part || (is_empty && !exists))
			continue;
		option->defaction = is_empty ? DEFELEM_DROP : exists ? DEFELEM_SET : DEFELEM_ADD;
		changes = lappend(changes, option);
	}
	return changes;
}

static RoleSpec *
make_role_spec(Oid role)
{
	RoleSpec *spec = makeNode(RoleSpec);

	spec->roletype = OidIsValid(role) ? ROLESPEC_CSTRING : ROLESPEC_PUBLIC;
	spec->rolename = OidIsValid(role) ? GetUserNameFromId(role, false) : NULL;
	spec->location = -1;
	return spec;
}

static void
merge_mapping(const ServerKind *kind, const ForeignServer *server, Oid role, const List *options)
{
	List *existing;

	if (find_mapping(server->serverid, role, &existing))
	{
		AlterUserMappingStmt *alter = makeNode(AlterUserMappingStmt);

		alter->user = make_role_spec(role);
		alter->servername = server->servername;
		alter->options = option_changes(kind, options, true, existing);
		run_statement(alter);
	}
	else
	{
		CreateUserMappingStmt *create = makeNode(CreateUserMappingStmt);

		create->user = make_role_spec(role);
		create->servername = server->servername;
		create->options = option_changes(kind, options, true, NIL);
		run_statement(create);
	}
}

/* With a mapping for the current user. */
void
server_create(const ServerKind *kind, const char *name, List *options)
{
	CreateForeignServerStmt *create = makeNode(CreateForeignServerStmt);
	Oid wrapper = get_foreign_data_wrapper_oid(kind->wrapper, false);

	if (wrapper_aclcheck(wrapper, GetUserId(), ACL_USAGE) != ACLCHECK_OK)
		ereport(ERROR,
				(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				 errmsg("permission denied to create a %s", kind->noun),
				 errhint("As a superuser, run: GRANT USAGE ON FOREIGN DATA WRAPPER %s TO %s;",
						 kind->wrapper, role_sql_name(GetUserId()))));

	if (GetForeignServerByName(name, true) != NULL)
		ereport(ERROR,
				(errcode(ERRCODE_DUPLICATE_OBJECT),
				 errmsg("%s \"%s\" already exists",
						server_is_of_kind(GetForeignServerByName(name, false), kind) ? kind->noun
																					 : "server",
						name),
				 errhint("Change it with incsync_alter_%s, or choose another name.", kind->noun)));

	create->servername = pstrdup(name);
	create->fdwname = pstrdup(kind->wrapper);
	create->options = option_changes(kind, options, false, NIL);
	run_statement(create);
	merge_mapping(kind, server_get(kind, name), GetUserId(), options);
}

/* User options go to the mapping of role, or of PUBLIC for InvalidOid. */
void
server_alter(const ServerKind *kind, const ForeignServer *server, List *options, Oid role)
{
	AlterForeignServerStmt *alter = makeNode(AlterForeignServerStmt);

	alter->servername = server->servername;
	alter->options = option_changes(kind, options, false, server->options);
	if (alter->options != NIL)
		run_statement(alter);

	foreach_node (DefElem, option, options)
	{
		if (kind->is_user_option(option->defname))
		{
			merge_mapping(kind, server, role, options);
			break;
		}
	}
}

/* Gives it and the current user's mapping exactly these options. It changes nothing that they have
 * already. */
void
server_replace(const ServerKind *kind, const ForeignServer *server, List *options)
{
	List *changes = NIL;
	List *existing;
	bool has_mapping = find_mapping(server->serverid, GetUserId(), &existing);

	existing = list_concat_copy(server->options, existing);
	foreach_node (DefElem, option, options)
		if (!same_text(find_option_value(existing, option->defname), defGetString(option)))
			changes = lappend(changes, option);
	foreach_node (DefElem, option, existing)
		if (find_option_value(options, option->defname) == NULL)
			changes = lappend(changes, makeDefElem(option->defname, (Node *) makeString(""), -1));
	if (!server_ownercheck(server->serverid, GetUserId()))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_FOREIGN_SERVER, server->servername);
	if (!has_mapping)
		merge_mapping(kind, server, GetUserId(), NIL);
	server_alter(kind, server, changes, GetUserId());
}

/* Unlike one of postgres_fdw. */
bool
server_is_ours(const ServerKind *kind, const ForeignServer *server)
{
	return uses_wrapper(server, kind->wrapper);
}

static int
compare_names(const ListCell *left, const ListCell *right)
{
	return strcmp(lfirst_node(DefElem, left)->defname, lfirst_node(DefElem, right)->defname);
}

/* By name: its own, and the user that the current one connects to a source as. */
List *
server_public_options(const ServerKind *kind, const ForeignServer *server)
{
	List *options = list_copy(server->options);
	List *mapping;

	if (kind == &source_kind &&
		server_aclcheck(server->serverid, GetUserId(), ACL_USAGE) == ACLCHECK_OK &&
		find_mapping(server->serverid, GetUserId(), &mapping) &&
		find_option_value(mapping, "user") != NULL)
		options = lappend(
			options,
			makeDefElem("user", (Node *) makeString(find_option_value(mapping, "user")), -1));
	list_sort(options, compare_names);
	return options;
}

void
server_check_droppable(const ServerKind *kind, const ForeignServer *server)
{
	if (!uses_wrapper(server, kind->wrapper))
		ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
						errmsg("server \"%s\" was not made by incsync", server->servername),
						errhint("If nothing else needs it, use DROP SERVER.")));
	if (!server_ownercheck(server->serverid, GetUserId()))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_FOREIGN_SERVER, server->servername);
}

/* With its user mappings. */
void
server_drop(const ForeignServer *server)
{
	ObjectAddress address;

	ObjectAddressSet(address, ForeignServerRelationId, server->serverid);
	performDeletion(&address, DROP_CASCADE, PERFORM_DELETION_QUIETLY);
}
