/*
 * Changing the columns of a destination table, which must not be open.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "storage/proc.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "common/compat.h"
#include "common/names.h"
#include "common/query.h"
#include "common/settings.h"
#include "sink/alter.h"

/* While ALTER TABLE waits for one long reader, all other readers wait for it. */
#define DEFAULT_LOCK_TIMEOUT "10s"

static void
alter_table(Oid table, const char *action)
{
	char *command = psprintf("ALTER TABLE %s %s", relation_sql_name(table), action);
	int level = settings_push_fixed_text();

	if (!table_ownercheck(table, GetUserId()))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("the stream's owner may not alter destination %s",
							   relation_sql_name(table)),
						errhint("As the table's owner, run: %s;", command)));

	if (LockTimeout == 0)
		settings_set("lock_timeout", DEFAULT_LOCK_TIMEOUT);
	spi_query(command, 0, NULL);
	settings_pop(level);
}

void
destination_add_column(Oid table, const NewColumn *column)
{
	alter_table(table, psprintf("ADD COLUMN IF NOT EXISTS %s %s", quote_identifier(column->name),
								column_type_sql(column)));
}

void
destination_allow_nulls(Oid table, const char *column)
{
	alter_table(table, psprintf("ALTER COLUMN %s DROP NOT NULL", quote_identifier(column)));
}

/* PostgreSQL's own error names only the first view, and only in its detail. */
static void
require_no_view(Oid table, const NewColumn *column, const char *action)
{
	const char *arguments[] = {int_to_text(table), int_to_text(get_attnum(table, column->name))};
	int level = settings_push();
	char *views;

	settings_set("search_path", CATALOG_SEARCH_PATH);
	views = rows_text(
		spi_query(
			"SELECT string_agg(DISTINCT w.ev_class::regclass::text, ', ') FROM pg_depend d"
			" JOIN pg_rewrite w ON w.oid = d.objid AND d.classid = 'pg_rewrite'::regclass"
			" WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = $1::oid AND d.refobjsubid = $2::integer",
			lengthof(arguments), arguments),
		0, 0);
	settings_pop(level);

	if (views != NULL)
		ereport(
			ERROR,
			(errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
			 errmsg("cannot widen column \"%s\" of %s, because view %s uses it", column->name,
					relation_sql_name(table), views),
			 errhint(
				 "Drop the view, run the stream or ALTER TABLE %s %s; and create the view again.",
				 relation_sql_name(table), action)));
}

/* time_zone is that of stored local times.  A float goes through text, since its cast rounds. */
void
destination_widen_column(Oid table, const NewColumn *column, const char *time_zone)
{
	const char *name = quote_identifier(column->name);
	Oid old_type = get_atttype(table, get_attnum(table, column->name));
	char *action = psprintf("ALTER COLUMN %s TYPE %s", name, column_type_sql(column));

	if (column->type == TIMESTAMPTZOID && old_type != TIMESTAMPTZOID)
		action = psprintf("%s USING pg_catalog.timezone(%s, %s::timestamp)", action,
						  quote_literal_cstr(time_zone), name);
	else if (column->type == NUMERICOID && (old_type == FLOAT4OID || old_type == FLOAT8OID))
		action = psprintf("%s USING %s::pg_catalog.text::numeric", action, name);

	require_no_view(table, column, action);
	alter_table(table, action);
}
