/*
 * The SQL for destinations that keep more than the latest row of each key.
 *
 * A version is a row image that differs from the last one stored for its key.  Its cursor value
 * cannot tell, since two updates may have the same.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "common/stage.h"
#include "dest/table/fragments.h"
#include "dest/table/history.h"
#include "dest/table/statements.h"

#define IS "OPERATOR(pg_catalog.=)"
#define NOT_DELETED "(d." OP_COLUMN " " IS " '" OP_DELETE "') IS NOT TRUE"

#define IS_TRUNCATE OP_COLUMN " " IS " '" OP_TRUNCATE "'"

/*
 * A clock may step back, and periods must not.  In an UPDATE, Citus needs the sum to be
 * immutable.
 */
#define AFTER(time) \
	"pg_catalog.timezone('UTC', pg_catalog.timezone('UTC', " time \
	") OPERATOR(pg_catalog.+) '1 microsecond'::pg_catalog.interval)"

static char *
own_rows(const Target *target)
{
	return psprintf("%s AS d WHERE %s", target_own_rows(target),
					join_conditions(target_tag_conditions(target)));
}

/* Whether it has had a stream in mode log, and so may have rows that stand for a TRUNCATE. */
bool
history_may_have_truncates(const Target *target)
{
	return stream_keeping(target->stream) == KEEP_VERSIONS &&
		   target_has_column(target, COMMITTED_AT_COLUMN);
}

/* For a row "d" that is the last of its key. */
char *
last_version_is_current_sql(const Target *target)
{
	if (stream_keeping(target->stream) == KEEP_PERIODS)
		return "d." VALID_TO_COLUMN " IS NULL";
	if (!history_may_have_truncates(target))
		return NOT_DELETED;
	return psprintf(NOT_DELETED
					" AND d." SEQ_COLUMN
					" OPERATOR(pg_catalog.>) (SELECT COALESCE(pg_catalog.max(d." SEQ_COLUMN
					"), -1) FROM %s AND " IS_TRUNCATE ")",
					own_rows(target));
}

/*
 * SQL that is true for a stored row "d" which stands for a row that the source had at the
 * last look.
 */
List *
current_row_conditions(const Target *target)
{
	switch (stream_keeping(target->stream))
	{
		case KEEP_PERIODS:
			return list_make1("d." VALID_TO_COLUMN " IS NULL");
		case KEEP_VERSIONS:
			return list_make2(last_version_is_current_sql(target),
							  psprintf("NOT EXISTS (SELECT FROM %s AS n WHERE %s AND n." SEQ_COLUMN
									   " OPERATOR(pg_catalog.>) d." SEQ_COLUMN ")",
									   target_own_rows(target), key_match_with(target, "n")));
		case KEEP_SNAPSHOTS:
			return list_make1(psprintf("d." SYNCED_AT_COLUMN " " IS " (SELECT d." SYNCED_AT_COLUMN
									   " FROM %s ORDER BY d." SEQ_COLUMN " DESC LIMIT 1)",
									   own_rows(target)));
		default:
			return NIL;
	}
}

/*
 * Joins "b" with "l", which has the RowState that the last stored version gives it, and
 * that version's end.
 */
static char *
join_with_last_version(const Target *target)
{
	return join_with_stored_row(
		target,
		psprintf("CASE WHEN NOT (%s) THEN %d WHEN %s THEN %d ELSE %d END AS state%s",
				 last_version_is_current_sql(target), ROW_NEW,
				 images_differ(target, target_updated_columns(target)), ROW_CHANGED, ROW_UNCHANGED,
				 stream_keeping(target->stream) == KEEP_PERIODS
					 ? ", GREATEST(d." VALID_TO_COLUMN
					   ", " AFTER("d." VALID_FROM_COLUMN) ") AS earliest"
					 : ""));
}

static char *
compare_last_rows(const Target *target)
{
	List *outputs = staged_values(target);

	if (target_fills(target, META_VALID_FROM))
	{
		ListCell *start = list_nth_cell(outputs, target->metadata[META_VALID_FROM]);

		lfirst(start) = psprintf("GREATEST(%s, l.earliest)", (char *) lfirst(start));
	}
	return psprintf("SELECT %s, COALESCE(l.state, %d)::bigint FROM %s %s ORDER BY b.tag",
					join_strings(outputs, ", "), ROW_NEW, last_of_each_key(target),
					join_with_last_version(target));
}

/*
 * Where the source has several rows for a key, as a view may, each read brings the earlier ones
 * again.  So those are new only if no stored version equals them.  The last must end up on top.
 */
static char *
compare_all_rows(const Target *target)
{
	char *window = psprintf("PARTITION BY %s ORDER BY b.tag", staged_key(target, false));
	char *ranked = psprintf(
		"SELECT b.*, pg_catalog.lead(b.tag) OVER (%s) IS NULL AS is_last FROM " STAGE_NAME " AS b",
		window);
	char *judged = psprintf(
		"SELECT b.*, CASE WHEN b.is_last THEN false ELSE (SELECT true FROM %s AS d WHERE %s AND NOT %s LIMIT 1) IS NULL END AS is_unseen"
		" FROM (%s) AS b",
		target_own_rows(target), key_match(target),
		images_differ(target, target_updated_columns(target)), ranked);

	return psprintf(
		"SELECT %s, CASE WHEN NOT (b.is_last OR b.is_unseen) THEN %d"
		" WHEN pg_catalog.bool_or(b.is_unseen) OVER (%s ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) THEN %d"
		" ELSE COALESCE(l.state, %d) END::bigint FROM (%s) AS b %s ORDER BY b.tag",
		join_strings(staged_values(target), ", "), ROW_UNCHANGED, window, ROW_CHANGED, ROW_NEW,
		judged, join_with_last_version(target));
}

/* A column that came later has no value in the older rows, and would make them all look new. */
static char *
hash_of_row(const Target *target, bool is_staged)
{
	List *values = NIL;

	for (int column = 0; column < target->shape.nread; column++)
		if (stream_keeping(target->stream) == KEEP_DUPLICATES ||
			names_contain(target->stream->compared_columns,
						  shape_column_name(&target->shape, column)))
			values =
				lappend(values, is_staged ? staged_value(column) : stored_value(target, column));
	return checksum_of_values(values);
}

/* Of equal rows, those are new that the table has fewer of.  The stage must hold all of them. */
static char *
compare_without_key(const Target *target)
{
	return psprintf(
		"SELECT %s, CASE WHEN b.number OPERATOR(pg_catalog.>) COALESCE(s.count, 0) THEN %d ELSE %d END::bigint"
		" FROM (SELECT b.*, pg_catalog.row_number() OVER (PARTITION BY b.hash ORDER BY b.tag) AS number"
		"  FROM (SELECT b.*, %s AS hash FROM " STAGE_NAME " AS b OFFSET 0) AS b) AS b"
		" LEFT JOIN (SELECT hash, pg_catalog.count(*) FROM (SELECT %s AS hash FROM %s AND %s OFFSET 0) AS h GROUP BY 1) AS s"
		" ON s.hash " IS " b.hash ORDER BY b.tag",
		join_strings(staged_values(target), ", "), ROW_NEW, ROW_UNCHANGED,
		hash_of_row(target, true), hash_of_row(target, false), own_rows(target),
		join_conditions(current_row_conditions(target)));
}

/* As compare_statement. */
char *
history_compare_statement(const Target *target, bool is_audit)
{
	if (!stream_finds_by_key(target->stream))
		return compare_without_key(target);
	if (stream_keeping(target->stream) == KEEP_VERSIONS && !is_audit && !target->is_distributed)
		return compare_all_rows(target);
	return compare_last_rows(target);
}

static char *
close_statement(const Target *target, const char *end, bool marks, const char *where)
{
	List *assignments =
		lcons(psprintf(VALID_TO_COLUMN " = %s", end), stamp_assignments(target, NULL));

	if (marks)
		assignments = lappend(assignments, psprintf(DELETED_AT_COLUMN " = %s", end));
	return psprintf("UPDATE %s AS d SET %s FROM " STAGE_NAME " AS b WHERE %s",
					target_own_rows(target), join_strings(assignments, ", "), where);
}

/* For rows tagged with their RowState: ends the versions that they replace. */
char *
close_versions_statement(const Target *target)
{
	return close_statement(target, staged_value(target->metadata[META_VALID_FROM]), false,
						   psprintf("b.tag " IS " %d AND %s AND d." VALID_TO_COLUMN " IS NULL",
									ROW_CHANGED, key_match(target)));
}

/* It has the values of the last version. */
static char *
append_delete_statement(const Target *target, bool marks, const char *where)
{
	List *names = NIL;
	List *values = NIL;

	for (int column = 0; column < target->shape.columns->natts; column++)
	{
		char *name = quoted_column(target, column);
		char *value = stored_value(target, column);

		if (target_attribute(target, column)->attgenerated)
			continue;
		for (Metadata id = META_SYNCED_AT; id <= META_COMMITTED_AT; id++)
			if (column == target->metadata[id])
				value = stamp_literal(target, id);
		if (column == target->metadata[META_OP])
			value = "'" OP_DELETE "'";
		if (marks && strcmp(name, DELETED_AT_COLUMN) == 0)
			value = quote_literal_cstr(target->provenance.moment);
		names = lappend(names, name);
		values = lappend(values, value);
	}
	return psprintf(
		"INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM %s AS d, " STAGE_NAME
		" AS b WHERE %s",
		target->sql_name, join_strings(names, ", "), join_strings(values, ", "),
		target_own_rows(target), where);
}

/* Records the delete of the current rows that meet where, and removes none. */
char *
history_remove_statement(const Target *target, bool only_marks, const char *where)
{
	if (stream_keeping(target->stream) == KEEP_VERSIONS)
		return append_delete_statement(target, only_marks, where);
	return close_statement(target,
						   psprintf("GREATEST(%s, " AFTER("d." VALID_FROM_COLUMN) ")",
									stamp_literal(target, META_VALID_FROM)),
						   only_marks, where);
}

/* For staged copies of current versions, in which their end has been set. */
char *
end_versions_statement(const Target *target)
{
	char *end = staged_value(target->metadata[META_VALID_TO]);

	if (target_fills(target, META_DELETED_AT))
		end = psprintf("%s, " DELETED_AT_COLUMN " = %s", end,
					   staged_value(target->metadata[META_DELETED_AT]));
	return close_statement(target, end, false,
						   psprintf("%s AND d." VALID_TO_COLUMN " IS NULL", key_match(target)));
}

/* For staged copies of current versions that were never valid. */
char *
take_back_versions_statement(const Target *target)
{
	return psprintf("DELETE FROM %s AS d USING " STAGE_NAME " AS b WHERE %s AND d." VALID_TO_COLUMN
					" IS NULL",
					target_own_rows(target), key_match(target));
}

/* Adds the row that stands for a TRUNCATE, and has none of the source's values. */
char *
truncate_event_statement(const Target *target)
{
	List *names = list_make1(OP_COLUMN);
	List *values = list_make1("'" OP_TRUNCATE "'");

	for (Metadata id = 0; id <= META_COMMITTED_AT; id++)
	{
		if (!target_fills(target, id))
			continue;
		names = lappend(names, pstrdup(metadata_column(id)->name));
		values = lappend(values, stamp_literal(target, id));
	}
	return psprintf("INSERT INTO %s (%s) VALUES (%s)", target->sql_name, join_strings(names, ", "),
					join_strings(values, ", "));
}

/* So that finding the last such row takes no scan. */
char *
truncate_index_statement(const Target *target)
{
	return psprintf("CREATE INDEX ON %s (" SEQ_COLUMN ") WHERE " IS_TRUNCATE, target->sql_name);
}
