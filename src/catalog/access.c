/*
 * Running SQL on the incsync.* tables.
 */
#include "postgres.h"

#include "catalog/access.h"
#include "catalog/version.h"
#include "common/role.h"
#include "common/settings.h"

/* Users cannot write the tables, so this acts as their owner, and sees all rows. */
static TextRows *
as_extension_owner(TextRows *(*query)(const char *, int, const char *const *), const char *sql,
				   int nargs, const char *const *args)
{
	RoleSwitch caller = role_enter(extension_owner(), CATALOG_SEARCH_PATH);
	int level = settings_push_fixed_text();
	TextRows *rows;

	settings_set("jit", "off");
	rows = query(sql, nargs, args);
	settings_pop(level);
	role_leave(caller);
	return rows;
}

TextRows *
catalog_query_array(const char *sql, int nargs, const char *const *args)
{
	require_version(mismatched_version(), UPDATE_HINT);
	return as_extension_owner(spi_query_kept, sql, nargs, args);
}

TextRows *
catalog_read_latest_array(const char *sql, int nargs, const char *const *args)
{
	require_version(mismatched_version(), UPDATE_HINT);
	return as_extension_owner(spi_read_latest, sql, nargs, args);
}

/* As of the active snapshot. */
TextRows *
catalog_read_active(const char *sql, const char *arg)
{
	require_version(mismatched_version(), UPDATE_HINT);
	return as_extension_owner(spi_read_active, sql, 1, &arg);
}

/* Also answers before the extension is updated, so sql may use only what every version has. */
TextRows *
catalog_query_any_version(const char *sql, const char *arg)
{
	return as_extension_owner(spi_query, sql, 1, &arg);
}
