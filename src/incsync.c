/*
 * incsync: incremental sync inside PostgreSQL.  docs/architecture.md has the layout.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"

#include "common/compat.h"
#include "common/config.h"
#include "schedule/shmem.h"
#include "stream/kinds.h"
#include "worker/launcher.h"

PG_MODULE_MAGIC;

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
