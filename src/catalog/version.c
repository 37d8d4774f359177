/*
 * That the library and the installed script are of one version.
 *
 * They differ from when a new library is loaded until ALTER EXTENSION UPDATE.  The tables may
 * then lack columns that this library uses, so access.c refuses to query them.
 * sql/updates/README.md lists what must work all the same.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_extension.h"
#include "commands/extension.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"

#include "catalog/version.h"

/* NULL if the extension is gone. */
static char *
installed_version(void)
{
	Relation catalog = table_open(ExtensionRelationId, AccessShareLock);
	char *version = NULL;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;
	bool isnull;

	ScanKeyInit(&key, Anum_pg_extension_extname, BTEqualStrategyNumber, F_NAMEEQ,
				CStringGetDatum("incsync"));
	scan = systable_beginscan(catalog, ExtensionNameIndexId, true, NULL, 1, &key);
	tuple = systable_getnext(scan);
	if (HeapTupleIsValid(tuple))
		version = TextDatumGetCString(
			heap_getattr(tuple, Anum_pg_extension_extversion, RelationGetDescr(catalog), &isnull));
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return version;
}

/* Fails unless the library has that version, or it is NULL. */
void
require_version(const char *version, const char *hint)
{
	if (version != NULL && strcmp(version, INCSYNC_VERSION) != 0)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg(VERSIONS_DIFFER, version), errhint("%s", hint)));
}

/*
 * The extension's version if it is not the library's, else NULL.  A match holds for the rest of
 * the transaction.  An update script may pass through other versions.
 */
const char *
mismatched_version(void)
{
	static TimestampTz matched_in = 0;
	const char *version;

	if (creating_extension || matched_in == GetCurrentTransactionStartTimestamp())
		return NULL;
	version = installed_version();
	if (version != NULL && strcmp(version, INCSYNC_VERSION) != 0)
		return version;
	matched_in = GetCurrentTransactionStartTimestamp();
	return NULL;
}
