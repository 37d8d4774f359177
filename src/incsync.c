/*
 * incsync: incremental sync inside PostgreSQL.  docs/architecture.md has the layout.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "capture/log/uninstall.h"
#include "catalog/dynamic.h"
#include "catalog/version.h"
#include "common/compat.h"
#include "common/config.h"
#include "dynamic/capture.h"
#include "dynamic/log.h"
#include "schedule/shmem.h"
#include "stream/kinds.h"
#include "worker/launcher.h"

PG_MODULE_MAGIC;

PG_FUNCTION_INFO_V1(incsync_require_library);
PG_FUNCTION_INFO_V1(incsync_watch_for_drop);
PG_FUNCTION_INFO_V1(incsync_tidy_logs);
PG_FUNCTION_INFO_V1(incsync_share_logs);

void
_PG_init(void)
{
	config_define();
	stream_kinds_init();
	if (process_shared_preload_libraries_in_progress && !IsBinaryUpgrade)
	{
		shmem_request_memory();
		launcher_register();
	}
}

/* The install and update scripts call this first.  The scheduler has been waiting for an update. */
Datum
incsync_require_library(PG_FUNCTION_ARGS)
{
	require_version(
		text_to_cstring(PG_GETARG_TEXT_PP(0)),
		"Restart the server or reconnect, so that it loads the library that was installed with the script.");
	launcher_wakeup_at_commit();
	PG_RETURN_VOID();
}

/* An event trigger calls this before each command that may drop the extension. */
Datum
incsync_watch_for_drop(PG_FUNCTION_ARGS)
{
	uninstall_watch();
	PG_RETURN_VOID();
}

/* An event trigger calls this after a command has dropped a dynamic table. */
Datum
incsync_tidy_logs(PG_FUNCTION_ARGS)
{
	logs_tidy_after_drop();
	PG_RETURN_VOID();
}

/* For the update from 0.1.0. */
Datum
incsync_share_logs(PG_FUNCTION_ARGS)
{
	foreach_int (id, dynamic_streams_capturing())
		capture_share_logs(stream_reload(id));
	PG_RETURN_VOID();
}
