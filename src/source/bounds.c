/*
 * Finding the values at which to cut some rows of a source into parts of about equal size.
 *
 * Any values are right, since the parts cover all rows. Bad ones only cost time.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "common/query.h"
#include "source/bounds.h"
#include "source/deparse.h"

/* Values in a sample of the fewest rows. */
#define SAMPLE_SIZE 500

/* One page in so many is read to sample many changes.  The rows of a page have like keys, so it
 * takes many pages. */
#define SHORTEST_PAGE_STEP 25
#define LONGEST_PAGE_STEP 100

/* To read and log a stored page for its first change costs as much as to write this many rows. */
#define PAGE_COST 4

static const char histogram_query[] =
	"SELECT unnest(histogram_bounds::text::text[]), relpages FROM pg_stats s JOIN pg_class c ON c.relname = s.tablename AND c.relnamespace = quote_ident(s.schemaname)::regnamespace"
	" WHERE c.oid = %u AND s.attname = %s AND s.inherited = (c.relkind = 'p')";

static List *
first_values(const TextRows *rows)
{
	List *values = NIL;

	for (int row = 0; row < rows->nrows; row++)
		values = lappend(values, rows_required(rows, row, 0));
	return values;
}

/* Its bounds, each with the table's size in pages. */
static const TextRows *
read_histogram(Reader *reader, const BoundsRequest *request)
{
	return reader_query(reader, QUERY_CATALOG,
						psprintf(histogram_query, request->table->oid,
								 quote_literal_cstr(request->column->original_name)));
}

/* It costs no scan. */
static KeySample
sample_from_statistics(Reader *reader, const BoundsRequest *request)
{
	const SourceTable *table = request->table;

	if (table->estimated_rows < request->fewest_rows || request->column->number == 0)
		return (KeySample){0};
	return (KeySample){first_values(read_histogram(reader, request)), table->estimated_rows};
}

static KeySample
sample_from_rows(Reader *reader, const BoundsRequest *request)
{
	int64 step = Max(request->fewest_rows / SAMPLE_SIZE, 1);
	List *values = first_values(reader_query(
		reader, QUERY_DATA,
		psprintf("SELECT key FROM (SELECT %s AS key FROM %s WHERE %s LIMIT " INT64_FORMAT
				 ") k WHERE pg_catalog.random() OPERATOR(pg_catalog.<) '%g' ORDER BY key",
				 deparse_value(request->column), deparse_from(request->table),
				 join_conditions(request->conditions), request->most_rows, 1 / (double) step)));
	int64 rows = step * list_length(values);

	return rows >= request->fewest_rows ? (KeySample){values, rows} : (KeySample){0};
}

static bool
has_more_rows(Reader *reader, const BoundsRequest *request, int64 count)
{
	return reader_query(reader, QUERY_DATA,
						psprintf("SELECT 1 FROM %s WHERE %s OFFSET " INT64_FORMAT " LIMIT 1",
								 deparse_from(request->table), join_conditions(request->conditions),
								 count))
			   ->nrows > 0;
}

/* Where that gives enough values, and reads fewer rows than the changes may be. */
static bool
may_sample_pages(const BoundsRequest *request)
{
	return !request->is_whole_table && request->table->shows_xmin &&
		   deparse_from(request->table)[0] != '(' &&
		   request->fewest_rows / LONGEST_PAGE_STEP >= SAMPLE_SIZE &&
		   request->table->estimated_rows >= request->fewest_rows &&
		   request->table->estimated_rows / LONGEST_PAGE_STEP <= request->fewest_rows;
}

/* The sampled keys with false, and the bounds of the histogram with true, all in order. */
static const TextRows *
read_keys_and_bounds(Reader *reader, const BoundsRequest *request, const TextRows *histogram,
					 int64 step)
{
	List *bounds = NIL;

	for (int row = 0; row < histogram->nrows; row++)
		bounds = lappend(
			bounds, psprintf("(%s, true)",
							 deparse_literal(request->column, rows_required(histogram, row, 0))));
	return reader_query(
		reader, QUERY_DATA,
		psprintf(
			"SELECT %s, false FROM %s TABLESAMPLE pg_catalog.system (%g) WHERE %s%s%s ORDER BY 1",
			deparse_value(request->column), deparse_from(request->table), 100.0 / (double) step,
			join_conditions(request->conditions), bounds ? " UNION ALL VALUES " : "",
			join_strings(bounds, ", ")));
}

/*
 * Changes that lie far apart each touch a stored page of their own, and cost several times as much
 * as a run of new rows.  So their keys count several times.  The histogram shows how far apart they
 * lie, since the same number of pages is between any two of its bounds.
 */
static List *
weigh_keys(List *weighed, const List *keys, int64 step, double pages)
{
	double weight = 1 + PAGE_COST * Min(pages / (double) (step * Max(list_length(keys), 1)), 1);

	for (int i = 0; i < (int) (weight * list_length(keys)); i++)
		weighed = lappend(weighed, list_nth(keys, (int) (i / weight)));
	return weighed;
}

/* To read all changes for a sample takes a tenth of the time of writing them, while no worker
 * writes. */
static KeySample
sample_from_pages(Reader *reader, const BoundsRequest *request)
{
	int64 step = Max(request->table->estimated_rows / request->fewest_rows, SHORTEST_PAGE_STEP);
	KeySample sample = {0};
	const TextRows *histogram;
	const TextRows *rows;
	double pages;
	List *keys = NIL;

	if (!has_more_rows(reader, request, request->fewest_rows / 20))
		return sample;
	histogram = read_histogram(reader, request);
	pages =
		histogram->nrows > 0 ? (double) Max(rows_int(histogram, 0, 1), 0) / histogram->nrows : 0;
	rows = read_keys_and_bounds(reader, request, histogram, step);
	for (int row = 0; row < rows->nrows; row++)
	{
		if (!rows_bool(rows, row, 1))
			keys = lappend(keys, rows_required(rows, row, 0));
		if (!rows_bool(rows, row, 1) && row + 1 < rows->nrows)
			continue;
		sample = (KeySample){weigh_keys(sample.values, keys, step, pages),
							 sample.rows + step * list_length(keys)};
		keys = NIL;
	}
	return sample.rows >= request->fewest_rows ? sample : (KeySample){0};
}

/* The column must be NOT NULL. */
KeySample
key_sample_take(Reader *reader, const BoundsRequest *request)
{
	KeySample sample =
		request->is_whole_table ? sample_from_statistics(reader, request) : (KeySample){0};
	KeySample of_table;

	if (sample.values != NIL)
		return sample;
	if (may_sample_pages(request))
		return sample_from_pages(reader, request);
	sample = sample_from_rows(reader, request);

	/* The first rows of many more may all have low keys. */
	if (request->is_whole_table || sample.rows < request->most_rows - request->most_rows / 10)
		return sample;
	of_table = sample_from_statistics(reader, request);
	return (KeySample){of_table.values ? of_table.values : sample.values, sample.rows};
}

/* Fewer than parts, and no two alike. */
List *
key_sample_bounds(const KeySample *sample, int parts)
{
	List *bounds = NIL;

	for (int part = 1; part < parts && sample->values != NIL; part++)
	{
		char *value =
			list_nth(sample->values, (int) ((int64) list_length(sample->values) * part / parts));

		if (strcmp(value, bounds ? llast(bounds) : linitial(sample->values)) != 0)
			bounds = lappend(bounds, value);
	}
	return bounds;
}
