/*
 * What a mask makes of a column and of its values.
 *
 * A value is masked where it is turned into a datum, in source/convert.c and source/wal/input.c, so
 * nothing after that can have it. The source's own description keeps the clear types, since it
 * orders and finds the rows there.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"

#include "common/list.h"
#include "common/secret.h"
#include "source/mask.h"
#include "source/types.h"

/* Before PostgreSQL 15, the column has the dependency, and not its expression. */
static const char generation_query[] =
	"SELECT a.attname, b.attname FROM pg_attribute a JOIN pg_attrdef e ON (adrelid, adnum) = (a.attrelid, a.attnum)"
	" JOIN pg_depend ON refclassid = 'pg_class'::regclass AND refobjid = a.attrelid AND (classid, objid, objsubid) IN ((e.tableoid, e.oid, 0), (refclassid, a.attrelid, a.attnum))"
	" JOIN pg_attribute b ON (b.attrelid, b.attnum) = (refobjid, refobjsubid) AND b.attnum <> a.attnum WHERE a.attrelid = %u AND a.attgenerated <> '' ORDER BY a.attnum, b.attnum";

/* lower(email) says as much as email. */
static void
require_rules_for_generated_columns(Reader *reader, const SourceTable *table, const TableName *name,
									const List *rules)
{
	const TextRows *rows =
		reader_query(reader, QUERY_CATALOG, psprintf(generation_query, table->oid));

	for (int row = 0; row < rows->nrows; row++)
	{
		const char *input = rows_required(rows, row, 1);
		const Mask *mask = mask_rule_for(rules, name, input, NULL);

		foreach_ptr (const SourceColumn, column,
					 mask != NULL && mask->kind != MASK_KEEP ? table->columns : NIL)
			if (same_text(column->original_name, rows_required(rows, row, 0)) &&
				!mask_rules_decide(rules, name, column))
				ereport(
					ERROR,
					(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					 errmsg("column \"%s\" is generated from masked column \"%s\", and has no rule",
							column->original_name, input),
					 errhint("Give it one in option mask, which may be keep.")));
	}
}

void
mask_columns(Reader *reader, SourceTable *table, const TableName *name, const List *rules)
{
	foreach_ptr (SourceColumn, column, table->columns)
	{
		const Mask *mask = mask_rule_for(rules, name, column->name, column->original_name);

		column->mask = mask != NULL && mask->kind != MASK_KEEP ? mask : NULL;
		reader->hides_values |= column->mask != NULL;
	}
	if (reader->hides_values && OidIsValid(table->oid))
		require_rules_for_generated_columns(reader, table, name, rules);
}

SourceColumn *
masked_column(SourceColumn *column)
{
	SourceColumn *hashed;

	if (!column_is_hashed(column))
		return column;
	hashed = make_local_column(column->name, TEXTOID, -1, DEFAULT_COLLATION_OID);
	hashed->number = column->number;
	hashed->not_null = column->not_null;
	hashed->original_name = column->original_name;
	hashed->mask = column->mask;
	hashed->origin = column;
	return hashed;
}

static List *
masked_key(const SourceTable *masked, const List *key)
{
	List *columns = NIL;

	foreach_ptr (const SourceColumn, column, key)
		columns = lappend(columns, source_column_find(masked, column->name));
	return columns;
}

SourceTable *
masked_table(SourceTable *table)
{
	SourceTable *masked;
	List *columns = NIL;
	bool has_hash = false;

	foreach_ptr (SourceColumn, column, table->columns)
	{
		columns = lappend(columns, masked_column(column));
		has_hash |= column_is_hashed(column);
	}
	if (!has_hash)
		return table;
	masked = source_table_with(table, columns, NULL);
	masked->primary_key = masked_key(masked, table->primary_key);
	masked->unique_keys = NIL;
	foreach_ptr (const List, key, table->unique_keys)
		masked->unique_keys = lappend(masked->unique_keys, masked_key(masked, key));
	return masked;
}

char *
mask_value(const SourceColumn *column, char *printed)
{
	const char *text;

	if (!column_is_hashed(column) || printed == NULL)
		return column_is_replaced(column) ? copy_text(column->mask->constant) : printed;
	if (column->mask->secret == NULL)
		elog(ERROR, "a mask has no secret");

	/* A dump may be restored in another encoding. */
	text = column_canonical_text(column, printed);
	return keyed_hash(column->mask->secret,
					  GetDatabaseEncoding() == PG_SQL_ASCII
						  ? text
						  : pg_server_to_any(text, (int) strlen(text), PG_UTF8));
}

void
require_unmasked(const SourceColumn *column, const char *role, const char *reason)
{
	if (column != NULL && column->mask != NULL)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("mask rule \"%s\" cannot apply to column \"%s\", which is %s",
							   column->mask->pattern, column->name, role),
						errdetail("%s", reason),
						errhint("Give that column the rule keep, or choose another.")));
}
