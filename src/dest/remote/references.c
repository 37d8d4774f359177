/*
 * The foreign keys among the tables of another server.
 *
 * They act on each statement there.  A joint gets by with writing parents first, and deleting them
 * last: see dest/table/postpone.c.  Where that is not enough, as for new rows in a cycle, its
 * second try makes the keys deferrable for the length of its transaction.  That locks out the
 * readers of their tables meanwhile, and so is not the first.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "catalog/pushes.h"
#include "common/list.h"
#include "dest/remote/remote.h"
#include "dest/table/postpone.h"
#include "dest/table/referrers.h"
#include "site/site.h"
#include "site/transaction.h"

/* clang-format off */
/* A key into a partitioned table has a constraint for each partition. */
static const char referenced_query[] =
	"SELECT ARRAY(SELECT r::regclass FROM pg_constraint, LATERAL (SELECT confrelid UNION SELECT pg_partition_ancestors(confrelid)) a(r)"
	" WHERE contype = 'f' AND conrelid = ANY (" WITH_PARTITIONS("relation") ") GROUP BY 1 ORDER BY 1) FROM %s ORDER BY place";

static const char rigid_keys_query[] =
	"WITH joined AS (SELECT oid FROM %s, unnest(" WITH_PARTITIONS("relation") ") t(oid)) SELECT conrelid::regclass, conname, pg_has_role(relowner, 'USAGE')"
	" FROM pg_constraint k JOIN pg_class c ON c.oid = conrelid WHERE contype = 'f' AND conparentid = 0 AND NOT condeferrable"
	" AND conrelid IN (TABLE joined) AND confrelid IN (TABLE joined) ORDER BY k.oid";
/* clang-format on */

static const TextRows *
find_referenced(const List *streams)
{
	return site_catalog_query(stream_server(linitial(streams)),
							  psprintf(referenced_query, tables_of_streams(streams)));
}

bool
references_note(const List *streams)
{
	const TextRows *rows = find_referenced(streams);
	List *arrays = NIL;

	for (int row = 0; row < list_length(streams); row++)
		arrays = lappend(arrays, list_to_array_text(site_respell_names(rows_text(rows, row, 0))));
	return pushes_save_referenced(streams, arrays);
}

/* Only one that has none to check. */
bool
references_may_be_skipped(const Stream *stream)
{
	RoleSwitch caller = stream_act_as_owner(stream);
	bool may_be = !option_bool(&stream->options, OPT_FIRE_TRIGGERS) ||
				  list_from_array_text(rows_text(
					  find_referenced(list_make1(unconstify(Stream *, stream))), 0, 0)) == NIL;

	role_leave(caller);
	return may_be;
}

static void
loosen_keys(const List *streams)
{
	const char *server = stream_server(linitial(streams));
	const TextRows *rows =
		site_catalog_query(server, psprintf(rigid_keys_query, tables_of_streams(streams)));

	for (int row = 0; row < rows->nrows; row++)
	{
		const char *alter =
			psprintf("ALTER TABLE %s ALTER CONSTRAINT %s", rows_required(rows, row, 0),
					 quote_identifier(rows_required(rows, row, 1)));

		if (rows_bool(rows, row, 2))
			remote_do_for_now(server, psprintf("%s DEFERRABLE", alter),
							  psprintf("%s NOT DEFERRABLE", alter));
	}
	site_alter(server, "SET CONSTRAINTS ALL DEFERRED");
}

void
references_write_together(Together *together, void (*work)(void *), void *argument)
{
	if (together->is_second_try)
		loosen_keys(together->streams);
	if (together->is_joint)
		with_postponed_deletes(together->streams, work, argument);
	else
		work(argument);
	if (together->is_second_try)
		site_alter(stream_server(linitial(together->streams)), "SET CONSTRAINTS ALL IMMEDIATE");
}
