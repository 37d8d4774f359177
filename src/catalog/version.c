/*
 * That the library and the installed script are of one version.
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

PG_FUNCTION_INFO_V1(incsync_require_library);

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

static void
require_version(const char *version, const char *hint)
{
	if (version != NULL && strcmp(version, INCSYNC_VERSION) != 0)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("the incsync library has version " INCSYNC_VERSION
							   ", but the extension has version %s",
							   version),
						errhint("%s", hint)));
}

/* It looks once in a transaction. An update script may pass through other versions. */
void
require_same_version(void)
{
	static TimestampTz checked_in = 0;

	if (creating_extension || checked_in == GetCurrentTransactionStartTimestamp())
		return;
	require_version(
		installed_version(),
		"Run: ALTER EXTENSION incsync UPDATE; If the library is the older one, restart the server or reconnect.");
	checked_in = GetCurrentTransactionStartTimestamp();
}

/* The install script calls this first. */
Datum
incsync_require_library(PG_FUNCTION_ARGS)
{
	require_version(
		text_to_cstring(PG_GETARG_TEXT_PP(0)),
		"Restart the server or reconnect, so that it loads the library that was installed with the script.");
	PG_RETURN_VOID();
}
