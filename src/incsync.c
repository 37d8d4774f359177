/*
 * Marks the library as a PostgreSQL module.  docs/architecture.md maps the rest.
 */
#include "postgres.h"

#include "fmgr.h"

PG_MODULE_MAGIC;
