/*
 * Telling that nothing has changed, for a dynamic table that has no change logs.
 *
 * A row version is known by its place, and the transaction and command that made it.  So a sum of
 * hashes of those, over the rows that a snapshot sees, changes with any write.  That takes a scan,
 * but no value is looked at.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/htup_details.h"
#include "access/relation.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/catalog.h"
#include "catalog/pg_am.h"
#include "catalog/pg_enum.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_proc.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "common/names.h"
#include "common/query.h"
#include "dynamic/fingerprint.h"
#include "dynamic/query/repeatable.h"
#include "dynamic/query/tables.h"

static uint64
hash_text(uint64 seed, const char *text)
{
	return hash_bytes_extended((const unsigned char *) text, (int) strlen(text), seed);
}

static uint64
hash_rows(Relation table, Snapshot snapshot)
{
	TableScanDesc scan = table_beginscan(table, snapshot, 0, NULL);
	uint64 sum = 0;
	HeapTuple row;

	while ((row = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		uint32 identity[] = {
			ItemPointerGetBlockNumber(&row->t_self), ItemPointerGetOffsetNumber(&row->t_self),
			HeapTupleHeaderGetRawXmin(row->t_data), HeapTupleHeaderGetRawCommandId(row->t_data)};

		sum += hash_bytes_extended((const unsigned char *) identity, sizeof(identity), 0);
	}
	table_endscan(scan);
	return sum;
}

/* Returns false if its rows may change in another way.  A whole row shows the columns' names. */
static bool
add_table(uint64 *hash, Oid table_id, Snapshot snapshot)
{
	Relation table = relation_open(table_id, AccessShareLock);
	bool is_partitioned = table->rd_rel->relkind == RELKIND_PARTITIONED_TABLE;
	bool is_known = !table->rd_rel->relrowsecurity &&
					(is_partitioned || table->rd_rel->relam == HEAP_TABLE_AM_OID) &&
					!RELATION_IS_OTHER_TEMP(table);

	*hash = hash_text(*hash, psprintf("%u %u", table_id, table->rd_rel->relfilenode));
	for (int i = 0; i < RelationGetNumberOfAttributes(table); i++)
	{
		const FormData_pg_attribute *column = TupleDescAttr(RelationGetDescr(table), i);

		*hash = hash_text(hash_text(*hash, NameStr(column->attname)),
						  join_strings(field_names(column->atttypid), " "));
	}
	if (is_known && !is_partitioned)
		*hash = hash_combine64(*hash, hash_rows(table, snapshot));
	relation_close(table, NoLock);
	return is_known;
}

static bool
add_with_children(uint64 *hash, Oid table, Snapshot snapshot)
{
	foreach_oid (part, find_all_inheritors(table, AccessShareLock, NULL))
		if (!add_table(hash, part, snapshot))
			return false;
	return true;
}

/* With the views, functions and enum labels.  NULL if the result may change though it does not. */
char *
fingerprint_of_sources(const RefreshPlan *plan, Snapshot snapshot)
{
	uint64 hash = 0;

	foreach_oid (view, plan->views)
	{
		if (!depends_only_on_tables(view_query(view)))
			return NULL;
		hash = hash_text(hash, nodeToString(view_query(view)));
	}

	/* Some columns of the catalog are overwritten in place. */
	foreach_oid (table, plan->tables)
		if (IsCatalogRelationOid(table) || !add_with_children(&hash, table, snapshot))
			return NULL;
	(void) add_table(&hash, ProcedureRelationId, snapshot);
	(void) add_table(&hash, EnumRelationId, snapshot);
	return int_to_text((int64) hash);
}

/* With what this transaction has written since.  It too may be NULL. */
char *
fingerprint_of_result(const RefreshPlan *plan, Snapshot snapshot)
{
	uint64 hash = 0;
	bool is_known;

	CommandCounterIncrement();
	PushCopiedSnapshot(snapshot);
	UpdateActiveSnapshotCommandId();
	is_known = add_with_children(&hash, plan->stream->destination, GetActiveSnapshot());
	PopActiveSnapshot();
	return is_known ? int_to_text((int64) hash) : NULL;
}
