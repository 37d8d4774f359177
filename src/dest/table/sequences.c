/*
 * Advancing a destination's sequences past the values that were copied.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "common/query.h"
#include "common/settings.h"
#include "dest/table/sequences.h"

/* A column has the sequence that it owns, or the one that its default calls. */
static const char sequences_query[] =
	"SELECT a.attname, q.seqrelid::regclass, q.seqincrement > 0, q.seqmin, q.seqmax"
	" FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid AND t.typcategory = 'N'"
	" JOIN pg_sequence q ON q.seqrelid = ANY (ARRAY("
	"  SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND refclassid = classid"
	"   AND refobjid = a.attrelid AND refobjsubid = a.attnum"
	"  UNION ALL SELECT d.refobjid FROM pg_attrdef f JOIN pg_depend d ON d.objid = f.oid"
	"   AND d.classid = 'pg_attrdef'::regclass AND d.refclassid = 'pg_class'::regclass"
	"   WHERE f.adrelid = a.attrelid AND f.adnum = a.attnum))"
	" WHERE a.attrelid = $1::oid AND a.attname = ANY ($2::name[])";

/* Never backwards, and not to a value that the sequence could not have given. */
static void
advance_sequence(const Target *target, const TextRows *rows, int row)
{
	const char *column = quote_identifier(rows_text(rows, row, 0));
	const char *sequence = rows_text(rows, row, 1);
	bool rises = rows_bool(rows, row, 2);

	spi_query(
		psprintf(
			"SELECT setval(%s, furthest) FROM %s, (SELECT %s(%s)::bigint FROM %s WHERE %s BETWEEN %s AND %s) d(furthest)"
			" WHERE furthest %s last_value OR (furthest = last_value AND NOT is_called)",
			quote_literal_cstr(sequence), sequence, rises ? "max" : "min", column,
			target_own_rows(target), column, rows_text(rows, row, 3), rows_text(rows, row, 4),
			rises ? ">" : "<"),
		0, NULL);
}

void
sequences_advance(const Target *target, const List *column_names)
{
	const char *arguments[] = {int_to_text(RelationGetRelid(target->relation)),
							   list_to_array_text(column_names)};
	int level = settings_push();
	TextRows *rows;

	settings_set("search_path", CATALOG_SEARCH_PATH);
	rows = spi_query(sequences_query, lengthof(arguments), arguments);
	for (int row = 0; row < rows->nrows; row++)
		advance_sequence(target, rows, row);
	settings_pop(level);
}
