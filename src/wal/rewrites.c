/*
 * Asking a source about the commands that change rows without logging them.
 */
#include "postgres.h"

#include "common/query.h"
#include "wal/rewrites.h"

/* To an older snapshot, such a table is empty. This also locks it against the next rewrite. */
bool
table_was_rewritten_since_snapshot(Reader *reader, const SourceTable *table)
{
	(void) reader_query(reader, QUERY_DATA, psprintf("SELECT FROM %s LIMIT 0", table->sql_name));
	return rows_bool(
		reader_query(
			reader, QUERY_CATALOG,
			psprintf(
				"SELECT bool_or(relfilenode <> pg_relation_filenode(oid)) FROM pg_class WHERE oid = ANY ('%s'::oid[])",
				oids_to_array_text(table->relations))),
		0, 0);
}

/*
 * Takes their OIDs as text. One that was created as a partition has only logged rows. That makes
 * its columns in the same command as its row type, whereas ATTACH updates them.
 */
bool
partitions_came_with_rows(Reader *reader, const List *partitions)
{
	return rows_bool(
		reader_query(
			reader, QUERY_CATALOG,
			psprintf(
				"SELECT bool_or(pg_relation_size(t.typrelid) > 0 AND NOT EXISTS (SELECT FROM pg_attribute a WHERE a.attrelid = t.typrelid"
				" AND a.attinhcount > 0 AND a.xmin = t.xmin AND a.cmin = t.cmin)) FROM pg_type t WHERE t.typrelid = ANY ('%s'::oid[])",
				list_to_array_text(partitions))),
		0, 0);
}

/*
 * Whether commands that are not logged may have changed its rows, given that it has a new file.
 * ALTER TYPE also writes to the column's catalog row. SET UNLOGGED leaves no such trace, but is
 * refused for a table that a publication names.
 */
bool
table_was_altered_unlogged(Reader *reader, const SourceTable *table, const XidSnapshot *since)
{
	char *is_new = xids_written_after(reader, since);
	const TextRows *signs = reader_query(
		reader, QUERY_CATALOG,
		psprintf(
			"SELECT EXISTS (SELECT FROM pg_attribute s WHERE attrelid = %1$u AND attnum > 0 AND %2$s),"
			" NOT EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = %1$u)",
			table->oid, is_new));

	return rows_bool(signs, 0, 0) ||
		   (rows_bool(signs, 0, 1) &&
			!rows_bool(reader_query(reader, QUERY_DATA,
									psprintf("SELECT EXISTS (SELECT FROM %s AS s WHERE NOT %s)",
											 table->sql_name, is_new)),
					   0, 0));
}
