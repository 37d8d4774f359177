/*
 * Which streams must run before which.  A partition counts as its whole table.
 */
#include "postgres.h"

#include "catalog/access.h"
#include "catalog/dependencies.h"

#define ROOT(table) "coalesce(pg_partition_root(" table "::regclass), " table "::regclass)::oid"
#define DESTINATION_ROOT ROOT("destination_table")
#define REFERRING_ROOT ROOT("k.conrelid")
#define REFERENCED_ROOT ROOT("k.confrelid")
#define SOURCE_ROOT ROOT("t")

static const char dependencies_query[] =
	"WITH writes AS (SELECT id, " DESTINATION_ROOT " AS root FROM incsync.streams"
	"  WHERE destination_table::oid <> 0)"
	" SELECT p.id, c.id, true FROM pg_constraint k"
	"  JOIN writes c ON c.root = " REFERRING_ROOT " JOIN writes p ON p.root = " REFERENCED_ROOT
	"  WHERE k.contype = 'f' AND p.root <> c.root"
	" UNION SELECT p.id, s.id, false FROM incsync.streams s JOIN incsync.checkpoints c ON c.stream = s.name"
	"  CROSS JOIN unnest(c.local_sources) t JOIN writes p ON p.root = " SOURCE_ROOT
	"  WHERE p.id <> s.id ORDER BY 1, 2, 3";

/* Those that cascade need no help, and one whose table the owner cannot read gets none. */
static const char referrers_query[] =
	"SELECT format('NOT EXISTS (SELECT FROM %s AS r WHERE %s)', k.conrelid::regclass,"
	"  (SELECT string_agg(format('d.%I OPERATOR(%s.%s) r.%I', p.attname, o.oprnamespace::regnamespace, o.oprname, f.attname), ' AND ')"
	"   FROM unnest(k.confkey, k.conkey, k.conpfeqop) u(referenced, referring, equals)"
	"   JOIN pg_attribute p ON p.attrelid = k.confrelid AND p.attnum = u.referenced"
	"   JOIN pg_attribute f ON f.attrelid = k.conrelid AND f.attnum = u.referring"
	"   JOIN pg_operator o ON o.oid = u.equals))"
	" FROM pg_constraint k WHERE k.contype = 'f' AND k.confrelid = $1::oid AND k.conparentid = 0"
	" AND k.confdeltype IN ('a', 'r') AND has_table_privilege($2::oid, k.conrelid, 'SELECT')"
	" AND " REFERRING_ROOT " <> " REFERENCED_ROOT " AND " REFERRING_ROOT
	" IN (SELECT " DESTINATION_ROOT " FROM incsync.streams) ORDER BY k.conrelid";

List *
dependencies_of_all(void)
{
	TextRows *rows = catalog_read_latest_array(dependencies_query, 0, NULL);
	List *dependencies = NIL;

	for (int row = 0; row < rows->nrows; row++)
	{
		Dependency *dependency = palloc(sizeof(Dependency));

		*dependency = (Dependency){(int32) rows_int(rows, row, 0), (int32) rows_int(rows, row, 1),
								   rows_bool(rows, row, 2)};
		dependencies = lappend(dependencies, dependency);
	}
	return dependencies;
}

bool
stream_has_parent(const Stream *stream, bool only_by_foreign_key)
{
	foreach_ptr (const Dependency, dependency, dependencies_of_all())
		if (dependency->child == stream->id && (dependency->by_foreign_key || !only_by_foreign_key))
			return true;
	return false;
}

/* SQL for each foreign key of other streams' destinations: true for a row "d" that it lets go. */
List *
stream_unreferenced_conditions(const Stream *stream)
{
	TextRows *rows = catalog_query(referrers_query, int_to_text(stream->destination),
								   int_to_text(stream->owner));
	List *conditions = NIL;

	for (int row = 0; row < rows->nrows; row++)
		conditions = lappend(conditions, rows_text(rows, row, 0));
	return conditions;
}
