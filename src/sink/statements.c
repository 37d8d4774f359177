/*
 * The SQL that writes a destination table.  It runs under the stream's
 * search_path, for the sake of triggers, and so qualifies every name.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "common/names.h"
#include "sink/statements.h"

static char *
staged(int column)
{
	return psprintf("b.c%d", column + 1);
}

static char *
column_name(const Target *target, int column)
{
	return pstrdup(quote_identifier(shape_column_name(&target->shape, column)));
}

static char *
stored(const Target *target, int column)
{
	return psprintf("d.%s", column_name(target, column));
}

static char *
operator_sql(Oid operator_id)
{
	HeapTuple tuple = SearchSysCacheCopy1(OPEROID, ObjectIdGetDatum(operator_id));
	Form_pg_operator form;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for operator %u", operator_id);
	form = (Form_pg_operator) GETSTRUCT(tuple);
	return psprintf("OPERATOR(%s.%s)", quote_identifier(get_namespace_name(form->oprnamespace)),
					NameStr(form->oprname));
}

/* A key value in the type and collation of its index. */
static char *
as_indexed(const Target *target, const KeyColumn *key, char *value)
{
	Form_pg_attribute attribute = target_attribute(target, key->column);
	Oid base_type = getBaseType(attribute->atttypid);

	if (base_type != attribute->atttypid)
		value = psprintf("%s::%s", value,
						 format_type_extended(
							 base_type, -1, FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY));
	if (key->collation != attribute->attcollation && OidIsValid(key->collation))
		value = psprintf("(%s COLLATE %s)", value, collation_sql_name(key->collation));
	return value;
}

static char *
key_match(const Target *target)
{
	List *conditions = NIL;
	ListCell *cell;

	foreach (cell, target->key)
	{
		const KeyColumn *key = lfirst(cell);
		char *left = stored(target, key->column);
		char *right = staged(key->column);
		char *equal = psprintf("%s %s %s", as_indexed(target, key, left),
							   operator_sql(key->equal_operator), as_indexed(target, key, right));

		if (target->null_keys_conflict && !target_attribute(target, key->column)->attnotnull)
			equal =
				psprintf("(%s OR (%s IS NOT DISTINCT FROM NULL AND %s IS NOT DISTINCT FROM NULL))",
						 equal, left, right);
		conditions = lappend(conditions, equal);
	}
	return join_strings(conditions, " AND ");
}

/* By binary image, because json has no equality, and 1.0 = 1.00. */
static char *
when_columns_differ(const Target *target, const List *columns, RowState state)
{
	List *left = NIL;
	List *right = NIL;
	ListCell *cell;

	if (columns == NIL)
		return "";

	foreach (cell, columns)
	{
		left = lappend(left, stored(target, lfirst_int(cell)));
		right = lappend(right, staged(lfirst_int(cell)));
	}
	return psprintf(" WHEN pg_catalog.record_image_ne(ROW(%s), ROW(%s)) THEN %d",
					join_strings(left, ", "), join_strings(right, ", "), state);
}

/* The RowState of a staged row that has a stored one. */
static char *
state_expression(const Target *target)
{
	List *identities = target_fixed_columns(target);
	List *updated = target_updated_columns(target);

	if (identities == NIL && updated == NIL)
		return psprintf("%d", ROW_UNCHANGED);
	return psprintf("CASE%s%s ELSE %d END",
					when_columns_differ(target, identities, ROW_IDENTITY_DIFFERS),
					when_columns_differ(target, updated, ROW_CHANGED), ROW_UNCHANGED);
}

/*
 * From rows tagged with their order of arrival, gives the last of each key, tagged
 * with its RowState.  They stay in that order, in which one row gives up a unique
 * value before another takes it.  A subquery for each row, unlike a join, costs the
 * same however large the table is.
 */
char *
compare_statement(const Target *target)
{
	List *outputs = NIL;
	List *keys = NIL;
	List *order = NIL;
	ListCell *cell;

	for (int column = 0; column < target->shape.columns->natts; column++)
		outputs = lappend(outputs, staged(column));

	foreach (cell, target->key)
	{
		const KeyColumn *key = lfirst(cell);
		char *value = as_indexed(target, key, staged(key->column));

		keys = lappend(keys, value);
		order = lappend(order, psprintf("%s USING %s", value, operator_sql(key->less_operator)));
	}

	return psprintf("SELECT %s, COALESCE((SELECT %s FROM %s AS d WHERE %s), %d)::bigint"
					" FROM (SELECT DISTINCT ON (%s) * FROM " STAGE_NAME " AS b"
					" ORDER BY %s, b.tag DESC) AS b ORDER BY b.tag",
					join_strings(outputs, ", "), state_expression(target), target_own_rows(target),
					key_match(target), ROW_NEW, join_strings(keys, ", "),
					join_strings(order, ", "));
}

static char *
conflict_clause(const Target *target)
{
	char *key = join_identifiers(target->stream->key_columns);
	List *assignments = NIL;
	ListCell *cell;

	foreach (cell, target_updated_columns(target))
	{
		char *name = column_name(target, lfirst_int(cell));

		assignments = lappend(assignments, psprintf("%s = excluded.%s", name, name));
	}

	if (assignments == NIL)
		return psprintf(" ON CONFLICT (%s) DO NOTHING", key);
	return psprintf(" ON CONFLICT (%s) DO UPDATE SET %s", key, join_strings(assignments, ", "));
}

/* Writes rows tagged with their RowState, and returns one row for each that no trigger skipped. */
char *
insert_statement(const Target *target, bool on_conflict)
{
	List *names = NIL;
	List *values = NIL;
	List *key = NIL;
	ListCell *cell;

	for (int column = 0; column < target->shape.columns->natts; column++)
	{
		if (target_attribute(target, column)->attgenerated)
			continue;
		names = lappend(names, column_name(target, column));
		values = lappend(values, staged(column));
	}
	foreach (cell, target->shape.key)
		key = lappend(key, staged(lfirst_int(cell)));

	return psprintf("INSERT INTO %s AS d (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM " STAGE_NAME
					" AS b WHERE incsync.writing_row(b.tag OPERATOR(pg_catalog.=) %d, %s)%s"
					" RETURNING 1",
					target->sql_name, join_strings(names, ", "), join_strings(values, ", "),
					ROW_CHANGED, join_strings(key, ", "),
					on_conflict ? conflict_clause(target) : "");
}

/* The table's rows, with the columns of the shape as their content. */
ChecksumRows
stored_rows(const Target *target, bool without_marked)
{
	ChecksumRows rows = {.from = psprintf("%s AS d", target_own_rows(target))};
	ListCell *cell;

	if (without_marked)
		rows.conditions = list_make1("d." DELETED_AT_COLUMN " IS NULL");
	foreach (cell, target->shape.key)
		rows.key = lappend(rows.key, stored(target, lfirst_int(cell)));
	for (int column = 0; column < target->shape.columns->natts; column++)
		rows.content = lappend(rows.content, stored(target, column));
	return rows;
}

static const KeyColumn *
key_of_column(const Target *target, int column)
{
	ListCell *cell;

	foreach (cell, target->key)
		if (((KeyColumn *) lfirst(cell))->column == column)
			return lfirst(cell);
	elog(ERROR, "column %d is not part of the key", column);
}

/*
 * For a shape of only the key: gives the stored keys that meet conditions and are not
 * staged.  EXCEPT, unlike a join, stays fast where NULL must match NULL.
 */
char *
extra_keys_statement(const Target *target, const List *conditions)
{
	List *left = NIL;
	List *right = NIL;

	for (int column = 0; column < target->shape.columns->natts; column++)
	{
		const KeyColumn *key = key_of_column(target, column);

		left = lappend(left, as_indexed(target, key, stored(target, column)));
		right = lappend(right, as_indexed(target, key, staged(column)));
	}
	return psprintf("SELECT e.*, 0::bigint FROM (SELECT %s FROM %s AS d WHERE %s"
					" EXCEPT SELECT %s FROM " STAGE_NAME " AS b) AS e",
					join_strings(left, ", "), target_own_rows(target),
					conditions ? join_strings(conditions, " AND ") : "true",
					join_strings(right, ", "));
}

static char *
set_mark_statement(const Target *target, const char *value, const char *where)
{
	return psprintf("UPDATE %s AS d SET " DELETED_AT_COLUMN " = %s FROM " STAGE_NAME
					" AS b WHERE %s",
					target_own_rows(target), value, where);
}

/* Deletes the rows whose keys are staged and that meet conditions, or marks them as deleted. */
char *
remove_statement(const Target *target, bool only_marks, const List *conditions)
{
	char *where = join_strings(lcons(key_match(target), list_copy(conditions)), " AND ");

	if (only_marks)
		return set_mark_statement(target, "pg_catalog.clock_timestamp()", where);
	return psprintf("DELETE FROM %s AS d USING " STAGE_NAME " AS b WHERE %s",
					target_own_rows(target), where);
}

char *
unmark_statement(const Target *target)
{
	return set_mark_statement(
		target, "NULL", psprintf("%s AND d." DELETED_AT_COLUMN " IS NOT NULL", key_match(target)));
}
