/*
 * Who may use incsync, and acting as another role.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_namespace.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "common/names.h"
#include "common/role.h"
#include "common/settings.h"

/*
 * Act as role until role_leave, or an abort.  Under another role the operation
 * is security-restricted, so that its code can neither get back to the caller's
 * rights nor leave a deferred trigger or temporary object for the caller to run.
 */
RoleSwitch
role_enter(Oid role, const char *search_path)
{
	RoleSwitch previous;

	GetUserIdAndSecContext(&previous.user, &previous.security_context);
	if (role != previous.user)
		SetUserIdAndSecContext(role, previous.security_context | SECURITY_LOCAL_USERID_CHANGE |
										 SECURITY_RESTRICTED_OPERATION);
	previous.settings_level = settings_push();
	settings_set("search_path", search_path);
	return previous;
}

void
role_leave(RoleSwitch previous)
{
	settings_pop(previous.settings_level);
	SetUserIdAndSecContext(previous.user, previous.security_context);
}

Oid
role_lookup(const char *typed)
{
	foreach_ptr (char, spelling, name_spellings(typed))
	{
		Oid role = get_role_oid(spelling, true);

		if (OidIsValid(role))
			return role;
	}
	ereport(ERROR, (errcode(ERRCODE_UNDEFINED_OBJECT), errmsg("role \"%s\" does not exist", typed),
					errhint("The view pg_roles lists the roles.")));
}

const char *
role_sql_name(Oid role)
{
	return quote_identifier(GetUserNameFromId(role, false));
}

bool
role_exists(Oid role)
{
	return SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(role));
}

bool
role_can_login(Oid role)
{
	HeapTuple tuple = SearchSysCache1(AUTHOID, ObjectIdGetDatum(role));
	bool can_login;

	if (!HeapTupleIsValid(tuple))
		return false;
	can_login = ((Form_pg_authid) GETSTRUCT(tuple))->rolcanlogin;
	ReleaseSysCache(tuple);
	return can_login;
}

static HeapTuple
fetch_schema_tuple(void)
{
	HeapTuple tuple = SearchSysCacheCopy1(NAMESPACENAME, CStringGetDatum("incsync"));

	if (!HeapTupleIsValid(tuple))
		ereport(ERROR,
				(errcode(ERRCODE_UNDEFINED_SCHEMA), errmsg("schema \"incsync\" does not exist"),
				 errhint("If it was renamed, give it its name back.")));
	return tuple;
}

Oid
extension_owner(void)
{
	return ((Form_pg_namespace) GETSTRUCT(fetch_schema_tuple()))->nspowner;
}

/* The USAGE that pg_monitor and pg_read_all_data carry is for looking only. */
static bool
was_granted_usage(Oid role)
{
	bool isnull;
	Datum datum =
		SysCacheGetAttr(NAMESPACENAME, fetch_schema_tuple(), Anum_pg_namespace_nspacl, &isnull);
	Acl *acl;

	if (isnull)
		return false;

	acl = DatumGetAclP(datum);
	for (int i = 0; i < ACL_NUM(acl); i++)
	{
		const AclItem *item = &ACL_DAT(acl)[i];

		if ((ACLITEM_GET_PRIVS(*item) & ACL_USAGE) && item->ai_grantee != ROLE_PG_MONITOR &&
			(item->ai_grantee == ACL_ID_PUBLIC || has_privs_of_role(role, item->ai_grantee)))
			return true;
	}
	return false;
}

void
require_incsync_user(Oid role)
{
	if (!superuser_arg(role) && !was_granted_usage(role))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("role \"%s\" may not use incsync", GetUserNameFromId(role, false)),
						errhint("As a superuser, run: GRANT USAGE ON SCHEMA incsync TO %s;",
								role_sql_name(role))));
}
