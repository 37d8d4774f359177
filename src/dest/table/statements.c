/*
 * The SQL that writes a destination table.  What only a history needs is in history.c.
 */
#include "postgres.h"

#include "common/names.h"
#include "dest/table/fragments.h"
#include "dest/table/history.h"
#include "dest/table/statements.h"

/* The RowState of a staged row that has a stored one. */
static char *
state_expression(const Target *target)
{
	List *identities = target_fixed_columns(target);

	return psprintf("CASE%s WHEN %s THEN %d ELSE %d END",
					identities ? psprintf(" WHEN %s THEN %d", images_differ(target, identities),
										  ROW_IDENTITY_DIFFERS)
							   : "",
					images_differ(target, target_updated_columns(target)), ROW_CHANGED,
					ROW_UNCHANGED);
}

/*
 * From rows tagged with their order of arrival, gives the last of each key, tagged with its
 * RowState. They stay in that order, in which one row gives up a unique value before another takes
 * it.
 */
char *
compare_statement(const Target *target, bool is_audit)
{
	if (stream_keeping(target->stream) != KEEP_LATEST)
		return history_compare_statement(target, is_audit);
	return psprintf(
		"SELECT %s, COALESCE(l.state, %d)::bigint FROM %s %s ORDER BY b.tag",
		join_strings(staged_values(target), ", "), ROW_NEW, last_of_each_key(target),
		join_with_stored_row(target, psprintf("%s AS state", state_expression(target))));
}

static char *
conflict_clause(const Target *target)
{
	char *key = join_identifiers(target->stream->key_columns);
	List *assignments = NIL;

	foreach_int (column, target_updated_columns(target))
	{
		char *name = quoted_column(target, column);

		assignments = lappend(assignments, psprintf("%s = excluded.%s", name, name));
	}

	if (assignments == NIL)
		return psprintf(" ON CONFLICT (%s) DO NOTHING", key);
	if (target_fills(target, META_COMMITTED_AT))
		assignments = lappend(assignments, COMMITTED_AT_COLUMN " = excluded." COMMITTED_AT_COLUMN);
	return psprintf(
		" ON CONFLICT (%s) DO UPDATE SET %s", key,
		join_strings(list_concat(assignments, stamp_assignments(target, OP_UPDATE)), ", "));
}

/* Writes rows tagged with their RowState, and returns one row for each that no trigger skipped. */
char *
insert_statement(const Target *target, bool on_conflict)
{
	List *names = NIL;
	List *values = NIL;
	List *key = NIL;
	const char *watch = "";

	for (int column = 0; column < target->shape.columns->natts; column++)
	{
		if (target_attribute(target, column)->attgenerated)
			continue;
		names = lappend(names, quoted_column(target, column));
		values = lappend(values,
						 column != target->metadata[META_OP]
							 ? staged_value(column)
							 : psprintf("CASE WHEN b.tag OPERATOR(pg_catalog.=) %d THEN '" OP_UPDATE
										"' ELSE %s END",
										ROW_CHANGED, staged_value(column)));
	}
	foreach_int (key_column, target->shape.key)
		key = lappend(key, staged_value(key_column));

	/* The shards write their rows long after they are selected. */
	if (!target->is_distributed)
		watch = psprintf(" WHERE incsync.writing_row(b.tag OPERATOR(pg_catalog.=) %d, %s)",
						 ROW_CHANGED, join_strings(key, ", "));
	return psprintf(
		"INSERT INTO %s AS d (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM " STAGE_NAME " AS b%s%s%s",
		target->sql_name, join_strings(names, ", "), join_strings(values, ", "), watch,
		on_conflict && stream_keeping(target->stream) == KEEP_LATEST ? conflict_clause(target) : "",
		target->is_distributed ? "" : " RETURNING 1");
}

/* The stream's current rows, with the columns that come from the source as their content. */
ChecksumRows
stored_rows(const Target *target, bool without_marked)
{
	ChecksumRows rows = {
		.from = psprintf("%s AS d", target_own_rows(target)),
		.conditions = list_concat(target_tag_conditions(target), current_row_conditions(target))};

	if (without_marked)
		rows.conditions = lappend(rows.conditions, "d." DELETED_AT_COLUMN " IS NULL");
	foreach_int (key_column, target->shape.key)
		if (key_column < target->shape.nread)
			rows.key = lappend(rows.key, stored_value(target, key_column));
	for (int column = 0; column < target->shape.nread; column++)
		rows.content = lappend(rows.content, stored_value(target, column));
	if (target_fills(target, META_DELETED_AT))
		rows.content = lappend(rows.content, "d." DELETED_AT_COLUMN);
	return rows;
}

static const KeyColumn *
key_of_column(const Target *target, int column)
{
	foreach_ptr (KeyColumn, key_column, target->key)
		if (key_column->column == column)
			return key_column;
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

		left = lappend(left, as_indexed(target, key, stored_value(target, column)));
		right = lappend(right, as_indexed(target, key, staged_value(column)));
	}
	return psprintf("SELECT e.*, 0::bigint FROM (SELECT %s FROM %s AS d WHERE %s"
					" EXCEPT SELECT %s FROM " STAGE_NAME " AS b) AS e",
					join_strings(left, ", "), target_own_rows(target), join_conditions(conditions),
					join_strings(right, ", "));
}

static char *
set_mark_statement(const Target *target, const char *value, const char *op, const char *where)
{
	List *assignments =
		lcons(psprintf(DELETED_AT_COLUMN " = %s", value), stamp_assignments(target, op));

	return psprintf("UPDATE %s AS d SET %s FROM " STAGE_NAME " AS b WHERE %s",
					target_own_rows(target), join_strings(assignments, ", "), where);
}

/*
 * Deletes the rows that match a staged one and meet conditions,
 * or marks them as deleted.  In a history it records that.
 */
char *
remove_statement(const Target *target, const char *match, bool only_marks, const List *conditions)
{
	char *where = join_conditions(
		lcons(pstrdup(match), list_concat(current_row_conditions(target), conditions)));

	if (stream_keeps_history(target->stream))
		return history_remove_statement(target, only_marks, where);
	if (only_marks)
		return set_mark_statement(target, stamp_literal(target, META_VALID_FROM), OP_DELETE, where);
	return psprintf("DELETE FROM %s AS d USING " STAGE_NAME " AS b WHERE %s",
					target_own_rows(target), where);
}

char *
unmark_statement(const Target *target, const Target *key_target)
{
	return set_mark_statement(
		target, "NULL", OP_UPDATE,
		psprintf("%s AND d." DELETED_AT_COLUMN " IS NOT NULL", key_match(key_target)));
}

/*
 * For each staged row whose key is stored: the last such row, the tag, and whether that
 * row is current.
 */
char *
last_stored_statement(const Target *target)
{
	char *is_current = version_column(target->stream)		   ? last_version_is_current_sql(target)
					   : target_fills(target, META_DELETED_AT) ? "d." DELETED_AT_COLUMN " IS NULL"
															   : "true";
	List *outputs = NIL;
	List *names = NIL;

	for (int column = 0; column < target->shape.columns->natts; column++)
	{
		outputs = lappend(outputs, psprintf("%s AS c%d", stored_value(target, column), column));
		names = lappend(names, psprintf("l.c%d", column));
	}
	return psprintf(
		"SELECT %s, b.tag, l.is_current FROM " STAGE_NAME " AS b %s WHERE l.is_current IS NOT NULL",
		join_strings(names, ", "),
		join_with_stored_row(
			target, psprintf("%s, %s AS is_current", join_strings(outputs, ", "), is_current)));
}
