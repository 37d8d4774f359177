/*
 * The foreign keys that refer to a destination, and the streams whose rows their actions reach.
 */
#include "postgres.h"

#include "catalog/pg_inherits.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"

#include "dest/table/deferral.h"
#include "dest/table/execute.h"
#include "dest/table/fragments.h"
#include "dest/table/referrers.h"
#include "dest/table/statements.h"
#include "site/site.h"

/* clang-format off */
#define COLUMN_NAMES(table, numbers) "ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = " table " AND attnum = ANY (" numbers "))"

/* Those whose streams write the table's rows.  At another server they are known by name. */
#define RELATIVES(table) \
	"ARRAY(SELECT unnest(" WITH_PARTITIONS(table) ")::regclass UNION SELECT pg_partition_ancestors(" table "))"

#define PAIRS \
	" unnest(k.confkey, k.conkey, k.conpfeqop) u(referenced, referring, equals)" \
	" JOIN pg_attribute p ON p.attrelid = k.confrelid AND p.attnum = u.referenced" \
	" JOIN pg_attribute f ON f.attrelid = k.conrelid AND f.attnum = u.referring" \
	" JOIN pg_operator o ON o.oid = u.equals"

/* Takes a table and its alias.  Each partition has a copy of its parent's constraints. */
static const char keys_query[] =
	"SELECT k.conname, k.conrelid, format('%%s%%s AS r', CASE c.relkind WHEN 'r' THEN 'ONLY ' END, k.conrelid::regclass),"
	" (SELECT string_agg(format('%2$s.%%I OPERATOR(%%s.%%s) r.%%I', p.attname, o.oprnamespace::regnamespace, o.oprname, f.attname), ' AND ') FROM" PAIRS "),"
	" k.confdeltype, k.confupdtype, " COLUMN_NAMES("k.confrelid", "k.confkey") ", " COLUMN_NAMES("k.conrelid", "coalesce(translate(to_jsonb(k)->>'confdelsetcols', '[]', '{}')::int2[], k.conkey)") ","
	" has_table_privilege(k.conrelid, 'SELECT') AND has_schema_privilege(c.relnamespace, 'USAGE') AND NOT row_security_active(k.conrelid), k.condeferrable,"
	" k.conrelid::regclass, " RELATIVES("k.conrelid")
	" FROM (SELECT " WITH_PARTITIONS("'%1$u'::oid") " OFFSET 0) w(oids) JOIN pg_constraint k ON k.contype = 'f' AND k.confrelid = ANY (w.oids) JOIN pg_class c ON c.oid = k.conrelid"
	" WHERE NOT EXISTS (SELECT FROM pg_constraint WHERE oid = k.conparentid AND confrelid = ANY (w.oids)) ORDER BY k.oid";

static const char superclasses_query[] =
	"SELECT inhparent, " RELATIVES("inhparent") " FROM pg_inherits WHERE inhrelid = %u";

/* A row for each column of the keys by which a table refers to others. */
static const char parents_query[] =
	"SELECT k.oid, k.confrelid, " RELATIVES("k.confrelid") ", k.confrelid::regclass, f.attname, format('p.%%I OPERATOR(%%s.%%s)', p.attname, o.oprnamespace::regnamespace, o.oprname)"
	" FROM pg_constraint k JOIN pg_class c ON c.oid = k.confrelid AND NOT c.relispartition CROSS JOIN" PAIRS " WHERE k.contype = 'f' AND k.conrelid = %u ORDER BY 1";
/* clang-format on */

/* By a key that acts on its writes now, as far as that shows without a query. */
bool
target_may_be_referenced(const Target *target)
{
	const TriggerDesc *triggers =
		target->relation ? CopyTriggerDesc(target->relation->trigdesc) : NULL;

	foreach_ptr (const RemoteTrigger, trigger, target->remote ? target->remote->triggers : NIL)
		if (trigger->side == RI_TRIGGER_PK && remote_trigger_fires(target, trigger))
			return true;
	for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
		if (RI_FKey_trigger_type(triggers->triggers[i].tgfoid) == RI_TRIGGER_PK &&
			trigger_fires(target, target->relation, &triggers->triggers[i]) &&
			!foreign_key_is_put_off(triggers->triggers[i].tgconstrrelid,
									RelationGetRelid(target->relation)))
			return true;
	return target->remote == NULL && option_bool(&target->stream->options, OPT_FIRE_TRIGGERS) &&
		   (target->kind == RELKIND_PARTITIONED_TABLE || target->children != NIL);
}

static List *
streams_of_table(const Target *target, Oid table, const char *relatives)
{
	return target->server ? streams_pushing_to(target->server, site_respell_names(relatives))
						  : streams_writing_to(table);
}

/* A child by INHERITS that has no stream has the rows of its parent's. */
static List *
streams_with_rows_in(const Target *target, Oid table, const char *relatives)
{
	List *streams = streams_of_table(target, table, relatives);
	const TextRows *parents;

	check_stack_depth();
	if (streams != NIL || (target->server == NULL && !has_superclass(table)))
		return streams;
	parents = target_catalog_query(target, psprintf(superclasses_query, table));
	for (int row = 0; row < parents->nrows; row++)
		streams = list_concat(streams, streams_with_rows_in(target, (Oid) rows_int(parents, row, 0),
															rows_text(parents, row, 1)));
	return streams;
}

static bool
is_put_off(const Target *target, Oid referring, Oid referenced)
{
	return target->server == NULL && foreign_key_is_put_off(referring, referenced);
}

/* alias stands for the table in their SQL. */
static List *
read_keys(const Target *target, Oid table, const char *alias)
{
	const TextRows *rows = target_catalog_query(target, psprintf(keys_query, table, alias));
	List *keys = NIL;

	for (int row = 0; row < rows->nrows; row++)
	{
		ForeignKey *key = palloc(sizeof(ForeignKey));

		*key = (ForeignKey){
			.name = rows_required(rows, row, 0),
			.referring = (Oid) rows_int(rows, row, 1),
			.referring_name = rows_required(rows, row, 10),
			.from = rows_required(rows, row, 2),
			.match = rows_required(rows, row, 3),
			.on_delete = rows_required(rows, row, 4)[0],
			.on_update = rows_required(rows, row, 5)[0],
			.referenced_columns = list_from_array_text(rows_text(rows, row, 6)),
			.cleared_columns = list_from_array_text(rows_text(rows, row, 7)),
			.is_readable = rows_bool(rows, row, 8),
			.is_deferrable = rows_bool(rows, row, 9),
		};
		key->streams = streams_with_rows_in(target, key->referring, rows_text(rows, row, 11));
		keys = lappend(keys, key);
	}
	return keys;
}

/* Into a table of the target's server, or any of its partitions. */
List *
foreign_keys_into(const Target *target, Oid table)
{
	return read_keys(target, table, "d");
}

/* Privileges are often granted only on the root of a partition. */
const char *
readable_table_name(const Target *target, Oid table)
{
	return rows_required(
		target_catalog_query(
			target,
			psprintf(
				"SELECT coalesce((SELECT relid FROM pg_partition_ancestors(%1$u) WHERE has_table_privilege(relid, 'SELECT') LIMIT 1), %1$u::regclass)",
				table)),
		0, 0);
}

/* Also into the children that have some of its rows, by columns that only those may have.  It
 * leaves out those that are put off. */
List *
foreign_keys_into_target(const Target *target)
{
	List *keys = foreign_keys_into(target, target->oid);

	foreach_ptr (const ForeignKey, key, keys)
		if (is_put_off(target, key->referring, target->oid))
			keys = foreach_delete_current(keys, key);
	foreach_oid (child, target->children)
		foreach_ptr (ForeignKey, key, read_keys(target, child, "h"))
		{
			key->from = psprintf("%s, ONLY %s AS h", key->from, readable_table_name(target, child));
			key->match = psprintf(
				"%s AND h.tableoid OPERATOR(pg_catalog.=) d.tableoid AND h.ctid OPERATOR(pg_catalog.=) d.ctid",
				key->match);
			keys = lappend(keys, key);
		}
	return keys;
}

/* The ids of the streams that the key leads to, also by way of others whose action goes on. */
List *
streams_reached(const Target *target, const ForeignKey *first, bool by_update)
{
	List *keys = list_make1(unconstify(ForeignKey *, first));
	List *visited = NIL;
	List *ids = NIL;

	for (int next = 0; next < list_length(keys); next++)
	{
		const ForeignKey *key = list_nth(keys, next);
		bool goes_on = by_update ? action_changes_rows(key->on_update)
								 : key->on_delete == FKCONSTR_ACTION_CASCADE;

		CHECK_FOR_INTERRUPTS();
		foreach_ptr (const Stream, stream, goes_on || !by_update ? key->streams : NIL)
			ids = list_append_unique_oid(ids, (Oid) stream->id);
		if (!by_update && ids != NIL)
			break;
		if (!goes_on || list_member_oid(visited, key->referring))
			continue;

		visited = lappend_oid(visited, key->referring);
		keys = list_concat(keys, foreign_keys_into(target, key->referring));
	}
	return ids;
}

bool
delete_reaches_stream(const Target *target, const ForeignKey *key)
{
	return streams_reached(target, key, false) != NIL;
}

/* Those of the shape whose update may change what the key refers to.  Any may, for one that the
 * table computes. */
List *
columns_behind_key(const Target *target, const ForeignKey *key)
{
	List *columns = NIL;

	foreach_ptr (const char, name, key->referenced_columns)
		if (!names_contain(shape_column_names(&target->shape), name))
			return target_updated_columns(target);
	foreach_int (column, target_updated_columns(target))
		if (names_contain(key->referenced_columns, shape_column_name(&target->shape, column)))
			columns = lappend_int(columns, column);
	return columns;
}

bool
update_may_disturb_streams(const Target *target)
{
	foreach_ptr (const ForeignKey, key,
				 target_may_be_referenced(target) ? foreign_keys_into_target(target) : NIL)
		if (action_changes_rows(key->on_update) && columns_behind_key(target, key) != NIL)
			return true;
	return false;
}

/*
 * For staged rows that are about to be merged: the ids of the streams whose rows an ON UPDATE
 * action may then change.  An update cannot wait as a delete does, so those compare their tables
 * afterwards.
 */
List *
streams_disturbed_by_update(const Target *target, Tuplestorestate *stage, TupleDesc descriptor)
{
	List *ids = NIL;

	if (stream_keeping(target->stream) != KEEP_LATEST || target->is_distributed ||
		!target_may_be_referenced(target))
		return NIL;

	foreach_ptr (const ForeignKey, key, foreign_keys_into_target(target))
	{
		List *columns = action_changes_rows(key->on_update) ? columns_behind_key(target, key) : NIL;
		DestReceiver receiver = row_receiver(None_Receiver->receiveSlot);

		if (columns != NIL && target_execute(target, stage, descriptor,
											 any_differs_statement(target, columns), &receiver) > 0)
			ids = list_concat_unique_oid(ids, streams_reached(target, key, true));
	}
	return ids;
}

/* SQL for a staged row "b", for each key into another stream's table: that it refers to no row
 * which that lacks. */
List *
parent_conditions(const Target *target)
{
	const TextRows *rows = target_catalog_query(target, psprintf(parents_query, target->oid));
	List *conditions = NIL;
	List *unset = NIL;
	List *matches = NIL;

	for (int row = 0; row < rows->nrows; row++)
	{
		const FormData_pg_attribute *attribute =
			target_find_attribute(target, rows_required(rows, row, 4));
		int column = attribute ? target_column_of(target, attribute->attnum) : -1;
		Oid parent = (Oid) rows_int(rows, row, 1);

		unset = lappend(unset, column < 0 ? "true" : psprintf("%s IS NULL", staged_value(column)));
		if (column >= 0)
			matches = lappend(matches,
							  psprintf("%s %s", rows_required(rows, row, 5), staged_value(column)));
		if (row + 1 < rows->nrows && rows_int(rows, row + 1, 0) == rows_int(rows, row, 0))
			continue;
		if (!is_put_off(target, target->oid, parent) &&
			streams_of_table(target, parent, rows_text(rows, row, 2)) != NIL)
			conditions = lappend(conditions,
								 psprintf("(%s OR EXISTS (SELECT FROM %s AS p WHERE %s))",
										  join_strings(unset, " OR "), rows_required(rows, row, 3),
										  join_conditions(matches)));
		unset = matches = NIL;
	}
	return conditions;
}
