/*
 * Comparing a source with its destination, and moving little more than the differences.
 *
 * Checksums only rule ranges out.  What they leave is read and compared here, in the
 * destination's types, so checksums that differ for no good reason cost nothing but time.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "common/settings.h"
#include "engine/compare.h"
#include "source/deparse.h"
#include "source/types.h"

#define FIRST_SPLIT_BITS 10
#define LATER_SPLIT_BITS 6
#define MAX_RANGES 65536
#define MAX_BITS 60

/* Another split scans both tables, which is not worth it to save fewer rows than these. */
#define FEW_ROWS 2000
#define FEW_ROWS_PER_RANGE 32

/* SQL for a source value that prints as its copy does, or NULL if there is none. */
static char *
printed_like_copy(const Comparison *comparison, const RowShape *shape, int index)
{
	const SourceColumn *column = source_column_feeding(comparison->plan->table, shape, index);
	int32 typmod = TupleDescAttr(shape->columns, index)->atttypmod;
	Oid type = getBaseTypeAndTypmod(TupleDescAttr(shape->columns, index)->atttypid, &typmod);
	const Reader *reader = comparison->plan->reader;
	char *value = deparse_column(column);

	/* Both sides print in UTC, but for a view. */
	if (type == TIMESTAMPTZOID && reader->uses_own_zone &&
		pg_strcasecmp(reader->time_zone, "UTC") != 0 &&
		pg_strcasecmp(reader->time_zone, "Etc/UTC") != 0)
		return NULL;

	if ((type_is_integer(type) && type_is_integer(column->base_type)) ||
		(column_has_base_type(column, type) && (typmod == -1 || typmod == column->base_typmod)))
		return value;
	if (type == TEXTOID || type == VARCHAROID)
		return deparse_as_text(column, value);
	return type == TEXTARRAYOID ? value : NULL;
}

/* Returns false if some column's checksums cannot be compared. */
static bool
describe_source_rows(Comparison *comparison, const RowShape *shape)
{
	ChecksumRows *rows = &comparison->source;
	ListCell *cell;

	rows->from = deparse_from(comparison->plan->table);
	for (int column = 0; column < shape->columns->natts; column++)
		rows->content = lappend(rows->content, printed_like_copy(comparison, shape, column));
	foreach (cell, shape->key)
		rows->key = lappend(rows->key, list_nth(rows->content, lfirst_int(cell)));
	return !list_member_ptr(rows->content, NULL);
}

static TextRows *
query_destination(const char *sql)
{
	int level = settings_push_fixed_text();
	TextRows *rows;

	settings_set("jit", "off");
	rows = spi_query(sql, 0, NULL);
	settings_pop(level);
	return rows;
}

/* A hash depends on the byte order and on the encoding. */
static bool
sides_hash_alike(const Comparison *comparison)
{
	TextRows *there = reader_query(comparison->plan->reader, QUERY_DATA, CHECKSUM_PROBE_QUERY);
	TextRows *here = query_destination(CHECKSUM_PROBE_QUERY);

	return same_text(rows_text(there, 0, 0), rows_text(here, 0, 0)) &&
		   same_text(rows_text(there, 0, 1), rows_text(here, 0, 1));
}

static int64
count_rows(const TextRows *checksums)
{
	int64 count = 0;

	for (int row = 0; row < checksums->nrows; row++)
		count += rows_int(checksums, row, 1);
	return count;
}

/* Both are sorted by id.  Adds the rows of the differing ranges to *row_count. */
static List *
differing_ids(const TextRows *left, const TextRows *right, int64 *row_count)
{
	List *ids = NIL;

	for (int l = 0, r = 0; l < left->nrows || r < right->nrows;)
	{
		int64 left_id = l < left->nrows ? rows_int(left, l, 0) : PG_INT64_MAX;
		int64 right_id = r < right->nrows ? rows_int(right, r, 0) : PG_INT64_MAX;
		bool in_left = l < left->nrows && left_id <= right_id;
		bool in_right = r < right->nrows && right_id <= left_id;
		int64 left_rows = in_left ? rows_int(left, l, 1) : 0;
		int64 right_rows = in_right ? rows_int(right, r, 1) : 0;

		if (!in_left || !in_right || left_rows != right_rows ||
			!same_text(rows_text(left, l, 2), rows_text(right, r, 2)))
		{
			ids = lappend(ids, int_to_text(Min(left_id, right_id)));
			*row_count += left_rows;
		}
		l += in_left;
		r += in_right;
	}
	return ids;
}

/* Returns how many rows of the source the ranges that still differ have. */
static int64
split_differing_ranges(Comparison *comparison, int bits)
{
	KeyRanges *ranges = &comparison->differing;
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "incsync checksums", ALLOCSET_DEFAULT_SIZES);
	MemoryContext context = MemoryContextSwitchTo(scratch);
	TextRows *source = reader_query(comparison->plan->reader, QUERY_DATA,
									checksum_query(&comparison->source, ranges, bits));
	TextRows *stored = query_destination(checksum_query(&comparison->stored, ranges, bits));
	int64 row_count = 0;

	MemoryContextSwitchTo(context);
	if (ranges->bits == 0)
	{
		comparison->source_rows = count_rows(source);
		comparison->stored_rows = count_rows(stored);
	}
	*ranges = (KeyRanges){bits, differing_ids(source, stored, &row_count)};
	MemoryContextDelete(scratch);
	return row_count;
}

static void
narrow_to_differences(Comparison *comparison)
{
	const KeyRanges *ranges = &comparison->differing;
	int64 rows = split_differing_ranges(comparison, FIRST_SPLIT_BITS);

	while (rows > Max(FEW_ROWS, FEW_ROWS_PER_RANGE * list_length(ranges->ids)))
	{
		int step = LATER_SPLIT_BITS;

		while (step > 0 && (int64) list_length(ranges->ids) << step > MAX_RANGES)
			step--;
		if (step < 2 || ranges->bits + step > MAX_BITS)
			break;
		rows = split_differing_ranges(comparison, ranges->bits + step);
	}
}

/* Rows that are marked as deleted do not count, unless the source has the marks or they must go. */
static bool
ignores_marked_rows(const StreamPlan *plan, const Target *target, CompareScope scope)
{
	const Options *options = &plan->stream->options;

	return target_has_column(target, DELETED_AT_COLUMN) &&
		   (option_is(options, OPT_DELETES, "soft") ||
			(option_is(options, OPT_DELETES, "ignore") && scope == COMPARE_ROWS &&
			 source_column_find(plan->table, DELETED_AT_COLUMN) == NULL));
}

/* Finds the key ranges in which the two differ. */
Comparison *
comparison_begin(const StreamPlan *plan, CompareScope scope, LOCKMODE lock, RowFocus *focus)
{
	Comparison *comparison = palloc0(sizeof(Comparison));
	const Target *compared;

	comparison->plan = plan;
	comparison->focus = focus;
	comparison->target = plan_open_target(plan, lock);
	comparison->key_target = target_open(plan->stream, lock);
	target_match_columns(comparison->key_target, plan->stream->key_columns);
	target_find_key_index(comparison->key_target);

	compared = scope == COMPARE_KEYS ? comparison->key_target : comparison->target;
	comparison->stored = stored_rows(compared, ignores_marked_rows(plan, compared, scope));
	if (describe_source_rows(comparison, &compared->shape) && sides_hash_alike(comparison))
		narrow_to_differences(comparison);
	return comparison;
}

/* Reads the differing ranges, all in one snapshot.  Returns the number of rows. */
static int64
read_into(const Comparison *comparison, const RowShape *shape, List *conditions, List *order,
		  Sink *sink)
{
	const KeyRanges *ranges = &comparison->differing;
	ScanRequest request = {
		.table = comparison->plan->table,
		.shape = shape,
		.order = order,
		.max_rows = ALL_ROWS,
		.conditions = list_concat(checksum_conditions(&comparison->source, ranges), conditions)};
	Scan *scan = scan_create(comparison->plan->reader, &request);
	Batch *batch = batch_create(shape, comparison->focus);
	int64 count = 0;

	if (ranges->bits > 0 && ranges->ids == NIL)
		return 0;

	while (scan_next_batch(scan, batch))
	{
		CHECK_FOR_INTERRUPTS();
		sink->write(sink, batch);
		count += batch->nrows;
	}
	sink->finish(sink);
	return count;
}

/* The stored rows whose keys the source lacks. */
Extras *
comparison_find_extras(Comparison *comparison, bool unmarks_present)
{
	const ChecksumRows *stored = &comparison->stored;
	Extras *extras =
		extras_open(comparison->key_target, checksum_conditions(stored, &comparison->differing));
	int64 keys;

	extras->unmarks_present = unmarks_present;
	keys = read_into(comparison, &comparison->key_target->shape, NIL, NIL, &extras->sink);

	if (comparison->differing.bits == 0)
	{
		comparison->source_rows = keys;
		comparison->stored_rows =
			rows_int(query_destination(psprintf("SELECT pg_catalog.count(*) FROM %s WHERE %s",
												stored->from, deparse_all(stored->conditions))),
					 0, 0);
	}
	return extras;
}

/* SQL that is true unless left_out holds for some row with the same key. */
static char *
no_namesake_is_left_out(const StreamPlan *plan, const char *left_out)
{
	List *outputs = NIL;
	List *matches = NIL;
	ListCell *cell;

	foreach (cell, plan_source_key(plan))
	{
		outputs = lappend(outputs, psprintf("%s AS k%d", deparse_value(lfirst(cell)),
											foreach_current_index(cell)));
		matches = lappend(matches, deparse_compare(lfirst(cell), "=",
												   psprintf("o.k%d", foreach_current_index(cell))));
	}
	return psprintf("NOT EXISTS (SELECT FROM (SELECT %s FROM %s WHERE %s) o WHERE %s)",
					join_strings(outputs, ", "), deparse_from(plan->table), left_out,
					deparse_all(matches));
}

/*
 * Count the source's rows that are missing or different, but for those that meet left_out,
 * which is SQL or NULL.  Returns how many of them a repair wrote.
 */
int64
comparison_audit(const Comparison *comparison, const char *left_out, Audit *audit)
{
	const StreamPlan *plan = comparison->plan;
	Sink *sink = audit_sink_open(comparison->target, audit, comparison->focus);
	bool keys_repeat = !plan_keys_never_repeat(plan, comparison->target);
	List *conditions = left_out ? list_make1(psprintf("(%s) IS NOT TRUE", left_out)) : NIL;

	if (left_out != NULL && !plan_key_is_unique(plan))
		conditions = lappend(conditions, no_namesake_is_left_out(plan, left_out));

	(void) read_into(comparison, &comparison->target->shape, conditions,
					 keys_repeat ? plan_order(plan, comparison->target, false) : NIL, sink);
	return sink->inserted + sink->updated;
}

void
comparison_end(Comparison *comparison)
{
	target_close(comparison->key_target);
	target_close(comparison->target);
}
