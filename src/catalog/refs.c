/*
 * The types table_ref and role_ref: an OID that is dumped by name, or as "-" if
 * its object is gone.  A name that matches nothing is read as "-".
 */
#include "postgres.h"

#include "fmgr.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/varlena.h"

#include "catalog/namespace.h"
#include "common/names.h"
#include "common/role.h"

#define GONE "-"

PG_FUNCTION_INFO_V1(incsync_table_ref_in);
PG_FUNCTION_INFO_V1(incsync_table_ref_out);
PG_FUNCTION_INFO_V1(incsync_role_ref_in);
PG_FUNCTION_INFO_V1(incsync_role_ref_out);

/* The parts of a dotted name, or NIL for GONE. */
static List *
parse_reference(const char *text, int nparts)
{
	List *parts;

	if (strcmp(text, GONE) == 0)
		return NIL;
	if (!SplitIdentifierString(pstrdup(text), '.', &parts) || list_length(parts) != nparts)
		ereport(ERROR, (errcode(ERRCODE_INVALID_NAME), errmsg("invalid name \"%s\"", text),
						errhint("Write a table as schema.table, and a role as one name.")));
	return parts;
}

Datum
incsync_table_ref_in(PG_FUNCTION_ARGS)
{
	List *parts = parse_reference(PG_GETARG_CSTRING(0), 2);

	if (parts == NIL)
		PG_RETURN_OID(InvalidOid);
	PG_RETURN_OID(get_relname_relid(lsecond(parts), get_namespace_oid(linitial(parts), true)));
}

Datum
incsync_table_ref_out(PG_FUNCTION_ARGS)
{
	char *name = relation_sql_name(PG_GETARG_OID(0));

	PG_RETURN_CSTRING(name ? name : pstrdup(GONE));
}

Datum
incsync_role_ref_in(PG_FUNCTION_ARGS)
{
	List *parts = parse_reference(PG_GETARG_CSTRING(0), 1);

	PG_RETURN_OID(parts ? get_role_oid(linitial(parts), true) : InvalidOid);
}

Datum
incsync_role_ref_out(PG_FUNCTION_ARGS)
{
	Oid role = PG_GETARG_OID(0);

	PG_RETURN_CSTRING(pstrdup(role_exists(role) ? role_sql_name(role) : GONE));
}
